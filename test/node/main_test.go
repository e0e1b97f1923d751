// Package node runs olmx in pods, and operators whose containers run: on the sandbox's real node, or on the cluster
// that "make test-cluster" names.
//
// The tests share the cluster. Those that taint its nodes, stop the registry or replace olmx are not parallel, and so
// have it to themselves. An uninstall takes every catalog away, so a test publishes its own.
package node

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var (
	kubeconfig   = flag.String("cluster", "", "the kubeconfig of a cluster to test on, in place of the sandbox")
	registry     = flag.String("registry", "", "a registry that this machine can push to, and that cluster pull from")
	installFlags = flag.String("install-flags", "", `further flags for "olmx install"`)

	cluster harness.Cluster
	ctx     = context.Background()
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // They mostly wait. The command line still wins.
	flag.Parse()
	sandbox.ExitIfShort()
	log.SetLogger(logr.Discard())
	started, err := sandbox.Start(ctx, sandbox.Options{
		Node: *kubeconfig == "", Kubeconfig: *kubeconfig, Registry: *registry, InstallFlags: strings.Fields(*installFlags),
	})
	if errors.Is(err, sandbox.ErrNoNode) && os.Getenv("CI") == "" {
		fmt.Println("skipped:", err)
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer started.Stop()
	cluster = harness.Cluster{Sandbox: started}
	m.Run()
}

// unique returns a name for an operator, its extension and its namespace. All of that is removed when the test ends.
func unique(t *testing.T, prefix string) string {
	name := prefix + "-" + strings.ToLower(rand.Text()[:5])
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(cluster.Kubectl(t, "get", "pods,events", "-n", name), cluster.Kubectl(t, "logs", "-n", "olmx-system", "-l", "app.kubernetes.io/name=olmx", "--ignore-errors"))
		}
		if cluster.Exists(t, "", name, &v1.ClusterExtension{}) {
			cluster.Extension(t, name).Edit(harness.Policy(v1.DeletionPolicyDelete)).Delete()
		}
		assert.NoError(t, client.IgnoreNotFound(cluster.Client.Delete(ctx, namespace(name))))
	})
	return name
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func olmx(t *testing.T, args ...string) string {
	t.Helper()
	out, code := cluster.OLMX(t, "", args...)
	require.Zero(t, code, out)
	return out
}

func widget(t require.TestingT, o *harness.Operator, version, name string) *unstructured.Unstructured {
	return harness.Get(t, cluster, o.Name, name, o.Widget(version, name, nil))
}

func widgetCRD(t require.TestingT, o *harness.Operator) *apiextensionsv1.CustomResourceDefinition {
	return harness.Get(t, cluster, "", "widgets."+o.Group(), &apiextensionsv1.CustomResourceDefinition{})
}

// awaitAnnotation waits until the running operator has written something on a widget.
func awaitAnnotation(t *testing.T, o *harness.Operator, name, key, value string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, value, widget(t, o, "v1", name).GetAnnotations()[key]) })
}

// createAnswered creates a widget, and waits until it has the operator's answer and finalizer.
func createAnswered(t *testing.T, o *harness.Operator, name string) {
	t.Helper()
	cluster.Create(t, o.Widget("v1", name, map[string]any{"size": 7}))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, widget(t, o, "v1", name).GetFinalizers(), harness.SampleFinalizer)
	})
}

// admits calls the operator's webhooks, and stores nothing.
func admits(o *harness.Operator) error {
	return cluster.Client.Create(ctx, o.Widget("v1", "dry", map[string]any{"size": 1}), client.DryRunAll)
}

// podsOf lists the pods of a namespace, those that are stopping too.
func podsOf(t require.TestingT, namespace string) []corev1.Pod {
	var pods corev1.PodList
	require.NoError(t, cluster.Client.List(ctx, &pods, client.InNamespace(namespace)))
	return pods.Items
}

// replacesPods makes a change, and waits until none of the namespace's present pods is left.
func replacesPods(t *testing.T, namespace string, change func()) {
	t.Helper()
	var old []types.UID
	for _, pod := range podsOf(t, namespace) {
		old = append(old, pod.UID)
	}
	require.NotEmpty(t, old)
	change()
	harness.Eventually(t, func(t *assert.CollectT) {
		for _, pod := range podsOf(t, namespace) {
			assert.NotContains(t, old, pod.UID, "%s is still there", pod.Name)
		}
	})
}
