package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

func TestCRDSafetyIsJudgedOnRealResources(t *testing.T) {
	t.Parallel()
	release := func(version, properties string) *harness.Operator {
		return harness.NewOperator("safety", version).WithWidgets(harness.Version("v1", properties))
	}
	first := release("1.0.0", "size: {type: integer}, color: {type: string}, legacy: {type: string}")
	ext := cluster.Install(t, first)
	for i := range 210 { // More than a page.
		require.NoError(t, cluster.Client.Create(ctx, first.Widget("v1", fmt.Sprintf("a%03d", i), map[string]any{"size": 1})))
	}
	cluster.Create(t, first.Widget("v1", "last", map[string]any{"size": 50, "color": "red"}))

	writes := cluster.RecordWrites(t)
	for properties, phrase := range map[string]string{
		"size: {type: integer}": "Widget safety/last: spec.color: would be lost",
		"size: {type: integer, maximum: 10}, color: {type: string}":                                  "Widget safety/last: spec.size",
		"size: {type: integer}, color: {type: string, enum: [blue]}":                                 "Widget safety/last: spec.color",
		"size: {type: integer, x-kubernetes-validations: [{rule: self < 9}]}, color: {type: string}": "Widget safety/last: spec.size",
	} {
		ext.Upgrade(release("2.0.0", properties)).Says(v1.ReasonBlocked, phrase)
	}
	rescoped := release("2.0.0", "size: {type: integer}, color: {type: string}")
	rescoped.CRDs[0].Spec.Scope = apiextensionsv1.ClusterScoped
	ext.Upgrade(rescoped).Says(v1.ReasonBlocked, "scope")
	assertUntouched(t, ext.Name, writes())

	harmless := ext.Upgrade(release("2.0.0", "size: {type: integer, description: How big.}, color: {type: string}, legacy: {type: string}, extra: {type: string}")).Runs("2.0.0")
	assert.Empty(t, harmless.Status.Warnings)
	ext.Upgrade(release("3.0.0", "size: {type: integer, maximum: 100}, color: {type: string}")).Runs("3.0.0")
	ext.Warns(`spec\.legacy is removed.*spec\.size has a tighter bound`)

	ext.Edit(cluster.Bundle(t, release("4.0.0", "size: {type: integer}").FS()), func(ext *v1.ClusterExtension) {
		ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Preflight: &v1.PreflightConfig{
			CRDUpgradeSafety: &v1.CRDUpgradeSafetyPreflightConfig{Enforcement: v1.CRDUpgradeSafetyEnforcementNone},
		}}
	}).Runs("4.0.0")
}

func TestStoredVersionsAreMigrated(t *testing.T) {
	t.Parallel()
	release := func(version string, apiVersions ...string) *harness.Operator {
		var versions []apiextensionsv1.CustomResourceDefinitionVersion
		for _, name := range apiVersions {
			versions = append(versions, harness.Version(name, "size: {type: integer}"))
		}
		return harness.NewOperator("stored", version).WithWidgets(versions...)
	}
	ext := cluster.Install(t, release("0.1.0", "v1alpha1"))
	first := release("1.0.0", "v1")
	ext.Upgrade(first).Runs("1.0.0") // Without resources, even the storage version may go.
	cluster.Create(t, first.Widget("v1", "old", map[string]any{"size": 7}))

	ext.Upgrade(release("3.0.0", "v2")).Says(v1.ReasonBlocked, "stored as v1")
	ext.Upgrade(release("2.0.0", "v1", "v2")).Runs("2.0.0")
	assert.Equal(t, []string{"v1", "v2"}, widgetCRD(t, first).Status.StoredVersions)
	ext.Upgrade(release("3.0.0", "v2")).Runs("3.0.0")
	assert.Equal(t, []string{"v2"}, widgetCRD(t, first).Status.StoredVersions)
	harness.Eventually(t, func(t *assert.CollectT) { assert.EqualValues(t, 7, widgetSpec(t, first, "v2", "old")["size"]) })
}

func TestACRDThatLeavesStaysWhileItHasResources(t *testing.T) {
	t.Parallel()
	first := harness.NewOperator("leaver", "1.0.0").AddCRD("Gadget", "gadgets", harness.Version("v1", ""))
	ext := cluster.Install(t, first)
	cluster.Create(t, first.Widget("v1", "precious", map[string]any{"size": 1}))

	next := harness.NewOperator("leaver", "2.0.0")
	next.CRDs = nil
	ext.Upgrade(next).Runs("2.0.0")
	ext.Warns("widgets.leaver.example.com has left the bundle")
	assert.EqualValues(t, 1, widgetSpec(t, first, "v1", "precious")["size"])
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.False(t, cluster.Exists(t, "", "gadgets.leaver.example.com", &apiextensionsv1.CustomResourceDefinition{}))
	})

	ext.Edit(harness.Policy(v1.DeletionPolicyDelete)).Delete()
	assert.Empty(t, ext.Remains())
}

func TestARollbackKeepsTheNewerCRDWhereTheOlderWouldLoseData(t *testing.T) {
	t.Parallel()
	first := harness.NewOperator("back", "1.0.0").WithWidgets(harness.Version("v1", "size: {type: integer}"))
	second := harness.NewOperator("back", "2.0.0")
	cluster.Publish(t, "back", first.FS(), second.FS())
	ext := cluster.Apply(t, "back", harness.Package("back", "1.0.0"), harness.Config(`deploymentConfig: {annotations: {era: old}}`))
	ext.Runs("1.0.0")
	ext.Edit(harness.Package("back", ""), harness.Config("")).Runs("2.0.0")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NoError(t, cluster.Client.Create(ctx, second.Widget("v1", "new", map[string]any{"color": "red"}), client.FieldValidation("Strict")))
	})

	out, code := cluster.OLMX(t, "", "rollback", ext.Name, "1")
	require.Zero(t, code, out)
	ext.Runs("1.0.0")
	ext.Warns("stays as a later release left it")
	assert.Equal(t, "old", ext.Deployment().Annotations["era"])
	assert.Equal(t, "red", widgetSpec(t, second, "v1", "new")["color"])

	ext.Edit(harness.Config("")).Runs("1.0.0")
	assert.Equal(t, "red", widgetSpec(t, second, "v1", "new")["color"])
}

func TestOptionalAPIsAndRequirementsAreWaitedFor(t *testing.T) {
	t.Parallel()
	provider := harness.NewOperator("provider", "1.2.0")
	cluster.Publish(t, "provider", provider.FS())
	needy := harness.NewOperator("needy", "1.0.0").With(`{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: needy}, spec: {jobLabel: app}}`)
	needy.Dependencies = `dependencies:
- {type: olm.gvk, value: {group: provider.example.com, version: v1, kind: Widget}}
- {type: olm.package, value: {packageName: provider, version: ">=1.1.0"}}`
	ext := cluster.Apply(t, "needy", cluster.Bundle(t, needy.FS()))
	ext.Says(v1.ReasonRetrying, "the API provider.example.com/v1 Widget (in the catalogs: provider)", "the package provider >=1.1.0")
	assert.Empty(t, ext.Remains())

	cluster.Install(t, provider)
	ext.Ready()
	ext.Warns("ServiceMonitor needy/needy is skipped")

	cluster.Create(t, harness.Object(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`))
	ext.Await(func(t *assert.CollectT, ext *v1.ClusterExtension) { assert.Empty(t, ext.Status.Warnings) })
	assert.Equal(t, "app", cluster.Kubectl(t, "-n", ext.Name, "get", "servicemonitors.monitoring.coreos.com", "needy", "-o", "jsonpath={.spec.jobLabel}"))

	future := harness.NewOperator("needy", "2.0.0")
	future.CSV.Spec.MinKubeVersion = "9.0.0"
	ext.Upgrade(future).Says(v1.ReasonRetrying, "Kubernetes 9.0.0 or later")
	ext.Edit(harness.Annotation(v1.AnnotationIgnoreRequirements, "true")).Runs("2.0.0")
}

func TestFieldsThatTheServerLacksAreLeftOut(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("futuristic", "1.0.0")
	operator.CRDs[0].Spec.Versions[0].SelectableFields = []apiextensionsv1.SelectableField{{JSONPath: ".spec.color"}}
	operator.Deployment().Spec.Template.Spec.SecurityContext = &corev1.PodSecurityContext{AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}}
	ext := cluster.Install(t, operator)
	// Both are new in 1.30. "make test-oldest" takes the other branch.
	known := ext.Deployment().Spec.Template.Spec.SecurityContext.AppArmorProfile != nil
	warnings := strings.Join(ext.Get().Status.Warnings, "\n")
	for _, field := range []string{"spec.versions[0].selectableFields", "spec.template.spec.securityContext.appArmorProfile"} {
		assert.Equal(t, !known, strings.Contains(warnings, "has no field "+field), warnings)
	}
}
