package observe

import (
	"context"
	"reflect"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

// Watcher is the Reader that answers from watches on installed objects, and reports their changes.
// It starts to watch a kind when it is first asked about one.
type Watcher struct {
	Direct
	ctx  context.Context // ends every watch
	wake func(extension string, delay time.Duration)

	mu    sync.Mutex
	kinds map[schema.GroupVersionResource]*watchedKind
	// recent holds each write that a watch has yet to deliver, and each object that was found missing.
	recent map[manifest.ID]sighting
	// verified holds the live.Object.Version of each namespaced object.
	verified map[manifest.ID]string

	// marked has every namespace that a marker has named since the start.
	marked sync.Map
}

// sighting is an object as the server had it at some time. It is nil if there was none.
type sighting struct {
	*live.Object
	at time.Time
}

// sightingLife is how long a sighting answers for the server. A rollout takes several passes, and each would ask again
// about all that it has yet to create. An object that has come meanwhile fails the precondition of its create.
const sightingLife = time.Minute

type watchedKind struct {
	store  cache.Store
	synced func() bool
	stop   context.CancelFunc
}

// NewWatcher returns a Watcher that calls wake with each extension whose objects change, until ctx ends.
func NewWatcher(ctx context.Context, client *kube.Client, wake func(extension string, delay time.Duration)) *Watcher {
	return &Watcher{
		Direct: Direct{client}, ctx: ctx, wake: wake,
		kinds:  map[schema.GroupVersionResource]*watchedKind{},
		recent: map[manifest.ID]sighting{}, verified: map[manifest.ID]string{},
	}
}

// Get implements Reader.
func (w *Watcher) Get(ctx context.Context, ref manifest.Ref) (*live.Object, error) {
	resource, err := w.Client.Resource(ctx, ref.GroupVersionKind())
	if kube.IsAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if !resource.Namespaced {
		ref.Namespace = ""
	}
	if obj, known := w.cached(ref, resource.GroupVersionResource); known {
		return obj, nil
	}
	namespace, known := w.cached(manifest.NamespaceRef(ref.Namespace), namespaces)
	if resource.Namespaced && known && namespace == nil {
		w.note(ref, nil)
		return nil, nil
	}
	// The watch sees only what has owner labels, so an object that it lacks may exist all the same.
	obj, err := w.Direct.Get(ctx, ref)
	if obj == nil && err == nil {
		w.note(ref, nil)
	}
	return obj, err
}

func (w *Watcher) note(ref manifest.Ref, obj *live.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent[ref.ID()] = sighting{obj, time.Now()}
	if obj == nil {
		time.AfterFunc(sightingLife, func() { w.forgetMissing(ref) })
	}
}

func (w *Watcher) forgetMissing(ref manifest.Ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recent[ref.ID()].Object == nil {
		delete(w.recent, ref.ID())
	}
}

// Invalidate implements Reader.
func (w *Watcher) Invalidate(ref manifest.Ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last, seen := w.recent[ref.ID()]; seen {
		w.recent[ref.ID()] = sighting{Object: last.Object}
	}
}

// Wrote implements Reader.
func (w *Watcher) Wrote(obj *live.Object) {
	w.note(obj.Ref, obj)
	w.noteAnchor(obj)
}

// Verified implements Reader.
func (w *Watcher) Verified(obj *live.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if obj.Namespace != "" {
		w.verified[obj.ID()] = obj.Version()
	}
}

// IsVerified implements Reader.
func (w *Watcher) IsVerified(obj *live.Object) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.verified[obj.ID()] == obj.Version()
}

// MayHaveAnchors implements Reader.
func (w *Watcher) MayHaveAnchors(namespace string) bool {
	for _, kind := range manifest.AnchorKinds {
		version := kind.WithVersion("v1")
		resource, _ := meta.UnsafeGuessKindToResource(version)
		w.mu.Lock()
		watched := w.watch(manifest.Ref{APIVersion: version.GroupVersion().String(), Kind: kind.Kind}, resource)
		w.mu.Unlock()
		if !watched.synced() {
			return true
		}
	}
	_, marked := w.marked.Load(namespace)
	return marked
}

// noteAnchor remembers the namespace that an object's marker names.
func (w *Watcher) noteAnchor(obj *live.Object) {
	if obj != nil && obj.MarkedNamespace != "" {
		w.marked.Store(obj.MarkedNamespace, true)
	}
}

// StopWatching ends the watches on an API that has gone.
func (w *Watcher) StopWatching(gone schema.GroupResource) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for resource, kind := range w.kinds {
		if resource.GroupResource() == gone {
			kind.stop()
			delete(w.kinds, resource)
		}
	}
}

func (w *Watcher) cached(ref manifest.Ref, resource schema.GroupVersionResource) (_ *live.Object, known bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := w.watch(ref, resource)
	item, _, _ := kind.store.GetByKey(cache.NewObjectName(ref.Namespace, ref.Name).String())
	obj, found := item.(*live.Object)
	last := w.recent[ref.ID()]
	switch fresh := time.Since(last.at) < sightingLife; {
	case !kind.synced():
		return nil, false
	case !found && last.Object != nil:
		// It may have come and gone before its write was noted. Then no event follows, so look again.
		fresh = time.Since(last.at) < recheckDelay
		if fresh {
			w.wake(last.Extension(), 2*recheckDelay)
		}
		return last.Object, fresh
	case !found:
		return nil, fresh || isWatchedWhole(ref)
	case last.Object != nil:
		order, err := resourceversion.CompareResourceVersion(obj.ResourceVersion, last.ResourceVersion)
		if err != nil || order < 0 {
			return last.Object, fresh
		}
	}
	delete(w.recent, ref.ID())
	return obj, true
}

// watch starts the watch of a kind, unless it runs. The caller holds the lock.
func (w *Watcher) watch(kind manifest.Ref, resource schema.GroupVersionResource) *watchedKind {
	if watched := w.kinds[resource]; watched != nil {
		return watched
	}
	ctx, stop := context.WithCancel(w.ctx)
	store, informer := newInformer(w.Client.Identity, kind, w.installed(kind, resource), w.changed)
	go informer.RunWithContext(ctx)
	w.kinds[resource] = &watchedKind{store: store, synced: informer.HasSynced, stop: stop}
	return w.kinds[resource]
}

var namespaces = corev1.SchemeGroupVersion.WithResource("namespaces")

// isWatchedWhole is true of the cluster-scoped kinds that most of a bundle's objects have. Their watches also see what
// is not olmx's, which spares an install one read for each of them.
func isWatchedWhole(kind manifest.Ref) bool {
	return kind.Is(manifest.CRD, manifest.ClusterRole, manifest.ClusterRoleBinding, manifest.NamespaceRef("").GroupKind(),
		manifest.MutatingWebhooks, manifest.ValidatingWebhooks)
}

// installed lists and watches the objects of a kind that have owner labels.
func (w *Watcher) installed(kind manifest.Ref, resource schema.GroupVersionResource) cache.ListerWatcher {
	selector := w.Client.Identity.OwnerKindLabel() + "=" + manifest.ExtensionKind
	apps := w.Client.Typed.AppsV1()
	switch {
	case isWatchedWhole(kind):
		return listWatch(w.Client.Metadata.Resource(resource), metav1.ListOptions{})
	case kind.Is(manifest.Deployment):
		return listWatch(apps.Deployments(""), metav1.ListOptions{LabelSelector: selector})
	case kind.Is(manifest.DaemonSet):
		return listWatch(apps.DaemonSets(""), metav1.ListOptions{LabelSelector: selector})
	case kind.Is(manifest.StatefulSet):
		return listWatch(apps.StatefulSets(""), metav1.ListOptions{LabelSelector: selector})
	default:
		return listWatch(w.Client.Metadata.Resource(resource), metav1.ListOptions{LabelSelector: selector})
	}
}

func (w *Watcher) changed(before, after *live.Object) {
	w.noteAnchor(after)
	if after == nil {
		w.mu.Lock()
		delete(w.recent, before.ID())
		delete(w.verified, before.ID())
		w.mu.Unlock()
	}
	if after != nil && w.isOwnWrite(after) {
		return
	}
	var delay time.Duration
	if before != nil && after != nil && isIrrelevant(*before, *after) {
		if after.Namespace == "" || w.IsVerified(after) {
			return
		}
		delay = recheckDelay
	}
	for _, obj := range []*live.Object{before, after} {
		if obj == nil {
			continue
		}
		w.wake(obj.Extension(), delay)
		for _, sharer := range obj.Sharers {
			w.wake(sharer, delay)
		}
	}
}

// isOwnWrite is true of the very object that an apply has returned, which that reconcile has dealt with.
func (w *Watcher) isOwnWrite(obj *live.Object) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.recent[obj.ID()]
	return last.Object != nil && last.ResourceVersion == obj.ResourceVersion
}

// recheckDelay paces the comparing of values, since some operators write to their ConfigMap all the time.
const recheckDelay = 2 * time.Second

// isIrrelevant is true of writes that change no metadata that olmx looks at, such as an operator's own data in
// a ConfigMap.
func isIrrelevant(before, after live.Object) bool {
	if after.Is(manifest.Job) {
		return false // Its metadata does not show that it has ended, and a rollout may wait for that.
	}
	before.ResourceVersion = after.ResourceVersion
	if was, is := before.Workload, after.Workload; was != nil && is != nil && was.Waiting != "" && is.Waiting != "" {
		before.Workload = new(*was) // A reconcile that waits for pods comes back by itself to say how far they are.
		before.Workload.Waiting, before.Workload.Podless = is.Waiting, is.Podless
	}
	return reflect.DeepEqual(before, after)
}
