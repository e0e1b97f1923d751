package choose

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/config"
)

// member is an extension with its history.
type member struct {
	*v1.ClusterExtension
	History release.History
	// problem says why the history could not be read.
	problem *Problem
	// isNew says that the extension does not exist yet: a move would create it.
	isNew bool

	// policies names those that select it, and missingPolicies those that a restore has yet to bring back.
	policies, missingPolicies []string
	// defaults are what it is rendered with. defaultsNote says why they are not the policies' present ones, and
	// defaultsProblem why nothing new may start meanwhile.
	defaults        []byte
	defaultsNote    string
	defaultsProblem *Problem
	// restoredBehind says that it has not had the policies' present defaults since it came back from a backup.
	restoredBehind bool
}

func (c *chooser) memberOf(ext *v1.ClusterExtension) *member {
	if m := c.members[ext.Name]; m != nil {
		return m
	}
	fact := c.ask(Need{Kind: NeedHistory, Extension: ext})
	c.members[ext.Name] = &member{ClusterExtension: ext, History: fact.History, problem: fact.Problem}
	c.setDefaults(c.members[ext.Name])
	return c.members[ext.Name]
}

// extensions returns all of the cluster's, sorted by name.
func (c *chooser) extensions() ([]*v1.ClusterExtension, *Problem) {
	fact := c.ask(Need{Kind: NeedExtensions})
	return fact.Extensions, fact.Problem
}

// named returns nil for an extension that does not exist.
func (c *chooser) named(name string) (*member, *Problem) {
	if m := c.members[name]; m != nil {
		return m, m.problem
	}
	all, problem := c.extensions()
	i, found := slices.BinarySearchFunc(all, name, func(ext *v1.ClusterExtension, name string) int {
		return cmp.Compare(ext.Name, name)
	})
	if !found {
		return nil, problem
	}
	m := c.memberOf(all[i])
	return m, m.problem
}

// running returns the bundle that was written to the cluster last, healthy or not, or nil.
func (m *member) running() *release.Bundle {
	if head := m.History.Head; head != nil {
		return &head.Bundle
	}
	return m.History.Installed
}

// runs reports whether a bundle is the one that is on the cluster.
func (m *member) runs(b release.Bundle) bool { return sameBundle(m.running(), b) }

// isUpgrading reports whether the member is in the midst of a change of its bundle.
func (m *member) isUpgrading() bool {
	head := m.History.Head
	return head != nil && !head.WasHealthy() && !sameBundle(m.History.Installed, head.Bundle)
}

// isRollback reports whether a bundle leads back to a release that has been healthy here.
func (m *member) isRollback(b release.Bundle) bool {
	installed := m.History.Installed
	if installed == nil || m.runs(b) {
		return false
	}
	return sameBundle(installed, b) ||
		m.History.WasHealthy(b.Digest) && release.CompareVersions(b.Version, installed.Version) <= 0
}

// sameBundle goes by the name where only the status remembers the first.
func sameBundle(known *release.Bundle, b release.Bundle) bool {
	if known == nil {
		return false
	}
	if known.Digest == "" {
		return known.Name == b.Name
	}
	return known.Digest == b.Digest
}

// allows reports whether the spec would be content with a bundle.
func (m *member) allows(b release.Bundle) bool {
	if source := m.Spec.Source.Helm; source != nil {
		return allowsChart(source, b)
	}
	filter := m.Spec.Source.Catalog
	if filter == nil {
		return b.Image == m.Spec.Source.Image.Ref || b.Pinned == m.Spec.Source.Image.Ref
	}
	inRange, err := catalog.InRange(filter.Version, b.Version)
	return err == nil && inRange && b.Package == filter.PackageName
}

func (c *chooser) ignoresRequirements(m *member) bool {
	return c.AssumesRequirements || m.Annotations[v1.AnnotationIgnoreRequirements] == "true"
}

// release returns what a bundle is. The newest revision's needs no fetching.
func (c *chooser) release(m *member, candidate release.Candidate) (*Release, *Problem) {
	if head := m.History.Head; head != nil && head.Requires != nil && head.Bundle.Digest == candidate.Digest {
		candidate.Requires = *head.Requires
		candidate.Package, candidate.Name, candidate.Version = head.Bundle.Package, head.Bundle.Name, head.Bundle.Version
		candidate.Release = head.Bundle.Release
		return c.withProperties(Release{Candidate: candidate, recorded: head.Objects}), nil
	}
	fact := c.ask(Need{Kind: NeedRelease, Extension: m.ClusterExtension, Target: Target{Candidate: candidate}})
	if fact.Problem != nil {
		return nil, fact.Problem
	}
	return c.withProperties(*fact.Release), nil
}

func (c *chooser) withProperties(r Release) *Release {
	for _, source := range c.Catalogs.Having(nil, r.Package) {
		if b := source.Package(r.Package).Bundle(r.Name); b != nil && r.properties == nil {
			r.properties = b.Properties
		}
	}
	return &r
}

// installedRelease returns the release that was healthy last, or nil. One whose bundle cannot be had is still known
// by its version and its requirements.
func (c *chooser) installedRelease(m *member) (*Release, *Problem) {
	installed := m.History.Installed
	if installed == nil || m.problem != nil {
		return nil, m.problem
	}
	candidate := release.Candidate{Bundle: *installed, Requires: m.History.InstalledRequires}
	candidate.Package = cmp.Or(candidate.Package, m.PackageName())
	if installed.Digest != "" {
		found, problem := c.release(m, candidate)
		if problem == nil || problem.isMomentary() {
			return found, problem
		}
	}
	return &Release{Candidate: candidate}, nil
}

func sameConfig(a, b []byte) bool { return bytes.Equal(a, b) || config.Hash(a) == config.Hash(b) }

func hashOf(values ...any) string {
	data, _ := json.Marshal(values) // They are API types and decoded JSON.
	return fmt.Sprintf("%.16x", sha256.Sum256(data))
}
