package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

// copies writes the real catalog several times over, each time under other names.
func copies(b *testing.B, times int) string {
	dir := b.TempDir()
	files, err := filepath.Glob(filepath.Join(fixtures.Path(b, "catalog"), "*", "catalog.yaml"))
	require.NoError(b, err)
	for _, file := range files {
		data, err := os.ReadFile(file)
		require.NoError(b, err)
		own := string(regexp.MustCompile(`\npackage: (.*)`).FindSubmatch(data)[1])
		naming := regexp.MustCompile(`\n(name|package): ` + regexp.QuoteMeta(own) + `\n`)
		for i := range times {
			name := fmt.Sprint(own, "-", i)
			require.NoError(b, os.WriteFile(filepath.Join(dir, name+".yaml"), naming.ReplaceAll(data, []byte("\n$1: "+name+"\n")), 0o600))
		}
	}
	return dir
}

// BenchmarkLargeCatalog runs what reads a catalog beside one of 15 MB, and beside one of 150 MB.
func BenchmarkLargeCatalog(b *testing.B) {
	cluster := harness.New(b, sandbox.Options{NoController: true, APIServerOnly: true})
	small := b.TempDir()
	require.NoError(b, os.CopyFS(small, cluster.BuildCatalog(b, harness.NewOperator("tea", "1.0.0").FS(), harness.NewOperator("tea", "2.0.0").FS())))
	wish, err := json.Marshal(harness.Manifest("tea", harness.Package("tea", "")))
	require.NoError(b, err)
	for _, times := range []int{1, 10} {
		b.Run(fmt.Sprint(times, "x"), func(b *testing.B) {
			large := copies(b, times)
			for unit, args := range map[string][]string{"plan-s": {"plan", "tea", "-n", "tea", "--from", "1.0.0"}, "validate-s": {"validate", "-f", "-"}} {
				cluster.OLMX(b, "", "--version") // The first call builds it.
				started := time.Now()
				out, code := cluster.OLMX(b, string(wish), append(args, "--catalog", small, "--catalog", large)...)
				require.Zero(b, code, out)
				b.ReportMetric(time.Since(started).Seconds(), unit)
			}

			// Fifty dependents, each of which lacks a package and one of its APIs.
			index, err := catalog.Load(ctx, os.DirFS(large), nil)
			require.NoError(b, err)
			var dependents []*v1.ClusterExtension
			for i := range 50 {
				p := index.Packages()[i*times%len(index.Packages())]
				ext := harness.Manifest(fmt.Sprint("dependent-", i), harness.Package("tea", ""))
				ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
				ext.Status.Requires = []v1.Requirement{{Package: p.Name, Next: true, Missing: true}}
				for _, api := range p.Bundles[0].ProvidedAPIs[:min(1, len(p.Bundles[0].ProvidedAPIs))] {
					ext.Status.Requires = append(ext.Status.Requires, v1.Requirement{API: dependencies.APIName(api), Next: true, Missing: true})
				}
				dependents = append(dependents, ext)
			}
			started := time.Now()
			require.NotEmpty(b, dependencies.Resolve(dependents, catalog.NewStore(catalog.Source{Name: "large", Index: index})).Write)
			b.ReportMetric(milliseconds(time.Since(started)), "dependencies-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}
