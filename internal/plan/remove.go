package plan

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/crd"
	"olmx.dev/olmx/internal/plan/live"
)

// planRemoval carries out the deletion policy. All that the extension owns is stale.
func (p *planner) planRemoval() {
	// When the ClusterExtension CRD is deleted, every extension is. Nobody means to take their operators down that way,
	// and the next olmx goes on from the ledger.
	own := p.seen.Get(manifest.CRDRef(v1.ClusterExtensionCRD))
	uninstalling := own == nil || own.Deleting
	p.Purge = !uninstalling
	defer p.releaseNamespace()

	switch policy := p.Extension.Spec.DeletionPolicy; {
	case uninstalling || policy == v1.DeletionPolicyOrphan && !p.annotated(v1.AnnotationPaused):
		p.then("orphan", each(p.Stale, p.orphan))
	case p.annotated(v1.AnnotationPaused):
		p.Purge, p.Paused = false, true
	case policy == v1.DeletionPolicyDelete:
		// First, while the operator can still run their finalizers.
		p.then("custom resources", each(p.staleOf(definitions), p.deleteWithResources))
		p.Stale = filter(p.Stale, func(obj *live.Object) bool { return !obj.Is(manifest.CRD) })
		p.thenPrune()
	default:
		p.then("detach conversion webhooks", each(p.staleOf(definitions), p.detachConversionWebhook))
		p.thenPrune()
		p.then("leave the data", each(p.Retained, p.disown))
	}
}

// thenPrune deletes the stale objects. Webhooks go before the pods behind them, and pods before their rights.
func (p *planner) thenPrune() {
	for _, g := range []group{interceptors, budgets, workloads, support, definitions} {
		p.then("prune", each(p.staleOf(g), p.prune))
	}
}

const podsStopping = "its pods are stopping"

// prune deletes an object, but never a CRD that has resources.
func (p *planner) prune(obj *live.Object) Task {
	remove := Delete{Object: obj, Propagation: metav1.DeletePropagationBackground}
	switch {
	case obj.Is(manifest.DaemonSet):
		return deleteAndWait(obj, podsStopping)
	case obj.Deleting, isDependent(obj.Ref) && obj.Controlled: // A workload has adopted it, and looks after it.
		return nil
	case obj.Is(manifest.ClusterRole) && len(obj.Sharers) > 0:
		return p.leaveShared(obj)
	case obj.Is(manifest.ClusterRole):
		remove.Unchanged = true // A sharer may have arrived since.
	case obj.Is(manifest.CRD) && p.seen.Resources[obj.Name].Exist:
		p.Retained = append(p.Retained, obj.Ref)
		if err := p.seen.Resources[obj.Name].Err; err != nil {
			return Task{Fail{err}}
		}
		return nil
	case obj.Is(manifest.CRD):
		return withCRD(obj, func(definition *crd.Definition) Task { return Task{RequireEmpty{definition}, remove} })
	}
	return Task{remove}
}

// deleteAndWait deletes an object, and waits until what depends on it has gone too.
func deleteAndWait(obj *live.Object, reason string) (task Task) {
	if !obj.Deleting {
		task = Task{Delete{Object: obj, Propagation: metav1.DeletePropagationForeground}}
	}
	return append(task, Wait{Ref: obj.Ref, Reason: reason})
}

// leaveShared gives up the extension's claim on a shared ClusterRole, which goes with its last owner.
func (p *planner) leaveShared(obj *live.Object) Task {
	patch := metadataPatch{ResourceVersion: obj.ResourceVersion, Annotations: unset(live.SharerAnnotationPrefix + p.Extension.Name)}
	if next := obj.Sharers[0]; obj.Owner == p.Extension.Name {
		patch.Labels, patch.Annotations = set(manifest.OwnerLabels(next)), unset(live.SharerAnnotationPrefix+next)
	}
	return Task{patch.of(obj.Ref)}
}

// orphan leaves an object running, without owner labels.
func (p *planner) orphan(obj *live.Object) Task {
	switch {
	case isDependent(obj.Ref):
		return nil
	case len(obj.Sharers) > 0:
		return p.leaveShared(obj)
	default:
		return p.disown(obj.Ref)
	}
}

func (p *planner) disown(ref manifest.Ref) Task {
	edit := metadataPatch{
		Labels:      unset(manifest.OwnerKindLabel, manifest.OwnerNameLabel),
		Annotations: set(map[string]string{live.FormerOwnerAnnotation: p.Extension.Name + "/" + p.pkg}),
	}
	if obj := p.seen.Get(ref); obj != nil && obj.FromOLMv1 {
		edit.OwnerReferences = &[]metav1.OwnerReference{} // Or it would go with the extension all the same.
	}
	patch := edit.of(ref)
	patch.IfExists = true
	return Task{patch}
}
