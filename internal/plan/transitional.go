package plan

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

// transitional returns the form that an object must have while the old pods still run, or nil if it is the final one.
func (p *planner) transitional(change Change) (_ *manifest.Object, err error) {
	obj := change.Object
	switch {
	case obj.Is(manifest.Role, manifest.ClusterRole) && change.Live != nil:
		obj, err = withOldRules(obj, change.Live)
	case obj.Is(manifest.Service):
		obj, err = withOldEndpoints(obj, change.Live)
	}
	if err != nil || bytes.Equal(obj.Body, change.Object.Body) {
		return nil, err
	}
	return new(p.stamp(obj)), nil
}

func withOldRules(obj manifest.Object, current *live.Object) (manifest.Object, error) {
	var want, got rbacv1.ClusterRole // A Role has the same rules.
	if err := errors.Join(obj.Into(&want), current.Into(&got)); err != nil || want.AggregationRule != nil {
		return obj, err
	}
	if rules := union(want.Rules, got.Rules); len(rules) > len(want.Rules) {
		return obj.With("rules", rules)
	}
	return obj, nil
}

// withOldEndpoints keeps a Service from turning to pods that are not ready: to another selector, or to each node's own.
func withOldEndpoints(obj manifest.Object, current *live.Object) (manifest.Object, error) {
	var want, got corev1.Service
	err := obj.Into(&want)
	if err == nil && current != nil {
		err = current.Into(&got)
	}
	if err == nil && isLocal(want) && !isLocal(got) {
		obj, err = obj.With("spec.internalTrafficPolicy", corev1.ServiceInternalTrafficPolicyCluster)
	}
	if err == nil && len(got.Spec.Selector) > 0 && !maps.Equal(got.Spec.Selector, want.Spec.Selector) {
		return obj.With("spec.selector", got.Spec.Selector)
	}
	return obj, err
}

func isLocal(service corev1.Service) bool {
	return ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal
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
