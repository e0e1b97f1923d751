package rollout

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// Warnings returns the revision's own warnings, and those that depend on the cluster as it is now.
func (e *Engine) Warnings(ctx context.Context, rollout *Rollout) ([]string, error) {
	rev := rollout.Revision
	warnings := slices.Clone(rev.Warnings)
	for _, ref := range rollout.Plan.Skipped {
		warnings = append(warnings, fmt.Sprintf("%s is skipped until the cluster serves %s", ref, ref.APIVersion))
	}
	for _, ref := range rev.Stale {
		if rev.WasHealthy() && ref.Is(manifest.CRD) {
			warnings = append(warnings, fmt.Sprintf("%s has left the bundle, and stays because it has resources", ref))
		}
	}
	gaps, err := e.localTrafficGaps(ctx, rollout.Plan)
	return append(warnings, gaps...), err
}

// localTrafficGaps warns of each Service that answers on its client's own node, while its DaemonSet leaves nodes out.
func (e *Engine) localTrafficGaps(ctx context.Context, plan *apply.Plan) (warnings []string, _ error) {
	for _, daemon := range plan.Changes {
		if !daemon.Object.Is(manifest.DaemonSet) || daemon.Action != apply.Keep || daemon.Live.Workload.Nodes == 0 {
			continue
		}
		services, err := localServices(plan, daemon.Object)
		if err != nil {
			return nil, err
		}
		if len(services) == 0 {
			continue
		}
		var nodes int32
		for _, err := range kube.List[metav1.PartialObjectMetadata](ctx, e.Client, kube.Query{Resource: corev1.SchemeGroupVersion.WithResource("nodes")}) {
			if err != nil {
				return nil, err
			}
			nodes++
		}
		for _, service := range services {
			if covered := daemon.Live.Workload.Nodes; covered < nodes {
				warnings = append(warnings, fmt.Sprintf("%s is Local, but %s runs on %d of %d nodes, and clients on the others will fail; "+
					"an entry in objectOverrides can set its spec.internalTrafficPolicy to Cluster", service, daemon.Object.Ref, covered, nodes))
			}
		}
	}
	return warnings, nil
}

func localServices(plan *apply.Plan, workload manifest.Object) (refs []manifest.Ref, _ error) {
	template, err := podTemplate(workload)
	if err != nil {
		return nil, err
	}
	for _, obj := range plan.Objects {
		if !obj.Is(manifest.Service) || obj.Get("spec.internalTrafficPolicy").Str != string(corev1.ServiceInternalTrafficPolicyLocal) {
			continue
		}
		var service corev1.Service
		if err := obj.Into(&service); err != nil {
			return nil, err
		}
		if len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(template.Labels)) {
			refs = append(refs, obj.Ref)
		}
	}
	return refs, nil
}
