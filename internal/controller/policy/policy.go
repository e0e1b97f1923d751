// Package policy writes the status of ClusterExtensionPolicies. Each extension's own reconcile enforces them.
package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/controller/conditions"
	"olmx.dev/olmx/internal/controller/openshift"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/policy"
)

// Setup adds the reconciler to a manager. One pass covers all policies, since their defaults combine.
func Setup(mgr ctrl.Manager, platform *openshift.Cache) error {
	onePass := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{}}
	})
	return ctrl.NewControllerManagedBy(mgr).
		Named("policies").
		Watches(&v1alpha1.ClusterExtensionPolicy{}, onePass, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1.ClusterExtension{}, onePass).
		Complete(reconciler{client.WithFieldOwner(mgr.GetClient(), "olmx-policy"), platform})
}

// List returns a cache's own policies, which must not be changed.
func List(ctx context.Context, reader client.Reader) ([]*v1alpha1.ClusterExtensionPolicy, error) {
	var list v1alpha1.ClusterExtensionPolicyList
	err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy)
	return pointersTo(list.Items), err
}

// ListExtensions returns a cache's own extensions, which must not be changed.
func ListExtensions(ctx context.Context, reader client.Reader) ([]*v1.ClusterExtension, error) {
	var list v1.ClusterExtensionList
	err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy)
	return pointersTo(list.Items), err
}

func pointersTo[Item any](items []Item) []*Item {
	pointers := make([]*Item, len(items))
	for i := range items {
		pointers[i] = &items[i]
	}
	return pointers
}

type reconciler struct {
	client   client.Client
	platform *openshift.Cache
}

func (r reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	policies, err := List(ctx, r.client)
	if len(policies) == 0 {
		return ctrl.Result{}, err
	}
	extensions, err := ListExtensions(ctx, r.client)
	if err != nil {
		return ctrl.Result{}, err
	}
	slices.SortFunc(extensions, func(a, b *v1.ClusterExtension) int { return cmp.Compare(a.Name, b.Name) })
	pending := policy.NewSet(r.platform.Cluster().WithProxyPolicy(policies)...).Progress(extensions).Pending
	for _, before := range policies {
		after := before.DeepCopy()
		setStatus(after, extensions, pending)
		if equality.Semantic.DeepEqual(before.Status, after.Status) {
			continue
		}
		if err := r.client.Status().Patch(ctx, after, client.MergeFrom(before)); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, fmt.Errorf("write the status of %s: %w", after.Name, err)
		}
	}
	return ctrl.Result{}, nil
}

func setStatus(p *v1alpha1.ClusterExtensionPolicy, extensions []*v1.ClusterExtension, pending []string) {
	status := &p.Status
	status.ObservedGeneration, status.Violations = p.Generation, nil
	var selected, violating, waiting int
	var first *v1.ClusterExtension
	for _, ext := range extensions {
		if len(policy.Set{p}.For(ext)) == 0 {
			continue
		}
		selected++
		listed := len(status.Violations)
		for _, violation := range ext.Status.Violations {
			if violation.Policy == p.Name {
				status.Violations = append(status.Violations, v1alpha1.Violation{Extension: ext.Name, Message: violation.Message})
			}
		}
		if len(status.Violations) > listed {
			violating++
		}
		if _, isPending := slices.BinarySearch(pending, ext.Name); isPending {
			first, waiting = cmp.Or(first, ext), waiting+1
		}
	}
	status.Violations = status.Violations[:min(len(status.Violations), v1alpha1.MaxViolations)]

	reason, text := v1.ReasonSucceeded, fmt.Sprintf("%d of %d extensions violate it", violating, selected)
	switch problems := choose.CheckPolicy(p); {
	case problems != nil:
		reason, text = v1.ReasonInvalidConfiguration, problems.Error()
	case first != nil && meta.IsStatusConditionTrue(first.Status.Conditions, v1.TypeStalled):
		reason, text = v1.ReasonBlocked, fmt.Sprintf("the defaults stop at %s, which is stalled; %d extensions lack them",
			first.Name, waiting)
	case first != nil:
		reason, text = v1.ReasonRollingOut, fmt.Sprintf("waiting for %s to be healthy with the defaults; "+
			"%d extensions lack them", first.Name, waiting)
	}
	writer := conditions.Writer{List: &status.Conditions, Generation: p.Generation, Now: time.Now()}
	writer.Set(v1.TypeReady, reason == v1.ReasonSucceeded, reason, text)
	writer.SetOrRemove(v1.TypeReconciling, reason == v1.ReasonRollingOut, reason, text)
	writer.SetOrRemove(v1.TypeStalled, reason == v1.ReasonBlocked || reason == v1.ReasonInvalidConfiguration, reason, text)
}
