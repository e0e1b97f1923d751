package choose

import (
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
)

// takeStep rolls the subject's step out. A step that fails takes the whole move back, if a policy says so.
func (c *chooser) takeStep(move *release.Move, step release.Step) {
	if move.Back {
		c.takeStepBack(move, step)
		return
	}
	if problem := c.checkProviders(move, step); problem != nil {
		if problem.OfKind(Unmet) {
			c.decision.EndedMoves = append(c.decision.EndedMoves, move.Leader) // Its leader drafts another.
		}
		c.keepDuringMove(problem)
		return
	}
	target := Target{Candidate: step.To, Config: c.self.InlineConfig(), Cause: move.Cause}
	var movedFor *release.MovedFor
	if step.For != "" && step.From != nil {
		steps := move.StepsOf(step.For)
		movedFor = &release.MovedFor{Extension: step.For, From: *move.StepsOf(c.self.Name)[0].From}
		if len(steps) > 0 {
			movedFor.Version = steps[len(steps)-1].To.Version
		}
	}
	isUpgrade := step.From != nil && !sameBundle(step.From, step.To.Bundle)
	if c.self.Name != move.Leader && isUpgrade && move.Cause == "" {
		target.Cause = "upgrade together with " + move.Leader
	}
	problem := c.proceedTo(target, movedFor)
	if problem != nil {
		c.keepDuringMove(problem)
	}
	c.decision.WayOn = c.wayPast(c.self, step.To.Bundle)
	var members []*member
	for name := range move.Sources {
		if m, _ := c.named(name); m != nil {
			members = append(members, m)
		}
	}
	timeout := c.policyOf(members...).timeout
	leader, _ := c.named(move.Leader)
	switch begun := c.self.runs(step.To.Bundle); {
	case leader == nil:
	case timeout > 0 && leader.History.Installed != nil &&
		(begun && c.isOverdue(timeout) || !begun && problem.IsRefusal()):
		c.turnBack(move, step)
	case begun && c.isOverdue(c.self.Spec.ProgressDeadline()) && c.leadsElsewhere(leader, move):
		c.decision.EndedMoves = append(c.decision.EndedMoves, move.Leader)
	}
}

// checkProviders finds what has become of the providers that are no part of a move, before the subject's step starts.
// Nothing holds their rollbacks, nor an upgrade that stays within the range.
func (c *chooser) checkProviders(move *release.Move, step release.Step) *Problem {
	if c.self.runs(step.To.Bundle) || c.ignoresRequirements(c.self) {
		return nil
	}
	d := c.newDraft()
	for _, requirement := range step.To.Requires {
		met, by, problem := d.isMet(c.self, requirement)
		switch {
		case problem != nil:
			return problem
		case met && by != nil && by.isUpgrading():
			return waiting("waiting for %s to get healthy at %s", by.Name, by.running().Version)
		case !met && !c.isMetWithin(move, requirement):
			return problemf(Unmet, "%s requires %s, which has gone since the move for %s began",
				step.To.Name, dependencies.DescribeRequirement(requirement), move.Leader)
		}
	}
	return nil
}

// isMetWithin reports whether another member's step meets a requirement. Two that need each other go up together.
func (c *chooser) isMetWithin(move *release.Move, requirement v1.Requirement) bool {
	return slices.ContainsFunc(move.Steps, func(step release.Step) bool {
		m, _ := c.named(step.Extension)
		if m == nil || m == c.self {
			return false
		}
		coming, problem := c.release(m, step.To)
		return problem != nil || coming.meets(requirement)
	})
}

// leadsElsewhere reports whether the catalogs have another way by now than a move that is stuck.
func (c *chooser) leadsElsewhere(leader *member, stuck *release.Move) bool {
	wanted, problem := c.wanted(leader, leader.History.Installed)
	if problem != nil {
		return false
	}
	// A tag or a chart's range stays with what the leader itself has found.
	if own := stuck.StepsOf(leader.Name); len(own) > 0 && leader.Spec.Source.Catalog == nil {
		wanted.Candidate = own[0].To
	}
	next, problem := c.release(leader, wanted.Candidate)
	if problem != nil {
		return false
	}
	move, problem := c.newDraft().moveTo(leader, next)
	return problem == nil && len(move.Broken) == 0 && slices.ContainsFunc(move.Steps, func(step Step) bool {
		isSame := func(old release.Step) bool { return old.To.Digest == step.To.Digest }
		return step.isNew() && !slices.ContainsFunc(stuck.Steps, isSame)
	})
}
