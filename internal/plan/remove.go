package plan

import (
	"fmt"
	"slices"
	"strings"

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
	own := p.seen.Get(p.seen.Identity.CRD(manifest.ExtensionKind))
	uninstalling := own == nil || own.Deleting
	p.Purge = !uninstalling && !p.LeavesPredecessor
	defer p.releaseNamespace()

	switch policy := p.Extension.Spec.DeletionPolicy; {
	case uninstalling || policy == v1.DeletionPolicyOrphan && !p.Extension.IsPaused():
		p.Retained = nil
		if !uninstalling {
			p.then("requirements", each(p.Stale, unmarkDependent))
		}
		// Webhooks go last, after their workloads: olmx gets past a dead one only while either is the extension's.
		for _, g := range []group{definitions, support, budgets, workloads, interceptors} {
			p.then("orphan", each(p.staleOf(g), p.orphan))
		}
	case p.Extension.IsPaused():
		p.Purge, p.Paused = false, true
	case p.HeldBy != nil:
		p.then("dependents", []Task{{Fail{p.HeldBy}}})
	case policy == v1.DeletionPolicyDelete:
		hooks := p.setHooksApart()
		p.Retained = filter(p.Retained, func(ref manifest.Ref) bool { return p.isKept(p.seen.Get(ref)) })
		isKept := func(obj *live.Object) bool { return slices.Contains(p.Retained, obj.Ref) }
		p.thenDeleteHooks("pre-delete")
		// First, while the operator can still run their finalizers.
		p.then("the chart's own resources", p.deleteOwnResources())
		p.then("custom resources", each(slices.DeleteFunc(p.staleOf(definitions), isKept), p.deleteWithResources))
		p.Stale = filter(p.Stale, func(obj *live.Object) bool { return !obj.Is(manifest.CRD) || isKept(obj) })
		p.thenFinishRemoval(hooks)
	default:
		hooks := p.setHooksApart()
		p.then("the chart's own resources", p.deleteOwnResources())
		if len(p.staleOf(workloads)) > 0 { // Otherwise there is nobody to wait for.
			p.then("finalizers", each(p.staleOf(definitions), p.awaitFinalizers))
		}
		p.thenDeleteHooks("pre-delete")
		p.thenFinishRemoval(hooks)
	}
}

// thenFinishRemoval prunes all but what is retained. The objects of hooks go last.
func (p *planner) thenFinishRemoval(hooks []*live.Object) {
	p.then("detach conversion webhooks", each(p.staleOf(definitions), p.detachConversionWebhook))
	p.thenPrune()
	p.thenDeleteHooks("post-delete")
	p.then("hooks", each(hooks, p.prune))
	p.then("leave the data", each(p.owned(p.Retained), p.leave))
}

// deleteWithResources deletes a CRD once its resources have gone.
func (p *planner) deleteWithResources(obj *live.Object) Task {
	return withCRD(obj, func(d *crd.Definition) Task {
		switch resources := p.seen.Resources[obj.Name]; {
		case isConversionUnreachable(resources.Err):
			// With the operator down they cannot even be listed, and what conversion would save is about to go.
			note := fmt.Sprintf("the conversion webhook of %s does not answer, "+
				"and is removed so that its resources can be deleted", obj.Ref)
			p.Events = append(p.Events, Event{ReasonWebhookBypassed, note})
			return Task{dropWebhook(d), Wait{Ref: obj.Ref, Reason: "its conversion webhook is being removed"}}
		case len(resources.Finalizing) > 0 && !resources.Undeleted:
			return p.awaitFinalizers(obj)
		default:
			return append(Task{DeleteResources{CRD: d}}, deleteAndWait(obj, "being deleted")...)
		}
	})
}

// awaitFinalizers keeps the operator for as long as resources that are being deleted may need it.
func (p *planner) awaitFinalizers(definition *live.Object) Task {
	resources := p.seen.Resources[definition.Name]
	if resources.Err != nil && !IsConversionFailure(resources.Err) {
		return Task{Fail{resources.Err}}
	}
	if len(resources.Finalizing) == 0 {
		return nil
	}
	first, reason, command := describeFinalizing(definition, resources.Finalizing)
	skip := "set deletionPolicy to Orphan, or skip the cleanup with: " + command
	if !slices.ContainsFunc(p.staleOf(workloads), func(obj *live.Object) bool { return !obj.Workload.Down }) {
		return Task{
			Fail{Blocked("%s is %s, which no pod of the operator is ready to run; fix its pods, %s", first, reason, skip)},
		}
	}
	return Task{Wait{Ref: first, Reason: reason + "; if that lasts, " + skip}}
}

// awaitDeletion names the resource that keeps a CRD from going, since the operator cannot start before it has.
func (p *planner) awaitDeletion(obj *live.Object) Wait {
	finalizing := p.seen.Resources[obj.Name].Finalizing
	if !obj.Is(manifest.CRD) || len(finalizing) == 0 {
		return Wait{Ref: obj.Ref, Reason: "being deleted"}
	}
	first, reason, command := describeFinalizing(obj, finalizing)
	return Wait{Ref: first, Reason: reason + ", and its CRD must go first; if that lasts, skip the cleanup with: " + command}
}

// describeFinalizing returns the first of a CRD's resources that wait for a finalizer, and the command that ends its wait.
func describeFinalizing(definition *live.Object, all []Finalizing) (_ manifest.Ref, reason, command string) {
	first := all[0]
	reason = "being deleted"
	if more := len(all) - 1; more > 0 {
		reason += fmt.Sprintf(", with %d more of its kind,", more)
	}
	reason += " and still has the finalizer " + strings.Join(first.Finalizers, ", ")
	resource := strings.Replace(definition.Name, ".", "."+first.GroupVersionKind().Version+".", 1)
	if first.Namespace != "" {
		resource += " -n " + first.Namespace
	}
	return first.Ref, reason, fmt.Sprintf("kubectl patch %s %s %s", resource, first.Name, ClearFinalizers)
}

// ClearFinalizers ends the kubectl patch that skips an operator's cleanup.
const ClearFinalizers = `--type merge -p '{"metadata":{"finalizers":null}}'`

// leave gives up an object that outlives its operator. Nothing runs any more, so it no longer says that something does.
func (p *planner) leave(obj *live.Object) (task Task) {
	if obj.Marker != "" {
		task = Task{removeMarker(obj.Ref)}
	}
	return append(task, p.disown(obj.Ref)...)
}

func (p *planner) formerOwner() map[string]*string {
	return set(map[string]string{live.FormerOwnerAnnotation: p.Extension.Name + "/" + p.pkg})
}

// orphan leaves an object running, without owner labels.
func (p *planner) orphan(obj *live.Object) Task {
	switch {
	case isDependent(obj.Ref), obj.Extension() == "" && obj.FormerOwner != "":
		return nil
	case len(obj.Sharers) > 0:
		return p.leaveShared(obj)
	default:
		return p.disown(obj.Ref)
	}
}

func (p *planner) disown(ref manifest.Ref) Task {
	edit := metadataPatch{
		Labels:      unset(p.seen.Identity.OwnerKindLabel(), p.seen.Identity.OwnerNameLabel()),
		Annotations: p.formerOwner(),
	}
	if obj := p.seen.Get(ref); obj != nil && obj.Owners.Has(manifest.OLMv1) {
		edit.OwnerReferences = &[]metav1.OwnerReference{} // Or it would go with the extension all the same.
	}
	patch := edit.of(ref)
	patch.IfExists = true
	return Task{patch}
}
