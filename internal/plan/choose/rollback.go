package choose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/semrange"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
)

// backPatience is how long a provider waits for its dependent to get healthy again, before it goes back too.
const backPatience = time.Minute

// isOverdue reports whether the subject's newest revision has had its time, and is neither healthy nor being replaced.
func (c *chooser) isOverdue(timeout time.Duration) bool {
	head, target := c.self.History.Head, c.decision.Target
	if !c.self.isUpgrading() || target == nil || c.decision.Problem.isMomentary() {
		return false
	}
	if deadline := head.Created.Add(timeout); c.Now.Before(deadline) {
		c.wakeAt(deadline)
		return false
	}
	// The pods may have got ready while olmx was down.
	fact := c.ask(Need{Kind: NeedRollout, Extension: c.self.ClusterExtension, Target: c.self.withDefaults(*target)})
	return fact.Problem == nil && !fact.Rollout.New && fact.Rollout.Pending
}

// rollBackIfOverdue carries out spec.upgrade.onFailure for an upgrade of the subject alone. It does so even if a newer
// spec is waiting and cannot be applied.
func (c *chooser) rollBackIfOverdue() {
	installed, head := c.self.History.Installed, c.self.History.Head
	if !c.self.isUpgrading() || installed == nil || installed.Digest == "" ||
		c.self.History.WasHealthy(head.Bundle.Digest) &&
			release.CompareVersions(head.Bundle.Version, installed.Version) <= 0 {
		return
	}
	timeout := c.policyOf(c.self).timeout
	if timeout == 0 || !c.isOverdue(timeout) {
		return
	}
	failure := c.self.failureOf(head.Bundle)
	if problem := c.returnTo(*installed, &failure); problem != nil {
		c.decision.Problem, c.decision.Current = problemf(problem.Kind, "roll back to %s: %w",
			installed.Name, problem.Err), false
		return
	}
	c.decision.Hold, c.decision.WayOn, c.decision.Current = nil, "", false
	c.decision.Problem = waiting("%s did not get healthy in time, and is being rolled back", head.Bundle.Name)
}

// returnTo rolls out a bundle that was healthy, with the config that it had then, and notes the failure that led to it.
func (c *chooser) returnTo(b release.Bundle, failure *release.Failure) *Problem {
	target := Target{Candidate: release.Candidate{Bundle: b}, Config: c.self.InlineConfig()}
	fact := c.ask(Need{Kind: NeedHealthy, Extension: c.self.ClusterExtension})
	if fact.Problem != nil {
		return fact.Problem
	}
	i := slices.IndexFunc(fact.Healthy, func(rev *release.Revision) bool { return rev.Bundle.Digest == b.Digest })
	if i >= 0 {
		target.Candidate, target.Config = fact.Healthy[i].Candidate(), fact.Healthy[i].Config
	}
	target.Cause = fmt.Sprintf("automatic rollback from revision %d", c.self.History.Head.Number)
	if problem := c.rollOut(RollBack, target); problem != nil {
		return problem
	}
	failure.WithConfig = !sameConfig(target.Config, c.self.InlineConfig())
	c.decision.Notes = c.self.notes()
	c.decision.Notes.MovedFor = nil
	c.noteFailure(*failure)
	return nil
}

// turnBack replaces a move that has failed at a step by its reverse.
func (c *chooser) turnBack(move *release.Move, failed release.Step) {
	back := &release.Move{
		Leader: move.Leader, Back: true, Sources: maps.Clone(move.Sources), Failures: map[string]release.Failure{},
	}
	for _, step := range slices.Backward(move.Steps) {
		m, _ := c.named(step.Extension)
		if m == nil {
			delete(back.Sources, step.Extension) // The move has not come to create it.
			continue
		}
		from := move.StepsOf(step.Extension)[0].From
		// What the move has created goes by itself, once nothing needs it.
		if from == nil || m.History.Head == nil || m.runs(*from) || len(back.StepsOf(m.Name)) > 0 {
			continue
		}
		back.Steps = append(back.Steps, release.Step{
			Extension: m.Name, From: m.History.Installed, To: release.Candidate{Bundle: *from},
		})
		if failure := m.failureOf(*m.running()); m.Name != move.Leader {
			failure.With, failure.Via = failed.Extension, c.takenBackWith(m, *from)
			back.Failures[m.Name] = failure
		}
	}
	// A dependency that never got healthy has no ledger that would outlast it.
	keeper := c.self
	if move.StepsOf(failed.Extension)[0].From == nil {
		keeper, _ = c.named(move.Leader)
	}
	failure := keeper.failureOf(failed.To.Bundle)
	failure.WithConfig = keeper == c.self && keeper.isUpgrading() && c.configFailedToo()
	if steps := back.StepsOf(keeper.Name); len(steps) > 0 {
		failure.Via = c.takenBackWith(keeper, steps[0].To.Bundle)
	}
	back.Failures[keeper.Name] = failure
	c.decision.EndedMoves, c.decision.StartedMove = append(c.decision.EndedMoves, move.Leader), back
	c.decision.Notes, c.decision.WayOn = c.self.notes(), ""
	c.repairOnly(waiting("%s has failed, so the move for %s goes back", failed.To.Name, move.Leader))
	c.wakeAt(c.Now)
}

// configFailedToo reports whether the spec's config differs from that of the last healthy revision.
func (c *chooser) configFailedToo() bool {
	healthy := c.ask(Need{Kind: NeedHealthy, Extension: c.self.ClusterExtension}).Healthy
	return len(healthy) > 0 && !sameConfig(healthy[0].Config, c.self.InlineConfig())
}

// takeStepBack rolls the subject back within a move. It keeps the spec's config, unless that has failed too, or the
// older release refuses it.
func (c *chooser) takeStepBack(move *release.Move, step release.Step) {
	failure, failed := move.Failures[c.self.Name]
	target := Target{Candidate: step.To, Config: c.self.InlineConfig()}
	if c.self.Name != move.Leader || failed {
		target.Cause = "rollback together with " + move.Leader
	}
	if failed && failure.With == "" && c.self.History.Head != nil {
		target.Cause = fmt.Sprintf("automatic rollback from revision %d", c.self.History.Head.Number)
	}
	problem := problemf(InvalidConfig, "its config has failed")
	if !failure.WithConfig {
		problem = c.rollOut(RollBack, target)
	}
	if problem.OfKind(InvalidConfig) {
		for _, rev := range c.ask(Need{Kind: NeedHealthy, Extension: c.self.ClusterExtension}).Healthy {
			if rev.Bundle.Digest == step.To.Digest {
				target.Config = rev.Config
				problem = c.rollOut(RollBack, target)
				break
			}
		}
	}
	if problem != nil {
		c.repairOnly(problemf(problem.Kind, "roll back to %s: %w", step.To.Name, problem.Err))
		// A provider that works and cannot go back stays. A dependent that needs its older release then says so.
		stays := problem.IsRefusal() && c.self.History.Head != nil && !c.self.isUpgrading()
		if stays && c.hasNotedFailures(move) {
			c.decision.EndedMoves = append(c.decision.EndedMoves, move.Leader)
		}
		return
	}
	c.decision.Notes.MovedFor = nil
	c.decision.Problem = waiting("it is going back to %s, in the move for %s", step.To.Version, move.Leader)
}

// goBack returns to a release that the spec asks for, and takes along the providers that went up for a later one.
// Nothing holds it: a provider that cannot follow only keeps the subject from being ready.
func (c *chooser) goBack(older *Release) {
	move := c.moveBack(older)
	target := move.Steps[0].target()
	config, known := c.self.configInForce()
	if known {
		target.Config = config
	}
	if problem := c.rollOut(RollBack, target); problem != nil {
		c.fallBack(older.Candidate, problem)
		return
	}
	c.decision.Current, c.decision.Notes.MovedFor, c.decision.Notes.TagMoved = true, nil, false
	c.noteIfGivenUp()
	if len(move.Steps) > 1 {
		c.recordBack(move)
		c.decision.Current, c.decision.Problem = false, describeWait(c.decision.StartedMove.Steps[1], nil, true)
	}
}

// moveBack returns the subject's step to an older release, followed by those of the providers that can go back with it.
func (c *chooser) moveBack(older *Release) Move {
	d := c.newDraft()
	from, _ := d.runs(c.self)
	d.releases[c.self.Name] = older
	d.steps = []Step{{Extension: c.self.ClusterExtension, From: from, To: older, member: c.self}}
	d.recall(c.self, older)
	broken, _ := d.brokenRequirements()
	move := Move{Leader: c.self.Name, Steps: d.steps, Back: true}
	for _, b := range broken {
		move.Broken = append(move.Broken, b.describe())
	}
	return move
}

func (c *chooser) recordBack(move Move) {
	_ = c.record(move) // Only a move that creates something can be put off.
	c.decision.StartedMove.Failures = map[string]release.Failure{}
	for _, step := range move.Steps {
		// Or it would go up again at once, by itself.
		if step.member != c.self {
			failure := step.member.failureOf(*step.member.running())
			failure.With, failure.Via = c.self.Name, c.takenBackWith(step.member, step.To.Bundle)
			c.decision.StartedMove.Failures[step.Extension.Name] = failure
		}
	}
}

// recall adds the steps back of the providers that went up for a later release of a dependent than this one. It
// returns why some cannot go back.
func (d *draft) recall(dependent *member, older *Release) (reasons []string) {
	if d.ignoresRequirements(dependent) {
		return nil
	}
	for _, provider := range d.providersAround(dependent, older) {
		earlier := d.releaseToRecall(provider, dependent, older)
		if earlier == nil || d.releases[provider.Name] != nil {
			continue
		}
		back, problem := d.release(provider, release.Candidate{Bundle: *earlier})
		if problem == nil {
			problem = d.stepBack(provider, back)
		}
		if problem != nil {
			reasons = append(reasons, fmt.Sprintf("%s cannot go back: %s", provider.Name, problem.Error()))
			continue
		}
		reasons = append(reasons, d.recall(provider, back)...)
	}
	return reasons
}

// providersAround returns the providers of a dependent's older release, and of those that it has now.
func (d *draft) providersAround(dependent *member, older *Release) (providers []*member) {
	requires := slices.Concat(older.Requires, dependent.History.InstalledRequires)
	if head := dependent.History.Head; head != nil {
		requires = append(requires, head.Candidate().Requires...)
	}
	for _, requirement := range requires {
		candidates, _ := d.providersOf(older, requirement)
		for _, provider := range candidates {
			if !slices.Contains(providers, provider) {
				providers = append(providers, provider)
			}
		}
	}
	return providers
}

// releaseToRecall returns the bundle that a provider goes back to together with a dependent, or nil. That is where it
// went up from for a later release, or else its last healthy one that suits the older.
func (d *draft) releaseToRecall(provider, dependent *member, older *Release) *release.Bundle {
	running := provider.running()
	if running == nil || d.ignoresRequirements(provider) {
		return nil
	}
	suits := func(b release.Bundle) bool {
		return !slices.ContainsFunc(older.Requires, func(r v1.Requirement) bool {
			return r.Package == b.Package && !semrange.Contains(r.Version, b.Version)
		})
	}
	moved := provider.History.Notes.MovedFor
	wentUp := moved != nil && moved.Extension == dependent.Name &&
		release.CompareVersions(moved.Version, older.Version) > 0
	if wentUp && suits(moved.From) {
		return &moved.From
	}
	if suits(*running) {
		return nil
	}
	for _, rev := range d.ask(Need{Kind: NeedHealthy, Extension: provider.ClusterExtension}).Healthy {
		if suits(rev.Bundle) && release.CompareVersions(rev.Bundle.Version, running.Version) < 0 {
			return &rev.Bundle
		}
	}
	return nil
}

// stepBack adds a provider's step back, unless its spec, another dependent or its own resources are against it.
func (d *draft) stepBack(provider *member, back *Release) *Problem {
	if provider.IsPaused() {
		return problemf(Blocked, "it is paused")
	}
	if !provider.allows(back.Bundle) {
		return problemf(Blocked, "its spec does not allow %s", back.Version)
	}
	from, problem := d.runs(provider)
	if problem != nil {
		return problem
	}
	step := Step{Extension: provider.ClusterExtension, From: from, To: back, member: provider}
	try := d.attempt()
	try.steps, try.releases[provider.Name] = []Step{step}, back
	broken, problem := try.brokenRequirements()
	if len(broken) > 0 {
		return problemf(Blocked, "%s", dependencies.Describe([]dependencies.Dependent{broken[0].describe()}))
	}
	if problem == nil {
		problem = d.checkMove(Move{Steps: try.steps})
	}
	if problem == nil {
		d.steps, d.releases[provider.Name] = append(d.steps, step), back
	}
	return problem
}

// recallProviders takes back the providers that have left the subject's range for a release that it does not run. If
// one cannot go back, the subject is not ready.
func (c *chooser) recallProviders(running *Release, mismatches []mismatch) {
	d := c.newDraft()
	d.releases[c.self.Name] = running
	var lines []string
	for _, m := range mismatches {
		lines = append(lines, m.String())
	}
	c.decision.Warnings = append(c.decision.Warnings, lines...)
	if !slices.ContainsFunc(mismatches, func(m mismatch) bool { return !c.ignoresRequirements(m.provider) }) {
		return // A person has said that the provider may do so.
	}
	lines = append(lines, d.recall(c.self, running)...)
	if len(d.steps) > 0 {
		c.recordBack(Move{Leader: c.self.Name, Steps: d.steps, Back: true})
	}
	c.decision.Current, c.decision.LacksRequirements = false, true
	if c.decision.Problem == nil {
		c.decision.Problem = problemf(Unmet, "%s", strings.Join(lines, "\n"))
	}
}
