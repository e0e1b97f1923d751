package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/test/harness"
)

const misspelt = `deploymentConfig: {tolerations: [{efect: NoSchedule}]}`

func TestAdmissionRefusesWhatTheControllerWould(t *testing.T) {
	ext := cluster.Install(t, harness.NewOperator("admitted", "1.0.0"))
	ext.Edit(harness.Config(misspelt)).Says(v1.ReasonInvalidConfiguration, "deploymentConfig.tolerations[0].efect")
	cluster.RouteAdmission(t)

	ext.Edit(harness.Annotation("a", "b"))
	ext.Edit(harness.Policy(v1.DeletionPolicyDelete)) // Neither is held back by the config that got in before.
	try := func(edits ...harness.Edit) error {
		changed := ext.Says(v1.ReasonInvalidConfiguration)
		for _, edit := range edits {
			edit(changed)
		}
		return cluster.Client.Update(ctx, changed, client.DryRunAll)
	}
	unknown := harness.Config(`workloads: {admittd: {replicas: 2}}`)
	err := try(unknown)
	require.ErrorContains(t, err, "does not fit admitted.v1.0.0")
	require.ErrorContains(t, err, `did you mean "admitted"?`)
	require.NoError(t, try(unknown, harness.Image(cluster.Registry+"/never-pulled:1")), "another bundle may have that Deployment")
	require.NoError(t, try(harness.Config(`workloads: {admitted: {replicas: 2}}`)))

	err = cluster.Client.Create(ctx, harness.Object(t, `
apiVersion: olmx.dev/v1alpha1
kind: ClusterExtensionSet
metadata: {name: typo}
spec:
  profile: small
  modules: {hello: {namespace: hello, source: {sourceType: Catalog, catalog: {packageName: hello}}}}
  profiles: {small: {}, large: {enabled: [helo]}}`), client.DryRunAll)
	require.ErrorContains(t, err, "profiles.large.enabled[0]")
	ext.Delete()
}

func TestTheOtherReplicaFinishesAnUpgrade(t *testing.T) {
	cluster.RouteAdmission(t)
	served := cluster.Publish(t, "handover", releases("handover", "1.0.0", "1.1.0", "1.2.0", "1.3.0")...)
	ext := cluster.Apply(t, "handover", harness.Package("handover", "1.0.0"))
	ext.Ready()
	leader := func() string {
		return *harness.Get(t, cluster, install.DefaultNamespace, install.ControllerName, &coordinationv1.Lease{}).Spec.HolderIdentity
	}
	first := leader()
	second, err := cluster.AddController(ctx)
	require.NoError(t, err)
	defer func() {
		second.Stop()
		require.NoError(t, cluster.Controller.Start(ctx))
		cluster.AwaitReconciled(t, ext.Name)
	}()

	ext.Edit(harness.Package("handover", "1.3.0")).Says(v1.ReasonRollingOut)
	cluster.Controller.Crash()
	require.NotEqual(t, "1.3.0", ext.Get().Status.Install.Bundle.Version, "the leader died in the middle")
	cluster.AwaitAdmission(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		response, err := http.Get("http://" + second.CatalogAddress + strings.TrimPrefix(served.Status.URLs.Base, "http://"+cluster.Controller.CatalogAddress) + "/api/v1/all")
		require.NoError(t, err)
		assert.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusOK, response.StatusCode)
	})
	assert.EqualValues(t, 4, ext.Runs("1.3.0").Status.Install.Revision)
	assert.NotEqual(t, first, leader())
}
