package charts

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/expand"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var helmJobs = flag.String("helm-jobs", "2,4,8", "the numbers of Helm installs at once to try; the fastest counts")

// benchChart is a chart with what it renders.
type benchChart struct {
	realChart
	objects []manifest.Object
}

// newest returns the highest version of each chart.
func newest(b *testing.B) (charts []benchChart) {
	all := corpus(b)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		c := all[name][len(all[name])-1]
		config, err := yaml.YAMLToJSON([]byte(c.config))
		require.NoError(b, err)
		rendered, err := render.Render(expand.FromChart(c.Chart), render.Input{Name: name, Namespace: name, Config: config})
		require.NoError(b, err)
		charts = append(charts, benchChart{c, rendered.Objects})
	}
	return charts
}

// getsInTheWay is true of what would stop other installs while no real pod answers: an APIService, a webhook that
// fails closed on built-in kinds or on what its own chart makes, and a Certificate.
func (c benchChart) getsInTheWay() bool {
	groups := map[string]bool{"*": true}
	for _, obj := range c.objects {
		groups[obj.GroupKind().Group] = true
	}
	return groups["cert-manager.io"] || slices.ContainsFunc(c.objects, func(obj manifest.Object) bool {
		guarded := obj.Get(`webhooks.#(failurePolicy!="Ignore")#.rules|@flatten|#.apiGroups|@flatten`).Array()
		return obj.Is(manifest.APIService) || slices.ContainsFunc(guarded, func(group gjson.Result) bool { return groups[group.Str] })
	})
}

// BenchmarkCharts installs the charts that can share a cluster, with olmx and with Helm, each time on a new cluster.
// Both pull from the cluster's registry.
func BenchmarkCharts(b *testing.B) {
	useWorker(b)
	charts := slices.DeleteFunc(newest(b), benchChart.getsInTheWay)
	var names []string
	for _, c := range charts {
		names = append(names, c.Name)
	}
	b.Log(names)
	var byHelm []time.Duration
	for text := range strings.SplitSeq(*helmJobs, ",") {
		jobs, err := strconv.Atoi(text)
		require.NoError(b, err)
		byHelm = append(byHelm, installWithHelm(b, charts, jobs))
		b.ReportMetric(byHelm[len(byHelm)-1].Seconds(), "helm-"+text+"-s")
	}
	c := harness.New(b, sandbox.Options{})
	defer c.Stop()
	took := installWithOLMX(b, c, charts)
	b.ReportMetric(float64(len(charts)), "charts")
	b.ReportMetric(took.Seconds(), "olmx-s")
	b.ReportMetric(slices.Min(byHelm).Seconds()/took.Seconds(), "x-helm")
	b.ReportMetric(0, "ns/op")
}

func useWorker(b *testing.B) {
	path, err := sandbox.Build(b.Context(), "olmx")
	require.NoError(b, err)
	b.Setenv("OLMX_WORKER", path)
}

func installWithHelm(b *testing.B, charts []benchChart, jobs int) time.Duration {
	c := harness.New(b, sandbox.Options{NoController: true})
	defer c.Stop()
	dir := b.TempDir()
	for _, chart := range charts {
		c.PushChart(b, os.DirFS(chart.dir))
		require.NoError(b, os.WriteFile(filepath.Join(dir, chart.Name), chart.values(b), 0o600))
	}
	var group errgroup.Group
	group.SetLimit(jobs)
	started := time.Now()
	for _, chart := range charts {
		group.Go(func() error {
			c.Helm(b, "install", chart.Name, c.ChartRepository()+"/"+chart.Name, "--version", chart.Version, "--plain-http",
				"-n", chart.Name, "--create-namespace", "--wait", "-f", filepath.Join(dir, chart.Name))
			return nil
		})
	}
	require.NoError(b, group.Wait())
	return time.Since(started)
}

func installWithOLMX(b *testing.B, c harness.Cluster, charts []benchChart) time.Duration {
	var sources []harness.Edit
	for _, chart := range charts {
		sources = append(sources, c.PushChart(b, os.DirFS(chart.dir)))
	}
	started := time.Now()
	for i, chart := range charts {
		c.Apply(b, chart.Name, sources[i], harness.Config(chart.config))
	}
	for _, chart := range charts {
		isReady := func() bool {
			return harness.Condition(c.Extension(b, chart.Name).Get(), v1.TypeReady).Status == "True"
		}
		require.Eventually(b, isReady, 10*time.Minute, 100*time.Millisecond, chart.Name)
	}
	return time.Since(started)
}

// BenchmarkLargestChart samples the resident memory of the controller and its workers during one install.
func BenchmarkLargestChart(b *testing.B) {
	useWorker(b)
	largest := slices.MaxFunc(newest(b), func(x, y benchChart) int {
		return cmp.Compare(manifest.SizeOf(x.objects), manifest.SizeOf(y.objects))
	})
	b.Log(largest.Name)
	c := harness.New(b, sandbox.Options{})
	defer c.Stop()
	var peak float64
	stop := harness.Throughout(b, func() error {
		peak = max(peak, residentMB(strconv.Itoa(c.Controller.PID())))
		return nil
	})
	installWithOLMX(b, c, []benchChart{largest})
	stop()
	_, alone := c.Memory(b)
	b.ReportMetric(max(peak, alone), "peak-MB")
	b.ReportMetric(alone, "controller-peak-MB")
	b.ReportMetric(0, "ns/op")
}

var resident = regexp.MustCompile(`(?s)Name:\s+(\S+).*VmRSS:\s+(\d+)`)

// residentMB returns the memory of the controller and its workers. It needs Linux.
func residentMB(controller string) (sum float64) {
	pids := []string{controller}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%s/task/*/children", controller))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // A thread or a child may have ended since.
		pids = append(pids, strings.Fields(string(children))...)
	}
	for _, pid := range pids {
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		// Until it has become the worker, a child shows the controller's own memory.
		if match := resident.FindSubmatch(status); match != nil && (pid == controller || string(match[1]) == "olmx") {
			kib, _ := strconv.ParseFloat(string(match[2]), 64)
			sum += kib * 1024 / 1e6
		}
	}
	return sum
}
