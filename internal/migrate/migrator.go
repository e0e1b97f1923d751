package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
)

// DefaultSettle is ample for a controller's cache, which is usually milliseconds behind.
const DefaultSettle = time.Second

// The pause between two looks at the cluster grows from the one to the other.
const firstPoll, lastPoll = 10 * time.Millisecond, 250 * time.Millisecond

// conflicts paces the retries of a write to an object that controllers write too.
var conflicts = wait.Backoff{Steps: 20, Duration: 20 * time.Millisecond, Jitter: 1}

// Migrator checks, takes over and returns the operators of one cluster.
type Migrator struct {
	// Converter's Catalogs must be the cluster's.
	Converter
	Client *kube.Client
	// Namespace is the controller's, which holds the backups.
	Namespace string
	// Pull gets a bundle from a registry.
	Pull func(ctx context.Context, ref string) (*bundle.Bundle, error)
	// Settle is how long OLMv0 is given to notice a write, where the next one is safe only after it has.
	Settle time.Duration
	// Copy, if set, is given each backup before the first write of its takeover.
	Copy func(*Backup) error
	// Report is told of each step.
	Report func(subscription Key, step string)
}

// Inventory reads OLMv0's objects and the ClusterExtensions from the cluster.
func (m *Migrator) Inventory(ctx context.Context) (*Inventory, error) {
	inv := NewInventory()
	for _, kind := range []schema.GroupVersionKind{subscriptionKind, operatorGroupKind, catalogSourceKind, csvKind, conditionKind, extensionKind} {
		var selector string
		if kind == csvKind {
			selector = "!" + copiedFromLabel // There is a copy in every namespace that an operator serves.
		}
		items, err := list[json.RawMessage](ctx, m.Client, kind, "", selector)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if found := inv.Add(*item, Origin{}); len(found.Problems) > 0 {
				return nil, errors.New(found.Problems[0])
			}
		}
	}
	return inv, nil
}

// await polls until waitingFor names nothing. When the context ends first, the error says what was waited for.
func await(ctx context.Context, waitingFor func() (string, error)) error {
	var last string
	for interval := firstPoll; ; interval = min(interval+firstPoll, lastPoll) {
		what, err := waitingFor()
		if err == nil && what == "" {
			return nil
		}
		if err == nil {
			last, err = what, pause(ctx, interval)
		}
		if err != nil && last != "" && ctx.Err() != nil {
			return fmt.Errorf("gave up waiting for %s", last)
		}
		if err != nil {
			return err
		}
	}
}

// csvFinalizer deletes what has the CSV's labels, which by the time that the CSV is deleted is nothing.
const csvFinalizer = olmGroup + "/csv-cleanup"

// awaitGone waits for a deletion. It takes OLMv0's finalizer off a CSV when no OLMv0 is there to do that.
func (m *Migrator) awaitGone(ctx context.Context, obj *object) error {
	const settlesForOLMv0 = 5
	patience := time.Now().Add(settlesForOLMv0 * m.Settle)
	return await(ctx, func() (string, error) {
		current, err := m.peek(ctx, obj.ref())
		if current == nil || current.UID != obj.UID {
			return "", err
		}
		if slices.Contains(current.Finalizers, csvFinalizer) && time.Now().After(patience) {
			_, err = m.editMetadata(ctx, obj.ref(), func(meta *metav1.ObjectMeta) {
				if meta.DeletionTimestamp != nil {
					meta.Finalizers = slices.DeleteFunc(meta.Finalizers, func(name string) bool { return name == csvFinalizer })
				}
			})
		}
		return fmt.Sprintf("%s to go; it has the finalizers %v", obj.ref(), current.Finalizers), err
	})
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}

func isRBAC(ref manifest.Ref) bool {
	return ref.Is(manifest.Role, manifest.ClusterRole, manifest.RoleBinding, manifest.ClusterRoleBinding)
}

func isWebhooks(ref manifest.Ref) bool {
	return ref.Is(manifest.MutatingWebhooks, manifest.ValidatingWebhooks)
}
