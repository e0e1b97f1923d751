// Package bench measures the controller on the sandbox. Each benchmark is one run: use -benchtime 1x.
package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var (
	rest     = flag.Duration("rest", time.Minute, "how long to watch for writes at rest")
	profiles = flag.String("profiles", "", "a directory for the controller's profiles of the install and the config changes")

	ctx = context.Background()
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	m.Run()
}

// fifty returns the first fifty real bundles, in an order, that can run side by side on a bare cluster.
func fifty(b *testing.B, order func([]string)) (chosen []harness.RealBundle, deployments int) {
	taken := map[manifest.ID]bool{}
	dirs := harness.BundleDirs(b, fixtures.Path(b, "bundles"))
	order(dirs)
	for _, dir := range dirs {
		candidate := harness.LoadReal(b, dir)
		needsClass := slices.ContainsFunc(candidate.Objects, func(obj manifest.Object) bool {
			class := obj.Get("spec.template.spec.priorityClassName").Str
			return class != "" && !strings.HasPrefix(class, "system-")
		})
		if needsClass || candidate.Intercepts() || slices.ContainsFunc(candidate.ClusterWide(), func(id manifest.ID) bool { return taken[id] }) {
			continue
		}
		for _, id := range candidate.ClusterWide() {
			taken[id] = true
		}
		deployments += len(candidate.Deployments())
		if chosen = append(chosen, candidate); len(chosen) == 50 {
			return chosen, deployments
		}
	}
	b.Fatalf("only %d bundles fit", len(chosen))
	return nil, 0
}

func BenchmarkFiftyOperators(b *testing.B) {
	b.Run("first", func(b *testing.B) { benchmarkFifty(b, slices.Sort) })
	b.Run("last", func(b *testing.B) { benchmarkFifty(b, slices.Reverse) })
}

func benchmarkFifty(b *testing.B, order func([]string)) {
	operators, deployments := fifty(b, order)
	floor, floorRequests := applyWithKubectl(b, operators, deployments)

	profiler := newProfiler(b)
	cluster := harness.New(b, sandbox.Options{Audit: true, ControllerArgs: profiler.flags()})
	cluster.ServeCatalog(b, "real", os.DirFS(fixtures.Path(b, "catalog")))
	var (
		manifests [][]byte
		names     []string
	)
	for _, operator := range operators {
		data, err := json.Marshal(harness.Manifest(operator.Extension, cluster.Bundle(b, os.DirFS(operator.Dir)),
			harness.Config(operator.Watch), harness.Annotation(v1.AnnotationIgnoreRequirements, "true")))
		require.NoError(b, err)
		manifests, names = append(manifests, data), append(names, operator.Extension)
	}
	writes := cluster.RecordWrites(b)
	requests := countRequests(b, cluster)
	profiler.start("install", floor)
	serverCPU, controllerCPU := cpuSince(b, cluster.APIServerPID()), cpuSince(b, cluster.Controller.PID())
	took := timeUntilAvailable(b, cluster, manifests, deployments)
	b.ReportMetric(serverCPU(), "server-cpu-s")
	b.ReportMetric(controllerCPU(), "olmx-cpu-s")
	cluster.AwaitReconciled(b, names...)
	b.ReportMetric(requests()/floorRequests, "x-floor-requests")
	b.ReportMetric(floor.Seconds(), "floor-s")
	b.ReportMetric(took.Seconds(), "install-s")
	b.ReportMetric(took.Seconds()/floor.Seconds(), "x-floor")
	b.ReportMetric(float64(len(withoutDryRuns(writes()))), "install-writes")

	profiler.start("changes", 5*time.Second)
	measureConfigChanges(b, cluster, operators)
	_, peak := cluster.Memory(b)
	b.ReportMetric(peak, "peak-MB")

	time.Sleep(time.Second) // Events are written in the background.
	writes = cluster.RecordWrites(b)
	time.Sleep(*rest)
	b.ReportMetric(float64(len(writes())), "writes-at-rest")

	writes = cluster.RecordWrites(b)
	cluster.Controller.Stop()
	require.NoError(b, cluster.Controller.Start(ctx))
	cluster.AwaitReconciled(b, names...)
	time.Sleep(5 * time.Second)
	b.ReportMetric(float64(len(writes())), "writes-on-restart")
	for _, write := range writes() {
		b.Log(write)
	}
	b.ReportMetric(0, "ns/op")
}

func withoutDryRuns(writes []sandbox.Write) []sandbox.Write {
	return slices.DeleteFunc(writes, func(w sandbox.Write) bool { return w.DryRun })
}

// applyWithKubectl is the floor: the rendered objects, as JSON, in one "kubectl apply --server-side" on a cluster of its own.
func applyWithKubectl(b *testing.B, operators []harness.RealBundle, deployments int) (_ time.Duration, requests float64) {
	cluster := harness.New(b, sandbox.Options{NoController: true, Audit: true})
	defer cluster.Stop()
	var manifests [][]byte
	for _, operator := range operators {
		manifests = append(manifests, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": %q}}`, operator.Extension))
		for _, obj := range operator.Objects {
			if kind, _ := bundle.KindOf(obj.GroupKind()); kind.Type != nil || obj.Is(manifest.CRD) {
				manifests = append(manifests, obj.JSON())
			}
		}
	}
	count, serverCPU := countRequests(b, cluster), cpuSince(b, cluster.APIServerPID())
	took := timeUntilAvailable(b, cluster, manifests, deployments)
	b.ReportMetric(serverCPU(), "floor-server-cpu-s")
	return took, count()
}

var (
	resourceRequests = regexp.MustCompile(`(?m)^apiserver_request_total\{.*,resource="([^"]*)".*subresource="([^"]*)",verb="(\w+)".*\} (\S+)$`)
	// Flow control also sees the discovery of custom resources, which apiserver_request_total leaves out.
	allRequests = regexp.MustCompile(`(?m)^apiserver_flowcontrol_dispatched_requests_total\{.*\} (\S+)$`)
)

// countRequests returns a function that counts the requests of all clients since this call. With -v it lists the commonest.
func countRequests(b *testing.B, cluster harness.Cluster) func() float64 {
	number := func(text string) float64 {
		count, err := strconv.ParseFloat(text, 64)
		require.NoError(b, err)
		return count
	}
	read := func() (total float64, byKind map[string]float64) {
		metrics, byKind := cluster.Kubectl(b, "get", "--raw", "/metrics"), map[string]float64{}
		for _, match := range allRequests.FindAllStringSubmatch(metrics, -1) {
			total += number(match[1])
		}
		for _, match := range resourceRequests.FindAllStringSubmatch(metrics, -1) {
			byKind[match[3]+" "+match[1]+match[2]] += number(match[4])
		}
		return total, byKind
	}
	totalBefore, before := read()
	return func() float64 {
		total, after := read()
		unlisted := total - totalBefore
		var common []string
		for kind, count := range after {
			if unlisted -= count - before[kind]; count-before[kind] >= 40 {
				common = append(common, fmt.Sprintf("%4.0f %s", count-before[kind], kind))
			}
		}
		if slices.Sort(common); testing.Verbose() {
			b.Logf("%.0f requests, %.0f of them for discovery and watches: %s", total-totalBefore, unlisted, strings.Join(common, ", "))
		}
		return total - totalBefore
	}
}

func timeUntilAvailable(b *testing.B, cluster harness.Cluster, manifests [][]byte, deployments int) time.Duration {
	file := filepath.Join(b.TempDir(), "manifests.json")
	require.NoError(b, os.WriteFile(file, bytes.Join(manifests, []byte("\n")), 0o600))
	available := map[string]bool{}
	done := watchDeployments(b, cluster, func(d *appsv1.Deployment) bool {
		if d.Status.ObservedGeneration == d.Generation && d.Status.AvailableReplicas == *d.Spec.Replicas {
			available[d.Namespace+"/"+d.Name] = true
		}
		return len(available) == deployments
	})
	started := time.Now()
	cluster.Kubectl(b, "apply", "--server-side", "--validate=false", "-f", file)
	return done().Sub(started)
}

// watchDeployments watches from now on. The returned function waits until enough says so, and tells when that was.
func watchDeployments(b *testing.B, cluster harness.Cluster, enough func(*appsv1.Deployment) bool) func() time.Time {
	all := cluster.Clientset.AppsV1().Deployments("")
	now, err := all.List(ctx, metav1.ListOptions{Limit: 1})
	require.NoError(b, err)
	watcher, err := all.Watch(ctx, metav1.ListOptions{ResourceVersion: now.ResourceVersion, TimeoutSeconds: new(int64(600))})
	require.NoError(b, err)
	at := make(chan time.Time, 1)
	go func() {
		defer close(at)
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			if deployment, ok := event.Object.(*appsv1.Deployment); ok && event.Type != watch.Deleted && enough(deployment) {
				at <- time.Now()
				return
			}
		}
	}()
	return func() time.Time {
		when, ok := <-at
		require.True(b, ok, "the watch ended first")
		return when
	}
}

// measureConfigChanges changes each operator's config in turn.
func measureConfigChanges(b *testing.B, cluster harness.Cluster, operators []harness.RealBundle) {
	var latencies []time.Duration
	var workloads int
	writes := cluster.RecordWrites(b)
	for _, operator := range operators {
		handle := cluster.Extension(b, operator.Extension)
		ext := handle.Get()
		harness.Config("deploymentConfig: {annotations: {example.com/changed: \"true\"}}\n" + operator.Watch)(ext)
		updated := watchDeployments(b, cluster, func(d *appsv1.Deployment) bool {
			return d.Namespace == operator.Extension && d.Annotations["example.com/changed"] != ""
		})
		started := time.Now()
		require.NoError(b, cluster.Client.Update(ctx, ext))
		latencies = append(latencies, updated().Sub(started))
		workloads += len(operator.Deployments())
		handle.Ready()
	}
	b.ReportMetric(milliseconds(median(latencies)), "change-median-ms")
	b.ReportMetric(milliseconds(slices.Max(latencies)), "change-max-ms")
	toWorkloads := slices.DeleteFunc(withoutDryRuns(writes()), func(w sandbox.Write) bool { return w.Resource != "deployments" })
	b.ReportMetric(float64(len(toWorkloads))/float64(workloads), "writes/workload")
}
