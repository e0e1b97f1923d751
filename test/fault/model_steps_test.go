package fault

import (
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/test/harness"
)

// steps are what admins, publishers and bad luck do to an extension.
var steps = map[string]struct {
	weight int
	do     func(m *model, choice int)
}{
	"publish": {7, func(m *model, choice int) { m.publish(m.published + 1 + choice%2) }},
	"configure": {2, func(m *model, choice int) {
		m.edit(harness.Config(fmt.Sprintf(`deploymentConfig: {env: [{name: STEP, value: "%d"}]}`, m.taken)))
	}},
	"roll back": {3, func(m *model, choice int) {
		m.mayGoBack = true
		m.edit(harness.Package(m.ext.Name, fmt.Sprintf("1.%d.0", max(0, m.healthy-choice%2))))
	}},
	"unpin and approve": {2, func(m *model, _ int) {
		m.approved = m.published - 1
		m.edit(harness.Package(m.ext.Name, ""), harness.Annotation(v1.AnnotationApproved, fmt.Sprintf("1.%d.0", m.approved)))
	}},
	"pause or go on": {1, func(m *model, _ int) {
		m.edit(harness.Annotation(v1.AnnotationPaused, fmt.Sprint(!m.isPaused())))
	}},
	"pass the deadline": {1, func(m *model, _ int) { m.clock.set(m.ext, time.Duration(m.clock.shift.Load())+11*time.Minute) }},
	"add a widget":      {2, (*model).addWidget},
	"add a key":         {1, (*model).addKey},
	"crash or recover": {3, func(m *model, _ int) {
		if m.crashed {
			m.recoverPods()
		} else {
			m.crashed = true
			m.ext.Crash()
		}
	}},
	"remove and install": {3, func(m *model, choice int) {
		policy := []v1.DeletionPolicy{v1.DeletionPolicyKeepData, v1.DeletionPolicyOrphan, v1.DeletionPolicyDelete}[choice%3]
		m.remove(policy, choice >= 9)
		m.create()
	}},
	"delete the namespace": {1, func(m *model, _ int) {
		require.NoError(m.t, client.IgnoreNotFound(cluster.Client.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.ext.Name}})))
		m.userKey = ""
	}},
	"delete olmx's Secrets": {2, (*model).deleteSecrets},
	"restore a backup":      {2, (*model).restore},
	"kill the controller":   {3, func(m *model, choice int) { m.restart(int64(1 + choice)) }},
	"lose requests":         {3, func(m *model, _ int) { m.network.failFor(80) }},
}

func (m *model) widget(version, name string) *unstructured.Unstructured {
	field := map[string]string{"v1": "size", "v2": "count"}[version]
	widget := harness.NewOperator(m.ext.Name, "1.0.0").Widget(version, name, map[string]any{field: int64(7)})
	widget.SetNamespace(m.dataNamespace())
	return widget
}

// addWidget may fail, as it would for a user while the operator is down.
func (m *model) addWidget(choice int) {
	for _, version := range []string{"v1", "v2"}[choice%2:] {
		widget := m.widget(version, fmt.Sprint("w", m.taken))
		if choice%3 == 2 {
			widget.SetFinalizers([]string{"example.com/cleanup"})
		}
		if cluster.Client.Create(ctx, widget, client.FieldValidation("Strict")) == nil {
			m.widgets = append(m.widgets, widget.GetName())
			return
		}
	}
}

func (m *model) addKey(int) {
	name := fmt.Sprint("only-", max(m.healthy, 0))
	patched, err := cluster.Clientset.CoreV1().ConfigMaps(m.ext.Name).Patch(ctx, name, types.MergePatchType, []byte(`{"data":{"mine":"x"}}`), metav1.PatchOptions{})
	var namespace corev1.Namespace
	if err == nil && cluster.Exists(m.t, "", patched.Namespace, &namespace) && namespace.DeletionTimestamp == nil {
		m.userKey = name
	}
}

func (m *model) recoverPods() {
	if m.crashed {
		require.NoError(m.t, cluster.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(m.ext.Name)))
	}
	m.crashed = false
}

func (m *model) deleteSecrets(choice int) {
	m.unaccounted = m.unaccounted || m.fresh
	for i, name := range m.ext.Ledger() {
		if choice%2 == 0 || (i+choice/2)%2 == 0 {
			require.NoError(m.t, client.IgnoreNotFound(cluster.Client.Delete(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: install.DefaultNamespace, Name: name}})))
		}
	}
}

// restore leaves the cluster as a restore would: a new ClusterExtension without a status, and objects without managedFields.
func (m *model) restore(choice int) {
	m.controller.stop()
	m.restored = true
	require.NoError(m.t, cluster.Client.Delete(ctx, m.spec.DeepCopy()))
	require.NoError(m.t, client.IgnoreNotFound(cluster.Client.Patch(ctx, m.spec.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
	for _, obj := range m.ext.Objects() {
		// The operator's webhook may refuse it.
		_ = cluster.Client.Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"managedFields":[{}]}}`)))
	}
	if choice%2 == 0 {
		m.deleteSecrets(0)
	}
	m.create()
	m.restart(unlimited)
}

// remove deletes the extension, and takes each way out that its status names.
func (m *model) remove(policy v1.DeletionPolicy, orphanDependents bool) {
	m.edit(harness.Annotation(v1.AnnotationPaused, "false"), harness.Policy(policy))
	m.settle() // So that it has its finalizer, and has adopted what there is.
	m.check(true)
	propagation := metav1.DeletePropagationBackground
	if orphanDependents {
		propagation, policy = metav1.DeletePropagationOrphan, v1.DeletionPolicyOrphan
	}
	var namespace corev1.Namespace
	mustStay := policy == v1.DeletionPolicyOrphan && cluster.Exists(m.t, m.ext.Name, m.ext.Name, &appsv1.Deployment{}) &&
		cluster.Exists(m.t, "", m.ext.Name, &namespace) && namespace.DeletionTimestamp == nil
	recorded := len(m.ext.Get().Status.History) > 0
	require.NoError(m.t, cluster.Client.Delete(ctx, m.spec.DeepCopy(), client.PropagationPolicy(propagation)))
	m.await(func(t *assert.CollectT) {
		var ext v1.ClusterExtension
		if !cluster.Exists(t, "", m.ext.Name, &ext) {
			return
		}
		message := harness.Condition(&ext, v1.TypeProgressing).Message
		if command := strings.Fields(message[strings.Index(message, "kubectl patch widgets.")+1:]); strings.Contains(message, "kubectl patch widgets.") {
			widget := m.widget(strings.Split(command[2], ".")[1], command[5])
			_ = cluster.Client.Patch(ctx, widget, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))) // It is tried again.
		} else if strings.Contains(message, "set deletionPolicy to Orphan (everything stays)") {
			policy = v1.DeletionPolicyOrphan
			_ = cluster.Client.Patch(ctx, &ext, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"deletionPolicy":"Orphan"}}`)))
		}
		assert.Fail(t, "the removal does not end", message)
	})
	require.True(m.t, !mustStay || cluster.Exists(m.t, m.ext.Name, m.ext.Name, &appsv1.Deployment{}), "an orphaned operator has gone")
	m.versions.drain(m)
	m.orphaned = m.orphaned || policy == v1.DeletionPolicyOrphan
	switch {
	case policy == v1.DeletionPolicyOrphan || !recorded:
		m.unaccounted = m.unaccounted || m.fresh
	case policy == v1.DeletionPolicyDelete:
		m.widgets, m.userKey, m.healthy = nil, "", -1
		fallthrough
	default:
		m.fresh, m.crashed = true, false
	}
}
