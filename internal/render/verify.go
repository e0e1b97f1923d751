package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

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
	var faults, authors []podcheck.Fault
	switch {
	case w != nil && !patched:
		faults, authors = w.faults(&w.Spec), w.faults(w.authored)
	case w != nil:
		faults, authors = objectFaults(obj, w), w.faults(w.authored)
	case patched:
		faults, authors = objectFaults(obj, nil), objectFaults(unpatched, nil)
	}
	for _, fault := range faults {
		origin := r.origin(obj.Ref, yamlfile.Split(fault.Path))
		if origin.Path == "" && fault.Other != "" {
			origin = r.origin(obj.Ref, yamlfile.Split(fault.Other))
		}
		if origin.Path == "" {
			if slices.ContainsFunc(authors, func(f podcheck.Fault) bool { return f.Message == fault.Message }) {
				continue
			}
			// The config broke a field that it did not touch, say by removing a mount's volume.
			origin = patch.Origin{Path: cmp.Or(r.patches.LastStep(obj.ID()), "deploymentConfig")}
		}
		switch inPatch := strings.HasPrefix(origin.Path, "patches") || strings.HasPrefix(origin.Path, "objectOverrides"); {
		case inPatch || !origin.Exact:
			report.Problemf(origin.Path, "%s", origin.Describe(obj.Ref, fault.Path, fault.Message))
		case !report.HasAt(origin.Path): // One setting reaches many containers, and may be wrong by itself.
			report.Add(podcheck.Fault{Path: origin.Path, Message: fault.Message, Missing: fault.Missing})
		}
	}
}

// objectFaults checks a patched object. That it decodes was checked with the patch.
func objectFaults(obj manifest.Object, w *workload) []podcheck.Fault {
	faults := podcheck.Metadata(obj.Labels, obj.Annotations)
	var (
		deployment appsv1.Deployment
		service    corev1.Service
		budget     policyv1.PodDisruptionBudget
	)
	switch {
	case w != nil && obj.Into(&deployment) == nil:
		return append(faults, w.faults(&deployment.Spec)...)
	case obj.Is(manifest.Service) && obj.Into(&service) == nil:
		return append(faults, podcheck.Service(&service.Spec)...)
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
			if !slices.ContainsFunc(w.authored.Template.Spec.Containers, func(a corev1.Container) bool { return a.Name == c.Name }) {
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
