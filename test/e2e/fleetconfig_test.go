package e2e

import (
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/test/harness"
)

func offering(o *harness.Operator, property string) fs.FS {
	files := o.FS().(fstest.MapFS)
	files[bundle.SettingsFile] = &fstest.MapFile{Data: fmt.Appendf(nil,
		"{schema: {properties: {level: %s}}, bindings: [{setting: level, target: {kind: Deployment}, env: LEVEL}]}", property)}
	return files
}

func TestSettingsThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	ext := cluster.Apply(t, "settings", cluster.Bundle(t, offering(harness.NewOperator("settings", "1.0.0"), "{enum: [debug, info], default: info}")))
	has := func(level string) {
		t.Helper()
		assert.Contains(t, ext.Deployment().Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: "LEVEL", Value: level})
	}
	ext.Ready()
	has("info")
	ext.Edit(harness.Config("settings: {level: debug}")).Ready()
	has("debug")

	before := ext.Deployment().Generation
	ext.Edit(cluster.Bundle(t, offering(harness.NewOperator("settings", "2.0.0"), "{enum: [verbose, info]}")))
	ext.Says(v1.ReasonInvalidConfiguration, `settings.level: "debug" is not one of verbose, info`)
	assert.Equal(t, before, ext.Deployment().Generation)
	ext.Edit(harness.Config("settings: {level: verbose}")).Runs("2.0.0")
	has("verbose")
}

func TestExtraObjectsAndNamespaceLabels(t *testing.T) {
	t.Parallel()
	const name, enforce = "extras", "pod-security.kubernetes.io/enforce"
	labelled := func(want map[string]string) (namespace *corev1.Namespace) {
		t.Helper()
		want[corev1.LabelMetadataName] = name
		harness.Eventually(t, func(t *assert.CollectT) {
			namespace = harness.Get(t, cluster, "", name, &corev1.Namespace{})
			assert.Equal(t, want, namespace.Labels)
		})
		return namespace
	}
	cluster.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{enforce: "baseline"}}})
	ext := cluster.Install(t, harness.NewOperator(name, "1.0.0"), harness.Config(`
namespaceLabels: {`+enforce+`: privileged, team: a}
extraObjects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: ca}, data: {a: b}}]`))
	ext.Ready()

	namespace := labelled(map[string]string{enforce: "privileged", "team": "a"})
	namespace.Labels["team"], namespace.Labels["own"] = "edited", "stays"
	require.NoError(t, cluster.Client.Update(t.Context(), namespace))
	require.NoError(t, cluster.Client.Delete(t.Context(), harness.Get(t, cluster, name, "ca", &corev1.ConfigMap{})))
	labelled(map[string]string{enforce: "privileged", "team": "a", "own": "stays"})
	harness.Eventually(t, func(t *assert.CollectT) { assert.True(t, cluster.Exists(t, name, "ca", &corev1.ConfigMap{})) })

	beside := func(ext *v1.ClusterExtension) { ext.Spec.Namespace = name }
	other := cluster.Apply(t, "extras-beside", beside, cluster.Bundle(t, harness.NewOperator("extras-beside", "1.0.0").FS()), harness.Config("namespaceLabels: {team: b}"))
	other.Says(v1.ReasonBlocked, "the ClusterExtension extras gives the namespace extras the label team=a")
	other.Edit(harness.Config("namespaceLabels: {team: a}")).Ready()

	ext.Edit(harness.Config("{}")).Ready()
	labelled(map[string]string{enforce: "baseline", "team": "a", "own": "stays"})
	assert.False(t, cluster.Exists(t, name, "ca", &corev1.ConfigMap{}))
	other.Delete()
	assert.Empty(t, labelled(map[string]string{enforce: "baseline", "team": "a", "own": "stays"}).Annotations)
}

func TestANewNamespaceIsLabelled(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("labelled", "1.0.0").WithAdmission("labelled.example.com", "widgets"),
		harness.Config("{namespaceLabels: {team: a}, commonLabels: {team: b}}"))
	ext.Ready()
	assert.Equal(t, "a", harness.Get(t, cluster, "", "labelled", &corev1.Namespace{}).Labels["team"])
	var secrets corev1.SecretList
	require.NoError(t, cluster.Client.List(t.Context(), &secrets, client.InNamespace("labelled"), client.MatchingLabels{"team": "b"}))
	assert.Len(t, secrets.Items, 1, "the serving certificate")
}
