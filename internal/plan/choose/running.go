package choose

import (
	"cmp"
	"fmt"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
)

// These keep the requirements of the release that runs met.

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
		if len(providers) == 0 {
			providers = d.leavingAtAnotherVersion(requirement)
		}
		for _, provider := range providers {
			if provider.History.Installed == nil {
				continue
			}
			wentAhead := provider.isUpgrading() && provider.runsAnotherVersionThan(requirement)
			if !met || wentAhead && len(providers) == 1 {
				found = append(found, mismatch{requirement, provider})
			}
		}
	}
	return found, nil
}

// leavingAtAnotherVersion returns the providers that do not meet a requirement, and whose removal has yet to end.
func (c *chooser) leavingAtAnotherVersion(requirement v1.Requirement) (providers []*member) {
	all, _ := c.extensions() // It has been asked before.
	for _, ext := range all {
		isLeaving := ext.DeletionTimestamp != nil && ext.PackageName() == requirement.Package
		if isLeaving && c.memberOf(ext).runsAnotherVersionThan(requirement) {
			providers = append(providers, c.memberOf(ext))
		}
	}
	return providers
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
