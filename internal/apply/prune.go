package apply

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// makeWay removes the stale objects that a new workload cannot start beside.
func (r *run) makeWay(ctx context.Context, plan *Plan) error {
	if slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Action == Create && c.Object.Is(manifest.DaemonSet) }) {
		// A budget that selects a DaemonSet's pods blocks every node drain.
		if err := r.prune(ctx, inStage(plan.Stale, budgets)); err != nil {
			return err
		}
	}
	return forEach(plan.Rivals, func(obj *live.Object) error { return r.deleteAndAwait(ctx, obj, podsStopping) })
}

// disarm frees the CRDs among objects from their conversion webhooks, if they have resources and so will stay.
func (r *run) disarm(ctx context.Context, objects []*live.Object) error {
	return forEach(inStage(objects, definitions), func(obj *live.Object) error {
		definition, err := crd.Get(ctx, r.Client, obj.Name)
		if definition == nil || !definition.ConvertsByWebhook() {
			return err
		}
		// When the list fails there may be resources, and Disarm says what that means.
		if inUse, err := definition.HasResources(ctx, r.Client); err == nil && !inUse {
			return nil
		}
		return definition.Disarm(ctx, r.Client)
	})
}

// prune deletes objects, but never a CRD that has resources.
func (r *run) prune(ctx context.Context, objects []*live.Object) error {
	// Webhooks go before the pods behind them, and pods before their rights.
	for _, stage := range []stage{interceptors, budgets, workloads, support, definitions} {
		err := forEach(inStage(objects, stage), func(obj *live.Object) error { return r.pruneOne(ctx, obj) })
		if err != nil || len(r.Waiting) > 0 {
			return err
		}
	}
	return nil
}

func inStage(objects []*live.Object, s stage) []*live.Object {
	return filter(objects, func(obj *live.Object) bool { return stageOf(obj.Ref) == s })
}

func (r *run) pruneOne(ctx context.Context, obj *live.Object) error {
	switch {
	case obj.Is(manifest.DaemonSet):
		return r.deleteAndAwait(ctx, obj, podsStopping)
	case obj.Deleting:
		return nil
	case isDependent(obj.Ref) && obj.Controlled:
		return nil // A workload has adopted it, and looks after it.
	case obj.Is(manifest.ClusterRole) && len(obj.Sharers) > 0:
		return r.leaveShared(ctx, obj)
	case obj.Is(manifest.ClusterRole):
		// The version guards against a sharer that has arrived since.
		return r.Client.Delete(ctx, obj.Ref, metav1.Preconditions{ResourceVersion: &obj.ResourceVersion}, metav1.DeletePropagationBackground)
	case obj.Is(manifest.CRD):
		if inUse, err := r.hasResources(ctx, obj.Name); inUse || err != nil {
			r.note(&r.Kept, obj.Ref)
			return err
		}
	}
	return r.Client.Delete(ctx, obj.Ref, obj.Only(), metav1.DeletePropagationBackground)
}

func (a *Applier) hasResources(ctx context.Context, name string) (bool, error) {
	definition, err := crd.Get(ctx, a.Client, name)
	if definition == nil {
		return false, err
	}
	return definition.HasResources(ctx, a.Client)
}

const podsStopping = "its pods are stopping"

// deleteAndAwait deletes an object, and waits until what depends on it has gone too.
func (r *run) deleteAndAwait(ctx context.Context, obj *live.Object, reason string) (err error) {
	if !obj.Deleting {
		err = r.Client.Delete(ctx, obj.Ref, obj.Only(), metav1.DeletePropagationForeground)
	}
	r.wait(Wait{Ref: obj.Ref, Reason: reason})
	return err
}

// leaveShared gives up the extension's claim on a shared ClusterRole, which goes with its last owner.
func (r *run) leaveShared(ctx context.Context, obj *live.Object) error {
	patch := metadataPatch{ResourceVersion: obj.ResourceVersion, Annotations: unset(live.SharerAnnotationPrefix + r.owner.Extension)}
	if obj.Owner == r.owner.Extension {
		heir := obj.Sharers[0]
		patch.Labels = set(manifest.OwnerLabels(heir))
		patch.Annotations = unset(live.SharerAnnotationPrefix + heir)
	}
	return r.patchMetadata(ctx, obj.Ref, patch)
}
