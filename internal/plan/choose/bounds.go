package choose

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
)

// The cluster's policies and spec.serviceAccount bound what a new revision may add. They take nothing from what runs.

// rollout asks whether a target could be rolled out, within its bounds.
func (c *chooser) rollout(m *member, target Target, earlier ...Target) Fact {
	fact := c.ask(Need{Kind: NeedRollout, Extension: m.ClusterExtension, Target: m.withDefaults(target), Earlier: earlier})
	if fact.Problem == nil && (fact.Rollout.New || !m.runs(target.Bundle)) {
		fact.Problem = c.checkBounds(m, target)
	}
	return fact
}

func (c *chooser) checkBounds(m *member, target Target) *Problem {
	policies, installed := c.Policies.For(m.ClusterExtension), m.History.Installed
	isInstalled, head := sameBundle(installed, target.Bundle), m.History.Head
	switch {
	case isInstalled && head == nil && m.History.KnowsConfig && sameConfig(m.History.Config, target.Config):
		return nil // It runs already, and only its record is being made again.
	case isInstalled && head != nil && (len(m.missingPolicies) == 0 || m.isUpgrading()):
		// Defaults that are wrong hold back no config change, and nothing holds back a rollback.
	case m.defaultsProblem != nil:
		return m.defaultsProblem
	}
	if !policies.ForbidsRights() && accountOf(m) == "" {
		return nil
	}
	gains, problem := c.gainsOver(m, target)
	if problem != nil {
		return problem
	}
	if violations := policies.CheckRights(gains); len(violations) > 0 {
		return problemf(Blocked, "%s", policy.Describe(violations))
	}
	return c.checkGrantable(m, gains)
}

// gainsOver returns the rights of a target that neither the newest revision nor the last healthy one has.
func (c *chooser) gainsOver(m *member, target Target) ([]review.Permission, *Problem) {
	next, problem := c.footprint(m, target)
	if problem != nil {
		return nil, problem
	}
	var before []*review.Footprint
	for _, earlier := range c.earlierTargets(m, target) {
		footprint, problem := c.footprint(m, earlier)
		if problem.isMomentary() {
			return nil, problem
		}
		before = append(before, footprint)
	}
	return next.Gains(before...), nil
}

func (c *chooser) earlierTargets(m *member, next Target) (targets []Target) {
	head, installed := m.History.Head, m.History.Installed
	if head != nil {
		targets = append(targets, Target{Candidate: head.Candidate(), Config: head.Config, AsRecorded: true})
	}
	if installed == nil || installed.Digest == "" || head != nil && head.WasHealthy() {
		return targets
	}
	healthy := Target{Candidate: release.Candidate{Bundle: *installed}, Config: next.Config}
	if revisions := c.ask(Need{Kind: NeedHealthy, Extension: m.ClusterExtension}).Healthy; len(revisions) > 0 {
		healthy.Config = revisions[0].Config
	}
	return append(targets, healthy)
}

func accountOf(m *member) string {
	if account := m.Spec.ServiceAccount; account != nil {
		return account.Name
	}
	return ""
}

// Account is what spec.serviceAccount may do, in one namespace or across the cluster.
type Account struct {
	Exists bool
	Rules  []rbacv1.PolicyRule
}

// UngrantableError lists the new rights that spec.serviceAccount could not grant.
type UngrantableError struct {
	Account string
	Rights  []review.Permission
}

func (e *UngrantableError) Error() string {
	lines := []string{
		fmt.Sprintf(`the ServiceAccount %s could not grant these new rights; `+
			`"olmx plan" prints a ClusterRole that is enough:`, e.Account),
	}
	for _, right := range e.Rights {
		lines = append(lines, right.String())
	}
	return strings.Join(lines, "\n")
}

func (c *chooser) checkGrantable(m *member, gains []review.Permission) *Problem {
	if accountOf(m) == "" {
		return nil
	}
	refusal := &UngrantableError{Account: m.Spec.Namespace + "/" + accountOf(m)}
	for _, right := range gains {
		fact := c.ask(Need{Kind: NeedAccount, Extension: m.ClusterExtension, Namespace: right.Namespace})
		if fact.Problem != nil || !fact.Account.Exists {
			return fact.Problem
		}
		if lacking, found := right.Ungrantable(fact.Account.Rules); found {
			refusal.Rights = append(refusal.Rights, lacking)
		}
	}
	if len(refusal.Rights) == 0 {
		return nil
	}
	return &Problem{Blocked, refusal}
}

// audit reports how what runs stands with its bounds.
func (c *chooser) audit() {
	m, d := c.self, &c.decision
	if name := accountOf(m); name != "" {
		fact := c.ask(Need{Kind: NeedAccount, Extension: m.ClusterExtension})
		if fact.Problem == nil && !fact.Account.Exists {
			d.Warnings = append(d.Warnings,
				fmt.Sprintf("spec.serviceAccount bounds nothing, since %s/%s does not exist", m.Spec.Namespace, name))
		}
	}
	if m.defaultsNote != "" {
		d.Warnings = append(d.Warnings, m.defaultsNote)
	}
	policies, head := c.Policies.For(m.ClusterExtension), m.History.Head
	if len(policies) == 0 {
		return
	}
	if head == nil {
		d.Violations = m.Status.Violations // The ledger is lost, or may not be read.
		return
	}
	running := Target{Candidate: head.Candidate(), Config: head.Config, AsRecorded: true}
	d.Violations = slices.Concat(policies.CheckSource(head.Bundle.Image),
		c.ask(Need{Kind: NeedSignatures, Extension: m.ClusterExtension, Target: running}).Violations)
	if !policies.ForbidsRights() {
		return
	}
	if footprint, problem := c.footprint(m, running); problem == nil {
		d.Violations = append(d.Violations, policies.CheckRights(footprint.Gains())...)
	} else {
		d.Violations = m.Status.Violations // What was known stands.
	}
}
