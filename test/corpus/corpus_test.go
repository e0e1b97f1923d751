// Package corpus takes published bundles through the controller.
package corpus

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var (
	all        = flag.Bool("all", false, "try every bundle, and not just a sample")
	bundlesDir = flag.String("bundles", "", "a directory of bundles (default: the real data's)")

	ctx = context.Background()
)

// sample has small bundles that need more than a plain apply.
var sample = []string{
	"ack-kinesis-controller", "etcd", "eginnovations-operator", "kepler-operator", "aiu-operator", "eventing-kogito", "tagger",
}

const nineFields = `
deploymentConfig:
  env: [{name: CORPUS_STEP, value: %q}]
  envFrom: [{configMapRef: {name: corpus, optional: true}}]
  resources: {requests: {cpu: 10m, memory: 32Mi}, limits: {memory: 512Mi}}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: example.com/corpus, operator: Exists}]
  volumes: [{name: corpus, emptyDir: {}}]
  volumeMounts: [{name: corpus, mountPath: /corpus}]
  affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: a, operator: Exists}]}}]}}
  annotations: {example.com/corpus: "true"}
`

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // They wait much of the time. The command line still wins.
	log.SetLogger(logr.Discard())
	m.Run()
}

type row struct {
	name, version, result string
	objects, warnings     int
	ready                 time.Duration
	notes                 []string
}

func TestCorpus(t *testing.T) {
	dir := *bundlesDir
	if dir == "" {
		dir = fixtures.Path(t, "bundles")
	}
	dirs := slices.DeleteFunc(harness.BundleDirs(t, dir), func(dir string) bool { return !*all && !slices.Contains(sample, filepath.Base(dir)) })
	cluster := harness.New(t, sandbox.Options{Audit: true})
	rows := make([]row, len(dirs))
	t.Cleanup(func() { printTable(rows) })
	var turns turns
	for i, dir := range dirs {
		rows[i].name = filepath.Base(dir)
		t.Run(rows[i].name, func(t *testing.T) {
			t.Parallel()
			rows[i].result = "FAILED"
			b := harness.LoadReal(t, dir)
			defer turns.take(b)()
			if try(t, cluster, b, &rows[i]); !t.Failed() {
				rows[i].result = "ok"
			}
		})
	}
}

func try(t *testing.T, cluster harness.Cluster, b harness.RealBundle, r *row) {
	config := func(step string) harness.Edit { return harness.Config(fmt.Sprintf(nineFields, step) + b.Watch) }
	source := cluster.Bundle(t, os.DirFS(b.Dir))
	started := time.Now()
	ext := cluster.Apply(t, b.Extension, source, config("install"))
	defer func() {
		ext.Delete()
		harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
	}()
	r.notes = awaitReady(t, cluster, ext)
	r.version, r.ready = b.Version, time.Since(started)

	r.warnings = len(ext.Edit(config("change")).Ready().Status.Warnings)
	objects := ext.Objects()
	r.objects = len(objects)
	for name, obj := range objects {
		if obj.GetKind() == manifest.Deployment.Kind {
			text, err := obj.MarshalJSON()
			require.NoError(t, err)
			assert.Contains(t, string(text), `{"name":"CORPUS_STEP","value":"change"}`, name)
		}
	}

	writes := cluster.RecordWrites(t)
	ext.Edit(harness.Annotation("example.com/look", "again"))
	time.Sleep(time.Second)
	for _, write := range writes() {
		own := slices.ContainsFunc(b.Objects, func(obj manifest.Object) bool { return obj.Namespace+write.Namespace == "" && obj.Name == write.Name })
		assert.False(t, own || write.Namespace == ext.Name || write.Namespace == "" && write.Name == ext.Name || slices.Contains(ext.Ledger(), write.Name), "at rest: %s", write)
	}
}

var missingClass = regexp.MustCompile(`no PriorityClass with name (\S+) was found`)

// awaitReady does what the status asks of an admin, where a bare cluster cannot give a bundle what it needs.
func awaitReady(t *testing.T, cluster harness.Cluster, ext harness.Extension) (notes []string) {
	for {
		var message string
		current := ext.Await(func(t *assert.CollectT, current *v1.ClusterExtension) {
			ready := harness.Condition(current, v1.TypeReady)
			message = ready.Message
			unmet := strings.HasPrefix(message, "the bundle requires") && current.Annotations[v1.AnnotationIgnoreRequirements] == ""
			class := missingClass.FindStringSubmatch(message)
			assert.True(t, ready.Status == metav1.ConditionTrue || unmet || class != nil && !slices.Contains(notes, "needs the PriorityClass "+class[1]), message)
		})
		if class := missingClass.FindStringSubmatch(message); class != nil {
			notes = append(notes, "needs the PriorityClass "+class[1])
			require.NoError(t, client.IgnoreAlreadyExists(cluster.Client.Create(ctx,
				harness.Object(t, `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %q}, value: 1}`, class[1]))))
		} else if harness.Condition(current, v1.TypeReady).Status != metav1.ConditionTrue {
			first, _, _ := strings.Cut(strings.TrimPrefix(message, "the bundle "), "\n")
			notes = append(notes, strings.TrimSuffix(first, ";"))
			ext.Edit(harness.Annotation(v1.AnnotationIgnoreRequirements, "true"))
		} else {
			return notes
		}
	}
}

// turns keeps bundles apart that cannot be on one cluster at once.
type turns struct {
	alone   sync.RWMutex
	objects sync.Map // manifest.ID to *sync.Mutex
}

func (ts *turns) take(b harness.RealBundle) (done func()) {
	locks := []sync.Locker{ts.alone.RLocker()}
	if b.Intercepts() {
		locks[0] = &ts.alone
	}
	ids := b.ClusterWide()
	slices.SortFunc(ids, func(a, b manifest.ID) int { return strings.Compare(a.Kind+a.Name, b.Kind+b.Name) })
	for _, id := range ids {
		lock, _ := ts.objects.LoadOrStore(id, &sync.Mutex{})
		locks = append(locks, lock.(sync.Locker))
	}
	for _, lock := range locks {
		lock.Lock()
	}
	return func() {
		for _, lock := range locks {
			lock.Unlock()
		}
	}
}

func printTable(rows []row) {
	rows = slices.DeleteFunc(rows, func(r row) bool { return r.result == "" })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "BUNDLE\tVERSION\tRESULT\tOBJECTS\tWARNINGS\tREADY AFTER\tNOTES")
	var passed int
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%.1fs\t%s\n", r.name, r.version, r.result, r.objects, r.warnings, r.ready.Seconds(), strings.Join(r.notes, "; "))
		if r.result == "ok" {
			passed++
		}
	}
	_ = table.Flush()
	fmt.Printf("%d of %d bundles got ready, took a config change, made no write at rest and left nothing behind\n", passed, len(rows))
}
