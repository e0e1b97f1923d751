package render

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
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
	// settings has the kind and the budget of the strongest key of workloads that sets each.
	settings                 config.Workload
	replicasPath, budgetPath string
	// excluded says that one of the bundle's settings leaves it out.
	excluded bool
	// layers are the parts of the config that reach its pod, weakest first.
	layers []layer
}

// layer is a deploymentConfig, or the config of one container, and its path in the config.
type layer struct {
	*config.DeploymentConfig
	path      string
	container string
	// workload is set for a key of workloads, which has more than a deploymentConfig.
	workload *config.Workload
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

// configure applies deploymentConfig, and each key of workloads that reaches the workload.
func (w *workload) configure(cfg *config.Config, report *config.Report) {
	before := *w.pod()
	before.Containers, before.InitContainers = slices.Clone(before.Containers), slices.Clone(before.InitContainers)

	w.layers = []layer{{DeploymentConfig: &cfg.DeploymentConfig, path: "deploymentConfig"}}
	config.ApplyToPod(w.pod(), &cfg.DeploymentConfig)
	for _, key := range config.Matching(cfg.Workloads, w.Name) {
		w.take(cfg.Workloads[key], yamlfile.Key("workloads", key), report)
	}
	w.annotate(report)
	for i, c := range containersOf(&before) {
		w.warnOfErasedResources(c, containersOf(w.pod())[i], report)
	}
	if w.settings.Kind == manifest.Deployment.Kind && ptr.Deref(w.Spec.Replicas, 1) > 1 {
		w.spreadOverNodes()
	}
}

// take applies one key of workloads.
func (w *workload) take(own config.Workload, path string, report *config.Report) {
	w.layers = append(w.layers, layer{DeploymentConfig: &own.DeploymentConfig, path: path + ".deploymentConfig", workload: &own})
	config.ApplyToPod(w.pod(), &own.DeploymentConfig)
	config.ApplyScheduling(w.pod(), own, w.Spec.Selector)
	for _, c := range containersOf(w.pod()) {
		w.configureContainer(c, own.Containers, path+".containers", report)
	}
	w.settings.Kind = cmp.Or(own.Kind, w.settings.Kind)
	if own.Replicas != nil {
		w.Spec.Replicas, w.replicasPath = own.Replicas, path+".replicas"
	}
	if own.Budget != nil || own.Kind != "" && w.settings.Budget == nil {
		w.settings.Budget, w.budgetPath = own.Budget, path+".podDisruptionBudget"
	}
}

// containersOf includes the init containers.
func containersOf(pod *corev1.PodSpec) (all []*corev1.Container) {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			all = append(all, &containers[i])
		}
	}
	return all
}

var shellScript = regexp.MustCompile(`^(\S*/)?(ba|da)?sh( -\w+)* -\w*c `)

func (w *workload) configureContainer(c *corev1.Container, configs map[string]config.Container, path string, report *config.Report) {
	for _, key := range config.Matching(configs, c.Name) {
		own := configs[key]
		l := layer{DeploymentConfig: own.DeploymentConfig(), path: yamlfile.Key(path, key), container: c.Name}
		w.layers = append(w.layers, l)
		config.ApplyToContainer(c, l.DeploymentConfig)
		c.Image = ptr.Deref(own.Image, c.Image)
		if len(own.ExtraArgs) == 0 {
			continue
		}
		if shellScript.MatchString(strings.Join(slices.Concat(c.Command, c.Args), " ")) {
			report.Warnf(l.path+".extraArgs", "may have no effect, since the container %s of %s runs a shell script; use patches to change that", c.Name, w.Name)
		}
		config.SetArgs(c, own.ExtraArgs)
	}
}

// warnOfErasedResources tells whoever sets one limit that resources replaces all of them.
func (w *workload) warnOfErasedResources(before, after *corev1.Container, report *config.Report) {
	var erased []string
	for part, lists := range map[string][2]corev1.ResourceList{
		"requests": {before.Resources.Requests, after.Resources.Requests}, "limits": {before.Resources.Limits, after.Resources.Limits},
	} {
		for name, amount := range lists[0] {
			if _, kept := lists[1][name]; !kept {
				erased = append(erased, fmt.Sprintf("%s.%s (%s)", part, name, &amount))
			}
		}
	}
	slices.Sort(erased)
	for _, l := range slices.Backward(w.layers) {
		if len(erased) > 0 && l.Resources != nil && (l.container == "" || l.container == after.Name) {
			report.Warnf(l.path+".resources", "erases the bundle's %s in the container %s of %s, since it replaces all resources; repeat what should stay",
				strings.Join(erased, ", "), after.Name, w.Name)
			return
		}
	}
}

func (w *workload) annotate(report *config.Report) {
	fromSettings := w.Annotations
	w.Annotations = map[string]string{}
	if w.Spec.Template.Annotations == nil {
		w.Spec.Template.Annotations = map[string]string{}
	}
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
	w.Annotations = labels.Merge(fromSettings, w.Annotations)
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
