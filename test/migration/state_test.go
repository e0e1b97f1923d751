package migration

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/test/harness"
)

var (
	namespacedKinds = []string{
		"Subscription", "InstallPlan", csvKind, "OperatorCondition", "Deployment", "Service", "ServiceAccount", "Secret", "ConfigMap", "Role", "RoleBinding",
	}
	clusterKinds = append([]string{"Operator", "ClusterExtension", "ClusterRole", "ClusterRoleBinding"}, webhookKinds...)
)

// all returns the fixture's objects, whoever has made them.
func (f *fixture) all(t require.TestingT) (objects []object) {
	for _, kind := range namespacedKinds {
		objects = append(objects, list(t, kind, client.InNamespace(f.Namespace))...)
	}
	for _, namespace := range f.Targets {
		for _, kind := range []string{csvKind, "Role", "RoleBinding"} {
			objects = append(objects, list(t, kind, client.InNamespace(namespace))...)
		}
	}
	for _, kind := range clusterKinds {
		objects = append(objects, slices.DeleteFunc(list(t, kind), func(obj object) bool { return !strings.Contains(obj.GetName(), f.Name) })...)
	}
	for _, crd := range f.CRDs {
		objects = append(objects, *get(t, "CustomResourceDefinition", "", crd.Name))
	}
	return objects
}

// versions changes with every write to the fixture's objects.
func (f *fixture) versions() map[string]string {
	versions := map[string]string{}
	for _, obj := range f.all(f.t) {
		versions[idOf(&obj)] = obj.GetResourceVersion()
	}
	return versions
}

// Each takeover has a CA of its own, beside the inherited one.
var ownCA = regexp.MustCompile(`"(caBundle|ca\.crt|olmCAKey|olmx\.dev/applied)":"[^"]*"`)

// state is what two clusters in the same state agree on. It leaves out what OLMv0 makes again by itself.
func (f *fixture) state(t require.TestingT) map[string]string {
	state, uids := map[string]string{}, map[string]string{}
	objects := f.all(t)
	for _, obj := range objects {
		uids[string(obj.GetUID())] = idOf(&obj)
	}
	for _, obj := range objects {
		if kind := obj.GetKind(); kind == "InstallPlan" || kind == "Operator" || text(&obj, "status", "reason") == "Copied" {
			continue
		}
		var owners []string
		for _, owner := range obj.GetOwnerReferences() {
			owners = append(owners, owner.Name+" is "+uids[string(owner.UID)])
		}
		obj.Object["status"] = text(&obj, "status", "installedCSV") + text(&obj, "status", "phase") + text(&obj, "status", "reason")
		id := idOf(&obj)
		obj.Object["metadata"] = []any{obj.GetLabels(), obj.GetAnnotations(), owners, obj.GetDeletionTimestamp()}
		data, err := json.Marshal(obj.Object)
		require.NoError(t, err)
		if state[id] = string(data); strings.Contains(state[id], "olmx.dev/applied") {
			state[id] = ownCA.ReplaceAllString(state[id], "$1")
		}
	}
	return state
}

func (f *fixture) assertState(t testing.TB, want map[string]string, when string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		got := f.state(t)
		for id := range want {
			assert.Equal(t, want[id], got[id], "%s, %s", id, when)
			delete(got, id)
		}
		assert.Empty(t, got, when)
	})
}

// leftovers lists the objects that are OLMv0's, or that bear one of its marks.
func leftovers(objects []object) (found []string) {
	for _, obj := range objects {
		var marks []string
		if obj.GroupVersionKind().Group == "operators.coreos.com" && obj.GetAnnotations()["olmx.dev/applied"] == "" {
			marks = append(marks, "its kind")
		}
		for key := range obj.GetLabels() {
			if strings.HasPrefix(key, "operators.coreos.com/") || strings.HasPrefix(key, "olm.") && !strings.HasPrefix(key, "olm.operatorframework.io/") &&
				key != "olm.webhook-description-generate-name" {
				marks = append(marks, key)
			}
		}
		for key := range obj.GetAnnotations() {
			if key == "olmcahash" || strings.Contains(key, "installed-alongside") {
				marks = append(marks, key)
			}
		}
		for _, owner := range obj.GetOwnerReferences() {
			if strings.HasPrefix(owner.APIVersion, "operators.coreos.com/") {
				marks = append(marks, owner.Kind)
			}
		}
		if len(marks) > 0 {
			found = append(found, idOf(&obj)+": "+strings.Join(marks, ", "))
		}
	}
	return found
}
