package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
)

// maxFindings ends the search of a CRD's resources: more examples would tell the admin nothing new.
const maxFindings = 10

// CRDUpdate checks an update of a CRD against the resources that exist. An unsafe one is an apply.ErrBlocked that names
// them. Without strict, only what the API server cannot do at all is refused.
func CRDUpdate(ctx context.Context, client *kube.Client, obj manifest.Object, strict bool) (warnings []string, err error) {
	current, err := crd.Get(ctx, client, obj.Name)
	if current == nil {
		return nil, err
	}
	next, err := crd.Parse(obj)
	if err != nil {
		return nil, err
	}
	if next.Spec.Scope != current.Spec.Scope {
		return nil, apply.Blocked("%s: its scope would change from %s to %s", obj.Ref, current.Spec.Scope, next.Spec.Scope)
	}
	if next.Version(current.StorageVersion()) == nil {
		if inUse, err := current.HasResources(ctx, client); err != nil {
			return nil, err
		} else if inUse {
			return nil, apply.Blocked("%s: its resources are stored as %s, which the new CRD drops; "+
				"first install a release that has both %[2]s and %s", obj.Ref, current.StorageVersion(), next.StorageVersion())
		}
	}
	if !strict {
		return nil, nil
	}
	for _, step := range versionSteps(current, next) {
		findings, err := checkResources(ctx, client, current, next, step)
		if err != nil {
			return nil, fmt.Errorf("check the resources of %s: %w", obj.Ref, err)
		}
		if len(findings) > 0 {
			return nil, apply.Blocked("%s: its new schema for %s does not fit existing resources; mend them, or set "+
				"install.preflight.crdUpgradeSafety.enforcement to None:\n%s", obj.Ref, step.to, strings.Join(findings, "\n"))
		}
	}
	if narrowed := narrowings(current, next); len(narrowed) > 0 {
		warnings = append(warnings, fmt.Sprintf("%s has become stricter, which no existing resource minds: %s", obj.Ref, summary(narrowed)))
	}
	return warnings, nil
}

// versionStep is a version in which resources can be read now, and one whose new schema they will meet.
type versionStep struct{ from, to string }

func versionSteps(current, next *crd.Definition) []versionStep {
	var steps []versionStep
	if current.ConvertsByWebhook() && next.ConvertsByWebhook() {
		for _, version := range current.Spec.Versions {
			if version.Served {
				steps = append(steps, versionStep{version.Name, version.Name})
			}
		}
	} else if from := current.ReadVersion(); from != "" {
		steps = append(steps, versionStep{from, from})
		if !next.ConvertsByWebhook() && next.StorageVersion() != from {
			// Nothing converts, so the next write prunes a resource to the new storage version's schema.
			steps = append(steps, versionStep{from, next.StorageVersion()})
		}
	}
	return slices.DeleteFunc(steps, func(step versionStep) bool {
		to := next.Version(step.to)
		return to == nil || equality.Semantic.DeepEqual(current.Version(step.from).Schema, to.Schema)
	})
}

func checkResources(ctx context.Context, client *kube.Client, current, next *crd.Definition, step versionStep) (findings []string, err error) {
	var before, after *resourceSchema // Compiled on demand: most CRDs of most operators have no resources.
	for resource, err := range kube.List[unstructured.Unstructured](ctx, client, kube.Query{Resource: current.Resource(step.from)}) {
		if kube.IsAbsent(err) {
			break // Not established.
		}
		if err != nil {
			return nil, err
		}
		if after == nil {
			if before, err = compile(current.Version(step.from)); err != nil {
				return nil, err
			}
			if after, err = compile(next.Version(step.to)); err != nil {
				return nil, err
			}
		}
		faults := after.faults(ctx, resource)
		if len(faults) == 0 {
			continue
		}
		// What is wrong with a resource already is not the upgrade's doing.
		known := before.faults(ctx, resource)
		ref := manifest.Ref{Kind: resource.GetKind(), Namespace: resource.GetNamespace(), Name: resource.GetName()}
		for _, fault := range faults {
			if !slices.Contains(known, fault) {
				findings = append(findings, ref.String()+": "+fault)
			}
		}
		if len(findings) >= maxFindings {
			return append(findings[:maxFindings], "and perhaps more"), nil
		}
	}
	return findings, nil
}

func summary(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:shown], "; "), len(items)-shown)
}
