package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// RemoveKeepingData deletes the inventory, except for CRDs that have resources. Those are left for a later extension
// of the same package.
func (a *Applier) RemoveKeepingData(ctx context.Context, owner Owner, inventory []manifest.Ref) (Progress, error) {
	return a.remove(ctx, owner, inventory, func(r *run, objects []*live.Object) error {
		err := r.disarm(ctx, objects)
		if errors.Is(err, crd.ErrRewrite) {
			return Blocked("%w\nwithout their conversion webhook they would lose their fields; "+
				"mend the operator, or set deletionPolicy to Orphan (everything stays) or Delete (the resources go)", err)
		}
		return err
	})
}

// RemoveAll deletes the custom resources while their operator can still run their finalizers, and then the inventory.
func (a *Applier) RemoveAll(ctx context.Context, owner Owner, inventory []manifest.Ref) (Progress, error) {
	return a.remove(ctx, owner, inventory, func(r *run, objects []*live.Object) error {
		return forEach(inStage(objects, definitions), func(obj *live.Object) error { return r.deleteDefinition(ctx, obj) })
	})
}

func (a *Applier) remove(ctx context.Context, owner Owner, inventory []manifest.Ref, first func(*run, []*live.Object) error) (Progress, error) {
	objects, err := a.findOwned(ctx, owner, inventory)
	if err != nil {
		return Progress{}, err
	}
	r := &run{Applier: a, owner: owner}
	err = r.steps(
		func() error { return first(r, objects) },
		func() error { return r.prune(ctx, objects) },
		func() error { return forEach(r.Kept, func(ref manifest.Ref) error { return r.disown(ctx, ref) }) },
	)
	return r.progress(), err
}

func (r *run) deleteDefinition(ctx context.Context, obj *live.Object) error {
	definition, err := crd.Get(ctx, r.Client, obj.Name)
	if definition == nil {
		return err
	}
	remaining, err := definition.DeleteResources(ctx, r.Client)
	if err != nil && strings.Contains(err.Error(), "conversion webhook") {
		// With the operator down they cannot even be listed, and what conversion would save is about to go.
		return errors.Join(err, definition.DropWebhook(ctx, r.Client))
	}
	switch {
	case err != nil:
		return err
	case len(remaining) == 1:
		r.wait(Wait{Ref: remaining[0], Reason: "being deleted"})
	case len(remaining) > 1:
		r.wait(Wait{Ref: remaining[0], Reason: fmt.Sprintf("being deleted, with %d more of its kind", len(remaining)-1)})
	default:
		return r.deleteAndAwait(ctx, obj, "being deleted")
	}
	return nil
}

// Orphan leaves the inventory running, without owner labels.
func (a *Applier) Orphan(ctx context.Context, owner Owner, inventory []manifest.Ref) (Progress, error) {
	objects, err := a.findOwned(ctx, owner, inventory)
	if err != nil {
		return Progress{}, err
	}
	r := &run{Applier: a, owner: owner}
	return Progress{}, forEach(objects, func(obj *live.Object) error {
		switch {
		case isDependent(obj.Ref):
			return nil
		case len(obj.Sharers) > 0:
			return r.leaveShared(ctx, obj)
		default:
			return r.disown(ctx, obj.Ref)
		}
	})
}

func (r *run) disown(ctx context.Context, ref manifest.Ref) error {
	err := r.patchMetadata(ctx, ref, metadataPatch{
		Labels:      unset(manifest.OwnerKindLabel, manifest.OwnerNameLabel),
		Annotations: set(map[string]string{live.FormerOwnerAnnotation: r.owner.Extension + "/" + r.owner.Package}),
	})
	if kube.IsAbsent(err) {
		return nil
	}
	return err
}
