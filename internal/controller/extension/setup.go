package extension

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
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
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/cluster/observe"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/controller/openshift"
	"olmx.dev/olmx/internal/controller/policy"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/render"
)

// Options configure the reconciler.
type Options struct {
	// Namespace is the controller's own.
	Namespace string
	Identity  manifest.Identity
	// OpenShift may be nil.
	OpenShift    *openshift.Cache
	Catalogs     *catalog.Store
	Cache        *ledger.Cache
	Images       *image.Client
	Root         *observe.RootWatcher
	CertProvider render.CertProvider
	// Clock times deadlines and certificates. It defaults to the real one.
	Clock clock.PassiveClock
	// InCluster says that the controller runs in a pod, and so can reach Services.
	InCluster bool
	// OnLead, if set, is given the cluster as the reconciler sees it, once this replica leads.
	OnLead func(pipeline.Cluster)
}

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds the reconciler to a manager.
func Setup(mgr ctrl.Manager, opts Options) error {
	cluster, err := kube.New(mgr.GetConfig())
	if err != nil {
		return err
	}
	cluster.Identity = opts.Identity
	if opts.Clock == nil {
		opts.Clock = clock.RealClock{}
	}
	r := &reconciler{
		client:   client.WithFieldOwner(mgr.GetClient(), kube.FieldManager),
		uncached: mgr.GetAPIReader(),
		events:   mgr.GetEventRecorder("olmx"),
		clock:    opts.Clock,
		backoff:  newBackoff[string](),
		lanes:    newLanes(),
		triggers: &triggers{client: cluster, interests: map[string]*interest{}},

		dryRunBackoff: newDryRunBackoff(),
	}
	start := func(ctx context.Context, queue requestQueue) error {
		r.start(ctx, cluster, queue, opts)
		return nil
	}
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1.ClusterExtension{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: needsReconcile})).
		Watches(&v1.ClusterExtension{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, _ requestQueue) {
				if !e.IsInInitialList {
					r.triggers.extensionChanged(e.Object)
				}
			},
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ requestQueue) {
				r.written.observe(e.ObjectNew)
				if mattersToOthers(e.ObjectOld.(*v1.ClusterExtension), e.ObjectNew.(*v1.ClusterExtension)) {
					r.triggers.extensionChanged(e.ObjectNew)
				}
			},
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ requestQueue) {
				r.triggers.extensionChanged(e.Object)
			},
		}).
		Watches(&v1alpha1.ClusterExtensionPolicy{}, r.onPolicyChange(),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(ctrlsource.Func(start)).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, RateLimiter: newBackoff[reconcile.Request]()}).
		Complete(r)
}

func newBackoff[Key comparable]() workqueue.TypedRateLimiter[Key] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[Key](50*time.Millisecond, 20*time.Second)
}

// start runs once this replica leads, before the first reconcile.
func (r *reconciler) start(
	ctx context.Context, cluster *kube.Client, queue workqueue.TypedDelayingInterface[reconcile.Request], opts Options,
) {
	r.triggers.ctx, r.triggers.queue = ctx, queue
	r.crds = &establishing{ctx: ctx, client: cluster, wake: r.triggers.wake, writesDue: map[string]int{}}
	installed := observe.NewWatcher(ctx, cluster, r.triggers.wakeAfter)
	r.pulls = newPulls(ctx, func(ctx context.Context, extension, ref string) (pipeline.Pulled, error) {
		return r.pipeline.PullImage(ctx, opts.Images, extension, ref)
	}, r.triggers.wake)
	r.verifications = &verifications{
		ctx: ctx, verify: opts.Images.Verify, root: opts.Root.Hash, wake: r.triggers.wake,
		slots: make(chan struct{}, pullsAtOnce), checks: map[string]map[string]*check{},
	}
	r.pipeline = pipeline.New(pipeline.Options{
		Client: cluster, Namespace: opts.Namespace, CertProvider: opts.CertProvider, Cache: opts.Cache,
		Catalogs: opts.Catalogs, Pull: r.pulls.get, Verify: r.verifications.get, Reader: installed, Clock: opts.Clock,
		InCluster: opts.InCluster,
	})
	r.pipeline.TrustedRoot = opts.Root.Hash
	r.pipeline.Ledger.Preload()
	r.pipeline.Observer.CachedExtensions = r.cachedExtensions
	r.pipeline.Observer.CachedPolicies = r.cachedPolicies
	if opts.OpenShift != nil {
		r.pipeline.Observer.CachedOpenShift = opts.OpenShift.Cluster
		opts.OpenShift.OnChange(r.triggers.wakeAll)
	}
	if !opts.Identity.ReplacesOLMv1() {
		go observe.WatchOptional(ctx, cluster, manifest.OLMv1Identity.Resource(manifest.ExtensionKind),
			r.triggers.wakeDependents)
	}

	if opts.OnLead != nil {
		opts.OnLead(r.pipeline.Cluster)
	}
	opts.Catalogs.OnChange(func(packages []string) { r.catalogChanged(ctx, packages) })
	go r.watchAPIs(ctx, cluster, installed, manifest.CRD.Group, "customresourcedefinitions")
	go r.watchAPIs(ctx, cluster, installed, manifest.APIService.Group, "apiservices")
	opts.Root.OnChange(r.triggers.wakeAll)
	go r.watchLedger(ctx, cluster, opts.Namespace)
}

func (r *reconciler) cachedExtensions(ctx context.Context) ([]*v1.ClusterExtension, error) {
	return policy.ListExtensions(ctx, r.client)
}

// needsReconcile leaves out the controller's own writes to the status and the finalizer.
func needsReconcile(e event.UpdateEvent) bool {
	return e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() || e.ObjectOld.GetUID() != e.ObjectNew.GetUID() ||
		!maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations()) ||
		!maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) ||
		manifest.HasOLMv1Finalizer(e.ObjectNew) ||
		// "kubectl replace" drops the finalizer.
		!slices.Contains(e.ObjectNew.GetFinalizers(), Finalizer)
}

func (r *reconciler) catalogChanged(ctx context.Context, packages []string) {
	extensions, err := r.cachedExtensions(ctx)
	if err != nil {
		return // The cache is not running. When it starts, it queues them all.
	}
	for _, ext := range extensions {
		filter := ext.Spec.Source.Catalog
		if filter != nil && (packages == nil || slices.Contains(packages, filter.PackageName)) {
			r.triggers.wake(ext.Name)
		}
	}
	// A dependency's package may matter to them too.
	r.triggers.wakeDependents()
}

// watchAPIs follows CRDs or APIServices, whose names both end in their group.
func (r *reconciler) watchAPIs(
	ctx context.Context, cluster *kube.Client, installed *observe.Watcher, group, resource string,
) {
	definitions := schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}
	observe.Watch(ctx, cluster, definitions, "", metav1.ListOptions{}, func(before, after *live.Object) {
		api := schema.ParseGroupResource(cmp.Or(after, before).Name)
		if before != nil && (after == nil || before.Generation != after.Generation) {
			cluster.ForgetAPIs(api.Group)
		}
		if after == nil {
			installed.StopWatching(api)
		}
		if group == manifest.CRD.Group {
			r.crds.changed(before, after)
			r.noteOLMv1CRD(after)
		}
		r.triggers.apiChanged(api.Group)
	})
}

func (r *reconciler) watchLedger(ctx context.Context, cluster *kube.Client, namespace string) {
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	observe.Watch(ctx, cluster, secrets, namespace, metav1.ListOptions{}, func(before, after *live.Object) {
		if after != nil {
			return
		}
		if extension, affected := r.pipeline.Ledger.Deleted(before.Name); affected {
			r.triggers.wake(extension)
		}
	})
}
