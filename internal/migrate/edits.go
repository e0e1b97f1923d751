package migrate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/component-helpers/auth/rbac/validation"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/render"
)

// refuseEdits finds the edits of a live CSV that would have to be repeated for each later release.
func (c *checker) refuseEdits() {
	live, shipped := c.csv.Spec.InstallStrategy.StrategySpec, c.bundle.CSV.Spec.InstallStrategy.StrategySpec
	const advice = "which the bundle does not; grant that with RBAC of your own, and undo the edit"
	for _, account := range uncovered(live.ClusterPermissions, shipped.ClusterPermissions) {
		c.problemf("the live CSV gives %s clusterPermissions, %s", account, advice)
	}
	for _, account := range uncovered(live.Permissions, permissionsOf(c.bundle.CSV)) {
		c.problemf("the live CSV gives %s permissions, %s", account, advice)
	}
	if !slices.Equal(deploymentNames(live.DeploymentSpecs), deploymentNames(shipped.DeploymentSpecs)) {
		c.problemf("the live CSV has the Deployments %v, and the bundle %v; undo the edit",
			deploymentNames(live.DeploymentSpecs), deploymentNames(shipped.DeploymentSpecs))
	}
	if !slices.EqualFunc(c.csv.Spec.WebhookDefinitions, c.bundle.CSV.Spec.WebhookDefinitions, interceptAlike) {
		c.problemf("the webhooks of the live CSV differ from the bundle's; undo the edit, and make it again with patches after the move")
	}
}

func uncovered(asked, given []v1alpha1.StrategyDeploymentPermissions) (accounts []string) {
	for _, p := range asked {
		var rules []rbacv1.PolicyRule
		for _, g := range given {
			if cmp.Or(g.ServiceAccountName, "default") == cmp.Or(p.ServiceAccountName, "default") {
				rules = append(rules, g.Rules...)
			}
		}
		if covered, _ := validation.Covers(rules, p.Rules); !covered {
			accounts = append(accounts, p.ServiceAccountName)
		}
	}
	return accounts
}

func deploymentNames(deployments []v1alpha1.StrategyDeploymentSpec) (names []string) {
	for _, d := range deployments {
		names = append(names, d.Name)
	}
	return slices.Sorted(slices.Values(names))
}

func interceptAlike(a, b v1alpha1.WebhookDescription) bool {
	essentials := func(w v1alpha1.WebhookDescription) v1alpha1.WebhookDescription {
		return v1alpha1.WebhookDescription{
			Type: w.Type, DeploymentName: w.DeploymentName, Rules: w.Rules, FailurePolicy: w.FailurePolicy,
			MatchPolicy: w.MatchPolicy, ObjectSelector: w.ObjectSelector, TimeoutSeconds: w.TimeoutSeconds,
		}
	}
	return equality.Semantic.DeepEqual(essentials(a), essentials(b))
}

func (c *checker) render(b *bundle.Bundle) (*render.Result, error) {
	ext := c.Extension()
	return render.Render(b, render.Input{Name: ext.Name, Namespace: ext.Spec.Namespace, Config: ext.Spec.InlineConfig(), SystemNamespace: c.m.Namespace})
}

// wouldRun returns the essence of one of a bundle's Deployments, with the config as it is by now.
func (c *checker) wouldRun(ctx context.Context, b *bundle.Bundle, ref manifest.Ref) (*appsv1.DeploymentSpec, error) {
	rendered, err := c.render(b)
	if err != nil {
		return nil, err
	}
	spec, err := c.m.stored(ctx, rendered.Objects[slices.IndexFunc(rendered.Objects, func(obj manifest.Object) bool { return obj.Ref == ref })])
	if err != nil {
		return nil, err
	}
	return c.essence(spec), nil
}

func (c *checker) essence(spec *appsv1.DeploymentSpec) *appsv1.DeploymentSpec {
	annotations := map[string]string{}
	maps.Copy(annotations, c.bundle.CSV.Annotations)
	maps.Copy(annotations, c.csv.Annotations)
	return essence(spec, annotations)
}

// carryDeployment extends the config until it renders the Deployment that runs, whoever has edited that, or its CSV.
func (c *checker) carryDeployment(ctx context.Context, name string) error {
	ref := refTo(manifest.Deployment.WithVersion("v1"), Key{Namespace: c.csv.Namespace, Name: name})
	var deployment appsv1.Deployment
	if found, err := c.m.Client.Get(ctx, ref, &deployment); !found {
		c.problemf("%s does not exist", ref)
		return err
	}
	runs := c.essence(&deployment.Spec)
	rendered, err := c.wouldRun(ctx, c.bundle, ref)
	if err != nil {
		return err
	}
	edits, err := patchBetween(rendered, runs)
	if err != nil {
		return err
	}
	if edits == nil {
		return c.refusePendingEdit(ctx, ref, runs)
	}
	c.notef("%s was edited, itself or in the CSV, and the config carries that over: %s", ref, strings.Join(pathsOf(edits, ""), ", "))
	if !slices.Equal(images(rendered), images(runs)) {
		c.staysPinned = true
		c.notef("the version stays pinned, since the edited image would outlast an upgrade")
	}

	c.carrySettings(&deployment, rendered, runs)
	if edits, err = c.remainder(ctx, ref, runs); edits == nil {
		return err
	}
	c.config.Patches = append(c.config.Patches, mergePatch{Target: patchTarget{ref.Kind, ref.Name}, Merge: edits})
	if edits, err = c.remainder(ctx, ref, runs); edits != nil {
		c.problemf("%s has edits that no patch can carry over: %s", ref, strings.Join(pathsOf(edits, ""), ", "))
	}
	return err
}

// remainder is what the config does not give yet. Replicas are not its business.
func (c *checker) remainder(ctx context.Context, ref manifest.Ref, runs *appsv1.DeploymentSpec) (tree, error) {
	rendered, err := c.wouldRun(ctx, c.bundle, ref)
	if err != nil {
		return nil, err
	}
	rendered.Replicas = runs.Replicas
	return patchBetween(rendered, runs)
}

// refusePendingEdit looks for an edit of the CSV that has not reached the Deployment, and would be lost.
func (c *checker) refusePendingEdit(ctx context.Context, ref manifest.Ref, runs *appsv1.DeploymentSpec) error {
	edited := *c.bundle
	edited.CSV = c.bundle.CSV.DeepCopy()
	for _, live := range c.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		d := &edited.Deployments()[slices.IndexFunc(edited.Deployments(), func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == live.Name })]
		if live.Name == ref.Name && live.Spec.Selector != nil {
			d.Spec = live.Spec
		}
	}
	if equality.Semantic.DeepEqual(edited.Deployments(), c.bundle.Deployments()) {
		return nil
	}
	asked, err := c.wouldRun(ctx, &edited, ref)
	if err != nil {
		return err
	}
	pending, err := patchBetween(runs, asked)
	if pending != nil {
		c.problemf("the live CSV has edits that OLMv0 has not applied to %s yet: %s", ref, strings.Join(pathsOf(pending, ""), ", "))
	}
	return err
}

// carrySettings writes those edits that workloads can express, which unlike patches need no care at an upgrade.
func (c *checker) carrySettings(deployment *appsv1.Deployment, rendered, runs *appsv1.DeploymentSpec) {
	if !equality.Semantic.DeepEqual(rendered.Replicas, runs.Replicas) && !isAutoscaled(deployment) {
		c.config.workload(deployment.Name).Replicas = runs.Replicas
	}
	for _, live := range deployment.Spec.Template.Spec.Containers {
		isLive := func(other corev1.Container) bool { return other.Name == live.Name }
		i := slices.IndexFunc(rendered.Template.Spec.Containers, isLive)
		if i < 0 {
			continue
		}
		has := rendered.Template.Spec.Containers[i]
		needs := runs.Template.Spec.Containers[slices.IndexFunc(runs.Template.Spec.Containers, isLive)]
		var own containerConfig
		for _, v := range live.Env { // In the live order, which matters to $(VAR).
			same := func(other corev1.EnvVar) bool { return equality.Semantic.DeepEqual(v, other) }
			if slices.ContainsFunc(needs.Env, same) && !slices.ContainsFunc(has.Env, same) {
				own.Env = append(own.Env, v)
			}
		}
		if !equality.Semantic.DeepEqual(has.Resources, needs.Resources) {
			own.Resources = &needs.Resources
		}
		if own.Env == nil && own.Resources == nil {
			continue
		}
		workload := c.config.workload(deployment.Name)
		if workload.Containers == nil {
			workload.Containers = map[string]containerConfig{}
		}
		workload.Containers[live.Name] = own
	}
	if isAutoscaled(deployment) {
		c.config.Patches = append(c.config.Patches, mergePatch{
			Target: patchTarget{manifest.Deployment.Kind, deployment.Name}, Merge: tree{"spec": tree{"replicas": nil}},
		})
	}
}

func isAutoscaled(deployment *appsv1.Deployment) bool {
	for _, entry := range deployment.ManagedFields {
		if entry.Subresource == "scale" && entry.Manager == "kube-controller-manager" {
			return true
		}
	}
	return false
}

func images(spec *appsv1.DeploymentSpec) (all []string) {
	for _, container := range slices.Concat(spec.Template.Spec.InitContainers, spec.Template.Spec.Containers) {
		all = append(all, container.Image)
	}
	return all
}

// spareData keeps olmx off the keys of a shipped Secret or ConfigMap that someone has changed. OLMv0 writes those once,
// while olmx would put the bundle's values back.
func (c *checker) spareData(rendered manifest.Object, live *object) {
	patch := tree{}
	var keys []string
	for _, field := range []string{"data", "binaryData"} {
		changed, values := tree{}, live.get(field).Map()
		for key, value := range rendered.Get(field).Map() {
			if current, exists := values[key]; exists && current.Str != value.Str {
				changed[key], keys = nil, append(keys, key)
			}
		}
		if len(changed) > 0 {
			patch[field] = changed
		}
	}
	if len(keys) > 0 {
		slices.Sort(keys)
		c.config.Patches = append(c.config.Patches, mergePatch{Target: patchTarget{rendered.Kind, rendered.Name}, Merge: patch, Optional: true})
		c.notef("%s has values of its own, and a patch keeps olmx off them: %s", rendered.Ref, strings.Join(keys, ", "))
	}
}
