package apply

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
		return &plan.Wait{Ref: obj.Ref, Reason: "not established yet", API: gvk}, nil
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

const (
	// rewriteCursor, on a CRD, holds its generation and the page at which the rewriting of its resources goes on.
	rewriteCursor = "olmx.dev/rewrite-from"
	// rewriteSlice is how long one reconcile rewrites, before it gives way to others.
	rewriteSlice = 2 * time.Second
)

func (r *run) rewriteResources(ctx context.Context, step plan.RewriteResources) (*plan.Wait, error) {
	d := step.CRD
	wait := &plan.Wait{Ref: manifest.CRDRef(d.Name), Reason: "its resources are being rewritten in " + step.Version}
	if stores, err := r.Client.StoresAs(ctx, d.Resource(d.ReadVersion()), d.RefTo(step.Version, "", "").GroupVersionKind()); !stores || err != nil {
		return wait, err
	}
	prefix := fmt.Sprint(d.Generation, " ")
	token, resumed := strings.CutPrefix(d.Annotations[rewriteCursor], prefix)
	if !resumed {
		token = ""
	}
	for began := time.Now(); ; {
		next, err := r.rewritePage(ctx, d, token)
		switch token = next; {
		case err != nil:
			return nil, r.explainRewrite(step, err)
		case token == "" && d.Annotations[rewriteCursor] == "":
			return nil, nil
		case token == "":
			return nil, r.setCursor(ctx, wait.Ref, nil)
		case time.Since(began) > rewriteSlice:
			wait.Working = true
			return wait, r.setCursor(ctx, wait.Ref, new(prefix+token))
		}
	}
}

func (r *run) rewritePage(ctx context.Context, d *crd.Definition, token string) (next string, _ error) {
	page, err := r.Client.MetadataPage(ctx, kube.Query{Resource: d.Resource(d.ReadVersion())}, token)
	if err != nil {
		return "", err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(kube.RequestsInFlight)
	for _, resource := range page.Items {
		// An empty patch changes no field, but the server encodes the resource anew.
		patch := plan.Patch{Ref: d.RefTo(d.ReadVersion(), resource.Namespace, resource.Name), JSON: "{}"}
		group.Go(func() error { return client.IgnoreNotFound(r.patch(ctx, patch)) })
	}
	return page.Continue, group.Wait()
}

func (r *run) setCursor(ctx context.Context, definition manifest.Ref, cursor *string) error {
	return r.Client.MergePatch(ctx, definition, map[string]any{"metadata": map[string]any{"annotations": map[string]*string{rewriteCursor: cursor}}})
}

func (r *run) explainRewrite(step plan.RewriteResources, cause error) error {
	err := fmt.Errorf("%s: resources stored in an older version could not be rewritten in %s: %w", step.CRD.Name, step.Version, cause)
	if r.plan.Direction == plan.Remove {
		return plan.Blocked("%w\nwithout their conversion webhook they would lose their fields; "+
			"fix the operator, or set deletionPolicy to Orphan (everything stays) or Delete (the resources go)", err)
	}
	return plan.Blocked("%w", err)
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
