package choose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/release"
)

// A move of one extension is its revision. A move of several is recorded before its first step, and each member's
// reconcile then follows the record. How far it has come is read from their ledgers.

// start begins a move that nothing holds back.
func (c *chooser) start(move Move) {
	var cause string
	if c.isOutsideWindow(move) {
		cause = "upgrade outside the window"
		used := hashOf(c.self.Annotations[v1.AnnotationNow], approvalEntries(move))
		c.decision.Notes.UsedPasses = append(slices.Clip(c.decision.Notes.UsedPasses), used)
	}
	if problem := c.takeFirstStep(move, cause); problem != nil {
		c.decision.Notes = c.self.notes()
		c.fallBack(ownStep(move, c.self.Name).To.Candidate, problem)
	}
}

func (c *chooser) takeFirstStep(move Move, cause string) *Problem {
	if len(move.Steps) == 1 && move.Steps[0].member == c.self {
		target := move.Steps[0].target()
		target.Cause = cause
		return c.proceedTo(target, nil)
	}
	if problem := c.record(move); problem != nil {
		return problem
	}
	c.decision.StartedMove.Cause = cause
	c.follow(c.decision.StartedMove)
	return nil
}

// proceedTo rolls out another bundle than the one that runs.
func (c *chooser) proceedTo(target Target, movedFor *release.MovedFor) *Problem {
	if problem := c.rollOut(Proceed, target); problem != nil {
		return problem
	}
	c.decision.Current = true
	if c.self.runs(target.Bundle) {
		return nil
	}
	notes := &c.decision.Notes
	notes.TagMoved, notes.MovedFor = false, movedFor
	// The spec's config runs again, since a person has approved that.
	notes.Failures = slices.Clone(notes.Failures)
	for i := range notes.Failures {
		notes.Failures[i].WithConfig = false
	}
	c.noteIfGivenUp()
	return nil
}

// noteIfGivenUp records the failure of a release that another follows though nobody has edited the spec.
func (c *chooser) noteIfGivenUp() {
	if head := c.self.History.Head; c.self.isUpgrading() && head.Generation == c.self.Generation {
		c.noteFailure(c.self.failureOf(head.Bundle))
	}
}

// record makes a move the decision's to store, unless its dependencies may still arrive by themselves.
func (c *chooser) record(move Move) *Problem {
	recorded := &release.Move{
		Leader: move.Leader, Back: move.Back, Sources: map[string]string{c.self.Name: c.self.sourceHash()},
	}
	for _, step := range move.Steps {
		stored := release.Step{
			Extension: step.Extension.Name, From: bundleOf(step.From), To: step.To.Candidate, For: step.For,
		}
		if step.Creates {
			delay := creationDelay
			// A new extension whose operator is installed has come from a backup, which may have more.
			if step.From != nil || c.self.History.Installed != nil {
				delay = restoreDelay
			}
			if due := c.self.CreationTimestamp.Add(delay); c.Now.Before(due) {
				c.wakeAt(due)
				return waiting("olmx is about to install the dependency %s", step.Extension.Name)
			}
			stored.Create = step.Extension
		}
		recorded.Steps, recorded.Sources[step.Extension.Name] = append(recorded.Steps, stored), step.member.sourceHash()
	}
	c.decision.StartedMove = recorded
	return nil
}

// moveOf returns the recorded move that an extension is part of, or nil.
func (c *chooser) moveOf(name string) *release.Move {
	for i, move := range c.Moves {
		if _, isMember := move.Sources[name]; isMember && !slices.Contains(c.decision.EndedMoves, move.Leader) {
			return &c.Moves[i]
		}
	}
	return nil
}

// moveUnderWay returns the subject's move, after ending one that is done or that no longer fits.
func (c *chooser) moveUnderWay() *release.Move {
	move := c.moveOf(c.self.Name)
	if move == nil {
		return nil
	}
	if c.isOutdated(move) || c.nextStep(move) < 0 && c.hasNotedFailures(move) {
		c.takeFailureFrom(move)
		c.decision.EndedMoves = append(c.decision.EndedMoves, move.Leader)
		return nil
	}
	return move
}

// isOutdated reports whether a member has gone, has a new source, or runs a release that the move knows nothing of.
func (c *chooser) isOutdated(move *release.Move) bool {
	for name, source := range move.Sources {
		m, problem := c.named(name)
		if problem != nil {
			return false
		}
		steps := move.StepsOf(name)
		if m == nil {
			if len(steps) == 0 || steps[0].Create == nil {
				return true
			}
			continue
		}
		isKnown := func(step release.Step) bool {
			installed := m.History.Installed
			return installed == nil || sameBundle(installed, step.To.Bundle) ||
				step.From != nil && sameBundle(installed, *step.From)
		}
		if m.DeletionTimestamp != nil || m.sourceHash() != source || len(steps) > 0 && !slices.ContainsFunc(steps, isKnown) {
			return true
		}
	}
	return false
}

// nextStep returns the index of the first step that is not done, or -1.
func (c *chooser) nextStep(move *release.Move) int {
	for i, step := range move.Steps {
		m, _ := c.named(step.Extension)
		if m == nil {
			return i
		}
		passed := slices.ContainsFunc(move.Steps[i+1:], func(later release.Step) bool {
			return later.Extension == m.Name && m.runs(later.To.Bundle)
		})
		if !passed && !c.isDone(move, i, m) {
			return i
		}
	}
	return -1
}

func (c *chooser) isDone(move *release.Move, index int, m *member) bool {
	head := m.History.Head
	switch {
	case head == nil || !m.runs(move.Steps[index].To.Bundle):
		return false
	case head.WasHealthy():
		return true
	case move.Back:
		// A dependent's pods may need its provider's old release in order to get healthy.
		return index < len(move.Steps)-1 && c.Now.Sub(head.Created) >= backPatience
	default:
		return !m.isUpgrading() // The release has been healthy, and only its config is changing.
	}
}

func (c *chooser) hasNotedFailures(move *release.Move) bool {
	for name, failure := range move.Failures {
		m, _ := c.named(name)
		if m != nil && m.History.Head != nil && failure.Request == m.requestHash() &&
			!slices.Contains(m.History.Notes.Failures, failure) {
			return false
		}
	}
	return true
}

// takeFailureFrom copies the subject's failure from a move back, which does not last, into its own notes.
func (c *chooser) takeFailureFrom(move *release.Move) {
	if failure, failed := move.Failures[c.self.Name]; failed && failure.Request == c.self.requestHash() {
		c.noteFailure(failure)
		c.self.History.Notes.Failures = c.decision.Notes.Failures
	}
}

// follow takes the subject's step if that is the next one, and else keeps what runs.
func (c *chooser) follow(move *release.Move) {
	c.takeFailureFrom(move)
	wanted, _ := c.wanted(c.self, c.self.History.Installed)
	c.decision.Catalog = wanted.report
	next := c.nextStep(move)
	if next < 0 {
		c.keepDuringMove(waiting("the move for %s is about to end", move.Leader))
		return
	}
	step := move.Steps[next]
	if step.Extension == c.self.Name {
		c.takeStep(move, step)
		return
	}
	m, _ := c.named(step.Extension)
	if m == nil && step.Create != nil {
		c.decision.Edits = append(c.decision.Edits, Edit{After: step.Create})
	}
	hasStepsLeft := slices.ContainsFunc(move.Steps[next:], func(later release.Step) bool {
		return later.Extension == c.self.Name
	})
	// On the way back a dependent goes first, and lacks its providers until they have followed.
	if hasStepsLeft || move.Leader == c.self.Name || move.Back {
		c.keepDuringMove(describeWait(step, m, move.Back))
	} else {
		c.keepDuringMove(nil)
	}
	head := c.self.History.Head
	if move.Back && head != nil && !head.WasHealthy() && c.Now.Before(head.Created.Add(backPatience)) {
		c.wakeAt(head.Created.Add(backPatience))
	}
}

func (c *chooser) keepDuringMove(problem *Problem) {
	running := c.self.running()
	if running == nil || running.Digest == "" {
		c.repairOnly(problem)
		return
	}
	if refusal := c.keepRunning(Proceed, release.Candidate{Bundle: *running}); refusal != nil {
		if problem == nil {
			problem = refusal
		}
		c.repairOnly(problem)
		return
	}
	c.decision.Problem, c.decision.Current = problem, problem == nil
}

// describeWait says whose step the subject waits for, and why that one is stalled.
func describeWait(step release.Step, m *member, back bool) *Problem {
	text := fmt.Sprintf("waiting for %s to get healthy at %s", step.Extension, step.To.Version)
	if back {
		text = fmt.Sprintf("waiting for %s to go back to %s", step.Extension, step.To.Version)
	}
	if m == nil {
		return waiting("%s", text)
	}
	if stalled := meta.FindStatusCondition(m.Status.Conditions, v1.TypeStalled); stalled != nil && m.StatusIsCurrent() {
		return waiting("%s, but it is stalled: %s", text, stalled.Message)
	}
	return waiting("%s", text)
}
