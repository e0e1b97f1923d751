package choose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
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

func (c *chooser) keepRequirementsOfRunning() {
	if target := c.decision.Target; target != nil && !c.self.isUpgrading() && len(c.self.History.InstalledRequires) > 0 {
		c.keepRequirements(&Release{
			Candidate: release.Candidate{Bundle: target.Bundle, Requires: c.self.History.InstalledRequires},
		})
	}
}

// keepRequirements sees to what the running release needs. It takes back a provider that went ahead for a move which
// has ended, raises one that has gone back, and makes a missing one again. None holds the subject's own rollout back.
func (c *chooser) keepRequirements(running *Release) {
	if len(running.Requires) == 0 || c.ignoresRequirements(c.self) || c.self.History.Installed == nil {
		return
	}
	d := c.newDraft()
	mismatches, problem := d.mismatches(running)
	if problem != nil {
		return
	}
	if len(mismatches) > 0 {
		c.recallProviders(running, mismatches)
		if c.decision.StartedMove != nil || !c.decision.LacksRequirements {
			return
		}
	}
	if d.areMet(running.Requires) {
		return
	}
	c.decision.LacksRequirements = true
	move, problem := d.search(c.self, func(try *draft) *Problem { return try.provideAll(c.self, running) })
	// A provider at the wrong version has been named already.
	if problem == nil && len(move.Steps) == 0 || problem.isMomentary() || problem != nil && len(mismatches) > 0 {
		return
	}
	if hold := c.judge(move, problem); hold != nil {
		if c.decision.Hold == nil {
			c.describe(hold, move)
			c.decision.Hold = hold
		}
		c.noteLackAfterRollback(running, hold)
		return
	}
	if problem == nil {
		problem = c.checkMove(move)
	}
	if problem == nil {
		problem = c.record(move)
	}
	if problem != nil {
		c.decision.Warnings = append(c.decision.Warnings, problem.Error())
		c.noteLackAfterRollback(running, problem)
	}
}

// noteLackAfterRollback keeps the subject from being ready if it has gone back to a release whose provider was removed
// meanwhile.
func (c *chooser) noteLackAfterRollback(running *Release, cause error) {
	isLater := func(rev *release.Revision) bool {
		return release.CompareVersions(rev.Bundle.Version, running.Version) > 0
	}
	if !slices.ContainsFunc(c.ask(Need{Kind: NeedHealthy, Extension: c.self.ClusterExtension}).Healthy, isLater) {
		return
	}
	if gone := c.newDraft().gone(running.Requires); len(gone) > 0 {
		c.decision.Current = false
		c.decision.Problem = cmp.Or(c.decision.Problem, problemf(Unmet, "%s lacks %s since its rollback: %s",
			running.Name, dependencies.DescribeAll(gone), cause.Error()))
	}
}

// gone returns the subject's requirements that nothing meets. A provider that has left a trace still runs, as in the
// midst of a restore.
func (d *draft) gone(requirements []v1.Requirement) []v1.Requirement {
	return slices.DeleteFunc(slices.Clone(requirements), func(requirement v1.Requirement) bool {
		if d.ignoresRequirements(d.self) || d.areMet([]v1.Requirement{requirement}) {
			return true
		}
		trace, _ := d.traceOf(requirement.Package)
		return requirement.Package != "" && trace != nil
	})
}

// areMet reports whether the subject's requirements are met, as far as is known.
func (d *draft) areMet(requirements []v1.Requirement) bool {
	return !slices.ContainsFunc(requirements, func(requirement v1.Requirement) bool {
		met, _, problem := d.isMet(d.self, requirement)
		return requirement.Constraint == "" && !met && problem == nil
	})
}

// mismatch is a requirement whose provider runs a release that does not meet it.
type mismatch struct {
	v1.Requirement
	provider *member
}

func (m mismatch) String() string {
	return fmt.Sprintf("the bundle requires %s, but the ClusterExtension %s runs %s",
		dependencies.DescribeRequirement(m.Requirement), m.provider.Name, m.provider.running().Version)
}

// mismatches goes by the releases that the providers have on the cluster, healthy or not.
func (d *draft) mismatches(r *Release) (found []mismatch, _ *Problem) {
	for _, requirement := range r.Requires {
		if requirement.Constraint != "" {
			continue
		}
		met, _, problem := d.isMet(d.self, requirement)
		if problem != nil {
			return nil, problem
		}
		providers, problem := d.providersOf(r, requirement)
		if problem != nil {
			return nil, problem
		}
		for _, provider := range providers {
			running := provider.running()
			if running == nil || provider.History.Installed == nil {
				continue
			}
			wentAhead := provider.isUpgrading() && requirement.Package != "" &&
				!(&Release{Candidate: release.Candidate{Bundle: *running}}).meets(requirement)
			if !met || wentAhead && len(providers) == 1 {
				found = append(found, mismatch{requirement, provider})
			}
		}
	}
	return found, nil
}

// providersOf returns the members whose package could meet a requirement.
func (d *draft) providersOf(r *Release, requirement v1.Requirement) ([]*member, *Problem) {
	pkg, problem := d.packageFor(d.self, r, requirement)
	if problem.OfKind(Unmet) {
		return nil, nil
	}
	if problem != nil {
		return nil, problem
	}
	return d.membersOf(pkg, d.self)
}
