package choose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/dependencies"
)

// remove lets the subject go once nothing needs it, and then gives up its claim on its dependencies.
func (c *chooser) remove() {
	c.decision.Outcome = Remove
	if move := c.moveOf(c.self.Name); move != nil {
		c.decision.EndedMoves = []string{move.Leader}
	}
	orphans := c.self.Spec.DeletionPolicy == v1.DeletionPolicyOrphan
	all, problem := c.extensions()
	if problem == nil && !orphans {
		problem = c.checkDependentsGone()
	}
	c.decision.Problem = problem
	for _, ext := range all {
		names := RequiredBy(ext)
		if !slices.Contains(names, c.self.Name) {
			continue
		}
		after := ext.DeepCopy()
		if orphans {
			c.bequeath(after) // The operator that keeps running still needs it.
		} else {
			setRequiredBy(after, slices.DeleteFunc(names, func(name string) bool { return name == c.self.Name }))
		}
		c.decision.Edits = append(c.decision.Edits, Edit{ext, after})
	}
}

// bequeath makes a generated extension the admin's own, though nobody has said how it should go on. So it stays at its
// last healthy version, and under the policies that its dependents have put it under.
func (c *chooser) bequeath(ext *v1.ClusterExtension) {
	m, _ := c.named(ext.Name)
	ext.Spec.Upgrade = c.policyOf(m).asPolicy()
	// A new source would count as a request to try a failed config again.
	if kept := cmp.Or(m.History.Installed, m.running()); kept != nil && !m.configWasTakenBack() {
		ext.Spec.Source.Catalog.Version, _, _ = strings.Cut(kept.Version, "+")
	}
	handOver(ext)
}

func (c *chooser) checkDependentsGone() *Problem {
	d := c.newDraft()
	installed, problem := c.installedRelease(c.self)
	if problem != nil {
		return problem
	}
	dependences, problem := d.dependentsOf(c.self, installed)
	dependences = append(dependences, c.wantingAnotherVersion()...)
	if len(dependences) == 0 || c.makesWay() {
		return problem
	}
	var waitsFor []dependencies.Dependent
	for _, dep := range dependences {
		// Of those that need each other and are all being removed, one must go first.
		if dep.dependent == nil ||
			dep.dependent.DeletionTimestamp != nil && c.needs(c.self, dep.dependent, map[string]bool{}) {
			continue
		}
		metElsewhere, _, problem := d.isMet(c.self, dep.Requirement)
		if problem != nil {
			return problem
		}
		named := slices.ContainsFunc(waitsFor, func(other dependencies.Dependent) bool { return other.Extension == dep.name })
		if !metElsewhere && !named {
			waitsFor = append(waitsFor, dep.describe())
		}
	}
	if len(waitsFor) == 0 {
		return nil
	}
	remedy := "remove that first"
	if all := c.allDependentsOf(c.self); slices.Contains(all, c.self) {
		var names []string
		for _, m := range all {
			names = append(names, m.Name)
		}
		remedy = fmt.Sprintf("they need each other, so delete %s with one kubectl command",
			strings.Join(slices.Sorted(slices.Values(names)), " and "))
	}
	return problemf(Blocked, "the removal waits for its dependents: %s; %s, or annotate this extension %s=true",
		dependencies.Describe(waitsFor), remedy, v1.AnnotationIgnoreRequirements)
}

// needs reports whether one member requires something of another, directly or through others that are being removed.
func (c *chooser) needs(dependent, provider *member, visited map[string]bool) bool {
	visited[provider.Name] = true
	installed, _ := c.installedRelease(provider)
	dependences, _ := c.newDraft().dependentsOf(provider, installed)
	return slices.ContainsFunc(dependences, func(dep dependence) bool {
		if dep.dependent == nil || dep.dependent.DeletionTimestamp == nil {
			return false
		}
		return dep.dependent == dependent || !visited[dep.name] && c.needs(dependent, dep.dependent, visited)
	})
}

// unneededAfter names the generated extensions that go once some moves have ended.
func (c *chooser) unneededAfter(moves []Move) []string {
	ends, hadRequirements := map[string]*Release{}, false
	for _, move := range moves {
		for _, step := range move.Steps {
			ends[step.Extension.Name] = step.To
			hadRequirements = hadRequirements || step.From != nil && len(step.member.History.InstalledRequires) > 0
		}
	}
	if !hadRequirements {
		return nil
	}
	isNeededAtEnd := func(provider *member, by *Release) bool {
		offered, _ := c.installedRelease(provider)
		return slices.ContainsFunc(by.Requires, c.concerning(provider, offered))
	}
	unneeded := c.unneeded(func(dependent, provider *member) bool {
		return ends[dependent.Name] != nil && !isNeededAtEnd(provider, ends[dependent.Name])
	})
	// Another member may have come to need it.
	return slices.DeleteFunc(unneeded, func(name string) bool {
		provider, _ := c.named(name)
		return slices.ContainsFunc(slices.Collect(maps.Values(ends)), func(end *Release) bool {
			return isNeededAtEnd(provider, end)
		})
	})
}

// unneeded names the generated extensions that go once some dependents have let go of their providers, those that they
// alone need included.
func (c *chooser) unneeded(letsGo func(dependent, provider *member) bool) (names []string) {
	var isKept func(m *member, visited map[string]bool) bool
	isKept = func(m *member, visited map[string]bool) bool {
		visited[m.Name] = true
		return !isGenerated(m.ClusterExtension) || slices.ContainsFunc(RequiredBy(m.ClusterExtension), func(name string) bool {
			dependent, _ := c.named(name)
			return dependent == nil || !visited[name] && !letsGo(dependent, m) && isKept(dependent, visited)
		})
	}
	all, _ := c.extensions()
	for _, ext := range all {
		if ext.Name != c.self.Name && len(RequiredBy(ext)) > 0 && !isKept(c.memberOf(ext), map[string]bool{}) {
			names = append(names, ext.Name)
		}
	}
	return names
}
