package extension

import (
	"context"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/controller/policy"
)

// policyGrace is how long a deleted policy still counts. A tool may replace one by deleting it first, and an uninstall
// deletes the policies a moment before the extensions. Neither means to restart operators without their defaults.
const policyGrace = 10 * time.Second

// recentPolicies has each policy that the cache has shown, by name, until it has been gone for policyGrace.
type recentPolicies struct {
	mu   sync.Mutex
	seen map[string]*recentPolicy
}

type recentPolicy struct {
	*v1alpha1.ClusterExtensionPolicy
	goneSince time.Time
}

func (r *reconciler) cachedPolicies(ctx context.Context) ([]*v1alpha1.ClusterExtensionPolicy, error) {
	r.policies.mu.Lock()
	defer r.policies.mu.Unlock()
	current, err := policy.List(ctx, r.client)
	if err != nil {
		return nil, err
	}
	seen := map[string]*recentPolicy{}
	for _, p := range current {
		seen[p.Name] = &recentPolicy{ClusterExtensionPolicy: p}
	}
	for name, earlier := range r.policies.seen {
		if seen[name] != nil {
			continue
		}
		if earlier.goneSince.IsZero() {
			earlier.goneSince = time.Now()
			time.AfterFunc(policyGrace, r.triggers.wakeAll)
		}
		if time.Since(earlier.goneSince) < policyGrace {
			seen[name], current = earlier, append(current, earlier.ClusterExtensionPolicy)
		}
	}
	r.policies.seen = seen
	return current, nil
}

// onPolicyChange wakes every extension, since a selector may have changed.
func (r *reconciler) onPolicyChange() handler.Funcs {
	return handler.Funcs{
		CreateFunc: func(context.Context, event.CreateEvent, requestQueue) { r.triggers.wakeAll() },
		UpdateFunc: func(context.Context, event.UpdateEvent, requestQueue) { r.triggers.wakeAll() },
		DeleteFunc: func(context.Context, event.DeleteEvent, requestQueue) { r.triggers.wakeAll() },
	}
}
