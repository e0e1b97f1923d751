package choose

import (
	"maps"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/semrange"
	"olmx.dev/olmx/internal/plan/dependencies"
)

// dependence is one requirement that a provider meets.
type dependence struct {
	v1.Requirement
	// dependent is nil for one that only the ledger or a marker knows of. In a restore it has yet to come back.
	dependent *member
	name      string
}

// brokenRequirement is a dependence that a draft's steps leave unmet.
type brokenRequirement struct {
	dependence
	provider *member
}

func (b dependence) describe() dependencies.Dependent {
	needs := dependencies.DescribeRequirement(b.Requirement)
	if b.dependent == nil {
		needs += " (its operator is installed, and its ClusterExtension is missing)"
	}
	return dependencies.Dependent{Extension: b.name, Needs: needs}
}

// dependentsOf returns the requirements that others have of a provider's release.
func (d *draft) dependentsOf(provider *member, offered *Release) (found []dependence, _ *Problem) {
	if offered == nil || d.ignoresRequirements(provider) {
		return nil, nil
	}
	fact := d.ask(Need{Kind: NeedDependents})
	requires := map[string][]v1.Requirement{}
	for _, trace := range fact.Traces {
		requires[trace.Extension] = trace.Requires
	}
	d.addRequirementsOfMoves(requires, provider)
	for name, changed := range d.releases {
		requires[name] = changed.Requires
	}
	delete(requires, provider.Name)
	for _, name := range slices.Sorted(maps.Keys(requires)) {
		for _, requirement := range requires[name] {
			concerns, problem := d.provides(provider, offered, requirement)
			if problem != nil {
				return nil, problem
			}
			if !concerns {
				continue
			}
			dependent, problem := d.lookUp(name)
			if problem != nil {
				return nil, problem
			}
			if dependent == nil || !d.ignoresRequirements(dependent) {
				found = append(found, dependence{requirement, dependent, name})
			}
		}
	}
	return found, fact.Problem
}

// allDependentsOf returns the members that need a provider, directly or through others. In a cycle that includes itself.
func (c *chooser) allDependentsOf(provider *member) (all []*member) {
	for queue := []*member{provider}; len(queue) > 0; queue = queue[1:] {
		installed, _ := c.installedRelease(queue[0])
		dependences, _ := c.newDraft().dependentsOf(queue[0], installed)
		for _, dep := range dependences {
			if dep.dependent != nil && !slices.Contains(all, dep.dependent) {
				all, queue = append(all, dep.dependent), append(queue, dep.dependent)
			}
		}
	}
	return all
}

// wantingAnotherVersion returns what the members that stay require of the subject's package, and its version does not
// meet. A rollback can leave them so.
func (c *chooser) wantingAnotherVersion() (found []dependence) {
	if c.self.running() == nil || c.ignoresRequirements(c.self) {
		return nil
	}
	for _, trace := range c.ask(Need{Kind: NeedDependents}).Traces {
		i := slices.IndexFunc(trace.Requires, c.self.runsAnotherVersionThan)
		if i < 0 {
			continue
		}
		if m, _ := c.named(trace.Extension); m != nil && m.DeletionTimestamp == nil && !c.ignoresRequirements(m) {
			found = append(found, dependence{trace.Requires[i], m, m.Name})
		}
	}
	return found
}

func (m *member) runsAnotherVersionThan(requirement v1.Requirement) bool {
	running := m.running()
	return running != nil && requirement.Package != "" && requirement.Package == running.Package &&
		!semrange.Contains(requirement.Version, running.Version)
}

// addRequirementsOfMoves adds what the steps of moves under way will need, where those moves have no step for a
// provider. A leader stands in for the dependencies that it creates.
func (c *chooser) addRequirementsOfMoves(requires map[string][]v1.Requirement, provider *member) {
	for _, move := range c.Moves {
		_, isMember := move.Sources[provider.Name]
		if isMember || move.Back || slices.Contains(c.decision.EndedMoves, move.Leader) {
			continue
		}
		for _, step := range move.Steps {
			name := step.Extension
			if step.Create != nil {
				name = move.Leader
			}
			for _, requirement := range step.To.Requires {
				if !slices.Contains(requires[name], requirement) {
					requires[name] = append(slices.Clip(requires[name]), requirement)
				}
			}
		}
	}
}

// provides reports whether a provider's release meets a requirement. Where its bundle cannot be had, its APIs are those
// whose CRDs it owns.
func (c *chooser) provides(provider *member, offered *Release, requirement v1.Requirement) (bool, *Problem) {
	if requirement.API == "" || offered.servedAPIs() != nil {
		return offered.meets(requirement), nil
	}
	fact := c.ask(Need{Kind: NeedAPI, API: dependencies.ParseAPI(requirement.API)})
	return fact.API.Owner == provider.Name, fact.Problem
}

// brokenRequirements returns the requirements that were met before one of the draft's steps, and are not after
// the last.
func (d *draft) brokenRequirements() (broken []brokenRequirement, _ *Problem) {
	for _, step := range d.steps {
		dependences, problem := d.dependentsOf(step.member, step.From)
		if problem != nil {
			return nil, problem
		}
		for _, dep := range dependences {
			met, _, problem := d.isMet(dep.orAbsent(), dep.Requirement)
			if problem != nil {
				return nil, problem
			}
			if !met {
				broken = append(broken, brokenRequirement{dep, step.member})
			}
		}
	}
	return broken, nil
}

func (b dependence) orAbsent() *member {
	if b.dependent != nil {
		return b.dependent
	}
	absent := &member{ClusterExtension: &v1.ClusterExtension{}}
	absent.Name = b.name
	return absent
}
