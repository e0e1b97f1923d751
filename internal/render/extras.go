package render

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// addExtras adds the admin's own objects. One that the bundle has too is refused, since a patch says that better.
func (e *extension) addExtras(set *objectSet, report *config.Report) {
	if len(e.config.Extras) == 0 {
		return
	}
	provided := e.bundle.ProvidedAPIs()
	for _, extra := range e.config.Extras {
		obj := extra.Object
		if kind, _ := bundle.KindOf(obj.GroupKind()); !kind.ClusterScoped {
			obj.Namespace = cmp.Or(obj.Namespace, e.Namespace)
		}
		namesWorkload := obj.IsWorkload() && slices.ContainsFunc(e.bundle.Deployments(), func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == obj.Name })
		switch {
		case e.extras[obj.ID()] != "":
			report.Problemf(extra.Path, "%s is also %s", obj.Ref, e.extras[obj.ID()])
		case namesWorkload || set.index(obj.GroupKind(), obj.Namespace, obj.Name) >= 0:
			report.Problemf(extra.Path, "the bundle has %s already; change it with objectOverrides or patches", obj.Ref)
		case slices.ContainsFunc(provided, func(api schema.GroupVersionKind) bool { return api.GroupKind() == obj.GroupKind() }):
			report.Problemf(extra.Path+".kind", "%s is the operator's own API, whose resources are users' data and are never pruned; apply it apart", obj.Kind)
		default:
			e.extras[obj.ID()] = extra.Path
			set.objects = append(set.objects, obj)
			if obj.Is(manifest.RoleBinding, manifest.ClusterRoleBinding) {
				set.put(e.setSubjectNamespaces(obj))
			}
		}
	}
}

const templateLabels = "spec.template.metadata.labels"

// addCommonLabels labels every object and pod template. A key that a selector reads keeps its value, and no pod gains it.
func addCommonLabels(set *objectSet, common map[string]string, report *config.Report) {
	if len(common) == 0 {
		return
	}
	selectedBy := map[string]manifest.Ref{}
	for _, obj := range set.objects {
		for _, key := range selectorKeys(obj) {
			selectedBy[key] = obj.Ref
		}
	}
	add := func(own map[string]string, onPod bool) map[string]string {
		all := labels.Merge(own, nil)
		for key, value := range common {
			selector, selected := selectedBy[key]
			if existing, has := own[key]; !selected || !has && !onPod || has && existing == value {
				all[key] = value
			} else {
				report.Warnf(yamlfile.Key("commonLabels", key), "is left off the pods, and replaces no value, since %s selects by it", selector)
			}
		}
		return all
	}
	for i, obj := range set.objects {
		obj.Labels = add(obj.Labels, false)
		if obj.IsWorkload() {
			own := map[string]string{}
			for key, value := range obj.Get(templateLabels).Map() {
				own[key] = value.Str
			}
			var err error
			obj, err = obj.With(templateLabels, add(own, true))
			set.err = errors.Join(set.err, err)
		}
		set.objects[i] = obj
	}
}

// selectorKeys returns the label keys that an object selects pods or other objects by.
func selectorKeys(obj manifest.Object) (keys []string) {
	if obj.Is(manifest.CRD) {
		return nil
	}
	if obj.Is(manifest.Service) {
		return slices.Collect(maps.Keys(obj.Get("spec.selector").Map()))
	}
	var walk func(key, value gjson.Result) bool
	walk = func(key, value gjson.Result) bool {
		switch {
		case key.Str == "namespaceSelector":
		case key.Str == "matchLabels":
			keys = slices.AppendSeq(keys, maps.Keys(value.Map()))
		case key.Str == "matchExpressions":
			for _, name := range value.Get("#.key").Array() {
				keys = append(keys, name.Str)
			}
		case value.Type == gjson.JSON:
			value.ForEach(walk)
		}
		return true
	}
	obj.Root().ForEach(walk)
	return keys
}
