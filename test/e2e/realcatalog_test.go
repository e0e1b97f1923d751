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

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
)

func TestARealOperatorFollowsItsCatalogAndKeepsItsConfig(t *testing.T) {
	t.Parallel()
	cluster.SkipBefore(t, "1.32") // Its CRDs' rules use CEL's reserved words as fields.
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

func TestPublishedOperatorsGetAndKeepTheirDependencies(t *testing.T) {
	t.Parallel()
	var published []fs.FS
	for _, dir := range []string{
		"releases/kuadrant-operator/0.11.1", "releases/authorino-operator/0.13.0", "releases/authorino-operator/0.16.0", "releases/limitador-operator/0.11.0",
		"releases/dns-operator/0.6.0", "bundles/rabbitmq-messaging-topology-operator", "bundles/rabbitmq-cluster-operator",
	} {
		published = append(published, os.DirFS(fixtures.Path(t, dir)))
	}
	cluster.Publish(t, "published", published...)
	install := func(name string) harness.Extension {
		return cluster.Apply(t, name, harness.Package(name, ""), func(ext *v1.ClusterExtension) {
			ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
		})
	}
	kuadrant, topology := install("kuadrant-operator"), install("rabbitmq-messaging-topology-operator")
	for _, name := range []string{"authorino-operator", "limitador-operator", "dns-operator", "rabbitmq-cluster-operator"} {
		cluster.Extension(t, name).Ready()
	}
	kuadrant.Ready()
	topology.Ready()

	authorino := cluster.Extension(t, "authorino-operator")
	authorino.Runs("0.13.0")
	authorino.Edit(harness.Package(authorino.Name, ""), func(ext *v1.ClusterExtension) { ext.Labels = nil })
	assert.Contains(t, held(authorino, v1.PendingDependents, "0.16.0").Status.PendingUpgrade.Message, "kuadrant-operator needs authorino-operator 0.13.0")

	rabbit := cluster.Extension(t, "rabbitmq-cluster-operator")
	rabbit.StartDeleting().Says(v1.ReasonBlocked, topology.Name+" needs")
	topology.Delete()
	rabbit.Gone()
}
