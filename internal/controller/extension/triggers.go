package extension

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/observe"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/live"
)

// triggers knows what each extension waits for beyond its own objects, and queues it when that changes.
type triggers struct {
	ctx    context.Context // ends every watch
	client *kube.Client
	queue  workqueue.TypedDelayingInterface[reconcile.Request]

	mu        sync.Mutex
	interests map[string]*interest // by extension
}

type interest struct {
	groups   []string // of APIs that the cluster lacks
	unmet    bool     // a requirement, or a dependent, holds it back
	packages []string // that it requires, and whose providers may leave the required range
	watches  map[manifest.Ref]context.CancelFunc
}

func (t *triggers) wake(extension string) { t.wakeAfter(extension, 0) }

func (t *triggers) wakeAfter(extension string, delay time.Duration) {
	if extension != "" {
		t.queue.AddAfter(reconcile.Request{NamespacedName: types.NamespacedName{Name: extension}}, delay)
	}
}

func (t *triggers) interestOf(extension string) *interest {
	if t.interests[extension] == nil {
		t.interests[extension] = &interest{}
	}
	return t.interests[extension]
}

// set sets what an extension waits for.
func (t *triggers) set(extension string, d pipeline.Decision) {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := t.interestOf(extension)
	in.groups, in.packages = nil, nil
	var unmet *plan.UnmetError
	if errors.As(d.Refusal, &unmet) {
		for _, api := range unmet.APIs {
			in.groups = append(in.groups, api.Group)
		}
	}
	in.unmet = unmet != nil || errors.Is(d.Refusal, plan.ErrDependents) || d.Hold != nil && d.Hold.Reason == v1.PendingDependents
	if d.Plan == nil {
		return
	}
	in.packages = d.Plan.Revision.RequiredPackages()
	for _, ref := range d.Plan.Skipped {
		in.groups = append(in.groups, ref.GroupKind().Group)
	}
	t.watchOnly(extension, in, d.Plan.Referenced)
}

// watchOnly keeps one watch on the metadata of each referenced Secret, ConfigMap and Namespace, as the kubelet does.
// All the others of a cluster cost nothing.
func (t *triggers) watchOnly(extension string, in *interest, refs []manifest.Ref) {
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
		ctx, stop := context.WithCancel(t.ctx)
		in.watches[ref] = stop
		resource := corev1.SchemeGroupVersion.WithResource(strings.ToLower(ref.Kind) + "s")
		named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", ref.Name).String()}
		go observe.Watch(ctx, t.client, resource, ref.Namespace, named, func(_, _ *live.Object) { t.wake(extension) })
		t.wakeAfter(extension, settling) // A deletion just before the watch began gives no event.
	}
}

// apiChanged wakes the extensions that wait for a group. Discovery follows a CRD with some delay, hence the second time.
func (t *triggers) apiChanged(group string) {
	wake := func() { t.wakeEach(func(in *interest) bool { return slices.Contains(in.groups, group) }) }
	wake()
	time.AfterFunc(time.Second, wake)
}

// wakeUnmet wakes the extensions that a requirement, or a dependent, holds back.
func (t *triggers) wakeUnmet() { t.wakeEach(func(in *interest) bool { return in.unmet }) }

// extensionChanged wakes those too, and the ones that require its package.
func (t *triggers) extensionChanged(changed client.Object) {
	pkg := changed.(*v1.ClusterExtension).PackageName()
	t.wakeEach(func(in *interest) bool { return in.unmet || slices.Contains(in.packages, pkg) })
}

func (t *triggers) wakeEach(concerned func(*interest) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for extension, in := range t.interests {
		if concerned(in) {
			t.wake(extension)
		}
	}
}

func (t *triggers) forget(extension string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchOnly(extension, t.interestOf(extension), nil)
	delete(t.interests, extension)
}
