package apply

import (
	"context"
	"errors"
	"fmt"
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/observe"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/crd"
)

func (r *run) awaitServed(ctx context.Context, obj manifest.Object) (*plan.Wait, error) {
	gvk := schema.GroupVersionKind{
		Group: obj.Get("spec.group").Str, Version: obj.Get("spec.versions.#(served==true).name").Str, Kind: obj.Get("spec.names.kind").Str,
	}
	if gvk.Version == "" {
		return nil, nil
	}
	switch resource, err := r.Client.Resource(ctx, gvk); {
	case err != nil && !errors.Is(err, kube.ErrNotServed):
		return nil, err
	case resource.GroupResource().String() != obj.Name:
		return &plan.Wait{Ref: obj.Ref, Reason: "not established yet"}, nil
	default:
		return nil, nil
	}
}

func (r *run) requireEmpty(ctx context.Context, d *crd.Definition) (*plan.Wait, error) {
	if exist, err := observe.HasResources(ctx, r.Client, d); !exist || err != nil {
		return nil, err
	}
	return &plan.Wait{Ref: manifest.CRDRef(d.Name), Reason: "a resource has just appeared"}, nil
}

func (r *run) resources(ctx context.Context, d *crd.Definition) iter.Seq2[*metav1.PartialObjectMetadata, error] {
	return kube.List[metav1.PartialObjectMetadata](ctx, r.Client, kube.Query{Resource: d.Resource(d.ReadVersion())})
}

func (r *run) rewriteResources(ctx context.Context, step plan.RewriteResources) error {
	for resource, err := range r.resources(ctx, step.CRD) {
		if err == nil {
			// An empty patch changes no field, but the server encodes the resource anew.
			err = r.patch(ctx, plan.Patch{Ref: step.CRD.RefTo(step.CRD.ReadVersion(), resource.Namespace, resource.Name), JSON: "{}", IfExists: true})
		}
		if err == nil {
			continue
		}
		err = fmt.Errorf("%s: resources stored in an older version could not be rewritten in %s: %w", step.CRD.Name, step.Version, err)
		if r.plan.Direction == plan.Remove {
			return plan.Blocked("%w\nwithout their conversion webhook they would lose their fields; "+
				"fix the operator, or set deletionPolicy to Orphan (everything stays) or Delete (the resources go)", err)
		}
		return plan.Blocked("%w", err)
	}
	return nil
}

func (r *run) deleteResources(ctx context.Context, d *crd.Definition) (wait *plan.Wait, _ error) {
	if !d.Established() || d.ReadVersion() == "" {
		return nil, nil
	}
	var found int
	for resource, err := range r.resources(ctx, d) {
		if err != nil {
			return nil, err
		}
		ref := d.RefTo(d.ReadVersion(), resource.Namespace, resource.Name)
		if resource.DeletionTimestamp == nil {
			if err := r.Client.Delete(ctx, ref, metav1.Preconditions{UID: &resource.UID}, metav1.DeletePropagationBackground); err != nil {
				return nil, err
			}
		}
		if found++; found == 1 {
			wait = &plan.Wait{Ref: ref, Reason: "being deleted"}
		} else {
			wait.Reason = fmt.Sprintf("being deleted, with %d more of its kind", found-1)
		}
	}
	return wait, nil
}
