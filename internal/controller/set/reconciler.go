// Package set keeps a cluster's ClusterExtensions as the active profiles of its ClusterExtensionSets describe them.
package set

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/profile"
)

// Setup adds the reconciler to a manager.
func Setup(mgr ctrl.Manager) error {
	r := &reconciler{client: client.WithFieldOwner(mgr.GetClient(), "olmx-set"), live: mgr.GetAPIReader()}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1alpha1.ClusterExtensionSet{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1.ClusterExtension{}, handler.EnqueueRequestsFromMapFunc(r.affectedSets)).
		Complete(r)
}

type reconciler struct {
	client client.Client
	live   client.Reader
}

// affectedSets returns the set that owns an extension, and any that wants its name.
func (r *reconciler) affectedSets(ctx context.Context, ext client.Object) []ctrl.Request {
	var sets v1alpha1.ClusterExtensionSetList
	if err := r.client.List(ctx, &sets, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "list ClusterExtensionSets")
	}
	var requests []ctrl.Request
	for i := range sets.Items {
		set := &sets.Items[i]
		if _, wanted := set.Spec.Modules[ext.GetName()]; wanted || owns(set, ext) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(set)})
		}
	}
	return requests
}

func owns(set *v1alpha1.ClusterExtensionSet, ext client.Object) bool {
	return ext.GetLabels()[profile.SetLabel] == set.Name
}

// Reconcile implements reconcile.Reconciler. A set has no finalizer: deleting it leaves its extensions.
func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	// Not from the cache: to act on an old profile would remove an operator.
	set := &v1alpha1.ClusterExtensionSet{}
	if err := r.live.Get(ctx, request.NamespacedName, set); err != nil || set.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var existing v1.ClusterExtensionList
	if err := r.client.List(ctx, &existing); err != nil {
		return ctrl.Result{}, err
	}
	p, err := makePlan(set, existing.Items)
	if err == nil {
		err = r.apply(ctx, p)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return ctrl.Result{}, nil // The cache was behind, and its catching up wakes the set.
	}

	before := set.DeepCopy()
	if set.Status = statusOf(set, p, err); errors.Is(err, config.ErrInvalid) {
		err = nil // Only an edit can fix it.
	}
	if !equality.Semantic.DeepEqual(before.Status, set.Status) {
		err = errors.Join(err, client.IgnoreNotFound(r.client.Status().Patch(ctx, set, client.MergeFrom(before))))
	}
	return ctrl.Result{}, err
}

// plan is what a set wants of the cluster's extensions.
type plan struct {
	modules []module
	// removed are the set's own extensions that its profile no longer runs.
	removed []*v1.ClusterExtension
	// newPolicy are those of them that must first get another deletionPolicy.
	newPolicy []*v1.ClusterExtension
}

// module is one that the profile runs. live is nil while there is no extension of its name.
type module struct {
	desired, live *v1.ClusterExtension
	foreign       bool
}

func makePlan(set *v1alpha1.ClusterExtensionSet, existing []v1.ClusterExtension) (*plan, error) {
	desired, err := profile.Extensions(set, set.Spec.Profile)
	if err != nil {
		return nil, err
	}
	p := &plan{}
	for _, ext := range desired {
		p.modules = append(p.modules, module{desired: ext})
	}
	for i := range existing {
		live := &existing[i]
		if at := slices.IndexFunc(p.modules, func(m module) bool { return m.desired.Name == live.Name }); at >= 0 {
			p.modules[at].live, p.modules[at].foreign = live, !owns(set, live)
		} else if owns(set, live) {
			if module, listed := set.Spec.Modules[live.Name]; listed && live.Spec.DeletionPolicy != cmp.Or(module.DeletionPolicy, v1.DeletionPolicyKeepData) {
				// The edit that disables a module may change its policy too, and the new one counts.
				live = live.DeepCopy()
				live.Spec.DeletionPolicy = module.DeletionPolicy
				p.newPolicy = append(p.newPolicy, live)
			}
			p.removed = append(p.removed, live)
		}
	}
	return p, nil
}

func (m module) needsWrite() bool {
	return m.live == nil || !m.foreign && m.live.DeletionTimestamp == nil && !reflect.DeepEqual(asTree(m.live.Spec), asTree(m.desired.Spec))
}

// asTree lets two specs be compared whatever the spelling of their inline JSON.
func asTree(spec v1.ClusterExtensionSpec) (tree any) {
	if data, err := json.Marshal(spec); err != nil || json.Unmarshal(data, &tree) != nil {
		return spec
	}
	return tree
}

// apply tries every write before it makes one, so that a module which the server refuses, for a changed namespace
// say, leaves the others as they are too.
func (r *reconciler) apply(ctx context.Context, p *plan) error {
	changed := slices.DeleteFunc(slices.Clone(p.modules), func(m module) bool { return !m.needsWrite() })
	var refused config.Problems
	for _, m := range changed {
		if err := write(ctx, client.NewDryRunClient(r.client), m); apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
			refused = append(refused, config.Problem{Path: yamlfile.Key("spec.modules", m.desired.Name), Message: err.Error()})
		} else if err != nil {
			return err
		}
	}
	if len(refused) > 0 {
		return refused
	}
	for _, m := range changed {
		if err := write(ctx, r.client, m); err != nil {
			return err
		}
	}
	for _, ext := range p.newPolicy {
		if err := r.client.Update(ctx, ext); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("set the deletionPolicy of ClusterExtension %s: %w", ext.Name, err)
		}
	}
	for _, ext := range p.removed {
		if ext.DeletionTimestamp != nil {
			continue
		}
		// The version makes sure that it is still the set's.
		if err := r.client.Delete(ctx, ext, client.Preconditions{ResourceVersion: &ext.ResourceVersion}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete ClusterExtension %s: %w", ext.Name, err)
		}
	}
	return nil
}

// write replaces the whole spec. An apply would keep keys that others had added to the inline config.
func write(ctx context.Context, c client.Client, m module) error {
	if m.live == nil {
		return c.Create(ctx, m.desired.DeepCopy())
	}
	ext := m.live.DeepCopy()
	m.desired.Spec.DeepCopyInto(&ext.Spec)
	return c.Update(ctx, ext)
}
