package choose

import (
	"fmt"
	"slices"
	"strings"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/plan/review"
)

const (
	// shownMoves bounds the bundles that are pulled only so that the status can name their permissions.
	shownMoves      = 20
	shownPath       = 100
	maxRefusalBytes = 1024
)

// Change is what some moves do to one extension.
type Change struct {
	// Steps are the extension's own.
	Steps []Step
	review.Comparison
	// Problem is that of the first step which cannot be rendered. The comparison ends before it.
	Problem *Problem
}

// changes compares each member's releases along some moves.
func (c *chooser) changes(moves []Move) []Change {
	changes := groupByMember(moves)
	for i := range changes {
		c.compare(&changes[i], c.startOf)
	}
	return changes
}

// groupByMember returns each member's steps, in the order of their first ones.
func groupByMember(moves []Move) (changes []Change) {
	for _, move := range moves {
		for _, step := range move.Steps {
			i := slices.IndexFunc(changes, func(other Change) bool { return other.Steps[0].member.Name == step.member.Name })
			if i < 0 {
				i, changes = len(changes), append(changes, Change{})
			}
			changes[i].Steps = append(changes[i].Steps, step)
		}
	}
	return changes
}

func (c *chooser) compare(change *Change, startOf func(Step) *review.Footprint) {
	var footprints []*review.Footprint
	for _, step := range change.Steps {
		footprint, problem := c.footprint(step.member, step.target())
		change.Problem = problem
		if problem != nil {
			break
		}
		footprints = append(footprints, footprint)
	}
	change.Comparison = review.Compare(startOf(change.Steps[0]), footprints...)
}

// startOf returns the installed release with today's config, so that only the bundle makes a difference. If that cannot
// be, it is as it runs, or else nil: then all counts as new.
func (c *chooser) startOf(step Step) *review.Footprint {
	if step.From == nil || step.From.Digest == "" {
		return nil
	}
	footprint, _ := c.footprint(step.member, Target{Candidate: step.From.Candidate, Config: step.Extension.InlineConfig()})
	if footprint == nil {
		return c.asItRuns(step)
	}
	return footprint
}

// asItRuns returns the installed release with the config that it has, or nil.
func (c *chooser) asItRuns(step Step) *review.Footprint {
	history := step.member.History
	if step.From == nil || step.From.Digest == "" || !history.KnowsConfig {
		return nil
	}
	head := history.Head
	footprint, _ := c.footprint(step.member,
		Target{Candidate: step.From.Candidate, Config: history.Config, AsRecorded: head != nil && head.WasHealthy(),
			Defaults: history.Defaults, hasDefaults: true})
	return footprint
}

// footprint has the rights by their effect on this cluster, whose roles may be aggregated with the release's.
func (c *chooser) footprint(m *member, target Target) (*review.Footprint, *Problem) {
	fact := c.ask(Need{Kind: NeedFootprint, Extension: m.ClusterExtension, Target: m.withDefaults(target)})
	if fact.Problem != nil {
		return nil, fact.Problem
	}
	roles := c.ask(Need{Kind: NeedClusterRoles})
	if roles.Problem != nil {
		return nil, roles.Problem
	}
	return fact.Footprint.Among(m.Name, roles.ClusterRoles), nil
}

// gains lists the rights, webhooks and extensions that moves add. It reports whether the list is complete.
func (c *chooser) gains(moves ...Move) (lines []string, known bool) {
	known = true
	for _, change := range c.changes(moves) {
		first := change.Steps[0]
		known = known && change.Problem == nil
		switch {
		case first.From == nil && first.Creates:
			lines = append(lines, "the dependency "+first.Extension.Name+", with all of its permissions")
		case first.Extension.Name == c.self.Name:
			lines = append(lines, change.NewPermissions()...)
		default:
			for _, line := range change.NewPermissions() {
				lines = append(lines, first.Extension.Name+": "+line)
			}
		}
	}
	return lines, known
}

// describe completes a hold with the whole way that lies behind its move.
func (c *chooser) describe(hold *Hold, move Move) {
	var path []string
	if installed := c.self.History.Installed; installed != nil {
		path = append(path, installed.Version)
	}
	moves := []Move{move}
	if own := ownStep(move, c.self.Name); own != nil {
		path = append(path, own.To.Version)
		for _, candidate := range c.onward(c.self, own.To.Bundle) {
			path = append(path, candidate.Version)
		}
		if hold.Reason != v1.PendingRolledBack {
			moves, _ = c.movesFrom(own.To, shownMoves)
		}
	}
	hold.Version, hold.Path = path[len(path)-1], path[:min(len(path), shownPath)]
	if hold.Reason == v1.PendingApprovalRequired {
		hold.Message = approvalMessage(c.self.Name, c.approvalToGive(hold.Version, move)) + hold.Message
		if own := ownStep(move, c.self.Name); own == nil || own.From == nil {
			hold.Message += "; that is for " + c.describeOthers(move)
		}
	}
	if hold.Reason == v1.PendingRolledBack {
		return
	}
	if refusal := c.configRefusal(move); refusal != nil {
		hold.Message += fmt.Sprintf("; but first fix the config, which %s refuses: %s",
			ownStep(move, c.self.Name).To.Name, message.Cut(refusal.Error(), maxRefusalBytes))
	}
	hold.NewPermissions, _ = c.gains(moves...)
	if more := len(hold.NewPermissions) - v1.MaxNewPermissions + 1; more > 1 {
		hold.NewPermissions = append(hold.NewPermissions[:v1.MaxNewPermissions-1], fmt.Sprintf("and %d more", more))
	}
}

// describeOthers names the releases that a move starts beside the subject's.
func (c *chooser) describeOthers(move Move) string {
	var names []string
	for _, step := range move.Steps {
		if step.member != c.self && step.isNew() {
			names = append(names, step.Extension.Name+" "+step.To.Version)
		}
	}
	return strings.Join(names, ", ")
}

// configRefusal returns the problem that the subject's release in a move has with its config, or nil.
func (c *chooser) configRefusal(move Move) *Problem {
	own := ownStep(move, c.self.Name)
	if own == nil {
		return nil
	}
	if _, problem := c.footprint(c.self, own.target()); problem.OfKind(InvalidConfig) {
		return problem
	}
	return nil
}

// approvalToGive returns the bare version where that would approve a move, and else its digests.
func (c *chooser) approvalToGive(version string, move Move) string {
	own := ownStep(move, c.self.Name)
	given, _ := bareVersion(c.self.Annotations[v1.AnnotationApproved])
	isSpent := given == version || c.self.configFailedUnder(version)
	if own == nil || isSpent || own.From != nil && own.From.Version == own.To.Version {
		return Approval(move)
	}
	return version
}

// ownStep returns an extension's last step in a move, or nil.
func ownStep(move Move, name string) *Step {
	for i, step := range slices.Backward(move.Steps) {
		if step.Extension.Name == name {
			return &move.Steps[i]
		}
	}
	return nil
}
