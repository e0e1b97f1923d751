package extension

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/release"
	"olmx.dev/olmx/internal/rollout"
	"olmx.dev/olmx/internal/source"
)

// decide returns the new revision that the spec calls for, or nil if the head is to stay.
func (r *reconciler) decide(ctx context.Context, ext *v1.ClusterExtension, past rollout.Past) (*rollout.Rollout, outcome) {
	choice, unresolved := r.chooser.Choose(ctx, ext, past)
	result := outcome{refusal: unresolved, advice: r.advise(ext, past, choice, unresolved), provisional: errors.Is(unresolved, catalog.ErrLoading)}
	var next *rollout.Rollout
	if unresolved == nil {
		if next, result.refusal = r.prepare(ctx, ext, past, choice); result.refusal == nil {
			result.current = true
			return next, result
		}
	}

	standIn, ok := source.StandIn(ext, past, result.refusal)
	switch {
	case !ok || standIn.Digest == choice.Bundle.Digest:
		return nil, result
	case errors.Is(result.refusal, errPulling):
		result.current = r.isHead(ext, past.Head, standIn)
		return nil, result
	}

	// A catalog that is gone, a registry that is down or an upgrade that is blocked must not hold a config change back.
	next, err := r.prepare(ctx, ext, past, source.Choice{Bundle: standIn})
	result.current = err == nil
	reason, _ := classify(result.refusal)
	switch outage := reason == v1.ReasonRetrying; {
	case err != nil && outage:
		result.refusal = err // That is the one which the admin can act on.
	case err != nil:
	case result.provisional:
		result.refusal = nil
	case unresolved != nil, outage && ext.Spec.Source.Image != nil:
		// No other bundle is known to be wanted, so the extension is where it should be.
		result.warnings, result.refusal = []string{fmt.Sprintf("%s stays as it is: %v", standIn.Name, result.refusal)}, nil
	}
	return next, result
}

// prepare returns nil if the head has the chosen bundle and the spec's config already.
func (r *reconciler) prepare(ctx context.Context, ext *v1.ClusterExtension, past rollout.Past, choice source.Choice) (*rollout.Rollout, error) {
	if r.isHead(ext, past.Head, choice.Bundle) {
		return nil, r.confirm(ctx, ext, past.Head, choice.Bundle)
	}
	candidate, err := r.chooser.Load(ctx, ext.Name, choice, func(ref string) (source.Pulled, error) { return r.pulls.get(ext, ref) })
	if err != nil {
		return nil, err
	}
	if r.isHead(ext, past.Head, candidate.Source) {
		return nil, r.confirm(ctx, ext, past.Head, candidate.Source)
	}
	return r.engine.Prepare(ctx, ext, past, candidate)
}

func (r *reconciler) isHead(ext *v1.ClusterExtension, head *release.Revision, b release.Bundle) bool {
	return head != nil && head.Bundle.Digest == b.Digest && bytes.Equal(head.Config, ext.Spec.InlineConfig()) &&
		head.CertProvider == string(r.engine.CertProvider)
}

// confirm records that a changed source has led to the head's bundle again, so that it is not looked up once more.
func (r *reconciler) confirm(ctx context.Context, ext *v1.ClusterExtension, head *release.Revision, b release.Bundle) error {
	confirmed := *head
	confirmed.Bundle, confirmed.Generation = b, ext.Generation
	unchanged := head.Generation == ext.Generation
	if filter := ext.Spec.Source.Catalog; filter != nil {
		confirmed.Channels, unchanged = filter.Channels, slices.Equal(head.Channels, filter.Channels)
	}
	if unchanged && head.Bundle == b {
		return nil
	}
	if err := r.engine.Ledger.Amend(ctx, &confirmed); err != nil {
		return err
	}
	*head = confirmed
	return nil
}

func (r *reconciler) advise(ext *v1.ClusterExtension, past rollout.Past, choice source.Choice, unresolved error) *advice {
	if errors.Is(unresolved, catalog.ErrPending) {
		return nil
	}
	said := &advice{upgradeAvailable: choice.UpgradeAvailable}
	if ext.Spec.Source.Catalog == nil {
		return said
	}
	var running string
	if past.Installed != nil {
		running = past.Installed.Name
	}
	if request, err := source.Request(ext, past.Installed); err == nil {
		if deprecations, known := r.catalogs.Deprecations(request, running); known {
			said.deprecations = &deprecations
		}
	}
	return said
}
