package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

// BenchmarkRenderProcess runs "olmx render" on each real bundle, and "olmx version" for the cost of starting at all.
func BenchmarkRenderProcess(b *testing.B) {
	binary, err := sandbox.Build(ctx, "olmx")
	require.NoError(b, err)
	timed := func(args ...string) time.Duration {
		var runs []time.Duration
		for range 3 {
			started := time.Now()
			require.NoError(b, exec.Command(binary, args...).Run(), args)
			runs = append(runs, time.Since(started))
		}
		return median(runs)
	}
	config := filepath.Join(b.TempDir(), "config.yaml")
	var renders, starts []time.Duration
	for _, dir := range harness.BundleDirs(b, fixtures.Path(b, "bundles")) {
		operator := harness.LoadReal(b, dir)
		args := []string{"render", dir, "-n", operator.Extension}
		if operator.Watch != "" {
			require.NoError(b, os.WriteFile(config, []byte(operator.Watch), 0o600))
			args = append(args, "--config", config)
		}
		renders, starts = append(renders, timed(args...)), append(starts, timed("version", "--client"))
	}
	b.ReportMetric(milliseconds(median(renders)), "median-ms")
	b.ReportMetric(milliseconds(slices.Max(renders)), "max-ms")
	b.ReportMetric(milliseconds(median(starts)), "start-ms")
	b.ReportMetric(0, "ns/op")
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
