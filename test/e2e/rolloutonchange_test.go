package e2e

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/test/harness"
)

func TestPodsRollWithTheKeysThatTheyUse(t *testing.T) {
	t.Parallel()
	const password = "correct-horse-battery"
	long := strings.Repeat("long-name.", 10) + "x"
	operator := harness.NewOperator("roller", "1.0.0").With(`{apiVersion: v1, kind: ConfigMap, metadata: {name: shipped}, data: {a: b}}`)
	other := *operator.Deployment().DeepCopy()
	other.Name, other.Spec.Selector.MatchLabels["app"], other.Spec.Template.Labels["app"] = "other", "other", "other"
	strategy := &operator.CSV.Spec.InstallStrategy.StrategySpec
	strategy.DeploymentSpecs = append(strategy.DeploymentSpecs, other)
	secret := func() *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "roller", Name: "db"}, StringData: map[string]string{"password": password, "user": "a"}}
	}
	cluster.Create(t, namespace("roller"), secret())
	ext := cluster.Install(t, operator, harness.Config(`
rolloutOnChange: {enabled: true, ignore: [Secret/leader]}
deploymentConfig: {envFrom: [{configMapRef: {name: shipped}}, {secretRef: {name: leader, optional: true}}]}
workloads:
  roller: {deploymentConfig: {env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: db, key: password}}}]}}
  other:
    deploymentConfig:
      volumes: [{name: all, projected: {sources: [{secret: {name: db, items: [{key: user, path: user}]}}, {configMap: {name: `+long+`, optional: true}}]}}]`))
	generations := func() []int64 {
		return []int64{ext.Deployment().Generation, harness.Get(t, cluster, "roller", "other", &appsv1.Deployment{}).Generation}
	}
	assert.Len(t, replicaSets(t, ext.Name), 2, "an install rolls out once")
	assert.NotContains(t, ext.Deployment().Spec.Template.Annotations, "olmx.dev/secret.leader")
	original := ext.Deployment().Spec.Template
	rolls := func(change func(), want ...int) {
		t.Helper()
		writes := cluster.RecordWrites(t)
		before := generations()
		change()
		harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, before, generations()) })
		ext.Ready()
		harness.Eventually(t, func(t *assert.CollectT) {
			got := make([]int, 2)
			for _, write := range writes() {
				if write.Namespace == ext.Name && write.Resource == "deployments" {
					got[slices.Index([]string{"roller", "other"}, write.Name)]++
				}
			}
			assert.Equal(t, want, got)
		})
	}
	patch := func(patch string) { cluster.Kubectl(t, "-n", ext.Name, "patch", "secret", "db", "-p", patch) }

	rolls(func() {
		patch(`{metadata: {labels: {a: b}}, stringData: {unused: x}}`)
		patch(`{stringData: {password: changed}}`)
	}, 1, 0)
	rolls(func() { cluster.Kubectl(t, "-n", ext.Name, "create", "configmap", long, "--from-literal=a=b") }, 0, 1)
	// No pod could start without the Secret, but they can without the ConfigMap.
	rolls(func() {
		require.NoError(t, cluster.Client.Delete(ctx, secret()))
		cluster.Kubectl(t, "-n", ext.Name, "delete", "configmap", long)
	}, 0, 1)
	rolls(func() { cluster.Create(t, secret()) }, 1, 0) // Its user is the same, and its password is not.
	assert.Equal(t, original, ext.Deployment().Spec.Template)
	assert.EqualValues(t, 1, ext.Ready().Status.Install.Revision, "a new hash is no new revision")

	log, err := os.ReadFile(cluster.Controller.LogPath)
	require.NoError(t, err)
	stored, err := helm(t).Releases.Last(ext.Name)
	require.NoError(t, err)
	ledger, err := json.Marshal(stored)
	require.NoError(t, err)
	visible := string(log) + string(ledger) + cluster.Kubectl(t, "get", "clusterextensions,events,deployments", "-A", "-o", "yaml")
	assert.NotContains(t, visible, password)
	assert.NotContains(t, visible, base64.StdEncoding.EncodeToString([]byte(password)))
}
