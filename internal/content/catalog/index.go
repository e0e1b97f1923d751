// Package catalog indexes file-based catalogs, resolves packages against them, and builds them from bundles.
package catalog

import (
	"maps"
	"slices"

	blang "github.com/blang/semver/v4"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Index is what resolution needs of one catalog. It never changes once loaded.
type Index struct {
	packages map[string]*Package
	// Problems says what is wrong with the catalog, one line each, in a stable order.
	Problems []string
}

// Package is an operator's channels and bundles.
type Package struct {
	Name           string
	DefaultChannel string
	// Summary is the first line of the description.
	Summary     string
	Deprecation string
	// Channels are sorted by name, and Bundles newest first.
	Channels []*Channel
	Bundles  []*Bundle
	// Fault says why the package cannot be used. It then has no channels and no bundles.
	Fault string

	provides []schema.GroupVersionKind
	// retired holds the deprecations of bundles that the catalog no longer has, but a cluster may.
	retired map[string]string
	// fingerprint changes when any of the package's entries does.
	fingerprint uint64
}

// Channel is a set of bundles, and the upgrade edges that lead to them.
type Channel struct {
	Name        string
	Deprecation string
	entries     []channelEntry
}

type channelEntry struct {
	bundle *Bundle
	// predecessors are the names in replaces and skips.
	predecessors []string
	skipRange    blang.Range
}

// Bundle is one release of a package.
type Bundle struct {
	Name string
	// Version is as the catalog has it. Release is the explicit one, or else the version's build metadata.
	Version, Release string
	Image            string
	Deprecation      string
	RequiredAPIs     []schema.GroupVersionKind
	RequiredPackages []PackageRequirement

	order order
}

// PackageRequirement is a package that a bundle needs, in a range of blang syntax.
type PackageRequirement struct{ Name, Range string }

// Package returns the named package, or nil.
func (x *Index) Package(name string) *Package { return x.packages[name] }

// Packages returns every package, sorted by name.
func (x *Index) Packages() []*Package {
	packages := make([]*Package, 0, len(x.packages))
	for _, name := range slices.Sorted(maps.Keys(x.packages)) {
		packages = append(packages, x.packages[name])
	}
	return packages
}

// ChannelsOf returns the names of the channels that hold a bundle.
func (p *Package) ChannelsOf(b *Bundle) []string {
	var names []string
	for _, channel := range p.Channels {
		if slices.ContainsFunc(channel.entries, func(e channelEntry) bool { return e.bundle == b }) {
			names = append(names, channel.Name)
		}
	}
	return names
}

func (p *Package) bundle(name string) *Bundle {
	for _, b := range p.Bundles {
		if b.Name == name {
			return b
		}
	}
	return nil
}

// channels returns those of the named channels that exist. No name means all.
func (p *Package) channels(names []string) []*Channel {
	if len(names) == 0 {
		return p.Channels
	}
	return slices.DeleteFunc(slices.Clone(p.Channels), func(c *Channel) bool { return !slices.Contains(names, c.Name) })
}
