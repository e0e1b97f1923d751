package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

// BenchmarkScale installs many extensions of a Deployment, an account and its RBAC, each in its own namespace.
func BenchmarkScale(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			profiler := newProfiler(b)
			cluster := harness.New(b, sandbox.Options{ControllerArgs: profiler.flags()})
			operator := harness.NewOperator("small", "1.0.0")
			operator.CRDs = nil
			source := cluster.Bundle(b, operator.FS())

			started := time.Now()
			for i := range count {
				cluster.Apply(b, fmt.Sprint("small-", i), source)
			}
			require.EventuallyWithT(b, func(t *assert.CollectT) {
				var ready float64
				for series, value := range cluster.Metrics(t) {
					if strings.HasPrefix(series, "olmx_extension_ready{") {
						ready += value
					}
				}
				assert.InDelta(t, count, ready, 0)
			}, 20*time.Minute, 250*time.Millisecond)
			took := time.Since(started)

			_, peak := cluster.Memory(b)
			profiler.start("rest", time.Second)
			b.ReportMetric(took.Seconds(), "ready-s")
			b.ReportMetric(took.Seconds()*1000/float64(count), "ms/extension")
			b.ReportMetric(peak, "peak-MB")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkUnrelatedSecrets puts 2,000 Secrets of 100 KB beside one that rolls an operator's pods.
func BenchmarkUnrelatedSecrets(b *testing.B) {
	cluster := harness.New(b, sandbox.Options{})
	ext := cluster.Install(b, harness.NewOperator("roller", "1.0.0"), harness.Config(`
rolloutOnChange: {enabled: true}
deploymentConfig: {envFrom: [{secretRef: {name: used, optional: true}}]}`))
	// A start is when a controller lists everything, so both figures are of a process that has just started.
	peakAfterRestart := func() float64 {
		cluster.Controller.Stop()
		require.NoError(b, cluster.Controller.Start(ctx))
		cluster.AwaitReconciled(b, ext.Name)
		time.Sleep(3 * time.Second)
		_, peak := cluster.Memory(b)
		return peak
	}
	before := peakAfterRestart()
	data := map[string][]byte{"data": make([]byte, 100_000)}
	for i := range 2000 {
		require.NoError(b, cluster.Client.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ext.Name, Name: fmt.Sprint("unrelated-", i)}, Data: data}))
	}
	_, running := cluster.Memory(b)
	b.ReportMetric(running-before, "added-MB")
	b.ReportMetric(peakAfterRestart()-before, "added-on-restart-MB")
	b.ReportMetric(0, "ns/op")
}
