package choose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/config"
)

// Hold is a move that may not start yet.
type Hold struct {
	v1.PendingUpgrade
	// Until is when the window opens, and zero for a hold that time does not end.
	Until time.Time
}

func (h *Hold) Error() string { return "the upgrade to " + h.Version + " is held: " + h.Message }

func newHold(reason, format string, args ...any) *Hold {
	return &Hold{PendingUpgrade: v1.PendingUpgrade{Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

// strictest is the strictest of several extensions' upgrade policies.
type strictest struct {
	approval v1.UpgradeApproval
	// windows must all be open.
	windows []*v1.UpgradeWindow
	// timeout is how long a step may take before it is rolled back, and zero if it never is.
	timeout time.Duration
	// missing names a dependent whose policy counts and which does not exist, as in the midst of a restore.
	missing string
}

var strictness = []v1.UpgradeApproval{
	v1.UpgradeApprovalAutomatic, v1.UpgradeApprovalOnNewPermissions, v1.UpgradeApprovalManual,
}

// add takes in one more policy, and the timeout that it has unless it sets one.
func (s *strictest) add(p v1.UpgradePolicy, timeout time.Duration) {
	if slices.Index(strictness, p.Approval) > slices.Index(strictness, s.approval) {
		s.approval = p.Approval
	}
	if p.Window != nil {
		s.windows = append(s.windows, p.Window)
	}
	if p.Timeout != nil {
		timeout = p.Timeout.Duration
	}
	if p.OnFailure == v1.UpgradeFailureRollback {
		s.timeout = min(timeout, cmp.Or(s.timeout, timeout))
	}
}

// asPolicy returns one policy that is at least as strict, or nil if there is nothing to it.
func (s strictest) asPolicy() *v1.UpgradePolicy {
	p := v1.UpgradePolicy{Approval: s.approval}
	if len(s.windows) > 0 {
		p.Window = s.windows[0]
	}
	isAnother := func(window *v1.UpgradeWindow) bool { return *window != *p.Window }
	if s.missing != "" || slices.ContainsFunc(s.windows, isAnother) {
		p.Approval = v1.UpgradeApprovalManual // A person stands in for what one policy cannot say.
	}
	if s.timeout > 0 {
		p.OnFailure, p.Timeout = v1.UpgradeFailureRollback, &metav1.Duration{Duration: s.timeout}
	}
	if p.Approval == v1.UpgradeApprovalAutomatic {
		p.Approval = ""
	}
	if p == (v1.UpgradePolicy{}) {
		return nil
	}
	return &p
}

// policyOf joins the members' policies, and the cluster's. A generated extension is also under those of its dependents.
func (c *chooser) policyOf(members ...*member) (joined strictest) {
	visited := map[string]bool{}
	for queue := slices.Clone(members); len(queue) > 0; queue = queue[1:] {
		m := queue[0]
		if visited[m.Name] {
			continue
		}
		visited[m.Name] = true
		joined.add(m.UpgradePolicy(), m.Spec.ProgressDeadline())
		for _, p := range c.Policies.For(m.ClusterExtension) {
			if p.Spec.Upgrade != nil {
				joined.add(*p.Spec.Upgrade, m.Spec.RollbackTimeout())
			}
		}
		for _, name := range c.keepersOf(m) {
			if dependent, _ := c.named(name); dependent != nil {
				queue = append(queue, dependent)
			} else {
				joined.missing = name
			}
		}
	}
	return joined
}

// keepersOf names the dependents of a generated member. One that is made again in a restore does not list them all yet.
func (c *chooser) keepersOf(m *member) (names []string) {
	if !isGenerated(m.ClusterExtension) {
		return nil
	}
	if !m.isNew { // Otherwise those that it lists are among the move's members.
		names = RequiredBy(m.ClusterExtension)
	}
	installed, _ := c.installedRelease(m)
	dependences, _ := c.newDraft().dependentsOf(m, installed)
	for _, dep := range dependences {
		if dep.dependent == nil || dep.dependent.DeletionTimestamp == nil {
			names = append(names, dep.name)
		}
	}
	return names
}

// judge returns what holds a move back, or nil. A move with a problem cannot start anyway.
func (c *chooser) judge(move Move, problem *Problem) *Hold {
	if problem != nil {
		return nil
	}
	if hold := c.holdForFailure(move); hold != nil {
		return hold
	}
	if len(move.Broken) > 0 {
		return newHold(v1.PendingDependents, "%s; upgrade or remove that first, or annotate this extension %s=true",
			dependencies.Describe(move.Broken), v1.AnnotationIgnoreRequirements)
	}
	if !c.isUpgrade(move) {
		return nil
	}
	rules := c.policyOf(c.membersOfMove(move)...)
	if rules.missing != "" && !c.ignoresRequirements(c.self) {
		return newHold(v1.PendingDependents,
			"it is kept for %s, whose ClusterExtension is missing; restore that, or annotate this extension %s=true",
			rules.missing, v1.AnnotationIgnoreRequirements)
	}
	if hold := c.holdForApproval(move, rules); hold != nil {
		return hold
	}
	return c.holdForWindows(move, rules.windows)
}

func (c *chooser) membersOfMove(move Move) []*member {
	members := []*member{c.self}
	for _, step := range move.Steps {
		members = append(members, step.member)
	}
	return members
}

// isUpgrade reports whether a move starts a new release where something is installed. No policy holds a first install.
func (c *chooser) isUpgrade(move Move) bool {
	return !move.Back && slices.ContainsFunc(move.Steps, func(step Step) bool {
		return step.isNew() && (step.From != nil || c.self.History.Installed != nil)
	})
}

func (c *chooser) holdForApproval(move Move, rules strictest) *Hold {
	var why string
	switch takenBack := slices.IndexFunc(move.Steps, func(step Step) bool { return step.member.configWasTakenBack() }); {
	case takenBack >= 0:
		// Only an approval that was given since the rollback says that a person wants that config again.
		m := move.Steps[takenBack].member
		isNewApproval := m != c.self || !m.configFailedUnder(m.Annotations[v1.AnnotationApproved])
		if c.isApproved(move) && isNewApproval {
			return nil
		}
		why = fmt.Sprintf("; it brings back the config of %s that was rolled back", m.Name)
	case rules.approval == v1.UpgradeApprovalManual:
	case rules.approval == v1.UpgradeApprovalOnNewPermissions && !c.isApproved(move):
		if gains, known := c.gains(move); known && len(gains) == 0 {
			return nil
		}
	default:
		return nil
	}
	if why == "" && c.isApproved(move) {
		return nil
	}
	return &Hold{PendingUpgrade: v1.PendingUpgrade{Reason: v1.PendingApprovalRequired, Message: why}}
}

// Approval returns the value of v1.AnnotationApproved that lets exactly these moves through.
func Approval(moves ...Move) string {
	value := approvalEntries(moves...)
	for _, move := range moves {
		// An approval that stood when a config was rolled back does not bring that back, so the new one must differ.
		if slices.ContainsFunc(move.Steps, func(step Step) bool { return step.member.configFailedUnder(value) }) {
			return value + ",again"
		}
	}
	return value
}

// approvalEntries lists the releases that some moves start.
func approvalEntries(moves ...Move) string {
	var entries []string
	for _, move := range moves {
		for _, step := range move.Steps {
			if step.isNew() {
				entries = append(entries, approvalEntry(step.To.Bundle))
			}
		}
	}
	return strings.Join(entries, ",")
}

func approvalEntry(b release.Bundle) string { return b.Version + "@" + b.Digest }

// covers reports whether a list of entries has every new release of a move.
func covers(list string, move Move) bool {
	entries := strings.Split(list, ",")
	for i := range entries {
		entries[i] = strings.TrimSpace(entries[i])
	}
	return !slices.ContainsFunc(move.Steps, func(step Step) bool {
		return step.isNew() && !slices.Contains(entries, approvalEntry(step.To.Bundle))
	})
}

// isApproved reports whether one approval, on any of its members, covers a whole move.
func (c *chooser) isApproved(move Move) bool {
	return slices.ContainsFunc(c.approvers(move), func(m *member) bool {
		return covers(m.Annotations[v1.AnnotationApproved], move) || c.isApprovedByVersion(m, move)
	})
}

// approvers are a move's members, and the dependents that its generated ones are kept for. A dependent's plan shows
// them all.
func (c *chooser) approvers(move Move) []*member {
	members := c.membersOfMove(move)
	for i := 0; i < len(members); i++ {
		for _, name := range RequiredBy(members[i].ClusterExtension) {
			if dependent, _ := c.named(name); dependent != nil && !slices.Contains(members, dependent) {
				members = append(members, dependent)
			}
		}
	}
	return members
}

// isApprovedByVersion is for a bare version, which approves a member's steps up to that one. It names no digest, so it
// stands for the move that olmx has found for each step first.
func (c *chooser) isApprovedByVersion(m *member, move Move) bool {
	approved, isVersion := bareVersion(m.Annotations[v1.AnnotationApproved])
	var last *Step
	for i, step := range move.Steps {
		if step.member == m {
			last = &move.Steps[i]
		}
	}
	if !isVersion || last == nil || release.CompareVersions(last.To.Version, approved) > 0 {
		return false
	}
	// A rebuild, or a downgrade, is no step up to it.
	if last.From != nil && release.CompareVersions(last.To.Version, last.From.Version) <= 0 &&
		last.To.Release <= last.From.Release {
		return false
	}
	key := approved + " " + last.To.Version
	if first, seen := m.History.Notes.Approved[key]; seen {
		return covers(first, move)
	}
	if m == c.self && m.History.Installed != nil {
		c.decision.Notes.Approved = maps.Clone(c.decision.Notes.Approved)
		if c.decision.Notes.Approved == nil {
			c.decision.Notes.Approved = map[string]string{}
		}
		c.decision.Notes.Approved[key] = approvalEntries(move)
	}
	return true
}

// NamesInApproval reports whether an extension's approval reaches a bundle. It only explains a revision in the history.
func NamesInApproval(ext *v1.ClusterExtension, b release.Bundle) bool {
	value := ext.Annotations[v1.AnnotationApproved]
	version, isVersion := bareVersion(value)
	return isVersion && release.CompareVersions(b.Version, version) <= 0 || strings.Contains(value, approvalEntry(b))
}

func bareVersion(value string) (string, bool) {
	version := strings.TrimPrefix(strings.TrimSpace(value), "v")
	_, err := semver.Parse(version)
	return version, err == nil
}

func (c *chooser) holdForWindows(move Move, windows []*v1.UpgradeWindow) *Hold {
	var hold *Hold
	for _, window := range windows {
		opens, problems := nextOpening("spec.upgrade", window, c.Now)
		switch {
		case problems != nil:
			hold = newHold(v1.PendingOutsideWindow, "%s", problems.Error())
		case opens.After(c.Now) && (hold == nil || !hold.Until.IsZero() && opens.After(hold.Until)):
			hold = newHold(v1.PendingOutsideWindow, `the window opens at %s; "olmx upgrade %s --now" does not wait`,
				opens.Format(time.RFC3339), c.self.Name)
			hold.Until = opens
		}
	}
	if hold != nil && c.mayPassWindow(move) {
		return nil
	}
	return hold
}

// WindowPass returns the value of v1.AnnotationNow that lets these moves start outside their windows, once.
func WindowPass(now time.Time, moves ...Move) string {
	return now.UTC().Format(time.RFC3339Nano) + "," + approvalEntries(moves...)
}

// mayPassWindow reports whether the subject has a pass for a move that it has not used yet.
func (c *chooser) mayPassWindow(move Move) bool {
	pass := c.self.Annotations[v1.AnnotationNow]
	return pass != "" && covers(pass, move) &&
		!slices.Contains(c.self.History.Notes.UsedPasses, hashOf(pass, approvalEntries(move)))
}

// isOutsideWindow reports whether a move that may start does so only by a pass.
func (c *chooser) isOutsideWindow(move Move) bool {
	return c.isUpgrade(move) && c.mayPassWindow(move) &&
		slices.ContainsFunc(c.policyOf(c.membersOfMove(move)...).windows, func(window *v1.UpgradeWindow) bool {
			opens, problems := nextOpening("", window, c.Now)
			return problems != nil || opens.After(c.Now)
		})
}

// PolicyWarnings names what is wrong with an extension's upgrade policy or annotations, before an upgrade meets it.
func PolicyWarnings(ext *v1.ClusterExtension) (warnings []string) {
	if err := CheckWindow("spec.upgrade", ext.Spec.Upgrade); err != nil {
		warnings = append(warnings, err.Error()+"; no upgrade starts until that is fixed")
	}
	value := strings.TrimSpace(ext.Annotations[v1.AnnotationApproved])
	if _, isVersion := bareVersion(value); !isVersion && value != "" && !strings.Contains(value, "@") {
		warnings = append(warnings,
			fmt.Sprintf("the annotation %s is %.40q, which is no version such as 1.2.3, and approves nothing",
				v1.AnnotationApproved, value))
	}
	var report config.Report
	report.WarnOfMisspelt("metadata.annotations", ext.Annotations)
	return append(warnings, report.Warnings().Lines()...)
}
