package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/action"
	helmrelease "helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/test/harness"
)

func helm(t *testing.T) *action.Configuration {
	var config action.Configuration
	flags := &genericclioptions.ConfigFlags{KubeConfig: &cluster.Kubeconfig, CacheDir: new(t.TempDir())}
	require.NoError(t, config.Init(flags, install.DefaultNamespace, "secret", t.Logf))
	return &config
}

func TestHelmReadsTheLedgerAndCannotUninstall(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("helmed", "1.0.0"))
	for i := range 11 {
		ext.Edit(harness.Config(fmt.Sprintf(`objectOverrides: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: helmed, labels: {step: "%d"}}}]`, i))).Ready()
	}
	config := helm(t)

	list := action.NewList(config)
	list.Filter = "^helmed$"
	listed, err := list.Run()
	require.NoError(t, err)
	require.Len(t, listed, 1)
	assert.Equal(t, 12, listed[0].Version)
	assert.Equal(t, helmrelease.StatusDeployed, listed[0].Info.Status)
	assert.Equal(t, "1.0.0", listed[0].Chart.AppVersion())

	history, err := action.NewHistory(config).Run(ext.Name)
	require.NoError(t, err)
	assert.Len(t, history, 10)
	values, err := action.NewGetValues(config).Run(ext.Name)
	require.NoError(t, err)
	assert.Contains(t, values, "objectOverrides")
	got, err := action.NewGet(config).Run(ext.Name)
	require.NoError(t, err)
	before, pods := ext.Objects(), ext.Pods()
	documents := strings.Split(got.Manifest, "---\n")[1:]
	assert.Len(t, documents, len(before))
	for _, document := range documents {
		assert.Equal(t, "keep", harness.Object(t, "%s", document).GetAnnotations()["helm.sh/resource-policy"])
	}

	_, err = action.NewUninstall(config).Run(ext.Name)
	require.NoError(t, err)
	harness.Eventually(t, func(t *assert.CollectT) {
		_, err := config.Releases.Deployed(ext.Name)
		assert.NoError(t, err, "olmx starts a new ledger")
	})
	ext.Ready()
	assert.Equal(t, pods, ext.Pods())
	for name, obj := range ext.Objects() {
		assert.Equal(t, before[name].GetUID(), obj.GetUID(), name)
	}
}

func TestARecordBeyondASecretsSizeSpills(t *testing.T) {
	t.Parallel()
	name := "spill-" + strings.Repeat("x", 57) // Too long for Helm, too.
	heavy := func(version string, seed byte) *harness.Operator {
		o := harness.NewOperator("spill", version)
		noise := rand.NewChaCha8([32]byte{seed})
		for i := range 2 {
			data := make([]byte, 600<<10)
			_, _ = noise.Read(data)
			o.With(fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "part-%d"}, "binaryData": {"noise": %q}}`, i, base64.StdEncoding.EncodeToString(data)))
		}
		return o
	}
	noise := func() []byte { return harness.Get(t, cluster, name, "part-0", &corev1.ConfigMap{}).BinaryData["noise"] }
	ext := cluster.Apply(t, name, cluster.Bundle(t, heavy("1.0.0", 1).FS()))
	ext.Runs("1.0.0")
	first := noise()
	ext.Upgrade(heavy("2.0.0", 2)).Runs("2.0.0")
	require.NotEqual(t, first[:16], noise()[:16])
	head, err := action.NewGet(helm(t)).Run(ledger.ReleaseName(name))
	require.NoError(t, err)
	assert.Contains(t, head.Manifest, "exceeds the size of a Secret")

	out, code := cluster.OLMX(t, "", "rollback", name)
	require.Zero(t, code, out)
	ext.Runs("1.0.0")
	assert.Equal(t, first, noise())
	ext.Delete()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
}

func TestALostLedgerIsRebuiltWithoutARestart(t *testing.T) {
	first := harness.NewOperator("amnesia", "1.0.0").WithAdmission("amnesia.example.com", "widgets").With(`{apiVersion: v1, kind: ConfigMap, metadata: {name: only-old}}`)
	ext := cluster.Install(t, first)
	ext.ServeWebhooks()
	pods := ext.Pods()
	lose := func() {
		cluster.Controller.Stop()
		for _, name := range ext.Ledger() {
			require.NoError(t, cluster.Client.Delete(ctx, harness.Get(t, cluster, install.DefaultNamespace, name, &corev1.Secret{})))
		}
	}
	admitted := func() error {
		return cluster.Client.Create(ctx, first.Widget("v1", "a", map[string]any{}), client.DryRunAll)
	}
	harness.Eventually(t, func(t *assert.CollectT) { assert.NoError(t, admitted()) })

	stop := harness.Throughout(t, admitted)
	lose()
	require.NoError(t, cluster.Controller.Start(ctx))
	harness.Eventually(t, func(t *assert.CollectT) {
		head := harness.Get(t, cluster, install.DefaultNamespace, "sh.helm.release.v1.amnesia.v1", &corev1.Secret{})
		assert.Equal(t, "deployed", head.Labels["status"])
	})
	stop()
	assert.Equal(t, pods, ext.Pods())

	lose()
	ext.Upgrade(harness.NewOperator("amnesia", "2.0.0"))
	require.NoError(t, cluster.Controller.Start(ctx))
	ext.Runs("2.0.0")
	assert.NotContains(t, ext.Objects(), "ConfigMap amnesia/only-old")

	lose()
	ext.StartDeleting()
	require.NoError(t, cluster.Controller.Start(ctx))
	ext.Gone()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
}

func TestADamagedRevisionIsToldAndChangesNothing(t *testing.T) {
	ext := cluster.Install(t, harness.NewOperator("damaged", "1.0.0"))
	pods := ext.Pods()
	cluster.Kubectl(t, "-n", "olmx-system", "patch", "secret", "sh.helm.release.v1.damaged.v1", "-p", `{stringData: {release: garbage}}`)
	cluster.Controller.Kill()
	assert.Contains(t, ext.Tells("LedgerDamaged"), "revision 1 of the ledger is damaged")
	ext.Await(func(t *assert.CollectT, ext *v1.ClusterExtension) {
		assert.EqualValues(t, 2, ext.Status.Install.Revision)
	})
	assert.Equal(t, pods, ext.Pods())
}
