package choose

import (
	"errors"
	"fmt"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/release"
)

// These are the outcomes in which the subject's bundle stays.

// rollOut makes a target the decision's, unless the rollout planner or the API server would refuse it.
func (c *chooser) rollOut(outcome Outcome, target Target) *Problem {
	if problem := c.rollout(c.self, target).Problem; problem != nil {
		return problem
	}
	c.decision.Outcome, c.decision.Target = outcome, &target
	return nil
}

// keepRunning rolls out a bundle that is on the cluster, with the config that is in force for it.
func (c *chooser) keepRunning(outcome Outcome, candidate release.Candidate) *Problem {
	config, known := c.self.configInForce()
	if !known {
		return problemf(Blocked, "the spec's config was rolled back, and the ledger with the one that runs is lost; "+
			`correct the config, or run "olmx upgrade %s" to try it again`, c.self.Name)
	}
	return c.rollOut(outcome, Target{Candidate: candidate, Config: config})
}

// stay keeps the release that the spec leads to already.
func (c *chooser) stay(running *Release) {
	if problem := c.keepRunning(Proceed, running.Candidate); problem != nil {
		c.fallBack(running.Candidate, problem)
		return
	}
	c.decision.Current, c.decision.Notes.TagMoved = true, false
	if c.self.isUpgrading() {
		c.decision.WayOn = c.wayPast(c.self, running.Bundle)
		return
	}
	if c.self.configWasTakenBack() {
		c.decision.Current, c.decision.Problem = false, problemf(Blocked, "%s", c.self.configTakenBackMessage())
	}
	c.keepRequirements(running)
}

// hold keeps what runs while a move waits.
func (c *chooser) hold(hold *Hold, move Move) {
	c.describe(hold, move)
	if c.fetching != nil {
		c.fallBack(release.Candidate{}, c.fetching) // Half a list of permissions must not be shown.
		return
	}
	c.decision.Hold = hold
	// A chart's failure says itself where the range has led.
	source := c.self.Spec.Source
	c.decision.Notes.TagMoved = source.Image != nil || source.Helm != nil && hold.Reason != v1.PendingRolledBack
	if !hold.Until.IsZero() {
		c.wakeAt(hold.Until)
	}
	held := &Problem{OnHold, hold}
	running := c.self.running()
	if running == nil || running.Digest == "" {
		c.repairOnly(held)
		return
	}
	tolerated := c.self.allows(*running) && !c.self.configWasTakenBack()
	if refusal := c.configRefusal(move); refusal != nil && !tolerated && hold.Reason != v1.PendingRolledBack {
		c.decision.Hold = nil // The spec asks for just this release, so the config is wrong already.
		c.repairOnly(refusal)
		return
	}
	switch problem := c.keepRunning(Held, release.Candidate{Bundle: *running}); {
	case problem.OfKind(InvalidConfig) && !tolerated:
		// A config that came with a new version is not wrong for waiting with it.
		c.repairOnly(problemf(OnHold, "%w\nthe config waits with it, since %s refuses it: %s",
			hold, running.Name, problem.Error()))
	case problem != nil:
		c.repairOnly(problem)
	case tolerated:
		c.decision.Current = true
		c.keepRequirementsOfRunning()
	default:
		c.decision.Problem = held
		c.keepRequirementsOfRunning()
	}
}

// fallBack keeps a bundle that the spec allows too, after the wanted one's problem. A catalog that is gone, a registry
// that is down or an upgrade that is blocked must not hold a config change back.
func (c *chooser) fallBack(wanted release.Candidate, problem *Problem) {
	fallback := c.fallbackAfter(problem)
	if fallback == nil || fallback.Digest == wanted.Digest {
		c.repairOnly(problem)
		return
	}
	if problem.OfKind(Fetching) {
		c.repairOnly(problem)
		head := c.self.History.Head
		c.decision.Current = head != nil && head.Bundle.Digest == fallback.Digest &&
			sameConfig(head.Config, c.self.InlineConfig())
		return
	}
	if second := c.keepRunning(FallBack, release.Candidate{Bundle: *fallback}); second != nil {
		if !problem.IsRefusal() {
			problem = second // An outage passes by itself, and this may not.
		}
		c.repairOnly(problem)
		return
	}
	c.decision.Current = !c.self.configWasTakenBack()
	switch {
	case !c.decision.Current:
		c.decision.Problem = problem
	case problem.OfKind(Loading):
	case wanted.Name == "" && !problem.IsRefusal():
		// No other bundle is known to be wanted, so the extension is where it should be.
		c.decision.Warnings = append(c.decision.Warnings, fmt.Sprintf("%s stays as it is: %v", fallback.Name, problem))
		if c.self.Spec.Source.Helm != nil {
			c.decision.Notes.TagMoved = true // The repository has yet to answer for this spec.
			c.wakeAt(c.Now.Add(repositoryRetry))
		}
	default:
		c.decision.Problem = problem
		c.decision.Notes.TagMoved = c.self.Spec.Source.Catalog == nil
	}
	c.keepRequirementsOfRunning()
}

// fallbackAfter returns the bundle of the ledger that is worth a try after a problem, or nil.
func (c *chooser) fallbackAfter(problem *Problem) *release.Bundle {
	m, head, installed := c.self, c.self.History.Head, c.self.History.Installed
	// Only a catalog knows what a channel holds, so while there is one, a change of channels is for it to judge.
	noCatalog := problem != nil && (errors.Is(problem, catalog.ErrUnavailable) || errors.Is(problem, catalog.ErrPending))
	filter := m.Spec.Source.Catalog
	changesChannels := head != nil && filter != nil && !noCatalog && !slices.Equal(filter.Channels, head.Channels)
	switch {
	case !changesChannels && head != nil && m.allows(head.Bundle):
		return &head.Bundle
	case !changesChannels && installed != nil && installed.Digest != "" && m.allows(*installed):
		return installed
	case problem.OfKind(Unreadable) && head != nil:
		return &head.Bundle // The upgrade needs its conversion webhook, and the new config may be what fixes that.
	default:
		return nil
	}
}

// repairOnly keeps the newest revision as it is. After a restore there is none, and the one that ran is made again.
func (c *chooser) repairOnly(problem *Problem) {
	c.decision.Outcome, c.decision.Problem = RepairOnly, problem
	c.decision.Target, c.decision.Current = nil, false
	history := c.self.History
	switch {
	case history.Head != nil:
		c.decision.Target = &Target{Candidate: history.Head.Candidate(), Config: history.Head.Config, AsRecorded: true}
	case history.Installed == nil || history.Installed.Digest == "" || c.self.IsPaused() || problem.isMomentary():
	case c.self.Spec.Source.Catalog == nil && c.self.Status.Install == nil && !c.self.allows(*history.Installed) &&
		problem.OfKind(Unavailable):
		// Nothing says yet that it is the same operator, and not an earlier extension's of this name.
	case history.KnowsConfig:
		_ = c.rollOut(RepairOnly, Target{Candidate: release.Candidate{Bundle: *history.Installed}, Config: history.Config})
	default:
		// The spec's config is the one that runs, if it leads to the objects that are there.
		target := Target{Candidate: release.Candidate{Bundle: *history.Installed}, Config: c.self.InlineConfig()}
		fact := c.ask(Need{Kind: NeedRollout, Extension: c.self.ClusterExtension, Target: c.self.withDefaults(target)})
		if fact.Problem == nil && !fact.Rollout.Rewrites {
			c.decision.Target = &target
		}
	}
}

func approvalMessage(name, value string) string {
	return fmt.Sprintf(`it needs approval: run "olmx approve %s", or set the annotation %s to %s`, name,
		v1.AnnotationApproved, value)
}
