package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

func TestKeepDataKeepsOnlyCRDsWithResources(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("keeper", "1.0.0").AddCRD("Gadget", "gadgets", harness.Version("v1", ""))
	ext := cluster.Install(t, operator)
	cluster.Create(t, operator.Widget("v1", "precious", map[string]any{"size": 1}))
	ext.Delete()
	assert.Contains(t, ext.Tells("DataKept"), "widgets.keeper.example.com")
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
	assert.False(t, cluster.Exists(t, "", "gadgets.keeper.example.com", &apiextensionsv1.CustomResourceDefinition{}))
	assert.True(t, cluster.Exists(t, "", "keeper", &corev1.Namespace{}))

	again := cluster.Apply(t, "keeper-again", cluster.Bundle(t, operator.FS()))
	again.Ready()
	assert.Contains(t, again.Objects(), "CustomResourceDefinition widgets.keeper.example.com")
	assert.EqualValues(t, 1, widgetSpec(t, operator, "v1", "precious")["size"])
}

func TestDeleteLetsTheOperatorRunItsFinalizers(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("purged", "1.0.0")
	ext := cluster.Install(t, operator, harness.Policy(v1.DeletionPolicyDelete))
	widget := operator.Widget("v1", "slow", map[string]any{})
	widget.SetFinalizers([]string{"example.com/cleanup"})
	cluster.Create(t, widget)

	ext.StartDeleting().Says(v1.ReasonRollingOut, "waiting for Widget purged/slow")
	assert.Len(t, ext.Pods(), 1)
	assert.True(t, may(t, operator, "configmaps", "default"))
	cluster.Kubectl(t, "-n", ext.Name, "patch", "widgets."+operator.Group(), "slow", "--type=merge", "-p", "{metadata: {finalizers: null}}")
	ext.Gone()
	assert.Empty(t, ext.Remains())
}

func TestOrphansKeepRunningAndAreAdoptedAgain(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("orphan", "1.0.0").WithAdmission("orphan.example.com", "widgets")
	ext := cluster.Install(t, operator, harness.Policy(v1.DeletionPolicyOrphan))
	pods, objects := ext.Pods(), ext.Objects()
	serving := harness.Get(t, cluster, "orphan", "orphan-service-cert", &corev1.Secret{}).Data[corev1.TLSCertKey]
	ext.Delete()
	assert.Empty(t, ext.Remains())
	assert.Equal(t, pods, ext.Pods())

	stranger := cluster.Apply(t, "stranger", cluster.Bundle(t, operator.FS()), func(ext *v1.ClusterExtension) { ext.Spec.Namespace = "orphan" })
	stranger.Says(v1.ReasonBlocked, "the removed ClusterExtension orphan")
	stranger.Delete()

	cluster.Install(t, operator)
	assert.Equal(t, pods, ext.Pods())
	for name, obj := range ext.Objects() {
		assert.Equal(t, objects[name].GetUID(), obj.GetUID(), name)
	}
	assert.Equal(t, serving, harness.Get(t, cluster, "orphan", "orphan-service-cert", &corev1.Secret{}).Data[corev1.TLSCertKey])
}

func TestRemovalAfterAFailedInstallWithoutTheNamespace(t *testing.T) {
	t.Parallel()
	ext := cluster.Apply(t, "failed", cluster.Bundle(t, harness.NewOperator("failed", "1.0.0").Broken().FS()))
	ext.Says(v1.ReasonRollingOut, "ImagePullBackOff")
	ext.Edit(harness.Annotation(v1.AnnotationPaused, "true")).Says(v1.ReasonPaused)
	require.NoError(t, cluster.Client.Delete(ctx, namespace(ext.Name)))
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, cluster.Exists(t, "", ext.Name, &corev1.Namespace{})) })

	ext.StartDeleting().Says(v1.ReasonPaused)
	ext.Edit(harness.Annotation(v1.AnnotationPaused, "false")).Gone()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
}

func TestOrphanPropagationOverrulesDelete(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("cascade", "1.0.0")
	ext := cluster.Install(t, operator, harness.Policy(v1.DeletionPolicyDelete))
	cluster.Create(t, operator.Widget("v1", "precious", map[string]any{"size": 1}))
	pods := ext.Pods()

	// The pause stands for a controller that is down while the garbage collector removes its finalizer.
	ext.Edit(harness.Annotation(v1.AnnotationPaused, "true")).Says(v1.ReasonPaused)
	cluster.Kubectl(t, "delete", "clusterextension", ext.Name, "--cascade=orphan", "--wait=false")
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotContains(t, ext.Get().Finalizers, "orphan") })
	ext.Edit(harness.Annotation(v1.AnnotationPaused, "false")).Gone()
	assert.Empty(t, ext.Remains())
	assert.Equal(t, pods, ext.Pods())
	assert.EqualValues(t, 1, widgetSpec(t, operator, "v1", "precious")["size"])
}

func TestANewRevisionStartsWhileItsNamespaceIsBeingDeleted(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("lingering", "1.0.0"))
	hold := func(finalizers string) {
		cluster.Kubectl(t, "-n", ext.Name, "patch", "configmap/held", "--type=merge", "-p", "{metadata: {finalizers: "+finalizers+"}}")
	}
	cluster.Kubectl(t, "-n", ext.Name, "create", "configmap", "held")
	hold("[example.com/hold]")
	cluster.Kubectl(t, "delete", "namespace", ext.Name, "--wait=false")
	cluster.Kubectl(t, "-n", ext.Name, "delete", "deployment", ext.Name, "--ignore-not-found")
	ext.Edit(harness.Config(`deploymentConfig: {annotations: {a: b}}`)).Says(v1.ReasonRollingOut, "it is being deleted")
	hold("null")
	ext.Ready()
	assert.Equal(t, "b", ext.Deployment().Annotations["a"])
}
