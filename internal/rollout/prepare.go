package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/preflight"
	"olmx.dev/olmx/internal/release"
	"olmx.dev/olmx/internal/render"
)

// Candidate is a bundle that an extension should run.
type Candidate struct {
	Bundle *bundle.Bundle
	Source release.Bundle
	// Requires holds what the catalog says that the bundle needs.
	Requires bundle.Requirements
}

// Prepare renders a candidate with the extension's config, plans it, and runs every check. It writes nothing.
func (e *Engine) Prepare(ctx context.Context, ext *v1.ClusterExtension, past Past, candidate Candidate) (*Rollout, error) {
	if head := past.Head; head != nil && head.Bundle.Package != candidate.Source.Package {
		return nil, apply.Blocked("the bundle %s is of the package %s, but %s is installed; another package needs another ClusterExtension",
			candidate.Source.Name, candidate.Source.Package, head.Bundle.Package)
	}
	rendered, err := e.Render(ext, candidate.Bundle)
	if err != nil {
		return nil, err
	}
	if past.Installed == nil || past.Installed.Name != candidate.Source.Name {
		if err := e.checkNewBundle(ctx, ext, past, candidate); err != nil {
			return nil, err
		}
	}
	rev, err := e.newRevision(ext, past, candidate.Source, rendered)
	if err != nil {
		return nil, err
	}
	if err := e.keepTemplates(ctx, rev, past.Head); err != nil {
		return nil, err
	}
	inventory, err := e.inventory(ctx, ext, past)
	if err != nil {
		return nil, err
	}
	rollout, err := e.plan(ctx, ext, rev, inventory)
	if err != nil {
		return nil, err
	}
	if err := e.checkPlan(ctx, ext, candidate, rendered, rollout); err != nil {
		return nil, err
	}
	if kept, err := e.checkCRDs(ctx, ext, past, rendered, rollout); err != nil {
		return nil, err
	} else if kept {
		if rollout, err = e.plan(ctx, ext, rev, inventory); err != nil {
			return nil, err
		}
	}
	rev.Stale = apply.Missing(inventory, rollout.Plan.Objects)
	rev.Warnings = append(rev.Warnings, rollout.Plan.Warnings...)
	rollout.bundle = candidate.Bundle
	return rollout, nil
}

func (e *Engine) newRevision(ext *v1.ClusterExtension, past Past, source release.Bundle, rendered *render.Result) (*release.Revision, error) {
	objects, err := release.Normalize(rendered.Objects)
	if err != nil {
		return nil, err
	}
	rev := &release.Revision{
		State: release.Pending, Created: e.Clock.Now(), Config: ext.Spec.InlineConfig(), Objects: objects,
		Record: release.Record{
			Extension: ext.Name, UID: ext.UID, Generation: ext.Generation, Namespace: ext.Spec.Namespace,
			Bundle: source, CertProvider: string(e.CertProvider), Previous: past.Head.Installed(),
			FixedReplicas: rendered.FixedReplicas, Warnings: slices.Clone(rendered.Warnings),
		},
	}
	if filter := ext.Spec.Source.Catalog; filter != nil {
		rev.Channels = filter.Channels
	}
	for _, cert := range rendered.Certificates {
		rev.Certificates = append(rev.Certificates, release.Certificate{Secret: cert.Secret, Service: cert.Service})
	}
	if rendered.RolloutOnChange.Enabled {
		rev.RolloutOnChange = &release.RolloutOnChange{Ignore: rendered.RolloutOnChange.Ignore}
	}
	return rev, nil
}

// checkNewBundle runs the checks that must not hold back a config change of what is running already.
func (e *Engine) checkNewBundle(ctx context.Context, ext *v1.ClusterExtension, past Past, candidate Candidate) error {
	if past.Head != nil && past.Installed != nil && !past.Knows(candidate.Source.Digest) {
		for _, ref := range past.Head.Inventory() {
			if ref.Is(manifest.OperatorCondition) && ref.Name == past.Installed.Name {
				if err := preflight.Upgradeable(ctx, e.Client, ref); err != nil {
					return err
				}
			}
		}
	}
	if ext.Annotations[v1.AnnotationIgnoreRequirements] == "true" {
		return nil
	}
	needs := candidate.Bundle.Requirements
	own := candidate.Bundle.ProvidedAPIs()
	needs.APIs = slices.DeleteFunc(slices.Concat(needs.APIs, candidate.Requires.APIs),
		func(api schema.GroupVersionKind) bool { return slices.Contains(own, api) })
	needs.Packages = slices.Concat(needs.Packages, candidate.Requires.Packages)
	return preflight.Requirements{Client: e.Client, Extensions: e.installedVersions, Catalogs: e.Catalogs}.Check(ctx, needs)
}

func (e *Engine) checkPlan(ctx context.Context, ext *v1.ClusterExtension, candidate Candidate, rendered *render.Result, rollout *Rollout) error {
	plan := rollout.Plan
	if err := plan.Conflicts.Err(); err != nil {
		return err
	}
	if slices.ContainsFunc(plan.Skipped, func(ref manifest.Ref) bool { return ref.GroupKind().Group == "cert-manager.io" }) &&
		e.CertProvider == render.CertProviderCertManager {
		return errors.New("the controller runs with --cert-provider cert-manager, but the cluster does not serve cert-manager.io/v1")
	}
	warnings, err := e.dryRun(candidate.Bundle, e.renderInput(ext, ext.Spec.InlineConfig()), rendered).Run(ctx, plan)
	if err != nil {
		return err
	}
	rollout.Revision.Warnings = append(rollout.Revision.Warnings, warnings...)
	return preflight.WatchedNamespaces(ctx, e.Client, plan)
}

// checkCRDs judges each changed CRD. On a return to an earlier bundle it keeps, in the revision, the newer form of one
// that is unsafe to go back on, and reports that it did.
func (e *Engine) checkCRDs(ctx context.Context, ext *v1.ClusterExtension, past Past, rendered *render.Result, rollout *Rollout) (kept bool, _ error) {
	rev := rollout.Revision
	var errs []error
	for _, change := range rollout.Plan.Changes {
		ref := change.Object.Ref
		if !ref.Is(manifest.CRD) || !change.Writes() || change.Live == nil {
			continue
		}
		warnings, err := preflight.CRDUpdate(ctx, e.Client, change.Object, ext.Spec.ChecksCRDSafety())
		rev.Warnings = append(rev.Warnings, warnings...)
		newer, recorded := past.Head.Object(ref)
		if errors.Is(err, apply.ErrBlocked) && recorded && past.Knows(rev.Bundle.Digest) && !slices.Contains(rendered.Patched, ref) {
			rev.Objects[slices.IndexFunc(rev.Objects, func(obj manifest.Object) bool { return obj.ID() == ref.ID() })] = newer
			rev.Warnings = append(rev.Warnings, fmt.Sprintf("%s stays as a later release left it: existing resources do not fit the older one", ref))
			kept, err = true, nil
		}
		errs = append(errs, err)
	}
	return kept, errors.Join(errs...)
}
