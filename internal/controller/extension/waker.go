package extension

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
	"olmx.dev/olmx/internal/preflight"
	"olmx.dev/olmx/internal/rollout"
)

// Repairs are immediate, until someone undoes each one at once. Then they come at this pace.
const (
	repairBurst    = 20
	repairInterval = 5 * time.Second
)

// waker knows what each extension waits for beyond its own objects, and queues it when that changes.
type waker struct {
	ctx    context.Context // ends every watch
	client *kube.Client
	queue  workqueue.TypedDelayingInterface[reconcile.Request]

	mu        sync.Mutex
	interests map[string]*interest // by extension
}

type interest struct {
	groups  []string // of APIs that the cluster lacks
	unmet   bool     // a requirement holds it back
	watches map[manifest.Ref]context.CancelFunc
	repairs *rate.Limiter
	calmAt  time.Time
}

func (w *waker) wake(extension string) { w.wakeAfter(extension, 0) }

func (w *waker) wakeAfter(extension string, delay time.Duration) {
	if extension != "" {
		w.queue.AddAfter(reconcile.Request{NamespacedName: types.NamespacedName{Name: extension}}, delay)
	}
}

func (w *waker) interestOf(extension string) *interest {
	if w.interests[extension] == nil {
		w.interests[extension] = &interest{}
	}
	return w.interests[extension]
}

// await sets what an extension waits for. next may be nil.
func (w *waker) await(extension string, next *rollout.Rollout, refusal error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	in := w.interestOf(extension)
	in.groups = nil
	var unmet *preflight.UnmetError
	if in.unmet = errors.As(refusal, &unmet); in.unmet {
		for _, api := range unmet.APIs {
			in.groups = append(in.groups, api.Group)
		}
	}
	if next == nil {
		return
	}
	for _, ref := range next.Plan.Skipped {
		in.groups = append(in.groups, ref.GroupKind().Group)
	}
	w.watchOnly(extension, in, next.Referenced)
}

// watchOnly keeps one watch on the metadata of each referenced Secret and ConfigMap, as the kubelet does.
// All the others of a cluster cost nothing.
func (w *waker) watchOnly(extension string, in *interest, refs []manifest.Ref) {
	for ref, stop := range in.watches {
		if !slices.Contains(refs, ref) {
			stop()
			delete(in.watches, ref)
		}
	}
	for _, ref := range refs {
		if in.watches[ref] != nil {
			continue
		}
		if in.watches == nil {
			in.watches = map[manifest.Ref]context.CancelFunc{}
		}
		ctx, stop := context.WithCancel(w.ctx)
		in.watches[ref] = stop
		resource := corev1.SchemeGroupVersion.WithResource("configmaps")
		if ref.Is(manifest.Secret) {
			resource.Resource = "secrets"
		}
		named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", ref.Name).String()}
		go live.Watch(ctx, w.client, resource, ref.Namespace, named, func(_, _ *live.Object) { w.wake(extension) })
		w.wakeAfter(extension, settling) // A deletion just before the watch began gives no event.
	}
}

// apiChanged wakes the extensions that wait for a group. Discovery follows a CRD with some delay, hence the second time.
func (w *waker) apiChanged(group string) {
	wake := func() { w.wakeEach(func(in *interest) bool { return slices.Contains(in.groups, group) }) }
	wake()
	time.AfterFunc(time.Second, wake)
}

// wakeUnmet wakes the extensions that a requirement holds back.
func (w *waker) wakeUnmet() { w.wakeEach(func(in *interest) bool { return in.unmet }) }

func (w *waker) wakeEach(concerned func(*interest) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for extension, in := range w.interests {
		if concerned(in) {
			w.wake(extension)
		}
	}
}

// objectChanged wakes the owner of an installed object.
func (w *waker) objectChanged(extension string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var delay time.Duration
	if in := w.interests[extension]; in != nil {
		delay = time.Until(in.calmAt)
	}
	w.wakeAfter(extension, delay)
}

// repaired slows an extension down once it is in a fight over a field, say with its own operator.
func (w *waker) repaired(extension string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	in := w.interestOf(extension)
	if in.repairs == nil {
		in.repairs = rate.NewLimiter(rate.Every(repairInterval), repairBurst)
	}
	if !in.repairs.Allow() {
		in.calmAt = time.Now().Add(repairInterval)
	}
}

func (w *waker) forget(extension string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchOnly(extension, w.interestOf(extension), nil)
	delete(w.interests, extension)
}
