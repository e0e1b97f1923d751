package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

// BenchmarkResources times what olmx does with each custom resource, at two sizes.
func BenchmarkResources(b *testing.B) {
	for _, count := range []int{1000, 10000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			cluster := harness.New(b, sandbox.Options{Audit: true})
			release := func(version, size string, apiVersions ...string) *harness.Operator {
				var versions []apiextensionsv1.CustomResourceDefinitionVersion
				for _, name := range apiVersions {
					versions = append(versions, harness.Version(name, size))
				}
				return harness.NewOperator("many", version).WithWidgets(versions...)
			}
			const size = "size: {type: integer}"
			first := release("1.0.0", size, "v1")
			ext := cluster.Install(b, first)
			cluster.Create(b, first.Widget("v1", "zz-last", map[string]any{"size": 99}))
			require.NoError(b, kube.ForEach(rand.Perm(count-1), func(i int) error {
				return cluster.Client.Create(ctx, first.Widget("v1", fmt.Sprint("w", i), map[string]any{"size": 1}))
			}))

			// Only the last resource minds, so the first verdict reads them all.
			ext.Upgrade(release("1.1.0", "size: {type: integer, maximum: 9}", "v1")).Says(v1.ReasonBlocked, "zz-last")
			writes, spent := cluster.RecordWrites(b), cluster.Metrics(b)["process_cpu_seconds_total"]
			time.Sleep(*rest)
			b.ReportMetric(float64(len(writes())), "blocked-dry-runs")
			b.ReportMetric(cluster.Metrics(b)["process_cpu_seconds_total"]-spent, "blocked-cpu-s")

			ext.Upgrade(release("2.0.0", size, "v1", "v2")).Runs("2.0.0")
			writes = cluster.RecordWrites(b)
			started := time.Now()
			ext.Upgrade(release("3.0.0", size, "v2"))
			patches := func() int {
				return len(slices.DeleteFunc(writes(), func(w sandbox.Write) bool { return w.Resource != "widgets" }))
			}
			require.Eventually(b, func() bool { return patches() >= count/2 }, 10*time.Minute, time.Second/2)
			cluster.Controller.Kill()
			require.Eventually(b, func() bool { return ext.Get().Status.Install.Bundle.Version == "3.0.0" }, 10*time.Minute, time.Second/4)
			b.ReportMetric(milliseconds(time.Since(started))/float64(count), "rewrite-ms/resource")
			b.ReportMetric(float64(patches())/float64(count), "writes/resource")
			b.ReportMetric(0, "ns/op")
		})
	}
}
