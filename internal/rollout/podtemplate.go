package rollout

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/format/manifest"
)

// templated is any workload.
type templated struct {
	Spec struct {
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

func podTemplate(workload manifest.Object) (corev1.PodTemplateSpec, error) {
	var w templated
	err := workload.Into(&w)
	return w.Spec.Template, err
}

func withPodAnnotations(workload manifest.Object, annotations map[string]string) (manifest.Object, error) {
	template, err := podTemplate(workload)
	if err != nil || len(annotations) == 0 {
		return workload, err
	}
	all := map[string]string{}
	maps.Copy(all, template.Annotations)
	maps.Copy(all, annotations)
	return workload.With("spec.template.metadata.annotations", all)
}

// use says which keys of a Secret or a ConfigMap a pod reads.
type use struct {
	all  bool
	keys []string
}

type uses struct {
	namespace string
	found     map[manifest.Ref]use
}

func usesOf(namespace string, pod *corev1.PodSpec) map[manifest.Ref]use {
	u := uses{namespace: namespace, found: map[manifest.Ref]use{}}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		u.addContainer(container)
	}
	for _, volume := range pod.Volumes {
		u.addVolume(volume)
	}
	return u.found
}

func (u uses) addContainer(container corev1.Container) {
	for _, env := range container.Env {
		switch from := env.ValueFrom; {
		case from == nil:
		case from.SecretKeyRef != nil:
			u.add(manifest.Secret, from.SecretKeyRef.Name, corev1.KeyToPath{Key: from.SecretKeyRef.Key})
		case from.ConfigMapKeyRef != nil:
			u.add(manifest.ConfigMap, from.ConfigMapKeyRef.Name, corev1.KeyToPath{Key: from.ConfigMapKeyRef.Key})
		}
	}
	for _, from := range container.EnvFrom {
		if from.SecretRef != nil {
			u.add(manifest.Secret, from.SecretRef.Name)
		}
		if from.ConfigMapRef != nil {
			u.add(manifest.ConfigMap, from.ConfigMapRef.Name)
		}
	}
}

func (u uses) addVolume(volume corev1.Volume) {
	switch {
	case volume.Secret != nil:
		u.add(manifest.Secret, volume.Secret.SecretName, volume.Secret.Items...)
	case volume.ConfigMap != nil:
		u.add(manifest.ConfigMap, volume.ConfigMap.Name, volume.ConfigMap.Items...)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				u.add(manifest.Secret, source.Secret.Name, source.Secret.Items...)
			}
			if source.ConfigMap != nil {
				u.add(manifest.ConfigMap, source.ConfigMap.Name, source.ConfigMap.Items...)
			}
		}
	}
}

// add notes a use of some keys, or of all when there are none.
func (u uses) add(kind schema.GroupKind, name string, items ...corev1.KeyToPath) {
	ref := manifest.Ref{APIVersion: "v1", Kind: kind.Kind, Namespace: u.namespace, Name: name}
	used := u.found[ref]
	used.all = used.all || len(items) == 0
	for _, item := range items {
		used.keys = append(used.keys, item.Key)
	}
	u.found[ref] = used
}
