package e2e

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
)

func TestARealOperatorFollowsItsCatalogAndKeepsItsConfig(t *testing.T) {
	t.Parallel()
	const name = "grafana-operator"
	releases, err := os.ReadDir(fixtures.Path(t, "upgrades", name))
	require.NoError(t, err)
	require.Greater(t, len(releases), 1)

	extension := cluster.Apply(t, name, harness.Package(name, ""), harness.Config("deploymentConfig: {env: [{name: KEPT, value: always}]}"))
	var published []fs.FS
	for _, release := range releases {
		published = append(published, os.DirFS(fixtures.Path(t, "upgrades", name, release.Name())))
		cluster.Publish(t, name, published...)
		extension.Runs(release.Name())

		var deployments appsv1.DeploymentList
		require.NoError(t, cluster.Client.List(ctx, &deployments, client.InNamespace(name)))
		require.Len(t, deployments.Items, 1)
		assert.Contains(t, deployments.Items[0].Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: "KEPT", Value: "always"})
	}
}
