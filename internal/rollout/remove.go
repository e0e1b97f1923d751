package rollout

import (
	"context"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/certs"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// Remove takes the next steps of an extension's removal. It is done when nothing is waited for.
func (e *Engine) Remove(ctx context.Context, ext *v1.ClusterExtension) (apply.Progress, error) {
	leaving, err := e.Uninstalling(ctx)
	if err != nil {
		return apply.Progress{}, err
	}
	owner, inventory, err := e.belongings(ctx, ext)
	if err != nil {
		return apply.Progress{}, err
	}
	remove := e.Applier.RemoveKeepingData
	switch {
	case leaving || ext.Spec.DeletionPolicy == v1.DeletionPolicyOrphan:
		remove = e.Applier.Orphan
	case ext.Spec.DeletionPolicy == v1.DeletionPolicyDelete:
		remove = e.Applier.RemoveAll
	}
	progress, err := remove(ctx, owner, inventory)
	if err != nil || len(progress.Waiting) > 0 || leaving {
		return progress, err // The next olmx goes on from the ledger and the keys.
	}
	if err := e.authorities.Delete(ctx, certs.SecretName(ext.Name)); err != nil {
		return progress, err
	}
	return progress, e.Ledger.Purge(ctx, ext.Name)
}

// Uninstalling reports whether the ClusterExtension CRD is being deleted, and with it every extension.
// Nobody means to take their operators down that way.
func (e *Engine) Uninstalling(ctx context.Context) (bool, error) {
	definition, err := live.Direct{Client: e.Client}.Get(ctx, crd.Ref(v1.ClusterExtensionCRD))
	return definition == nil || definition.Deleting, err
}

func (e *Engine) belongings(ctx context.Context, ext *v1.ClusterExtension) (apply.Owner, []manifest.Ref, error) {
	owner := apply.Owner{Extension: ext.Name}
	past, err := e.Past(ctx, ext)
	if err != nil {
		return owner, nil, err
	}
	if past.Head != nil {
		owner.Package = past.Head.Bundle.Package
		return owner, past.Head.Inventory(), nil
	}
	if ext.Status.Install == nil {
		return owner, nil, nil // Nothing is written before its revision is.
	}
	if owner.Package, err = e.packageOf(ctx, ext); err != nil {
		return owner, nil, err
	}
	inventory, err := e.findApplied(ctx, ext.Name)
	return owner, inventory, err
}
