package manage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/cluster/verify"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
	"olmx.dev/olmx/internal/render/config"
)

// upgradePlan is what a person needs to know of one extension's way to its spec.
type upgradePlan struct {
	Name string `json:"name"`
	review.Comparison
	// Bundles are those that would be installed, in turn.
	Bundles []release.Bundle `json:"bundles"`
	// Resources is absent without a cluster.
	Resources *resourceFit `json:"resources,omitempty"`
	// ConfigProblems are those of the first step that refuses the config. The plan ends before it.
	ConfigProblems []string                 `json:"configProblems,omitempty"`
	Requires       []v1.Requirement         `json:"requires,omitempty"`
	Dependents     []dependencies.Dependent `json:"dependents,omitempty"`
	// Held says why the first step may not start now, and Latest is the highest version of the channels.
	Held   *v1.PendingUpgrade `json:"held,omitempty"`
	Latest string             `json:"latest,omitempty"`
	// Obstacle is what stops a step, such as a missing requirement or another's CRD. Blocked says that it needs a person.
	Obstacle string `json:"obstacle,omitempty"`
	Blocked  bool   `json:"blocked,omitempty"`
	// EnoughRole is a ClusterRole, in YAML, with the rights that spec.serviceAccount lacks.
	EnoughRole string `json:"enoughRole,omitempty"`
	// Violations say how what runs now breaks a policy. That stops nothing.
	Violations []v1.PolicyViolation `json:"violations,omitempty"`
	// Windows are those that it must start in. Only a plan of a fleet has them.
	Windows  []string `json:"windows,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Failures say why bundles of the path have failed here before.
	Failures []string `json:"failures,omitempty"`
	// HelmReleases are those that end, since the extension takes their objects.
	HelmReleases []string `json:"helmReleases,omitempty"`
	// Hooks are those of a chart that would run, and Lookups the objects that its templates read.
	Hooks   []string `json:"hooks,omitempty"`
	Lookups []string `json:"lookups,omitempty"`
	// Dependencies are the plans of the extensions that olmx would create or move with it.
	Dependencies []*upgradePlan `json:"dependencies,omitempty"`
	// RemovedDependencies are those that nothing needs afterwards. Their data stays.
	RemovedDependencies []string `json:"removedDependencies,omitempty"`

	isInstall bool
	// skipped is the version that the plan passes over, if any.
	skipped string
	// forecast is nil in a dependency's plan.
	forecast *pipeline.Forecast
}

// resourceFit says how the resources of the CRDs that change get on with them.
type resourceFit struct {
	Count      int      `json:"count"`
	Violations []string `json:"violations,omitempty"`
	// Unchecked names the CRDs whose resources could not be read, and says why.
	Unchecked []string `json:"unchecked,omitempty"`
}

func (p *upgradePlan) isRefused() bool { return p.Blocked || p.forecast.Refusal() != nil }

// startsReleases reports whether any extension of the plan gets another bundle.
func (p *upgradePlan) startsReleases() bool {
	return len(p.Bundles) > 0 || slices.ContainsFunc(p.Dependencies, (*upgradePlan).startsReleases)
}

// reviewer turns forecasts into upgradePlans.
type reviewer struct {
	connection
	// others are taken to be applied too.
	others []*v1.ClusterExtension
	// planned names the dependencies that an earlier plan has shown.
	planned []string
}

// forecast fails if there is nothing to show.
func (r *reviewer) forecast(ext *v1.ClusterExtension) (*pipeline.Forecast, error) {
	f, err := r.engine.Forecast(r.cmd.Context(), ext, r.others...)
	if err != nil {
		return nil, err
	}
	switch unrendered := slices.IndexFunc(f.Changes,
		func(c choose.Change) bool { return c.Problem.OfKind(choose.Unavailable) }); {
	case len(f.Changes) == 0 && f.Refusal() != nil:
		return nil, ui.Refuse(f.End.Err)
	case len(f.Changes) == 0 && f.End != nil:
		return nil, f.End.Err
	case unrendered >= 0:
		return nil, f.Changes[unrendered].Problem.Err
	default:
		return f, nil
	}
}

func (r *reviewer) review(ext *v1.ClusterExtension) (*upgradePlan, error) {
	f, err := r.forecast(ext)
	if err != nil {
		return nil, err
	}
	p := r.describe(f, f.Changes[0])
	p.forecast, p.Latest, p.Warnings = f, f.Catalog.Latest, f.Warnings
	p.Violations, p.RemovedDependencies = f.Violations, f.Removed
	p.Warnings = slices.Concat(p.Warnings, describeGone(f))
	if move := f.DependentsMove; move != nil {
		steps := move.StepsOf(p.Name)
		p.Warnings = append(p.Warnings,
			fmt.Sprintf("its dependent %s then takes it to %s", move.Leader, steps[len(steps)-1].To.Version))
	}
	if f.WayOn != "" {
		p.Warnings = append(p.Warnings, f.WayOn)
	}
	// Providers come before their dependents, so each finds the plan that it belongs under.
	plans := map[string]*upgradePlan{p.Name: p}
	for _, change := range slices.Backward(f.Changes[1:]) {
		first := change.Steps[0]
		if slices.Contains(r.planned, first.Extension.Name) {
			continue
		}
		parent, own := cmp.Or(plans[first.For], p), r.describe(f, change)
		parent.Dependencies, plans[own.Name] = slices.Insert(parent.Dependencies, 0, own), own
	}
	for _, move := range f.Moves {
		for _, dependent := range move.Broken {
			if !slices.Contains(p.Dependents, dependent) {
				p.Dependents = append(p.Dependents, dependent)
			}
		}
	}
	// Whoever may not read the ledger learns of a failure from the status.
	switch told := ext.Status.PendingUpgrade; {
	case !f.Checked && told != nil && told.Reason == v1.PendingRolledBack && ext.StatusIsCurrent():
		p.Held = told
	case f.Hold != nil:
		p.Held = &f.Hold.PendingUpgrade
	}
	return p, nil
}

// describeGone warns of each requirement that a rollback brings back, and that nothing meets.
func describeGone(f *pipeline.Forecast) (warnings []string) {
	for _, requirement := range f.Gone {
		warnings = append(warnings, "it needs "+dependencies.DescribeRequirement(requirement)+
			", which has gone, and is not Ready until that is back")
	}
	return warnings
}

// describe returns the part of a forecast that is about one extension.
func (r *reviewer) describe(f *pipeline.Forecast, change choose.Change) *upgradePlan {
	first, last := change.Steps[0], change.Steps[len(change.Steps)-1]
	p := &upgradePlan{
		Name: first.Extension.Name, Comparison: change.Comparison, Bundles: change.Bundles(), isInstall: first.From == nil,
	}
	p.Needs = slices.DeleteFunc(slices.Clone(p.Needs), r.exists)
	if len(p.Bundles) > 0 {
		p.Requires = last.To.Requires
		p.Resources = r.countResources(f, change)
	}
	for _, b := range p.Bundles {
		if cause := choose.FailureOf(first.Extension, b); cause != "" {
			p.Failures = append(p.Failures, b.Version+": "+cause)
		}
	}
	if steps, _ := f.PlanOfStep(r.cmd.Context(), change, 0); steps != nil { // The forecast's end has the error.
		p.Hooks, p.Lookups = steps.Hooks, steps.Lookups()
		for _, ended := range steps.HelmReleases {
			p.HelmReleases = append(p.HelmReleases, ended.Namespace+"/"+ended.Name)
		}
	}
	switch {
	case f.Refused != nil && f.Refused.Extension.Name == p.Name:
		p.setObstacle(f.End, f.Refused.To.Bundle)
	case f.Refused == nil && f.End != nil && f.Changes[0].Steps[0].Extension.Name == p.Name:
		p.setObstacle(f.End, last.To.Bundle)
	}
	return p
}

// exists reports false without a cluster, and for an object that the user may not read.
func (r *reviewer) exists(ref manifest.Ref) bool {
	if r.engine.Client == nil {
		return false
	}
	found, _ := r.engine.Client.Get(r.cmd.Context(), ref, &metav1.PartialObjectMetadata{})
	return found
}

// setObstacle files why a bundle cannot start under the section that a reader would look in.
func (p *upgradePlan) setObstacle(problem *choose.Problem, b release.Bundle) {
	configProblems, isConfig := errors.AsType[config.Problems](problem)
	switch {
	case isConfig:
		for _, line := range configProblems.Lines() {
			p.ConfigProblems = append(p.ConfigProblems, b.Version+": "+line)
		}
	case p.Resources != nil && errors.As(problem, new(*verify.UnfitError)):
		p.Resources.Violations = strings.Split(problem.Error(), "\n")
	default:
		p.Obstacle, p.Blocked = problem.Error(), problem.IsRefusal()
	}
	if refusal, ok := errors.AsType[*choose.UngrantableError](problem); ok {
		role := rbacv1ac.ClusterRole(p.Name + "-grantable")
		for _, right := range refusal.Rights {
			rule := right.Rule()
			role.WithRules(rbacv1ac.PolicyRule().WithVerbs(rule.Verbs...).WithAPIGroups(rule.APIGroups...).
				WithResources(rule.Resources...).WithResourceNames(rule.ResourceNames...).
				WithNonResourceURLs(rule.NonResourceURLs...))
		}
		text, _ := yaml.Marshal(role) // It is an API type.
		p.EnoughRole = string(text)
	}
}

// countResources counts the resources of the CRDs that change. It returns nil without a cluster.
func (r *reviewer) countResources(f *pipeline.Forecast, change choose.Change) *resourceFit {
	if r.engine.Verifier == nil {
		return nil
	}
	fit := &resourceFit{}
	for _, name := range slices.Concat(change.CRDs.Added, change.CRDs.Changed) {
		count, err := r.engine.Verifier.Count(r.cmd.Context(), manifest.CRDRef(name))
		fit.Count += count
		switch {
		case apierrors.IsForbidden(err):
			fit.Unchecked = append(fit.Unchecked, name+": you may not list them")
		case err != nil:
			fit.Unchecked = append(fit.Unchecked, name+": "+err.Error())
		case count > 0 && !f.Checked:
			fit.Unchecked = append(fit.Unchecked, name+": you may not read the ledger")
		case count > 0 && f.Refused != nil && !errors.As(f.End, new(*verify.UnfitError)):
			fit.Unchecked = append(fit.Unchecked, name+": the checks end at "+f.Refused.To.Name)
		}
	}
	return fit
}
