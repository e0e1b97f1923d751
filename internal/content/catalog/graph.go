package catalog

import (
	"cmp"
	"slices"
)

// graph is the upgrade edges of some of a package's channels.
type graph []*Channel

// preferred orders bundles from the most wanted: not deprecated first, then the highest version and release.
func preferred(a, b *Bundle) int {
	return cmp.Or(compareBool(a.Deprecation != "", b.Deprecation != ""), b.order.compare(a.order), cmp.Compare(b.Name, a.Name))
}

// compareBool puts false first.
func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// bundles returns the bundles of the entries that pass, once each, the preferred first.
func (g graph) bundles(pass func(channelEntry) bool) []*Bundle {
	var found []*Bundle
	for _, channel := range g {
		for _, entry := range channel.entries {
			if pass(entry) {
				found = append(found, entry.bundle)
			}
		}
	}
	slices.SortFunc(found, preferred)
	return slices.Compact(found)
}

func (g graph) all() []*Bundle { return g.bundles(func(channelEntry) bool { return true }) }

// follows reports whether the entry is a successor of a bundle. A skipRange never leads downwards: real ones are often
// open at the top, and take in releases that came after their own.
func (e channelEntry) follows(from *Bundle) bool {
	return e.bundle != from && (slices.Contains(e.predecessors, from.Name) ||
		e.skipRange != nil && e.bundle.order.compare(from.order) > 0 && e.skipRange(from.order.version))
}

func (g graph) successors(from *Bundle) []*Bundle {
	return g.bundles(func(e channelEntry) bool { return e.follows(from) })
}

// firstStepTowards returns the next bundle on a shortest path into a range, or nil. Each step shortens the path, so
// the walk ends even where the edges have a cycle.
func (g graph) firstStepTowards(from *Bundle, wanted versionRange) *Bundle {
	frontier := g.successors(from)
	firstStep := map[*Bundle]*Bundle{from: from}
	for _, b := range frontier {
		firstStep[b] = b
	}
	for len(frontier) > 0 {
		if target := firstIn(frontier, wanted); target != nil {
			return firstStep[target]
		}
		var next []*Bundle
		for _, b := range frontier {
			for _, successor := range g.bundles(func(e channelEntry) bool { return e.follows(b) && firstStep[e.bundle] == nil }) {
				firstStep[successor] = firstStep[b]
				next = append(next, successor)
			}
		}
		slices.SortFunc(next, preferred)
		frontier = next
	}
	return nil
}

func firstIn(bundles []*Bundle, wanted versionRange) *Bundle {
	for _, b := range bundles {
		if wanted.holds(b.order.version) {
			return b
		}
	}
	return nil
}
