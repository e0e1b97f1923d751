package apply

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// workload holds what Deployments, DaemonSets and ReplicaSets have in common.
type workload struct {
	Spec struct {
		Selector *metav1.LabelSelector     `json:"selector"`
		Strategy appsv1.DeploymentStrategy `json:"strategy"`
		Template corev1.PodTemplateSpec    `json:"template"`
	} `json:"spec"`
}

func readWorkload(obj manifest.Object) (w workload, err error) {
	err = obj.Into(&w)
	return w, err
}

// dependents are the kinds that outlive a workload which is deleted with orphan propagation.
var dependents = map[string][]schema.GroupVersionKind{
	manifest.Deployment.Kind: {appsv1.SchemeGroupVersion.WithKind("ReplicaSet")},
	manifest.DaemonSet.Kind:  {corev1.SchemeGroupVersion.WithKind("Pod"), appsv1.SchemeGroupVersion.WithKind("ControllerRevision")},
}

func isDependent(ref manifest.Ref) bool {
	for _, kinds := range dependents {
		if slices.Contains(kinds, ref.GroupVersionKind()) {
			return true
		}
	}
	return false
}

// planSuccession decides how new workloads follow old ones: beside them where they can, or else after them.
func (a *Applier) planSuccession(ctx context.Context, plan *Plan) error {
	for i := range plan.Changes {
		change := &plan.Changes[i]
		var err error
		switch {
		case change.Action == Replace:
			err = a.planReplacement(ctx, plan, change)
		case change.Action == Create && change.Object.IsWorkload():
			err = a.findRivals(ctx, plan, change.Object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *Applier) planReplacement(ctx context.Context, plan *Plan, change *Change) (err error) {
	if change.Exclusive, err = a.excludes(ctx, plan, change.Live, change.Object); err != nil || change.Exclusive {
		return err
	}
	selector := metav1.FormatLabelSelector(change.Live.Workload.Selector)
	for _, kind := range dependents[change.Object.Kind] {
		resource, err := a.Client.Resource(ctx, kind)
		if err != nil {
			return err
		}
		list, err := a.Client.Metadata.Resource(resource.GroupVersionResource).Namespace(change.Object.Namespace).
			List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return fmt.Errorf("list the dependents of %s: %w", change.Object.Ref, err)
		}
		for _, item := range list.Items {
			if owner := metav1.GetControllerOf(&item); owner != nil && owner.UID == change.Live.UID {
				plan.Leftovers = append(plan.Leftovers,
					manifest.Ref{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: item.Namespace, Name: item.Name})
			}
		}
	}
	return nil
}

func (a *Applier) findRivals(ctx context.Context, plan *Plan, next manifest.Object) error {
	for _, old := range plan.Stale {
		if !old.IsWorkload() && !old.Is(manifest.ReplicaSet) || slices.Contains(plan.Rivals, old) {
			continue
		}
		if rival, err := a.excludes(ctx, plan, old, next); err != nil {
			return err
		} else if rival {
			plan.Rivals = append(plan.Rivals, old)
		}
	}
	return nil
}

// excludes reports whether next cannot run beside old, and warns of the gap that follows.
func (a *Applier) excludes(ctx context.Context, plan *Plan, old *live.Object, next manifest.Object) (bool, error) {
	var before workload
	if _, err := a.Client.Get(ctx, old.Ref, &before); err != nil {
		return false, err
	}
	after, err := readWorkload(next)
	if err != nil {
		return false, err
	}
	sameOperator := old.Name == next.Name || old.Is(manifest.ReplicaSet) && strings.HasPrefix(old.Name, next.Name+"-")
	var reason string
	switch {
	case slices.ContainsFunc(before.hostPorts(), func(port int32) bool { return slices.Contains(after.hostPorts(), port) }):
		reason = "both use one host port"
	case before.repels(after) || after.repels(before):
		reason = "their pods have a required anti-affinity to each other"
	case sameOperator && (before.recreates() || after.recreates()):
		reason = "the strategy is Recreate"
	default:
		return false, nil
	}
	plan.Warnings = append(plan.Warnings, fmt.Sprintf(
		"the old %s stops before the new %s starts, so for a moment no pod runs: %s", old.Ref, next.Ref, reason))
	return true, nil
}

func (w workload) recreates() bool {
	return w.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
}

func (w workload) hostPorts() (ports []int32) {
	pod := w.Spec.Template.Spec
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, port := range container.Ports {
			if pod.HostNetwork {
				ports = append(ports, port.ContainerPort)
			} else if port.HostPort != 0 {
				ports = append(ports, port.HostPort)
			}
		}
	}
	return ports
}

func (w workload) repels(other workload) bool {
	affinity := w.Spec.Template.Spec.Affinity
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return false
	}
	return slices.ContainsFunc(affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && selector.Matches(labels.Set(other.Spec.Template.Labels))
	})
}
