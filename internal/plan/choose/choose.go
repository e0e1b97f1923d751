// Package choose decides what may run: which release each extension of a group goes to next, and when. A group is the
// extensions that requirements connect, and most are a group of one.
//
// It does no I/O. Where it lacks a fact, its answer lists what to fetch, and the caller asks again.
package choose

import (
	"time"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/plan/release"
)

// Outcome names what happens to an extension.
type Outcome string

// The outcomes.
const (
	// Proceed runs the release that the spec, or a move under way, leads to.
	Proceed Outcome = "proceed"
	// Held keeps the running release, since the next move may not start yet. A change of the config still reaches it.
	Held Outcome = "held"
	// FallBack keeps a release that the spec allows too, since the wanted one cannot be had or used.
	FallBack Outcome = "fall back"
	// RepairOnly keeps the newest revision as it is recorded, since nothing else can be rolled out.
	RepairOnly Outcome = "repair only"
	// RollBack returns to a release that was healthy.
	RollBack Outcome = "roll back"
	// Remove carries out the deletion policy.
	Remove Outcome = "remove"
)

// Decision is the answer for one extension.
type Decision struct {
	// Needs lists what must be fetched first. If it has any, the rest means nothing.
	Needs []Need

	Outcome Outcome
	// Target is what to roll out. It is nil for a removal, and where nothing is installed and nothing can be.
	Target *Target
	// Current says that the spec is met once Target is healthy.
	Current bool
	// Problem says why the extension is not where its spec leads, and Hold describes a move that waits.
	Problem  *Problem
	Hold     *Hold
	Warnings []string
	// LacksRequirements says that the release which runs misses something that it needs.
	LacksRequirements bool
	// WayOn names the command that gets past a release which does not get healthy, and Skippable is its version.
	WayOn, Skippable string
	// RetryOn names the extension whose v1.AnnotationRetry would end a hold on what has failed.
	RetryOn string
	// Violations says how what runs breaks a policy, and Awaits names the extension whose turn it is to take new defaults.
	Violations []v1.PolicyViolation
	Awaits     string
	// WakeAt is when the answer changes by itself, or zero.
	WakeAt time.Time
	// Catalog is what the catalogs say of the extension.
	Catalog CatalogReport

	// These are written in this order, and before Target. In a removal, Edits come last.
	EndedMoves  []string
	StartedMove *release.Move
	Edits       []Edit
	// Notes are stored with Target's revision.
	Notes release.Notes
}

// Target is a release with a config.
type Target struct {
	release.Candidate
	Config []byte
	// Defaults are the policies', which are a weaker layer of config.
	Defaults []byte
	// hasDefaults says that Defaults are set, perhaps to none.
	hasDefaults bool
	// AsRecorded stands for the newest revision, which needs no bundle and no rendering.
	AsRecorded bool
	// Cause is set where the spec alone does not explain the revision.
	Cause string
}

// Edit creates, changes or deletes a ClusterExtension. Before is nil for a new one, and After for a deleted one.
type Edit struct{ Before, After *v1.ClusterExtension }

// Group is all that a decision sees.
type Group struct {
	// Subject is the extension to decide for.
	Subject  *v1.ClusterExtension
	Moves    []release.Move
	Catalogs *catalog.Store
	Policies policy.Set
	Now      time.Time
	Facts    Facts
	// AssumesRequirements takes every requirement to be met.
	AssumesRequirements bool
}

// chooser holds one decision while it is made.
type chooser struct {
	Group
	self     *member
	decision Decision
	members  map[string]*member
	// fetching is the problem of a pull that is under way, if the decision has met one.
	fetching *Problem
	// forecasting says that no member waits for its turn to take new defaults.
	forecasting bool
	// askedByProvider says that the decision only tells a provider whether to wait for the subject.
	askedByProvider bool
}

// Choose decides what the group's subject runs now.
func Choose(group Group) Decision {
	c := newChooser(group, false)
	c.decide()
	return c.result()
}

func newChooser(group Group, forecasting bool) *chooser {
	c := &chooser{Group: group, forecasting: forecasting, members: map[string]*member{}}
	c.self = c.memberOf(group.Subject)
	return c
}

func (c *chooser) result() Decision {
	if len(c.decision.Needs) > 0 {
		return Decision{Needs: c.decision.Needs}
	}
	return c.decision
}

func (c *chooser) decide() {
	if len(c.decision.Needs) > 0 {
		return // Nothing can be said without the subject's history.
	}
	c.decision.Notes = c.self.notes()
	if c.self.configWasTakenBack() {
		c.decision.RetryOn = c.self.Name
	}
	switch {
	case c.self.DeletionTimestamp != nil:
		c.remove()
	case c.self.IsPaused():
		c.pause()
	case !c.maintainGenerated():
		c.repairOnly(waiting("nothing needs this dependency any more, so it is being removed"))
	default:
		if move := c.moveUnderWay(); move != nil {
			c.follow(move)
		} else {
			c.lead()
			c.rollBackIfOverdue()
		}
		c.audit()
	}
	if target := c.decision.Target; target != nil {
		*target = c.self.withDefaults(*target)
	}
}

// lead takes the subject one release towards its spec, together with whatever has to move for that.
func (c *chooser) lead() {
	wanted, problem := c.wanted(c.self, c.self.History.Installed)
	c.decision.Catalog = wanted.report
	if problem != nil {
		c.decision.Catalog.Problem = problem
		c.fallBack(wanted.Candidate, problem)
		return
	}
	c.warnOfOtherChannel(wanted.Bundle)
	next, problem := c.release(c.self, wanted.Candidate)
	if problem != nil {
		c.fallBack(wanted.Candidate, problem)
		return
	}
	switch {
	case c.self.isRollback(next.Bundle):
		c.goBack(next)
	case c.self.runs(next.Bundle):
		c.stay(next)
	default:
		c.advance(next)
	}
}

// advance starts the move to a release, unless something holds it back or would refuse one of its steps.
func (c *chooser) advance(next *Release) {
	move, problem := c.newDraft().moveTo(c.self, next)
	if hold := c.judge(move, problem); hold != nil {
		c.hold(hold, move)
		return
	}
	if problem == nil {
		problem = c.checkMove(move)
	}
	if problem == nil {
		problem = c.waitForLeader(move)
	}
	if problem != nil {
		c.fallBack(next.Candidate, problem)
		return
	}
	c.start(move)
}

// pause changes nothing. It only finds out whether the newest revision is what the spec asks for.
func (c *chooser) pause() {
	c.repairOnly(nil)
	head := c.self.History.Head
	c.decision.Current = head != nil && c.self.allows(head.Bundle) && sameConfig(head.Config, c.self.InlineConfig())
}

func (c *chooser) wakeAt(at time.Time) {
	if c.decision.WakeAt.IsZero() || at.Before(c.decision.WakeAt) {
		c.decision.WakeAt = at
	}
}
