package observe

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

// Reader tells what is on the cluster.
type Reader interface {
	// Get returns nil when the object, or its API, does not exist.
	Get(ctx context.Context, ref manifest.Ref) (*live.Object, error)
	// GetWhole is Get with the object's JSON, and never answers from a cache.
	GetWhole(ctx context.Context, ref manifest.Ref) (*live.Object, error)
	// Wrote tells the reader of a write, so that it never answers with anything older.
	Wrote(obj *live.Object)
	// Doubt tells the reader that an object may not be as it has said.
	Doubt(ref manifest.Ref)
	// Verified tells the reader that an object has the values that it should, and IsVerified that it has not changed since.
	Verified(obj *live.Object)
	IsVerified(obj *live.Object) bool
}

// Direct is the Reader that asks the API server every time.
type Direct struct{ Client *kube.Client }

// Get implements Reader.
func (d Direct) Get(ctx context.Context, ref manifest.Ref) (*live.Object, error) {
	typed := live.EmptyFor(ref)
	if found, err := d.Client.Get(ctx, ref, typed); !found {
		return nil, err
	}
	return live.From(ref, typed), nil
}

// GetWhole implements Reader.
func (d Direct) GetWhole(ctx context.Context, ref manifest.Ref) (*live.Object, error) {
	var data json.RawMessage
	if found, err := d.Client.Get(ctx, ref, &data); !found {
		return nil, err
	}
	obj, err := live.Parse(ref, data)
	if err == nil {
		obj.JSON = data
	}
	return obj, err
}

// Wrote implements Reader.
func (Direct) Wrote(*live.Object) {}

// Doubt implements Reader.
func (Direct) Doubt(manifest.Ref) {}

// Verified implements Reader.
func (Direct) Verified(*live.Object) {}

// IsVerified implements Reader.
func (Direct) IsVerified(*live.Object) bool { return false }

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
}

// sighting is an object as the server had it at some time. It is nil if there was none.
type sighting struct {
	*live.Object
	at time.Time
}

// sightingLife is how long a sighting answers for the server. A rollout takes several passes, and each would ask again
// about all that it has yet to create. An object that has come meanwhile fails the precondition of its create.
const sightingLife = 20 * time.Second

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
		time.AfterFunc(sightingLife, func() { w.Doubt(ref) })
	}
}

// Doubt implements Reader.
func (w *Watcher) Doubt(ref manifest.Ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := w.recent[ref.ID()]; last.Object == nil {
		delete(w.recent, ref.ID())
	} else {
		w.recent[ref.ID()] = sighting{Object: last.Object}
	}
}

// Wrote implements Reader.
func (w *Watcher) Wrote(obj *live.Object) { w.note(obj.Ref, obj) }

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
	kind := w.kinds[resource]
	if kind == nil {
		kind = w.watch(ref, resource)
		w.kinds[resource] = kind
	}
	item, _, _ := kind.store.GetByKey(cache.NewObjectName(ref.Namespace, ref.Name).String())
	obj, found := item.(*live.Object)
	last := w.recent[ref.ID()]
	switch fresh := time.Since(last.at) < sightingLife; {
	case !kind.synced():
		return nil, false
	case !found:
		// A written object that the watch lacks may have gone again, which only the server can say.
		return nil, fresh && last.Object == nil
	case last.Object != nil:
		if order, err := resourceversion.CompareResourceVersion(obj.ResourceVersion, last.ResourceVersion); err != nil || order < 0 {
			return last.Object, fresh
		}
	}
	delete(w.recent, ref.ID())
	return obj, true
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
	apps := w.Client.Typed.AppsV1()
	switch {
	case kind.Is(manifest.Deployment):
		return listWatch(apps.Deployments(""), metav1.ListOptions{LabelSelector: selector})
	case kind.Is(manifest.DaemonSet):
		return listWatch(apps.DaemonSets(""), metav1.ListOptions{LabelSelector: selector})
	default:
		return listWatch(w.Client.Metadata.Resource(resource), metav1.ListOptions{LabelSelector: selector})
	}
}

func (w *Watcher) changed(before, after *live.Object) {
	if after == nil {
		w.mu.Lock()
		delete(w.recent, before.ID())
		delete(w.verified, before.ID())
		w.mu.Unlock()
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
		w.wake(obj.Owner, delay)
		for _, sharer := range obj.Sharers {
			w.wake(sharer, delay)
		}
	}
}

// recheckDelay paces the comparing of values, since some operators write to their ConfigMap all the time.
const recheckDelay = 2 * time.Second

// isIrrelevant is true of writes that change no metadata that olmx looks at, such as an operator's own data in a ConfigMap.
func isIrrelevant(before, after live.Object) bool {
	before.ResourceVersion = after.ResourceVersion
	return reflect.DeepEqual(before, after)
}

// Watch calls changed for each object that the selectors match, and at each change, until ctx ends. It reads metadata
// only. before is nil for a new object, and after for a deleted one.
func Watch(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, namespace string,
	selectors metav1.ListOptions, changed func(before, after *live.Object),
) {
	source := listWatch(client.Metadata.Resource(resource).Namespace(namespace), selectors)
	_, informer := newInformer(manifest.Ref{}, source, changed)
	informer.RunWithContext(ctx)
}

func newInformer(kind manifest.Ref, source cache.ListerWatcher, changed func(before, after *live.Object)) (cache.Store, cache.Controller) {
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    live.EmptyFor(kind),
		Transform:     func(typed any) (any, error) { return live.From(kind, typed), nil },
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { changed(nil, live.From(kind, obj)) },
			UpdateFunc: func(before, after any) { changed(live.From(kind, before), live.From(kind, after)) },
			DeleteFunc: func(obj any) {
				if missed, ok := obj.(cache.DeletedFinalStateUnknown); ok {
					obj = missed.Obj
				}
				if obj != nil {
					changed(live.From(kind, obj), nil)
				}
			},
		},
	})
}

type listerWatcher[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func listWatch[List runtime.Object](client listerWatcher[List], selectors metav1.ListOptions) cache.ListerWatcher {
	narrow := func(opts metav1.ListOptions) metav1.ListOptions {
		opts.LabelSelector, opts.FieldSelector = selectors.LabelSelector, selectors.FieldSelector
		return opts
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.List(ctx, narrow(opts))
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			return client.Watch(ctx, narrow(opts))
		},
	}
}
