package render

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// workload is one Deployment of the bundle while it is being rendered.
type workload struct {
	*appsv1.Deployment
	// ports are those of its webhooks and APIServices.
	ports []corev1.ServicePort
	// original is its spec before the config.
	original *appsv1.DeploymentSpec
	settings config.Workload
	// layers are the parts of the config that reach its pod, weakest first.
	layers []layer
}

// layer is a deploymentConfig, or the config of one container, and its path in the config.
type layer struct {
	*config.DeploymentConfig
	path      string
	container string
}

// workloads returns the bundle's Deployments as their author and OLM would have them.
func (e *extension) workloads() []*workload {
	var all []*workload
	for _, d := range e.bundle.Deployments() {
		w := &workload{Deployment: &appsv1.Deployment{
			TypeMeta:   typeMeta("apps/v1", manifest.Deployment.Kind),
			ObjectMeta: metav1.ObjectMeta{Name: d.Name, Namespace: e.Namespace, Labels: d.Label},
			Spec:       *d.Spec.DeepCopy(),
		}}
		w.Spec.RevisionHistoryLimit = new(int32(1))

		annotations := map[string]string{}
		maps.Copy(annotations, e.bundle.CSV.Annotations)
		maps.Copy(annotations, w.Spec.Template.Annotations)
		annotations[manifest.OLMv0TargetsAnnotation] = strings.Join(e.watched, ",")
		annotations["olm.operatorNamespace"] = e.Namespace
		w.Spec.Template.Annotations = annotations

		if w.ports = e.servingPorts(d.Name); w.serves() {
			mountCertificate(w.pod(), w.certificate().Secret)
		}
		if e.config.OperatorCondition {
			config.ApplyToPod(w.pod(), &config.DeploymentConfig{Env: []corev1.EnvVar{{Name: manifest.OLMv0ConditionVariable, Value: e.conditionName()}}})
		}
		w.original = w.Spec.DeepCopy()
		all = append(all, w)
	}
	return all
}

func (w *workload) pod() *corev1.PodSpec { return &w.Spec.Template.Spec }

func (w *workload) account() string { return cmp.Or(w.pod().ServiceAccountName, defaultAccount) }

// path is where the config has the workload's own settings.
func (w *workload) path() string { return yamlfile.Key("workloads", w.Name) }

// podLabels returns labels that the workload's pods have, and as far as a plain map can say, no other's.
func (w *workload) podLabels() map[string]string {
	if selector := w.Spec.Selector; len(selector.MatchExpressions) == 0 || len(w.Spec.Template.Labels) == 0 {
		return selector.MatchLabels
	}
	return w.Spec.Template.Labels
}

func findWorkload(workloads []*workload, name string) *workload {
	if i := slices.IndexFunc(workloads, func(w *workload) bool { return w.Name == name }); i >= 0 {
		return workloads[i]
	}
	return nil
}

// configure applies deploymentConfig and the workload's own settings.
func (w *workload) configure(cfg *config.Config, report *config.Report) {
	w.settings = cfg.Workloads[w.Name]
	w.layers = []layer{
		{DeploymentConfig: &cfg.DeploymentConfig, path: "deploymentConfig"},
		{DeploymentConfig: &w.settings.DeploymentConfig, path: w.path() + ".deploymentConfig"},
	}
	for _, l := range w.layers {
		config.ApplyToPod(w.pod(), l.DeploymentConfig)
	}
	w.annotate(report)
	for _, containers := range [][]corev1.Container{w.pod().InitContainers, w.pod().Containers} {
		for i, c := range containers {
			if own, ok := w.settings.Containers[c.Name]; ok {
				l := layer{own.DeploymentConfig(), yamlfile.Key(w.path()+".containers", c.Name), c.Name}
				config.ApplyToContainer(&containers[i], l.DeploymentConfig)
				w.layers = append(w.layers, l)
			}
		}
	}
	if w.settings.Replicas != nil {
		w.Spec.Replicas = w.settings.Replicas
	}
	if w.settings.Kind == manifest.Deployment.Kind && ptr.Deref(w.Spec.Replicas, 1) > 1 {
		w.spreadOverNodes()
	}
}

func (w *workload) annotate(report *config.Report) {
	w.Annotations = map[string]string{}
	for _, l := range slices.Backward(w.layers) {
		for key, value := range l.Annotations {
			if _, stronger := w.Annotations[key]; stronger {
				continue
			}
			w.Annotations[key] = value
			if existing, ok := w.Spec.Template.Annotations[key]; !ok {
				w.Spec.Template.Annotations[key] = value
			} else if existing != value {
				report.Warnf(yamlfile.Key(l.path+".annotations", key),
					"has no effect on the pods of %s, where the bundle's value wins; use patches to change it", w.Name)
			}
		}
	}
}

// spreadOverNodes makes the pods prefer different nodes, unless somebody has said where they should not run.
func (w *workload) spreadOverNodes() {
	// A copy, since the affinity may be the config's, which other workloads share.
	affinity := ptr.Deref(w.pod().Affinity, corev1.Affinity{})
	if a := affinity.PodAntiAffinity; a != nil && len(a.RequiredDuringSchedulingIgnoredDuringExecution)+len(a.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
		return
	}
	affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
		Weight:          100,
		PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: w.Spec.Selector, TopologyKey: corev1.LabelHostname},
	}}}
	w.pod().Affinity = &affinity
}

// object returns the Deployment, or the DaemonSet that takes its place.
func (w *workload) object() any {
	if !w.settings.IsDaemonSet() {
		return w.Deployment
	}
	return &appsv1.DaemonSet{
		TypeMeta:   typeMeta("apps/v1", manifest.DaemonSet.Kind),
		ObjectMeta: w.ObjectMeta,
		Spec: appsv1.DaemonSetSpec{
			Selector:             w.Spec.Selector,
			Template:             w.Spec.Template,
			MinReadySeconds:      w.Spec.MinReadySeconds,
			RevisionHistoryLimit: w.Spec.RevisionHistoryLimit,
		},
	}
}
