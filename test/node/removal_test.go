package node

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

// installWithOperand installs an operator with both webhooks, and returns once its widget "data" has a running operand.
func installWithOperand(t *testing.T, prefix string, policy v1.DeletionPolicy) (*harness.Operator, harness.Extension) {
	t.Helper()
	operator := cluster.SampleOperator(unique(t, prefix), "1.0.0").Converting("v2").WithOperand(cluster.SampleImage)
	ext := cluster.Install(t, operator.WithAdmission(operator.Group(), "widgets"), harness.Policy(policy))
	createAnswered(t, operator, "data")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.EqualValues(t, 1, harness.Get(t, cluster, ext.Name, "data-operand", &appsv1.Deployment{}).Status.ReadyReplicas)
	})
	return operator, ext
}

func hasOperand(t require.TestingT, ext harness.Extension) bool {
	return cluster.Exists(t, ext.Name, "data-operand", &appsv1.Deployment{})
}

func TestDeleteLetsTheOperatorRunItsFinalizers(t *testing.T) {
	t.Parallel()
	operator, ext := installWithOperand(t, "delete", v1.DeletionPolicyDelete)
	cluster.Kubectl(t, "-n", ext.Name, "annotate", "widgets."+operator.Group(), "data", harness.HoldAnnotation+"=true")
	pods := ext.Pods()

	ext.StartDeleting()
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotNil(t, widget(t, operator, "v1", "data").GetDeletionTimestamp()) })
	assert.ElementsMatch(t, pods, ext.Pods())

	cluster.Kubectl(t, "-n", ext.Name, "annotate", "widgets."+operator.Group(), "data", harness.HoldAnnotation+"-")
	ext.Gone()
	assert.False(t, hasOperand(t, ext))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.False(t, cluster.Exists(t, "", "widgets."+operator.Group(), &apiextensionsv1.CustomResourceDefinition{}))
		assert.Empty(t, podsOf(t, ext.Name))
	})
}

func TestKeepDataLeavesResourcesReadableForTheNextInstall(t *testing.T) {
	t.Parallel()
	operator, ext := installWithOperand(t, "keep", v1.DeletionPolicyKeepData)
	ext.Delete()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Len(t, podsOf(t, ext.Name), 1) })
	assert.True(t, hasOperand(t, ext))
	kept := widget(t, operator, "v2", "data")
	assert.Equal(t, map[string]any{"count": int64(7)}, kept.Object["spec"])
	assert.Nil(t, kept.GetDeletionTimestamp())

	cluster.Install(t, operator)
	harness.Eventually(t, func(t *assert.CollectT) { assert.NoError(t, cluster.Client.Delete(ctx, kept)) })
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, hasOperand(t, ext)) })
}

func TestAnOrphanedOperatorWorksOn(t *testing.T) {
	t.Parallel()
	operator, ext := installWithOperand(t, "orphan", v1.DeletionPolicyOrphan)
	pods := ext.Pods()
	ext.Delete()
	assert.ElementsMatch(t, pods, ext.Pods())

	assert.ErrorContains(t, cluster.Client.Create(ctx, operator.Widget("v1", "forbidden", nil)), "that name is taken")
	require.NoError(t, cluster.Client.Delete(ctx, operator.Widget("v1", "data", nil)))
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, hasOperand(t, ext)) })
	cluster.Install(t, operator)
	assert.Subset(t, pods, ext.Pods())
}
