// Package verify asks the API server, before the first write, what would make a plan fail or lose data.
// It makes dry runs and reads custom resources, and writes nothing.
package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/crd"
)

// Verifier checks plans against one cluster.
type Verifier struct {
	Client *kube.Client
	// Namespace is used for dry runs while the install namespace does not exist.
	Namespace string
}

// Verdict is what the checks have found, beside an error.
type Verdict struct {
	Warnings []string
	// Unfit lists the CRDs that existing resources do not fit, if nothing else is wrong.
	Unfit []manifest.Ref
}

// Run checks the plan of a new revision.
func (v *Verifier) Run(ctx context.Context, p *plan.Plan) (verdict Verdict, err error) {
	if verdict.Warnings, err = (dryRun{v, &p.Desired}).run(ctx, p.Changes); err == nil {
		err = p.CheckNamespaces()
	}
	if err != nil {
		return verdict, err
	}
	var errs []error
	for _, change := range p.Changes {
		if !change.Object.Is(manifest.CRD) || !change.Writes() || change.Live == nil {
			continue
		}
		err := change.Refusal
		if err == nil && p.Extension.Spec.ChecksCRDSafety() {
			var warnings []string
			warnings, err = v.scanResources(ctx, change)
			verdict.Warnings = append(verdict.Warnings, warnings...)
		}
		if errors.Is(err, plan.ErrBlocked) {
			verdict.Unfit, errs = append(verdict.Unfit, change.Object.Ref), append(errs, err)
		} else if err != nil {
			return Verdict{}, err
		}
	}
	return verdict, errors.Join(errs...)
}

// maxFindings ends the search of a CRD's resources: more examples would tell the admin nothing new.
const maxFindings = 10

// scanResources checks an update of a CRD against the resources that exist.
func (v *Verifier) scanResources(ctx context.Context, change plan.Change) (warnings []string, _ error) {
	current, next, err := change.Definitions()
	if err != nil {
		return nil, err
	}
	ref := change.Object.Ref
	for _, scan := range crd.Scans(current, next) {
		violations, err := v.findViolations(ctx, current, next, scan)
		if err != nil {
			return nil, fmt.Errorf("check the resources of %s: %w", ref, err)
		}
		if len(violations) > 0 {
			return nil, plan.Blocked("%s: its new schema for %s does not fit existing resources; fix them, or set "+
				"install.preflight.crdUpgradeSafety.enforcement to None:\n%s", ref, scan.To, strings.Join(violations, "\n"))
		}
	}
	if narrowed := crd.Narrowings(current, next); len(narrowed) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s has become stricter, which no existing resource minds: %s", ref, summary(narrowed)))
	}
	return warnings, nil
}

func (v *Verifier) findViolations(ctx context.Context, current, next *crd.Definition, scan crd.Scan) (findings []string, err error) {
	var before, after *crd.Validator // Compiled on demand: most CRDs of most operators have no resources.
	for resource, err := range kube.List[unstructured.Unstructured](ctx, v.Client, kube.Query{Resource: current.Resource(scan.From)}) {
		if kube.IsAbsent(err) {
			break // Not established.
		}
		if err != nil {
			return nil, err
		}
		if after == nil {
			if before, err = crd.NewValidator(current.Version(scan.From)); err != nil {
				return nil, err
			}
			if after, err = crd.NewValidator(next.Version(scan.To)); err != nil {
				return nil, err
			}
		}
		violations := after.Violations(ctx, resource)
		if len(violations) == 0 {
			continue
		}
		// What is wrong with a resource already is not the upgrade's doing.
		known := before.Violations(ctx, resource)
		ref := manifest.Ref{Kind: resource.GetKind(), Namespace: resource.GetNamespace(), Name: resource.GetName()}
		for _, violation := range violations {
			if !slices.Contains(known, violation) {
				findings = append(findings, ref.String()+": "+violation)
			}
		}
		if len(findings) >= maxFindings {
			return append(findings[:maxFindings], "and perhaps more"), nil
		}
	}
	return findings, nil
}

func summary(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:shown], "; "), len(items)-shown)
}
