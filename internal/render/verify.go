package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/patch"
	"olmx.dev/olmx/internal/render/podcheck"
)

// verify holds a finished object to the server's rules, and reports each fault where the config caused it. A fault
// that the bundle has by itself is not the config's, and is left for the server to name.
func (r *Result) verify(obj manifest.Object, report *config.Report) {
	unpatched, patched := r.patches.Unpatched(obj.ID())
	w := r.workloadOf(obj.Ref)
	var faults, inBundle []podcheck.Fault
	switch written := r.settings.written[obj.ID()]; {
	case r.extras[obj.ID()] != "":
		faults = extraFaults(obj)
	case w == nil && len(written) > 0:
		faults, inBundle = objectFaults(obj, nil), objectFaults(written[0].before, nil)
	case w != nil && !patched && len(written) == 0:
		faults, inBundle = w.faults(&w.Spec), w.faults(w.original)
	case w != nil:
		faults, inBundle = objectFaults(obj, w), w.faults(w.original)
	case patched:
		faults, inBundle = objectFaults(obj, nil), objectFaults(unpatched, nil)
	}
	for _, fault := range faults {
		origin := r.origin(obj.Ref, yamlfile.Split(fault.Path))
		if origin.Path == "" && fault.Other != "" {
			origin = r.origin(obj.Ref, yamlfile.Split(fault.Other))
		}
		if origin.Path == "" {
			if slices.ContainsFunc(inBundle, func(f podcheck.Fault) bool { return f.Message == fault.Message }) {
				continue
			}
			// The config broke a field that it did not touch, say by removing a mount's volume.
			origin = patch.Origin{Path: cmp.Or(r.lastWriter(obj.ID()), "deploymentConfig")}
		}
		switch inPatch := strings.HasPrefix(origin.Path, "patches") || strings.HasPrefix(origin.Path, "objectOverrides"); {
		case inPatch || !origin.Exact:
			report.Problemf(origin.Path, "%s", origin.Describe(obj.Ref, fault.Path, fault.Message))
		case !report.HasAt(origin.Path): // One setting reaches many containers, and may be wrong by itself.
			report.Add(podcheck.Fault{Path: origin.Path, Message: fault.Message, Missing: fault.Missing})
		}
	}
}

// lastWriter returns the path of the last patch, extra object or setting that wrote an object, or "".
func (r *Result) lastWriter(id manifest.ID) string {
	return cmp.Or(r.patches.LastStep(id), r.extras[id], r.settings.origin(id, nil))
}

// extraFaults checks an extra object, after any patch.
func extraFaults(obj manifest.Object) []podcheck.Fault {
	faults := objectFaults(obj, nil)
	var deployment appsv1.Deployment
	switch {
	case obj.IsWorkload() && obj.Into(&deployment) == nil:
		if deployment.Spec.Selector == nil {
			return append(faults, podcheck.Fault{Path: "spec.selector", Message: "is required", Missing: true})
		}
		return append(faults, podcheck.Workload(&deployment.Spec)...)
	case obj.Is(manifest.Secret) && len(obj.Get("data").Map()) > 0:
		return append(faults, podcheck.Fault{Path: "data", Message: config.SecretValues})
	}
	return faults
}

// objectFaults checks a patched object. That it decodes was checked with the patch.
func objectFaults(obj manifest.Object, w *workload) []podcheck.Fault {
	faults := podcheck.Metadata(obj.Labels, obj.Annotations)
	var (
		deployment appsv1.Deployment
		service    corev1.Service
		budget     policyv1.PodDisruptionBudget
		configMap  corev1.ConfigMap
		policy     networkingv1.NetworkPolicy
	)
	switch {
	case w != nil && obj.Into(&deployment) == nil:
		return append(faults, w.faults(&deployment.Spec)...)
	case obj.Is(manifest.Service) && obj.Into(&service) == nil:
		return append(faults, podcheck.Service(&service.Spec)...)
	case obj.Is(manifest.ConfigMap) && obj.Into(&configMap) == nil:
		return append(faults, podcheck.ConfigMap(&configMap)...)
	case obj.Is(networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy").GroupKind()) && obj.Into(&policy) == nil:
		return append(faults, podcheck.NetworkPolicy(&policy.Spec)...)
	case obj.Is(manifest.DisruptionBudget) && obj.Into(&budget) == nil:
		return slices.Concat(faults, podcheck.Budget("spec", budget.Spec.MinAvailable, budget.Spec.MaxUnavailable),
			podcheck.LabelSelector("spec.selector", budget.Spec.Selector))
	}
	return faults
}

func (w *workload) faults(spec *appsv1.DeploymentSpec) []podcheck.Fault {
	if !w.serves() {
		return podcheck.Workload(spec)
	}
	return append(w.certificateFaults(&spec.Template.Spec), podcheck.Workload(spec)...)
}

// certificateFaults finds where a pod no longer has the certificate that the API server will expect of it.
func (w *workload) certificateFaults(pod *corev1.PodSpec) []podcheck.Fault {
	var faults []podcheck.Fault
	fault := func(list string, i int, cert certVolume) {
		if i >= 0 {
			list = yamlfile.Index(list, i)
		}
		faults = append(faults, podcheck.Fault{
			Path:    "spec.template.spec." + list,
			Message: fmt.Sprintf("may not replace the volume %q at %s, which holds the serving certificate of %s", cert.name, cert.path, w.Name),
		})
	}
	for _, cert := range certVolumes {
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == cert.name })
		if i < 0 || pod.Volumes[i].Secret == nil || pod.Volumes[i].Secret.SecretName != w.certificate().Secret || len(pod.Volumes[i].Secret.Items) == 0 {
			fault("volumes", i, cert)
		}
		for n, c := range pod.Containers {
			if !slices.ContainsFunc(w.original.Template.Spec.Containers, func(a corev1.Container) bool { return a.Name == c.Name }) {
				continue
			}
			mounts := yamlfile.Index("containers", n) + ".volumeMounts"
			isOurs := func(m corev1.VolumeMount) bool {
				return m.Name == cert.name && m.MountPath == cert.path && m.SubPath == ""
			}
			if i := slices.IndexFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return cert.covers(m.MountPath) && !isOurs(m) }); i >= 0 {
				fault(mounts, i, cert)
			} else if !slices.ContainsFunc(c.VolumeMounts, isOurs) {
				fault(mounts, slices.IndexFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == cert.name }), cert)
			}
		}
	}
	return faults
}

// ConfigPath maps a field of an object, as the API server names it in an error, to the path in the user's config
// that set it. It reports false for a field that comes from the bundle.
func (r *Result) ConfigPath(ref manifest.Ref, field string) (path string, ok bool) {
	i := slices.IndexFunc(r.Objects, func(o manifest.Object) bool { return o.ID() == ref.ID() })
	if i < 0 {
		return "", false
	}
	origin := r.origin(ref, serverPath(r.Objects[i], field))
	return origin.Path, origin.Path != ""
}

var (
	// Validation leaves "metadata" out of a pod template's paths.
	templateMetadata = regexp.MustCompile(`^spec\.template\.(labels|annotations)`)
	// Server-side apply names a list's item by its keys: containers[name="manager"].
	listKey = regexp.MustCompile(`^(\w+)="?([^",]*)`)
)

// serverPath returns the steps of a field that the server has named, with an index for each item of a list.
func serverPath(obj manifest.Object, field string) []string {
	steps := yamlfile.Split(templateMetadata.ReplaceAllString(strings.TrimPrefix(field, "."), "spec.template.metadata.$1"))
	value := gjson.ParseBytes(obj.JSON())
	for i, step := range steps {
		if key := listKey.FindStringSubmatch(step); key != nil && value.IsArray() {
			steps[i] = strconv.Itoa(slices.IndexFunc(value.Array(), func(item gjson.Result) bool { return item.Get(key[1]).String() == key[2] }))
		}
		value = value.Get(gjson.Escape(steps[i]))
	}
	return steps
}

func (r *Result) workloadOf(ref manifest.Ref) *workload {
	if !ref.IsWorkload() {
		return nil
	}
	return findWorkload(r.workloads, ref.Name)
}

func (r *Result) origin(ref manifest.Ref, field []string) patch.Origin {
	origin, unpatched := r.patches.Trace(ref.ID(), field)
	if origin.Path != "" {
		return origin
	}
	for _, labels := range [][]string{{"metadata", "labels"}, {"spec", "template", "metadata", "labels"}} {
		if key, ok := under(unpatched, labels...); ok && len(key) == 1 {
			if _, common := r.CommonLabels[key[0]]; common {
				return patch.Origin{Path: yamlfile.Key("commonLabels", key[0]), Exact: true}
			}
		}
	}
	if extra := r.extras[ref.ID()]; extra != "" {
		return patch.Origin{Path: yamlfile.Join(extra, unpatched...), Exact: true}
	}
	if w := r.workloadOf(ref); w != nil {
		if path := w.origin(unpatched); path != "" {
			return patch.Origin{Path: path, Exact: true}
		}
		ref.Kind = manifest.Deployment.Kind // As the settings knew it.
	}
	return patch.Origin{Path: r.settings.origin(ref.ID(), unpatched)}
}

// origin returns the path in the config that set a field of the workload before any patch, or "".
func (w *workload) origin(field []string) string {
	if _, ok := under(field, "spec", "replicas"); ok && w.replicasPath != "" {
		return w.replicasPath
	}
	for _, l := range slices.Backward(w.layers) {
		if steps := w.schedulingOrigin(l.workload, field); steps != nil {
			return yamlfile.Join(strings.TrimSuffix(l.path, ".deploymentConfig"), steps...)
		}
		if steps := w.originIn(l, field); steps != nil {
			return yamlfile.Join(l.path, steps...)
		}
	}
	return ""
}

// schedulingOrigin returns the path within a key of workloads, which may be nil, that set a field of the pod, or nil.
func (w *workload) schedulingOrigin(own *config.Workload, field []string) []string {
	field, ok := under(field, "spec", "template", "spec")
	switch {
	case own == nil || !ok || len(field) == 0:
	case field[0] == "priorityClassName" && own.PriorityClassName != nil:
		return field
	case field[0] == "imagePullSecrets":
		return itemOrigin(field, w.pod().ImagePullSecrets, own.ImagePullSecrets)
	case field[0] == "topologySpreadConstraints":
		constraint, _ := item(field, w.pod().TopologySpreadConstraints)
		if i := slices.IndexFunc(own.TopologySpread, func(c corev1.TopologySpreadConstraint) bool { return c.TopologyKey == constraint.TopologyKey }); i >= 0 {
			return slices.Concat(field[:1], []string{strconv.Itoa(i)}, field[min(2, len(field)):])
		}
	}
	return nil
}

func under(field []string, prefix ...string) (rest []string, ok bool) {
	if len(field) < len(prefix) || !slices.Equal(field[:len(prefix)], prefix) {
		return nil, false
	}
	return field[len(prefix):], true
}

// originIn returns the path within a layer that set a field, or nil.
func (w *workload) originIn(l layer, field []string) []string {
	if rest, ok := under(field, "spec", "template"); ok {
		field = rest
	}
	if rest, ok := under(field, "metadata", "annotations"); ok {
		if len(rest) == 0 && len(l.Annotations) > 0 {
			return field[1:]
		}
		if len(rest) > 0 {
			_, ours := l.Annotations[rest[0]]
			if _, inBundle := w.original.Template.Annotations[rest[0]]; ours && !inBundle {
				return field[1:]
			}
		}
	}
	field, ok := under(field, "spec")
	if !ok || len(field) == 0 {
		return nil
	}
	pod := w.pod()
	switch field[0] {
	case "nodeSelector":
		if l.NodeSelector != nil {
			return field
		}
	case "affinity":
		if a := l.Affinity; a != nil && (len(field) == 1 || map[string]bool{
			"nodeAffinity": a.NodeAffinity != nil, "podAffinity": a.PodAffinity != nil, "podAntiAffinity": a.PodAntiAffinity != nil,
		}[field[1]]) {
			return field
		}
	case "tolerations":
		return itemOrigin(field, pod.Tolerations, l.Tolerations)
	case "volumes":
		return itemOrigin(field, pod.Volumes, l.Volumes)
	case "containers":
		if c, ok := item(field, pod.Containers); ok && (l.container == "" || l.container == c.Name) {
			return containerOrigin(field[2:], c, l)
		}
	case "initContainers":
		if c, ok := item(field, pod.InitContainers); ok && l.container == c.Name {
			return containerOrigin(field[2:], c, l)
		}
	}
	return nil
}

func containerOrigin(field []string, c corev1.Container, l layer) []string {
	switch {
	case len(field) == 0:
	case field[0] == "resources" && l.Resources != nil:
		return field
	case field[0] == "env":
		return itemOrigin(field, c.Env, l.Env)
	case field[0] == "envFrom":
		return itemOrigin(field, c.EnvFrom, l.EnvFrom)
	case field[0] == "volumeMounts":
		return itemOrigin(field, c.VolumeMounts, l.VolumeMounts)
	}
	return nil
}

// item returns the item that a field, which starts with a list's name and an index, lies in.
func item[T any](field []string, list []T) (found T, ok bool) {
	if len(field) < 2 {
		return found, false
	}
	i, err := strconv.Atoi(field[1])
	if err != nil || i < 0 || i >= len(list) {
		return found, false
	}
	return list[i], true
}

// itemOrigin turns an index in a merged list into the index of the same item in the layer's own list.
func itemOrigin[T any](field []string, merged, own []T) []string {
	wanted, indexed := item(field, merged)
	switch {
	case len(own) == 0:
		return nil
	case !indexed:
		return field[:1] // The server gives no index in some of its messages.
	}
	for i := range slices.Backward(own) {
		if equality.Semantic.DeepEqual(own[i], wanted) {
			return slices.Concat(field[:1], []string{strconv.Itoa(i)}, field[2:])
		}
	}
	return nil
}
