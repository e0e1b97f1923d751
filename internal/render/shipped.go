package render

import (
	"fmt"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
)

// addShipped adds the bundle's own objects, in the install namespace.
func (e *extension) addShipped(set *objectSet) {
	for _, obj := range e.bundle.Objects {
		if kind, _ := bundle.KindOf(obj.GroupKind()); !kind.ClusterScoped {
			obj.Namespace = e.Namespace
		}
		set.objects = append(set.objects, obj)
		if obj.Is(manifest.RoleBinding, manifest.ClusterRoleBinding) {
			set.put(e.placeSubjects(obj))
		}
	}
}

// placeSubjects puts a binding's ServiceAccounts into the install namespace, where the author could not name it.
func (e *extension) placeSubjects(binding manifest.Object) (_ manifest.Object, err error) {
	for i, subject := range binding.Get("subjects").Array() {
		if subject.Get("kind").Str == manifest.ServiceAccount.Kind && subject.Get("namespace").Str == "" {
			if binding, err = binding.With(fmt.Sprintf("subjects.%d.namespace", i), e.Namespace); err != nil {
				return binding, err
			}
		}
	}
	return binding, nil
}
