package live

import (
	"context"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// Watcher is the Reader that answers from watches on installed objects, and reports their changes.
// It starts to watch a kind when it is first asked about one.
type Watcher struct {
	ctx    context.Context // ends every watch
	client *kube.Client
	wake   func(extension string)

	mu    sync.Mutex
	kinds map[schema.GroupVersionResource]*watchedKind
	// written holds the resource version of each write that a watch has yet to deliver.
	written map[manifest.ID]string
}

type watchedKind struct {
	store  cache.Store
	synced func() bool
	stop   context.CancelFunc
}

// NewWatcher returns a Watcher that calls wake with each extension whose objects change, until ctx ends.
func NewWatcher(ctx context.Context, client *kube.Client, wake func(extension string)) *Watcher {
	return &Watcher{
		ctx: ctx, client: client, wake: wake,
		kinds:   map[schema.GroupVersionResource]*watchedKind{},
		written: map[manifest.ID]string{},
	}
}

// Get implements Reader.
func (w *Watcher) Get(ctx context.Context, ref manifest.Ref) (*Object, error) {
	resource, err := w.client.Resource(ctx, ref.GroupVersionKind())
	if kube.IsAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if !resource.Namespaced {
		ref.Namespace = ""
	}
	if obj := w.cached(ref, resource.GroupVersionResource); obj != nil {
		return obj, nil
	}
	// The watch sees only what has owner labels, so an object that it lacks may exist all the same.
	return Direct{w.client}.Get(ctx, ref)
}

// Wrote implements Reader.
func (w *Watcher) Wrote(obj *Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.written[obj.ID()] = obj.ResourceVersion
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

func (w *Watcher) cached(ref manifest.Ref, resource schema.GroupVersionResource) *Object {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := w.kinds[resource]
	if kind == nil {
		kind = w.watch(ref, resource)
		w.kinds[resource] = kind
	}
	item, _, _ := kind.store.GetByKey(cache.NewObjectName(ref.Namespace, ref.Name).String())
	obj, found := item.(*Object)
	if !found || !kind.synced() {
		return nil
	}
	if written, ok := w.written[ref.ID()]; ok {
		if order, err := resourceversion.CompareResourceVersion(obj.ResourceVersion, written); err != nil || order < 0 {
			return nil
		}
		delete(w.written, ref.ID())
	}
	return obj
}

func (w *Watcher) watch(kind manifest.Ref, resource schema.GroupVersionResource) *watchedKind {
	ctx, stop := context.WithCancel(w.ctx)
	store, informer := newInformer(kind, w.installed(kind, resource), w.changed)
	go informer.RunWithContext(ctx)
	return &watchedKind{store: store, synced: informer.HasSynced, stop: stop}
}

// installed lists and watches the objects of a kind that have owner labels.
func (w *Watcher) installed(kind manifest.Ref, resource schema.GroupVersionResource) cache.ListerWatcher {
	const selector = manifest.OwnerKindLabel + "=" + manifest.OwnerKind
	apps := w.client.Typed.AppsV1()
	switch {
	case kind.Is(manifest.Deployment):
		return listWatch(apps.Deployments(""), metav1.ListOptions{LabelSelector: selector})
	case kind.Is(manifest.DaemonSet):
		return listWatch(apps.DaemonSets(""), metav1.ListOptions{LabelSelector: selector})
	default:
		return listWatch(w.client.Metadata.Resource(resource), metav1.ListOptions{LabelSelector: selector})
	}
}

func (w *Watcher) changed(before, after *Object) {
	if after == nil {
		w.mu.Lock()
		delete(w.written, before.ID())
		w.mu.Unlock()
	}
	if before != nil && after != nil && sameToOlmx(*before, *after) {
		return
	}
	for _, obj := range []*Object{before, after} {
		if obj == nil {
			continue
		}
		w.wake(obj.Owner)
		for _, sharer := range obj.Sharers {
			w.wake(sharer)
		}
	}
}

// sameToOlmx filters out writes that change nothing olmx looks at, such as an operator's own data in a ConfigMap.
func sameToOlmx(before, after Object) bool {
	before.ResourceVersion = after.ResourceVersion
	return reflect.DeepEqual(before, after)
}
