package apply

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// interim returns what must stand in for an object while the old pods still run, or nil.
func (a *Applier) interim(ctx context.Context, target *Target, change Change) (*manifest.Object, error) {
	var (
		obj manifest.Object
		err error
	)
	switch {
	case change.Object.Is(manifest.Role, manifest.ClusterRole) && change.Live != nil:
		obj, err = a.withOldRules(ctx, change.Object)
	case change.Object.Is(manifest.Service):
		obj, err = a.withOldEndpoints(ctx, change)
	default:
		return nil, nil
	}
	if err != nil || slices.Equal(obj.Body, change.Object.Body) {
		return nil, err
	}
	return new(target.stamp(obj)), nil
}

func (a *Applier) withOldRules(ctx context.Context, obj manifest.Object) (manifest.Object, error) {
	var want, got rbacv1.ClusterRole // A Role has the same rules.
	if err := obj.Into(&want); err != nil || want.AggregationRule != nil {
		return obj, err
	}
	if _, err := a.Client.Get(ctx, obj.Ref, &got); err != nil {
		return obj, err
	}
	rules := union(want.Rules, got.Rules)
	if len(rules) == len(want.Rules) {
		return obj, nil
	}
	return obj.With("rules", rules)
}

// withOldEndpoints keeps a Service from turning to pods that are not ready: to another selector, or to each node's own.
func (a *Applier) withOldEndpoints(ctx context.Context, change Change) (obj manifest.Object, err error) {
	obj = change.Object
	var want, got corev1.Service
	if err := obj.Into(&want); err != nil {
		return obj, err
	}
	if change.Live != nil {
		if _, err := a.Client.Get(ctx, obj.Ref, &got); err != nil {
			return obj, err
		}
	}
	if isLocal(want) && !isLocal(got) {
		if obj, err = obj.With("spec.internalTrafficPolicy", corev1.ServiceInternalTrafficPolicyCluster); err != nil {
			return obj, err
		}
	}
	if len(got.Spec.Selector) > 0 && !maps.Equal(got.Spec.Selector, want.Spec.Selector) {
		return obj.With("spec.selector", got.Spec.Selector)
	}
	return obj, nil
}

func isLocal(service corev1.Service) bool {
	return ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal
}

// yieldFields leaves out of an object the fields that are others' to set, once they have.
// The stamp stays, so that someone's scaling causes no write.
func (a *Applier) yieldFields(ctx context.Context, target *Target, change Change) (manifest.Object, error) {
	obj := change.Object
	switch {
	case change.Action == Adopt:
		return obj, nil
	case change.Live.Scaled && !slices.Contains(target.FixedReplicas, obj.Name):
		return obj.Without("spec.replicas")
	case obj.Is(manifest.ServiceAccount) && obj.Get(pullSecrets).Exists():
		return a.withOthersPullSecrets(ctx, obj, change.Live)
	default:
		return obj, nil
	}
}

const pullSecrets = "imagePullSecrets"

// withOthersPullSecrets keeps what an admin has added to the bundle's pull secrets. The list is owned as a whole, so
// an apply would take it back.
func (a *Applier) withOthersPullSecrets(ctx context.Context, obj manifest.Object, current *live.Object) (manifest.Object, error) {
	if current.Fields.Has(pullSecrets) {
		return obj, nil
	}
	var want, got corev1.ServiceAccount
	if err := obj.Into(&want); err != nil {
		return obj, err
	}
	if _, err := a.Client.Get(ctx, obj.Ref, &got); err != nil {
		return obj, err
	}
	if all := union(got.ImagePullSecrets, want.ImagePullSecrets); len(all) > len(got.ImagePullSecrets) {
		return obj.With(pullSecrets, all)
	}
	return obj.Without(pullSecrets)
}

// union returns first, followed by what second has beyond it.
func union[Item any](first, second []Item) []Item {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.ContainsFunc(all, func(have Item) bool { return equality.Semantic.DeepEqual(have, item) }) {
			all = append(all, item)
		}
	}
	return all
}
