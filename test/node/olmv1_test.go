package node

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/test/harness"
)

func TestOLMv1IsReplacedUnderRunningOperators(t *testing.T) {
	if *kubeconfig != "" {
		t.Skip("it installs stand-ins for cert-manager's CRDs")
	}
	olmx(t, "uninstall")
	old := cluster.OLMv1(t).Install(cluster.SampleImage)
	operators := map[harness.Store]*harness.Operator{harness.HelmStore: hooked(t, "helm"), harness.ObjectSetStore: hooked(t, "sets")}
	containers := func() (ids []string) {
		for _, store := range []harness.Store{harness.HelmStore, harness.ObjectSetStore} {
			for _, pod := range podsOf(t, operators[store].Name) {
				ids = append(ids, pod.Status.ContainerStatuses[0].ContainerID)
			}
		}
		return ids
	}
	var stops []func()
	for store, operator := range operators {
		old.AddExtension(operator)
		old.Roll(harness.Revision{Operator: operator, Store: store, Number: 3})
	}
	for _, operator := range operators {
		createAnswered(t, operator, "precious")
		stops = append(stops, harness.Throughout(t, func() error {
			time.Sleep(50 * time.Millisecond)
			if err := cluster.Client.Create(ctx, operator.Widget("v1", "forbidden", nil), client.DryRunAll); err == nil || !strings.Contains(err.Error(), "that name is taken") {
				return fmt.Errorf("the admission webhook was not heard: %w", err)
			}
			return admits(operator)
		}))
	}
	before := containers()

	assert.Contains(t, olmx(t, append(cluster.InstallArgs(), "--from-olmv1", "--yes")...), "in place of OLMv1")
	for store, operator := range operators {
		// No catalog has the bundle.
		assert.EqualValues(t, 1, cluster.Extension(t, operator.Name).Runs("1.0.0").Status.Install.Revision, store)
		assert.Empty(t, old.Leftovers(operator), store)
		createAnswered(t, operator, "afterwards")
	}
	for _, stop := range stops {
		stop()
	}
	assert.Equal(t, before, containers())
	assert.Empty(t, podsOf(t, harness.OLMv1Namespace))
	require.True(t, cluster.Exists(t, "olmx-system", "olmv1.olmv1-system.login", &corev1.Secret{}))
}
