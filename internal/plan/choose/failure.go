package choose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/config"
)

// What has failed is tried again only when a person asks: by a command, which sets an annotation, or by an edit of the
// extension's own source or config. Each failure is stored with a hash of those, and stands while that is the same.

// requestHash leaves out what a set or a dependent passes on to all of its extensions.
func (m *member) requestHash() string {
	own, inSet := m.Annotations[v1.AnnotationOwnConfig]
	if !inSet {
		own = config.Hash(ownConfig(m.ClusterExtension))
	}
	return hashOf(m.sourceHash(), own, m.Annotations[v1.AnnotationRetry])
}

func (m *member) sourceHash() string {
	if filter := m.Spec.Source.Catalog; filter != nil {
		selfCertified := filter.UpgradeConstraintPolicy == v1.UpgradeConstraintPolicySelfCertified
		return hashOf(filter.PackageName, filter.Version, strings.Join(filter.Channels, ","), selfCertified)
	}
	if source := m.Spec.Source.Helm; source != nil {
		return hashOf(highestOf(source).String())
	}
	return hashOf(m.Spec.Source.Image.Ref)
}

// failures returns those that stand.
func (m *member) failures() (standing []release.Failure) {
	all := m.History.Notes.Failures
	// Format 1 had a single failure, which stood for as long as the spec's generation did.
	if head := m.History.Head; head != nil && head.RolledBack != nil && head.Generation == m.Generation {
		all = []release.Failure{
			{Bundle: head.RolledBack.Bundle, Request: m.requestHash(), WithConfig: !sameConfig(head.Config, m.InlineConfig())},
		}
	}
	for _, failure := range all {
		if failure.Request == m.requestHash() && !sameBundle(m.History.Installed, failure.Bundle) {
			standing = append(standing, failure)
		}
	}
	return standing
}

// notes returns what the member's next revision has to remember of the earlier ones.
func (m *member) notes() release.Notes {
	notes := m.History.Notes
	notes.Failures, notes.Generated = m.failures(), isGenerated(m.ClusterExtension)
	notes.Policies, notes.MissingPolicies, notes.RestoredBehind = m.policies, m.missingPolicies, m.restoredBehind
	notes.ConfigHash, notes.Edited, notes.RequiredBy, notes.Inherited = "", false, nil, ""
	if notes.Generated {
		filter := m.Spec.Source.Catalog
		notes.ConfigHash = config.Hash(m.InlineConfig())
		notes.RequiredBy, notes.Inherited = RequiredBy(m.ClusterExtension), m.Annotations[v1.AnnotationInherited]
		notes.Edited = filter.Version != "" || len(filter.Channels) > 0 || m.Spec.Upgrade != nil
	}
	if m.Annotations[v1.AnnotationNow] == "" {
		notes.UsedPasses = nil
	}
	approved, _ := bareVersion(m.Annotations[v1.AnnotationApproved])
	notes.Approved = maps.Clone(notes.Approved)
	maps.DeleteFunc(notes.Approved, func(key, _ string) bool { return !strings.HasPrefix(key, approved+" ") })
	return notes
}

// failureOf returns the record of a bundle's failure under the member's present spec.
func (m *member) failureOf(b release.Bundle) release.Failure {
	b.Signer = ""
	return release.Failure{Bundle: b, Request: m.requestHash(), Approval: m.Annotations[v1.AnnotationApproved]}
}

func (c *chooser) noteFailure(failure release.Failure) {
	if notes := &c.decision.Notes; !slices.Contains(notes.Failures, failure) {
		notes.Failures = append(slices.Clip(notes.Failures), failure)
	}
}

// failedVersion returns that of the member's own release which has failed last, or "".
func (m *member) failedVersion() string {
	for _, failure := range slices.Backward(m.failures()) {
		if failure.With == "" && failure.Bundle.Package == m.PackageName() {
			return failure.Bundle.Version
		}
	}
	return ""
}

// configWasTakenBack reports whether the spec's config has been rolled back, together with the release that it
// came with.
func (m *member) configWasTakenBack() bool {
	return slices.ContainsFunc(m.failures(), func(failure release.Failure) bool { return failure.WithConfig })
}

// configInForce returns the config for the release that runs.
func (m *member) configInForce() (inline []byte, known bool) {
	if m.configWasTakenBack() {
		return m.History.Config, m.History.KnowsConfig
	}
	return m.InlineConfig(), true
}

func (m *member) configTakenBackMessage() string {
	return fmt.Sprintf(`the spec's config came with a release that did not get healthy, and was rolled back; change it, `+
		`or run "olmx upgrade %s" to try it again`, m.Name)
}

// configFailedUnder reports whether the member had this approval when its config was rolled back.
func (m *member) configFailedUnder(approval string) bool {
	return slices.ContainsFunc(m.failures(), func(failure release.Failure) bool {
		return failure.WithConfig && failure.Approval == approval
	})
}

// takenBackWith names the releases that a member has run healthily on its way from one bundle to what it runs now.
func (c *chooser) takenBackWith(m *member, from release.Bundle) string {
	var names []string
	for _, rev := range c.ask(Need{Kind: NeedHealthy, Extension: m.ClusterExtension}).Healthy {
		if rev.Bundle.Digest == from.Digest {
			break
		}
		if !m.runs(rev.Bundle) && release.CompareVersions(rev.Bundle.Version, from.Version) > 0 {
			names = append(names, rev.Bundle.Name)
		}
	}
	return strings.Join(slices.Compact(names), ",")
}

// holdForFailure holds a move that would try a failed release again. A release that only went back with another may
// come again in a move that another extension leads.
func (c *chooser) holdForFailure(move Move) *Hold {
	for _, step := range move.Steps {
		for _, m := range []*member{step.member, c.self} {
			i := slices.IndexFunc(m.failures(), func(failure release.Failure) bool {
				if isOf(failure, step.To.Bundle) {
					return failure.With == "" || step.member == c.self
				}
				return step.member == c.self && slices.Contains(strings.Split(failure.Via, ","), step.To.Name)
			})
			// A new dependency that has failed is still there until it is removed.
			isLeftOver := m != step.member
			if i >= 0 && (step.isNew() || isLeftOver) {
				c.decision.RetryOn = m.Name
				return c.failureHold(step, m, m.failures()[i])
			}
		}
	}
	return nil
}

func isOf(failure release.Failure, b release.Bundle) bool {
	return failure.Bundle.Digest == b.Digest || failure.Bundle.Name == b.Name
}

// failureHold says why a step is held by a failure that a member keeps, and names the ways on.
func (c *chooser) failureHold(step Step, keeper *member, failure release.Failure) *Hold {
	var what string
	switch {
	case failure.With != "":
		what = "was rolled back together with " + failure.With
	case isOf(failure, step.To.Bundle):
		what = "did not get healthy in time, and was rolled back"
	default:
		what = "was rolled back together with " + failure.Bundle.Name + ", which did not get healthy in time"
	}
	if cause := FailureOf(step.Extension, failure.Bundle); cause != "" {
		what += " (" + cause + ")"
	}
	hold := newHold(v1.PendingRolledBack,
		`%s %s; "olmx upgrade %s" tries it again, and so does a change of the source or the config of %s`,
		step.To.Name, what, c.self.Name, keeper.Name)
	if failure.With != "" {
		return hold
	}
	if way := c.wayPast(step.member, failure.Bundle); way != "" {
		hold.Message += "; " + way
	}
	return hold
}

// FailureOf returns why a bundle's last revision has failed, as the status has it, or "".
func FailureOf(ext *v1.ClusterExtension, b release.Bundle) string {
	for _, rev := range ext.Status.History {
		if rev.Bundle.Name == b.Name {
			return rev.Failure
		}
	}
	return ""
}

// wayPast names the command that skips a release, where the next one can be reached only through it.
func (c *chooser) wayPast(m *member, stuck release.Bundle) string {
	if m.Spec.Source.Catalog == nil || m.History.Installed == nil {
		return ""
	}
	free := unbound(m)
	free.Spec.Source.Catalog.Version = ""
	fix, problem := c.wanted(free, &stuck)
	if problem != nil || fix.Name == stuck.Name {
		return ""
	}
	free.Spec.Source.Catalog.Version, _, _ = strings.Cut(fix.Version, "+")
	isStuck := func(step release.Candidate) bool { return step.Name == stuck.Name }
	if !slices.ContainsFunc(c.onward(free, *m.History.Installed), isStuck) {
		return ""
	}
	if m == c.self {
		c.decision.Skippable = stuck.Version
	}
	return fmt.Sprintf(`if %s never gets healthy, "olmx upgrade %s --to %s" skips it`, stuck.Version, m.Name, fix.Version)
}
