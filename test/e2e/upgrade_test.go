package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

// servesThroughout fails the test if the Service ever selects no ready pod.
func servesThroughout(t *testing.T, name string) (stop func()) {
	return harness.Throughout(t, func() error {
		var before, after corev1.Service
		var pods corev1.PodList
		key := client.ObjectKey{Namespace: name, Name: name}
		err := cluster.Client.Get(ctx, key, &before)
		err = errors.Join(err, cluster.Client.List(ctx, &pods, client.InNamespace(name), client.MatchingLabels(before.Spec.Selector)))
		if err := errors.Join(err, cluster.Client.Get(ctx, key, &after)); err != nil || before.ResourceVersion != after.ResourceVersion {
			return err
		}
		nodes := map[string]bool{}
		for _, pod := range pods.Items {
			if harness.PodIsReady(&pod) {
				nodes[pod.Spec.NodeName] = true
			}
		}
		if len(nodes) == 0 || *before.Spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyLocal && len(nodes) < 3 {
			return fmt.Errorf("the Service is %s, and has ready pods on %d nodes", *before.Spec.InternalTrafficPolicy, len(nodes))
		}
		return nil
	})
}

func TestAChangedSelectorKeepsThePodsServing(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("selector", "1.0.0").WithService())
	next := func(version string) *harness.Operator {
		return harness.NewOperator("selector", version).WithSelector(map[string]string{"component": "manager"}).
			With(`{apiVersion: v1, kind: Service, metadata: {name: selector}, spec: {selector: {component: manager}, ports: [{port: 80}]}}`)
	}
	old := ext.Pods()
	stop := servesThroughout(t, ext.Name)

	ext.Upgrade(next("2.0.0").Broken()).Says(v1.ReasonRollingOut, "ImagePullBackOff")
	assert.Equal(t, old, ext.Pods())
	ext.Upgrade(next("2.0.1")).Runs("2.0.1")
	stop()
	harness.Eventually(t, func(t *assert.CollectT) {
		for _, set := range replicaSets(t, ext.Name) {
			assert.NotNil(t, metav1.GetControllerOf(&set), "%s is left over", set.Name)
		}
		assert.NotContains(t, ext.Pods(), old[0])
	})
}

func TestAPodThatADaemonSetMadeLastIsPrunedToo(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("straggler", "1.0.0"), harness.Config("workloads: {straggler: {workloadKind: DaemonSet}}"))
	var pods corev1.PodList
	require.NoError(t, cluster.Client.List(ctx, &pods, client.InNamespace(ext.Name)))
	next := func(version string) *harness.Operator {
		return harness.NewOperator("straggler", version).WithSelector(map[string]string{"component": "manager"})
	}
	ext.Upgrade(next("2.0.0").Broken()).Says(v1.ReasonRollingOut, "ImagePullBackOff")
	// As if it had come between olmx's list of the pods and the DaemonSet's deletion.
	old := pods.Items[0]
	late := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, GenerateName: old.GenerateName, Labels: old.Labels}, Spec: old.Spec}
	cluster.Create(t, late)
	ext.Upgrade(next("2.0.1")).Runs("2.0.1")
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, cluster.Exists(t, late.Namespace, late.Name, &corev1.Pod{})) })
}

func TestARenamedDeploymentFollowsTheOldOne(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("renamed", "1.0.0").WithService())
	stop := servesThroughout(t, ext.Name)
	next := harness.NewOperator("renamed", "2.0.0").WithService()
	next.Deployment().Name = "renamed-manager"
	ext.Upgrade(next).Runs("2.0.0")
	stop()
	assert.False(t, cluster.Exists(t, ext.Name, "renamed", &appsv1.Deployment{}))
}

func TestImmutableFieldsAndStrategies(t *testing.T) {
	t.Parallel()
	release := func(version, role, clusterIP, secretType string, strategy appsv1.DeploymentStrategyType) *harness.Operator {
		o := harness.NewOperator("immutable", version).With(
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: extra}, subjects: [{kind: ServiceAccount, name: immutable}], `+
				`roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: `+role+`}}`,
			`{apiVersion: v1, kind: Service, metadata: {name: peers}, spec: {`+clusterIP+`ports: [{port: 80}]}}`,
			`{apiVersion: v1, kind: Secret, metadata: {name: state}, type: `+secretType+`, stringData: {shipped: a}}`)
		o.Deployment().Spec.Strategy.Type = strategy
		return o
	}
	ext := cluster.Install(t, release("1.0.0", "view", "", "Opaque", ""))
	ext.Upgrade(release("2.0.0", "edit", "clusterIP: None, ", "example.com/state", appsv1.RecreateDeploymentStrategyType)).Runs("2.0.0")
	assert.Equal(t, "edit", harness.Get(t, cluster, ext.Name, "extra", &rbacv1.RoleBinding{}).RoleRef.Name)
	assert.Equal(t, "None", harness.Get(t, cluster, ext.Name, "peers", &corev1.Service{}).Spec.ClusterIP)
	assert.EqualValues(t, "example.com/state", harness.Get(t, cluster, ext.Name, "state", &corev1.Secret{}).Type)
	assert.Equal(t, appsv1.RecreateDeploymentStrategyType, ext.Deployment().Spec.Strategy.Type)

	ext.Upgrade(release("3.0.0", "edit", "", "example.com/state", "")).Runs("3.0.0")
	assert.Equal(t, appsv1.RollingUpdateDeploymentStrategyType, ext.Deployment().Spec.Strategy.Type)

	cluster.Kubectl(t, "-n", ext.Name, "patch", "secret", "state", "-p", `{stringData: {password: hunter2}}`)
	writes := cluster.RecordWrites(t)
	ext.Upgrade(release("4.0.0", "edit", "", "Opaque", "")).Says(v1.ReasonBlocked, "Secret immutable/state", "password")
	assertUntouched(t, ext.Name, writes())
}

func TestPodsThatCannotRunSideBySideAreReplaced(t *testing.T) {
	t.Parallel()
	release := func(version string) *harness.Operator {
		o := harness.NewOperator("hostport", version).WithSelector(map[string]string{"version": version})
		o.Deployment().Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 8080}}
		return o
	}
	ext := cluster.Install(t, release("1.0.0"))
	stop := harness.Throughout(t, func() error {
		var pods corev1.PodList
		if err := cluster.Client.List(ctx, &pods, client.InNamespace(ext.Name)); err != nil || len(pods.Items) <= 1 {
			return err
		}
		return errors.New("two pods want one host port")
	})
	ext.Upgrade(release("2.0.0")).Runs("2.0.0")
	stop()
	ext.Warns("both use one host port")
}

func TestAFailedUpgradeKeepsTheOldPodsAndRollsBack(t *testing.T) {
	t.Parallel()
	good := harness.NewOperator("stuck", "1.0.0").With(`{apiVersion: v1, kind: ConfigMap, metadata: {name: only-old}}`)
	bad := harness.NewOperator("stuck", "1.1.0").Broken().WithRules(harness.Rule("secrets"))
	cluster.Publish(t, "stuck", good.FS())
	ext := cluster.Apply(t, "stuck", harness.Package("stuck", ""))
	ext.Runs("1.0.0")
	pods := ext.Pods()

	cluster.Publish(t, "stuck", good.FS(), bad.FS())
	stuck := ext.Says(v1.ReasonRollingOut, "container manager: ImagePullBackOff")
	assert.Equal(t, "1.0.0", stuck.Status.Install.Bundle.Version)
	assert.Equal(t, metav1.ConditionTrue, harness.Condition(stuck, v1.TypeReconciling).Status)
	assert.Equal(t, pods, ext.Pods())
	assert.True(t, may(t, good, "configmaps", "default") && may(t, good, "secrets", "default"), "the role has the old rules and the new")
	assert.True(t, cluster.Exists(t, ext.Name, "only-old", &corev1.ConfigMap{}))
	out, code := cluster.OLMX(t, "", "status", ext.Name)
	assert.Zero(t, code)
	assert.Contains(t, out, "ImagePullBackOff")

	out, code = cluster.OLMX(t, "", "rollback", ext.Name)
	require.Zero(t, code, out)
	out, code = cluster.OLMX(t, "", "status", ext.Name, "--wait")
	require.Zero(t, code, out)
	assert.Equal(t, "1.1.0", ext.Runs("1.0.0").Status.UpgradeAvailable)
	assert.Equal(t, pods, ext.Pods())
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, may(t, good, "secrets", "default")) })
	out, _ = cluster.OLMX(t, "", "history", ext.Name)
	assert.Regexp(t, `(?s)1 +superseded +stuck.v1.0.0.*2 +failed +stuck.v1.1.0.*3 +deployed +stuck.v1.0.0`, out)
}

func TestARolloutSaysWhyNoPodIsCreated(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("priority", "1.0.0")
	operator.Deployment().Spec.Template.Spec.PriorityClassName = "very-important"
	ext := cluster.Apply(t, "priority", cluster.Bundle(t, operator.FS()))
	waiting := ext.Says(v1.ReasonRollingOut, "no PriorityClass with name very-important")
	assert.Equal(t, v1.ReasonAbsent, harness.Condition(waiting, v1.TypeInstalled).Reason)
	cluster.Create(t, harness.Object(t, `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: very-important}, value: 10}`))
	ext.Ready()
}

func TestAnOperatorCanHoldUpgradesBack(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("holder", "1.0.0"), harness.Config(`operatorCondition: true`))
	say := func(field, status string) {
		cluster.Kubectl(t, "-n", ext.Name, "patch", "operatorcondition", "holder.v1.0.0", "--type=merge", "-p", `{spec: {`+field+
			`: [{type: Upgradeable, status: "`+status+`", reason: Migrating, message: data is moving, lastTransitionTime: "2026-01-01T00:00:00Z"}]}}`)
	}
	say("conditions", "False")
	ext.Upgrade(harness.NewOperator("holder", "1.1.0")).Says(v1.ReasonBlocked, "data is moving")
	say("overrides", "True")
	ext.Runs("1.1.0")
	assert.Equal(t, "operatorcondition.operators.coreos.com/holder.v1.1.0\n", cluster.Kubectl(t, "-n", ext.Name, "get", "operatorconditions", "-o", "name"))
}
