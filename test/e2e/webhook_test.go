package e2e

import (
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

// converting returns an operator whose widgets have spec.size in v1, and spec.count in v2.
func converting(name, version, storage string) *harness.Operator {
	versions := []apiextensionsv1.CustomResourceDefinitionVersion{harness.Version("v1", "size: {type: integer}"), harness.Version("v2", "count: {type: integer}")}
	if storage == "v1" {
		versions[0], versions[1] = versions[1], versions[0]
	}
	return harness.NewOperator(name, version).WithWidgets(versions...).WithConversion()
}

func TestTheAPIServerCallsWebhooksWithTheIssuedCertificate(t *testing.T) {
	t.Parallel()
	operator := converting("hooked", "1.0.0", "v2").WithAdmission("hooked.example.com", "widgets")
	ext := cluster.Install(t, operator)
	ext.ServeWebhooks()

	harness.Eventually(t, func(t *assert.CollectT) {
		assert.ErrorContains(t, cluster.Client.Create(ctx, operator.Widget("v1", "forbidden", map[string]any{}), client.DryRunAll), "that name is taken")
	})
	cluster.Create(t, operator.Widget("v1", "allowed", map[string]any{"size": 3}))
	assert.EqualValues(t, 3, widgetSpec(t, operator, "v2", "allowed")["count"])
	assert.Contains(t, cluster.Metrics(t), `olmx_extension_certificate_expiry_timestamp_seconds{extension="hooked"}`)

	// A tenant may write the Secret, but gains nothing by it.
	issued := harness.Get(t, cluster, ext.Name, "hooked-service-cert", &corev1.Secret{}).Data
	cluster.Kubectl(t, "-n", ext.Name, "patch", "secret", "hooked-service-cert", "-p", `{stringData: {tls.crt: forged, ca.crt: forged}}`)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, issued, harness.Get(t, cluster, ext.Name, "hooked-service-cert", &corev1.Secret{}).Data)
	})
	ext.Edit(harness.Policy(v1.DeletionPolicyDelete)).Delete()
	assert.Empty(t, ext.Remains())
}

func TestKeepDataRewritesResourcesBeforeTheirWebhookGoes(t *testing.T) {
	t.Parallel()
	first, second := converting("rewrite", "1.0.0", "v1"), converting("rewrite", "2.0.0", "v2")
	ext := cluster.Install(t, first)
	stop := ext.ServeWebhooks()
	cluster.Create(t, first.Widget("v1", "old", map[string]any{"size": 7}))
	ext.Upgrade(second).Runs("2.0.0")

	stop()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Error(t, cluster.Client.Get(ctx, client.ObjectKey{Namespace: ext.Name, Name: "old"}, first.Widget("v2", "old", nil)))
	})
	ext.StartDeleting().Says(v1.ReasonBlocked, "could not be rewritten", "Orphan")
	assert.Len(t, ext.Pods(), 1)

	ext.ServeWebhooks()
	ext.Gone()
	kept := widgetCRD(t, second)
	assert.Equal(t, apiextensionsv1.NoneConverter, kept.Spec.Conversion.Strategy)
	assert.Equal(t, []string{"v2"}, kept.Status.StoredVersions)
	assert.False(t, kept.Spec.Versions[0].Served)
	cluster.Kubectl(t, "-n", ext.Name, "label", "widgets.v2."+second.Group(), "old", "written=again")
	assert.EqualValues(t, 7, widgetSpec(t, second, "v2", "old")["count"])

	cluster.Install(t, second)
	assert.Equal(t, apiextensionsv1.WebhookConverter, widgetCRD(t, second).Spec.Conversion.Strategy)
	ext.ServeWebhooks()
	harness.Eventually(t, func(t *assert.CollectT) { assert.EqualValues(t, 7, widgetSpec(t, second, "v1", "old")["size"]) })
	ext.Edit(harness.Policy(v1.DeletionPolicyDelete)).Delete()
}

func TestAWebhookOnAllPodsCannotLockItselfOut(t *testing.T) {
	ext := cluster.Install(t, harness.NewOperator("gate", "1.0.0").WithAdmission("", "pods"))
	tryPod := func() error {
		return cluster.Client.Create(ctx, harness.Object(t,
			`{apiVersion: v1, kind: Pod, metadata: {name: other, namespace: default}, spec: {containers: [{name: a, image: "example.com/a:1"}]}}`), client.DryRunAll)
	}
	harness.Eventually(t, func(t *assert.CollectT) { assert.ErrorContains(t, tryPod(), "failed calling webhook") })

	before := ext.Pods()
	require.NoError(t, cluster.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(ext.Name)))
	harness.Eventually(t, func(t *assert.CollectT) {
		after := ext.Pods()
		require.Len(t, after, 1)
		assert.NotEqual(t, before, after)
	})

	ext.Delete()
	harness.Eventually(t, func(t *assert.CollectT) { assert.NoError(t, tryPod()) })
}

func TestADeadWebhookOnWorkloadsAndSecretsCanBeUpgradedAway(t *testing.T) {
	release := func(version string) *harness.Operator {
		o := harness.NewOperator("warden", version).WithAdmission("", "secrets")
		hook := &o.CSV.Spec.WebhookDefinitions[0]
		hook.Rules = append(hook.Rules, hook.Rules[0])
		hook.Rules[1].APIGroups, hook.Rules[1].Resources = []string{"apps"}, []string{"*"}
		return o
	}
	ext := cluster.Install(t, release("1.0.0"))
	defer ext.Delete()
	harness.Eventually(t, func(t *assert.CollectT) {
		for _, metadata := range []string{"name: other, namespace: default", "generateName: other-, namespace: warden"} {
			secret := harness.Object(t, `{apiVersion: v1, kind: Secret, metadata: {%s}}`, metadata)
			assert.ErrorContains(t, cluster.Client.Create(ctx, secret, client.DryRunAll), "failed calling webhook")
		}
	})
	cluster.Kubectl(t, "delete", "secret", "-n", "warden", "warden-service-cert")
	ext.Upgrade(release("1.1.0")).Runs("1.1.0")
	assert.Contains(t, ext.Objects(), "Secret warden/warden-service-cert")
}

func TestAnAPIServiceGetsItsCA(t *testing.T) {
	operator := harness.NewOperator("aggregated", "1.0.0")
	operator.CSV.Spec.APIServiceDefinitions.Owned = []v1alpha1.APIServiceDescription{{
		Name: "reports", Group: "reports.example.com", Version: "v1", Kind: "Report", DeploymentName: operator.Name, ContainerPort: harness.WebhookPort,
	}}
	ext := cluster.Install(t, operator)
	objects := ext.Objects()
	require.Contains(t, objects, "APIService v1.reports.example.com")
	trusted, _, _ := unstructured.NestedString(objects["APIService v1.reports.example.com"].Object, "spec", "caBundle")
	issuer, _, _ := unstructured.NestedString(objects["Secret aggregated/aggregated-service-cert"].Object, "data", "ca.crt")
	assert.NotEmpty(t, trusted)
	assert.Equal(t, issuer, trusted)
	ext.Delete()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
}

func TestADeadWebhookStopsNoRemoval(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("jailer", "1.0.0")
	ext := cluster.Install(t, operator.Guarding(operator.Group(), "widgets"), harness.Policy(v1.DeletionPolicyDelete))
	stop := ext.ServeWebhooks()
	cluster.Create(t, operator.Widget("v1", "data", nil))
	stop()

	// While a pod is behind it, it is the operator's to answer.
	ext.StartDeleting().Says(v1.ReasonRetrying, "failed calling webhook")
	ext.Crash()
	ext.Gone()
	assert.Contains(t, ext.Tells("WebhookBypassed"), "olmx's own requests")
}
