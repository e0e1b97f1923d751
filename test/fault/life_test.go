package fault

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/test/harness"
)

// life is an extension's way from its install to its removal, through every kind of change that olmx makes in steps.
type life struct {
	t   *testing.T
	ext harness.Extension
}

type phase struct {
	name  string
	begin func(l life)
	// after runs once the phase is over.
	after func(l life)
}

var phases = []phase{
	{
		name:  "install",
		begin: func(l life) { cluster.Apply(l.t, l.ext.Name, cluster.Bundle(l.t, l.release(1).FS())) },
		after: func(l life) {
			l.ext.ServeWebhooks()
			cluster.Create(l.t, l.widget("v1"), l.gadget("v1"))
		},
	},
	{name: "config change", begin: func(l life) { l.ext.Edit(harness.Config(`deploymentConfig: {env: [{name: A, value: b}]}`)) }},
	{name: "upgrade to a new selector", begin: func(l life) { l.ext.Upgrade(l.release(2)) }},
	{name: "upgrade that drops a stored version", begin: func(l life) { l.ext.Upgrade(l.release(3)) }},
	{name: "switch to a DaemonSet", begin: func(l life) { l.ext.Edit(harness.Config(`workloads: {` + l.ext.Name + `: {workloadKind: DaemonSet}}`)) }},
	{name: "removal", begin: func(l life) { l.ext.StartDeleting() }},
}

func (l life) release(major int) *harness.Operator {
	size, count := harness.Version("v1", "size: {type: integer}"), harness.Version("v2", "count: {type: integer}")
	sameSize := harness.Version("v2", "size: {type: integer}")
	const service = `{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {component: manager}, ports: [{port: 80}]}}`
	if major == 1 {
		return harness.NewOperator(l.ext.Name, "1.0.0").WithWidgets(count, size).WithConversion().
			AddCRD("Gadget", "gadgets", size).AddCRD("Relic", "relics", size).With(`{apiVersion: v1, kind: ConfigMap, metadata: {name: only-old}}`)
	}
	gadgets := []apiextensionsv1.CustomResourceDefinitionVersion{size, sameSize}
	version := "2.0.0"
	if major == 3 {
		gadgets, version = gadgets[1:], "3.0.0"
	}
	o := harness.NewOperator(l.ext.Name, version).WithWidgets(size, count).WithConversion().AddCRD("Gadget", "gadgets", gadgets...).
		WithSelector(map[string]string{"component": "manager"}).WithRules(harness.Rule("secrets")).With(service)
	return o.WithAdmission(o.Group(), "widgets")
}

func (l life) widget(version string) *unstructured.Unstructured {
	return l.release(1).Widget(version, "precious", map[string]any{"size": int64(7)})
}

func (l life) gadget(version string) *unstructured.Unstructured {
	gadget := l.widget(version)
	gadget.SetKind("Gadget")
	return gadget
}

// isOver reports whether the present phase has come to its end.
func (l life) isOver(t require.TestingT) (bool, string) {
	var ext v1.ClusterExtension
	if !cluster.Exists(t, "", l.ext.Name, &ext) {
		return true, ""
	}
	ready := harness.Condition(&ext, v1.TypeReady)
	return ext.DeletionTimestamp == nil && ext.Status.ObservedGeneration == ext.Generation && ready.Status == metav1.ConditionTrue, ready.Message
}

func (l life) awaitEnd() {
	l.t.Helper()
	harness.Eventually(l.t, func(t *assert.CollectT) {
		over, message := l.isOver(t)
		assert.True(t, over, message)
	})
}

// assertDataIsWhole checks the custom resources after the removal, when nothing converts them any more.
func (l life) assertDataIsWhole() {
	harness.Eventually(l.t, func(t *assert.CollectT) {
		assert.Equal(t, map[string]any{"count": int64(7)}, harness.Get(t, cluster, l.ext.Name, "precious", l.widget("v2")).Object["spec"])
		assert.Equal(t, map[string]any{"size": int64(7)}, harness.Get(t, cluster, l.ext.Name, "precious", l.gadget("v2")).Object["spec"])
	})
}

// chance matches what differs between two equal runs: hashes, keys and addresses.
var chance = regexp.MustCompile(`[0-9a-f]{8,}|"LS0t[^"]*"|127\.100\.\d+\.\d+`)

// state describes all that the extension has on the cluster, in words that do not depend on its name.
func (l life) state(t require.TestingT) (state []string) {
	add := func(values ...any) {
		text, err := json.Marshal(values)
		require.NoError(t, err)
		state = append(state, chance.ReplaceAllString(strings.ReplaceAll(string(text), l.ext.Name, "NAME"), "…"))
	}
	for name, obj := range l.ext.Objects(harness.FromCache()) {
		stored, _, _ := unstructured.NestedStringSlice(obj.Object, "status", "storedVersions")
		labels := obj.GetLabels()
		// Which binding has the marker depends on the hashes in their names.
		if _, marked := labels[live.MarkerLabel]; marked {
			delete(labels, live.MarkerLabel)
			add("marker", obj.GetKind())
		}
		delete(obj.Object, "metadata")
		delete(obj.Object, "status")
		add(name, labels, obj.Object, stored)
	}
	var sets appsv1.ReplicaSetList
	require.NoError(t, cluster.Client.List(ctx, &sets, client.InNamespace(l.ext.Name)))
	for _, set := range sets.Items {
		add("ReplicaSet", metav1.GetControllerOf(&set) != nil, set.Spec.Replicas)
	}
	add("pods", len(l.ext.Pods()), "ledger", len(l.ext.Ledger()))

	server, err := kube.New(cluster.Config)
	require.NoError(t, err)
	history, err := ledger.New(server, install.DefaultNamespace).Revisions(ctx, l.ext.Name)
	require.NoError(t, err)
	for _, rev := range history {
		add("revision", rev.Number, rev.State, rev.Bundle.Version, rev.State == release.Deployed && len(rev.Stale) > 0)
	}
	slices.Sort(state)
	return state
}
