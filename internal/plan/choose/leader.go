package choose

import (
	"slices"
	"time"

	"olmx.dev/olmx/internal/plan/release"
)

// leaderRecheck is how soon a provider looks again whether its dependent has taken the lead.
const leaderRecheck = 5 * time.Second

// waitForLeader returns the wait for a dependent that is about to start a larger move with the subject's step in it, or
// nil. One approval or one window frees both moves at once. If the provider went first and alone, it would not go back
// when the dependent fails.
func (c *chooser) waitForLeader(move Move) *Problem {
	if c.forecasting || c.askedByProvider || c.self.History.Installed == nil {
		return nil
	}
	own := ownStep(move, c.self.Name)
	for _, dependent := range c.allDependentsOf(c.self) {
		if ownStep(move, dependent.Name) != nil || !c.hasNewRelease(dependent) {
			continue
		}
		larger, problem := c.moveAboutToStart(dependent)
		if problem != nil {
			return problem
		}
		isOwn := func(step release.Step) bool { return step.To.Digest == own.To.Digest }
		// Only the smaller move waits, so no two wait for each other.
		if larger != nil && len(larger.Steps) > len(move.Steps) && slices.ContainsFunc(larger.StepsOf(c.self.Name), isOwn) {
			c.wakeAt(c.Now.Add(leaderRecheck))
			return waiting("it is about to go up together with %s", dependent.Name)
		}
	}
	return nil
}

func (c *chooser) hasNewRelease(m *member) bool {
	wanted, problem := c.wanted(m, m.History.Installed)
	return m.problem == nil && problem == nil && !m.runs(wanted.Bundle)
}

// moveAboutToStart returns the move that another member's next reconcile would record, or nil.
func (c *chooser) moveAboutToStart(m *member) (*release.Move, *Problem) {
	if len(c.decision.Needs) > 0 {
		return nil, notFetched
	}
	group := c.Group
	group.Subject = m.ClusterExtension
	other := newChooser(group, false)
	other.askedByProvider = true
	other.decide()
	c.decision.Needs = other.decision.Needs
	if len(c.decision.Needs) > 0 {
		return nil, notFetched
	}
	return other.decision.StartedMove, other.fetching
}

// dependentsMove returns the move that a dependent is about to start, if it has a step of the subject's that a forecast
// does not lead to. An edit of a provider may be all that its dependent was waiting for.
func (c *chooser) dependentsMove(f *Forecast) *release.Move {
	if c.self.History.Head == nil {
		return nil
	}
	isForeseen := func(step release.Step) bool {
		return f.Hold == nil && f.End == nil && slices.ContainsFunc(f.Moves, func(move Move) bool {
			own := ownStep(move, c.self.Name)
			return own != nil && own.To.Digest == step.To.Digest
		})
	}
	dependents := c.allDependentsOf(c.self)
	for _, dep := range c.wantingAnotherVersion() {
		dependents = append(dependents, dep.dependent)
	}
	for _, dependent := range dependents {
		if dependent == c.self || dependent.problem != nil {
			continue
		}
		move, _ := c.moveAboutToStart(dependent)
		if move == nil {
			continue
		}
		if steps := move.StepsOf(c.self.Name); len(steps) > 0 && !isForeseen(steps[len(steps)-1]) {
			return move
		}
	}
	return nil
}
