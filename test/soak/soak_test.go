// Package soak disturbs a cluster of extensions at random, and then checks that all has come right.
package soak

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var (
	duration = flag.Duration("for", 12*time.Second, "how long to disturb the cluster")
	seed     = flag.Uint64("seed", 1, "the seed of the disturbances")

	ctx = context.Background()
)

const (
	operators = 6
	releases  = 8
)

func release(name string, minor int) *harness.Operator {
	return harness.NewOperator(name, fmt.Sprintf("1.%d.0", minor)).
		WithSelector(map[string]string{"app": name, "era": fmt.Sprint(minor / 3)}).WithService().
		With(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: only-in-%d}}`, minor))
}

// subject is an extension, and what was last asked of it.
type subject struct {
	harness.Extension
	minor, step int
	daemon      bool
	deleted     bool
}

func (s *subject) spec() []harness.Edit {
	config := fmt.Sprintf(`
rolloutOnChange: {enabled: true}
deploymentConfig: {annotations: {step: "%d"}, envFrom: [{secretRef: {name: secret-%d, optional: true}}]}`, s.step, s.step%3)
	if s.daemon {
		config += "\nworkloads: {" + s.Name + ": {workloadKind: DaemonSet}}"
	}
	return []harness.Edit{harness.Package(s.Name, fmt.Sprintf("1.%d.0", s.minor)), harness.Config(config)}
}

type soak struct {
	t        *testing.T
	cluster  harness.Cluster
	random   *rand.Rand
	subjects []*subject
	counts   map[string]int
}

func TestSoak(t *testing.T) {
	log.SetLogger(logr.Discard())
	s := soak{t: t, cluster: harness.New(t, sandbox.Options{}), random: rand.New(rand.NewPCG(*seed, 0)), counts: map[string]int{}}
	s.setUp()

	// Without kills at first, since a new process would hide a leak.
	s.disturb(*duration/6, false)
	goroutines, heap := s.converge()
	s.disturb(*duration/3, false)
	goroutinesAfter, heapAfter := s.converge()
	t.Logf("goroutines: %.0f, then %.0f; live heap: %.1f MB, then %.1f MB", goroutines, goroutinesAfter, heap/1e6, heapAfter/1e6)
	assert.Less(t, goroutinesAfter, goroutines+25)

	s.disturb(*duration/4, true)
	require.NoError(t, s.cluster.RestartAPIServer(ctx))
	s.disturb(*duration/4, true)
	s.converge()
	t.Log(s.counts)

	for _, subject := range s.subjects {
		subject.Edit(harness.Policy(v1.DeletionPolicyDelete)).StartDeleting()
	}
	for _, subject := range s.subjects {
		subject.Gone()
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Empty(t, subject.Remains())
			assert.Empty(t, subject.Pods())
		})
	}
}

func (s *soak) setUp() {
	var bundles []fs.FS
	for i := range operators {
		name := fmt.Sprint("soak-", i)
		s.subjects = append(s.subjects, &subject{Extension: s.cluster.Extension(s.t, name), daemon: i == 0})
		for minor := range releases {
			bundles = append(bundles, release(name, minor).FS())
		}
	}
	s.cluster.Publish(s.t, "soak", bundles...)
	// This one never gets ready, and must hold no other up.
	s.cluster.Apply(s.t, "stuck", s.cluster.Bundle(s.t, harness.NewOperator("stuck", "1.0.0").Broken().FS()))
	for _, subject := range s.subjects {
		s.cluster.Apply(s.t, subject.Name, subject.spec()...)
	}
	var creating sync.WaitGroup
	for _, subject := range s.subjects {
		subject.Ready()
		creating.Go(func() {
			s.cluster.Create(s.t, release(subject.Name, 0).Widget("v1", "precious", map[string]any{"size": int64(7)}))
		})
	}
	creating.Wait()
}

func (s *soak) disturb(span time.Duration, outages bool) {
	var registryDown bool
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Duration(s.random.IntN(200)) * time.Millisecond) {
		switch roll := s.random.IntN(100); {
		case outages && roll < 6:
			s.counts["kills"]++
			s.cluster.Controller.Kill()
		case outages && roll < 12 && registryDown:
			require.NoError(s.t, s.cluster.StartRegistry())
			registryDown = false
		case outages && roll < 12:
			s.counts["registry outages"]++
			s.cluster.StopRegistry()
			registryDown = true
		default:
			s.change(s.subjects[s.random.IntN(operators)])
		}
	}
	if registryDown {
		require.NoError(s.t, s.cluster.StartRegistry())
	}
}

func (s *soak) change(subject *subject) {
	switch roll := s.random.IntN(100); {
	case subject.deleted:
		if !s.cluster.Exists(s.t, "", subject.Name, &v1.ClusterExtension{}) {
			s.recreate(subject)
		}
		return
	case roll < 10:
		s.counts["deletions"]++
		subject.StartDeleting()
		subject.deleted = true
		return
	case roll < 20:
		s.counts["deleted workloads"]++
		require.NoError(s.t, s.cluster.Client.DeleteAllOf(ctx, &appsv1.Deployment{}, client.InNamespace(subject.Name)))
		return
	case roll < 45 && subject.minor < releases-1:
		s.counts["upgrades"]++
		subject.minor++
	case roll < 55:
		s.counts["switches of kind"]++
		subject.daemon = !subject.daemon
	default:
		s.counts["config changes"]++
		subject.step++
	}
	subject.Edit(subject.spec()...)
}

func (s *soak) recreate(subject *subject) {
	subject.deleted, subject.minor = false, 0
	s.cluster.Apply(s.t, subject.Name, subject.spec()...)
}

// converge checks that each extension has become just what was asked, and returns the controller's size at rest.
func (s *soak) converge() (goroutines, heap float64) {
	for _, subject := range s.subjects {
		if subject.deleted {
			subject.Gone()
			s.recreate(subject)
		}
	}
	for _, subject := range s.subjects {
		subject.Runs(fmt.Sprintf("1.%d.0", subject.minor))
		harness.Eventually(s.t, func(t *assert.CollectT) { s.assertConverged(t, subject) })
	}
	time.Sleep(time.Second)
	metrics := s.cluster.Metrics(s.t)
	return metrics["go_goroutines"], metrics["go_gc_heap_live_bytes"]
}

func (s *soak) assertConverged(t *assert.CollectT, subject *subject) {
	kind, pods := "Deployment", 1
	if subject.daemon {
		kind, pods = "DaemonSet", 3
	}
	objects := subject.Objects()
	const installed = 7 // A CRD, an account, a role, its binding, a Service, a ConfigMap and a workload.
	assert.Len(t, objects, installed)
	assert.Contains(t, objects, fmt.Sprintf("ConfigMap %s/only-in-%d", subject.Name, subject.minor))
	workload := objects[kind+" "+subject.Name+"/"+subject.Name]
	require.NotNil(t, workload, subject.Name)
	assert.Equal(t, fmt.Sprint(subject.step), workload.GetAnnotations()["step"])
	var all corev1.PodList
	require.NoError(t, s.cluster.Client.List(ctx, &all, client.InNamespace(subject.Name)))
	var ready []string
	for _, pod := range all.Items {
		if harness.PodIsReady(&pod) {
			ready = append(ready, fmt.Sprint(pod.Name, " ", pod.Labels, " of ", pod.OwnerReferences))
		}
	}
	assert.Len(t, ready, pods)

	var sets appsv1.ReplicaSetList
	require.NoError(t, s.cluster.Client.List(ctx, &sets, client.InNamespace(subject.Name)))
	for _, set := range sets.Items {
		assert.NotNil(t, metav1.GetControllerOf(&set), "%s is left over", set.Name)
	}
	widget := harness.Get(t, s.cluster, subject.Name, "precious", release(subject.Name, 0).Widget("v1", "precious", nil))
	assert.Equal(t, map[string]any{"size": int64(7)}, widget.Object["spec"])
}
