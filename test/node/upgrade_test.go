package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

func TestAnUpgradeThroughAConversion(t *testing.T) {
	t.Parallel()
	name := unique(t, "convert")
	first, second := cluster.SampleOperator(name, "1.0.0"), cluster.SampleOperator(name, "2.0.0").Converting("v2")
	first.WithWidgets(harness.Version("v1", "size: {type: integer}"))
	ext := cluster.Install(t, first)
	createAnswered(t, first, "old")

	ext.Upgrade(second).Runs("2.0.0")
	awaitAnnotation(t, second, "old", harness.VersionAnnotation, "2.0.0")
	assert.Contains(t, widgetCRD(t, second).Status.StoredVersions, "v2")
	assert.Equal(t, map[string]any{"count": int64(7)}, widget(t, second, "v2", "old").Object["spec"])
	assert.Equal(t, map[string]any{"size": int64(7)}, widget(t, second, "v1", "old").Object["spec"])
}

func TestARollback(t *testing.T) {
	t.Parallel()
	for prefix, test := range map[string]struct {
		spoil func(*harness.Operator) *harness.Operator
		cause string
	}{
		"healthy":  {spoil: func(o *harness.Operator) *harness.Operator { return o }},
		"crashing": {(*harness.Operator).Crashing, "exit code 1"},
		"missing":  {func(o *harness.Operator) *harness.Operator { return o.WithImage(cluster.MissingImage()) }, cluster.MissingImage()},
	} {
		t.Run("from a "+prefix+" image", func(t *testing.T) {
			t.Parallel()
			name := unique(t, prefix)
			first := cluster.SampleOperator(name, "1.0.0")
			ext := cluster.Install(t, first)
			createAnswered(t, first, "kept")

			ext.Upgrade(test.spoil(cluster.SampleOperator(name, "2.0.0")))
			if test.cause == "" {
				ext.Runs("2.0.0")
				awaitAnnotation(t, first, "kept", harness.VersionAnnotation, "2.0.0")
			} else {
				ext.Says(v1.ReasonRollingOut, test.cause)
				createAnswered(t, first, "meanwhile")
			}

			olmx(t, "rollback", name, "1")
			ext.Runs("1.0.0")
			awaitAnnotation(t, first, "kept", harness.VersionAnnotation, "1.0.0")
			harness.Eventually(t, func(t *assert.CollectT) { assert.Len(t, podsOf(t, name), 1) })
		})
	}
}
