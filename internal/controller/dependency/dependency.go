// Package dependency creates, updates and deletes the ClusterExtensions that others require.
package dependency

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/dependencies"
)

// Setup adds the reconciler to a manager. One pass covers all extensions, since they share their dependencies.
func Setup(mgr ctrl.Manager, catalogs *catalog.Store) error {
	r := &reconciler{client: client.WithFieldOwner(mgr.GetClient(), "olmx-dependencies"), live: mgr.GetAPIReader(), catalogs: catalogs}
	onePass := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
		if ext := obj.(*v1.ClusterExtension); len(ext.Status.Requires) > 0 || dependencies.IsManaged(ext) || ext.DeletionTimestamp != nil {
			return []reconcile.Request{{}}
		}
		return nil
	})
	watchCatalogs := func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		catalogs.OnChange(func([]string) { queue.Add(reconcile.Request{}) })
		return nil
	}
	return ctrl.NewControllerManagedBy(mgr).
		Named("dependencies").
		Watches(&v1.ClusterExtension{}, onePass, builder.WithPredicates(predicate.Funcs{UpdateFunc: Matters})).
		WatchesRawSource(ctrlsource.Func(watchCatalogs)).
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 20*time.Second)}).
		Complete(r)
}

// Matters reports whether an update of an extension may matter to those that it needs, or that need it.
func Matters(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*v1.ClusterExtension), e.ObjectNew.(*v1.ClusterExtension)
	stalled := func(ext *v1.ClusterExtension) bool {
		return meta.IsStatusConditionTrue(ext.Status.Conditions, v1.TypeStalled)
	}
	return before.Generation != after.Generation || !maps.Equal(before.Annotations, after.Annotations) || !maps.Equal(before.Labels, after.Labels) ||
		!slices.Equal(before.Status.Requires, after.Status.Requires) || !equality.Semantic.DeepEqual(before.Status.Install, after.Status.Install) ||
		stalled(before) != stalled(after) || (before.Status.PendingUpgrade == nil) != (after.Status.PendingUpgrade == nil)
}

// List returns all extensions. They may be a cache's own, and must not be changed.
func List(ctx context.Context, reader client.Reader) ([]*v1.ClusterExtension, error) {
	var list v1.ClusterExtensionList
	err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy)
	extensions := make([]*v1.ClusterExtension, len(list.Items))
	for i := range list.Items {
		extensions[i] = &list.Items[i]
	}
	return extensions, err
}

type reconciler struct {
	client   client.Client
	live     client.Reader
	catalogs *catalog.Store
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	resolution, err := r.resolve(ctx, r.client)
	if err == nil && len(resolution.Delete) > 0 {
		resolution, err = r.resolve(ctx, r.live) // The cache may lack a dependent that has just come.
	}
	errs := []error{err}
	for _, ext := range resolution.Write {
		if ext.ResourceVersion == "" {
			errs = append(errs, r.client.Create(ctx, ext))
		} else {
			errs = append(errs, r.client.Update(ctx, ext))
		}
	}
	for _, ext := range resolution.Delete {
		errs = append(errs, r.delete(ctx, ext))
	}
	// After these the cache was behind, and its catching up starts another pass.
	return reconcile.Result{}, errors.Join(slices.DeleteFunc(errs, func(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) })...)
}

func (r *reconciler) resolve(ctx context.Context, reader client.Reader) (dependencies.Resolution, error) {
	extensions, err := List(ctx, reader)
	if err != nil {
		return dependencies.Resolution{}, err
	}
	return dependencies.Resolve(extensions, r.catalogs), nil
}

// delete keeps the data, whatever policy someone has given the extension since: nobody has asked for this deletion.
func (r *reconciler) delete(ctx context.Context, ext *v1.ClusterExtension) error {
	if ext.Spec.DeletionPolicy == v1.DeletionPolicyDelete {
		ext.Spec.DeletionPolicy = v1.DeletionPolicyKeepData
		if err := r.client.Update(ctx, ext); err != nil {
			return err
		}
	}
	return r.client.Delete(ctx, ext, client.Preconditions{ResourceVersion: &ext.ResourceVersion})
}
