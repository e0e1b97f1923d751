// Package release checks that today's olmx takes over a cluster as an earlier release left it. It uses only the API, the
// controller's binary and the CLI. No registry has the images that the samples name.
package release

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/sjson"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

func TestTakesOverFromARelease(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a control plane")
	}
	samples, err := filepath.Glob("testdata/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, samples)
	for _, path := range samples {
		t.Run(filepath.Base(path), func(t *testing.T) { takeOver(t, readSample(t, path)) })
	}
}

func takeOver(t *testing.T, s sample) {
	cluster := harness.New(t, sandbox.Options{NoController: true})
	cluster.StopRegistry()
	require.NoError(t, cluster.InstallOLMX(t.Context()))
	s.restore(t, cluster)
	pods, templates := map[string][]types.UID{}, map[string]corev1.PodTemplateSpec{}
	for _, name := range extensions {
		ext := cluster.Extension(t, name)
		harness.Eventually(t, func(t *assert.CollectT) { assert.EqualValues(t, 1, ext.Deployment().Status.AvailableReplicas) })
		pods[name], templates[name] = ext.Pods(), ext.Deployment().Spec.Template
	}
	secrets := func() map[string]map[string][]byte {
		var list corev1.SecretList
		require.NoError(t, cluster.Client.List(t.Context(), &list))
		data := map[string]map[string][]byte{}
		for _, secret := range list.Items {
			if secret.Type != "helm.sh/release.v1" { // A repair is noted in the head revision.
				data[secret.Namespace+"/"+secret.Name] = secret.Data
			}
		}
		return data
	}
	stored := secrets()

	// The recorded status is Ready already, so withdraw that: it comes back only once the controller has made every write.
	// There is something to repair too.
	for _, name := range extensions {
		ext := cluster.Extension(t, name).Get()
		require.True(t, meta.RemoveStatusCondition(&ext.Status.Conditions, v1.TypeReady))
		require.NoError(t, cluster.Client.Status().Update(t.Context(), ext))
		cluster.Kubectl(t, "-n", name, "delete", "serviceaccount", name)
	}
	_, err := cluster.AddController(t.Context())
	require.NoError(t, err)
	for _, name := range extensions {
		cluster.Extension(t, name).Ready()
		assert.True(t, cluster.Exists(t, name, name, &corev1.ServiceAccount{}), name)
	}

	t.Run("no pod restarts", func(t *testing.T) {
		for _, name := range extensions {
			ext := cluster.Extension(t, name)
			assert.Equal(t, templates[name], ext.Deployment().Spec.Template, name)
			assert.Equal(t, pods[name], ext.Pods(), name)
		}
	})
	t.Run("the keys, the bundles and the spills stay", func(t *testing.T) {
		now := secrets()
		for name, data := range stored {
			assert.Subset(t, now[name], data, name)
		}
		var authority struct{ CAs []struct{ Cert []byte } }
		require.NoError(t, json.Unmarshal(stored["olmx-system/olmx-admission-ca"]["authority.json"], &authority))
		var configurations admissionv1.ValidatingWebhookConfigurationList
		require.NoError(t, cluster.Client.List(t.Context(), &configurations))
		var trusted [][]byte
		for _, configuration := range configurations.Items {
			trusted = append(trusted, configuration.Webhooks[0].ClientConfig.CABundle)
		}
		assert.ElementsMatch(t, [][]byte{authority.CAs[0].Cert, stored["hooked/hooked-service-cert"]["ca.crt"]}, trusted)
	})
	t.Run("an operator with webhooks gets the permissions that the release left out", func(t *testing.T) {
		for _, request := range []string{
			"create tokenreviews", "create subjectaccessreviews", "get secret/hooked-service-cert -n hooked",
			"get configmap/extension-apiserver-authentication -n kube-system",
		} {
			cluster.Kubectl(t, strings.Fields("auth can-i --as system:serviceaccount:hooked:hooked "+request)...)
		}
	})
	t.Run("the history is whole", func(t *testing.T) {
		for _, name := range extensions {
			out, code := cluster.OLMX(t, "", "history", name, "-o", "json")
			require.Zero(t, code, out)
			var was, is []map[string]any
			require.NoError(t, json.Unmarshal(s.History[name], &was))
			require.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(out, payload, "PAYLOAD")), &is))
			require.Len(t, is, len(was), name)
			for i := range was {
				assert.Subset(t, is[i], was[i], name)
			}
		}
	})
	t.Run("a deleted Deployment comes back as it was", func(t *testing.T) {
		require.NoError(t, cluster.Client.Delete(t.Context(), cluster.Extension(t, "roller").Deployment()))
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, templates["roller"], harness.Get(t, cluster, "roller", "roller", &appsv1.Deployment{}).Spec.Template)
		})
	})
	t.Run("a changed Secret still rolls the pods", func(t *testing.T) {
		cluster.Kubectl(t, "-n", "roller", "patch", "secret", "db", "-p", `{stringData: {password: second}}`)
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.NotEqual(t, templates["roller"], harness.Get(t, cluster, "roller", "roller", &appsv1.Deployment{}).Spec.Template)
		})
	})
	t.Run("a config change renders the stored bundle", func(t *testing.T) {
		ext := cluster.Extension(t, "roller").Edit(harness.Config(`deploymentConfig: {nodeSelector: {kubernetes.io/os: linux}}`))
		ext.Ready()
		assert.NotEmpty(t, ext.Deployment().Spec.Template.Spec.NodeSelector)
		assert.Empty(t, ext.Deployment().Spec.Template.Spec.Containers[0].EnvFrom, "olmx still owns the fields that the release wrote")
	})
	t.Run("a config change that does not concern the pods restarts none", func(t *testing.T) {
		ext := cluster.Extension(t, "hooked").Edit(func(ext *v1.ClusterExtension) {
			config, err := sjson.Set(cmp.Or(string(ext.Spec.InlineConfig()), "{}"), "aggregateRoles", true)
			require.NoError(t, err)
			harness.Config(config)(ext)
		})
		ext.Ready()
		assert.Equal(t, templates["hooked"], ext.Deployment().Spec.Template)
	})
	t.Run("a rollback to an earlier version", func(t *testing.T) {
		out, code := cluster.OLMX(t, "", "rollback", "hooked", "1")
		require.Zero(t, code, out)
		cluster.Extension(t, "hooked").Runs("1.0.0")
		assert.True(t, cluster.Exists(t, "hooked", "only-old", &corev1.ConfigMap{}))
	})
	t.Run("a rollback to a spilled revision", func(t *testing.T) {
		out, code := cluster.OLMX(t, "", "rollback", spilled)
		require.Zero(t, code, out)
		cluster.Extension(t, spilled).Ready()
		assert.True(t, harness.Get(t, cluster, spilled, "big", &corev1.ConfigMap{}).Data["payload"] == payload)
	})
	t.Run("the webhooks answer with the recorded certificate", func(t *testing.T) {
		cluster.Extension(t, "hooked").ServeWebhooks()
		create := func(name string) error {
			return cluster.Client.Create(t.Context(), hooked("1.0.0").Widget("v1", name, map[string]any{"size": int64(1)}), client.DryRunAll)
		}
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.NoError(t, create("converted"))
			assert.ErrorContains(t, create("forbidden"), "that name is taken")
		})
	})
}
