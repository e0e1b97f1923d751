// Package migration takes operators over on a real control plane, from a stand-in for OLMv0 that punishes a wrong order.
//
// The tests share one cluster. Those that use --all, or whose webhooks hold up other pods, are not parallel.
package migration

import (
	"context"
	"flag"
	"testing"

	"github.com/operator-framework/api/crds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var (
	cluster harness.Cluster
	ctx     = context.Background()
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // They mostly wait. The command line still wins.
	_ = flag.Set("rapid.seed", "1")
	opts := sandbox.Options{Audit: true}
	for _, crd := range []*apiextensionsv1.CustomResourceDefinition{
		crds.CatalogSource(), crds.ClusterServiceVersion(), crds.InstallPlan(), crds.Operator(),
		crds.OperatorCondition(), crds.OperatorGroup(), crds.Subscription(),
	} {
		obj, err := manifest.From(crd)
		if err != nil {
			panic(err)
		}
		obj.APIVersion, obj.Kind = apiextensionsv1.SchemeGroupVersion.String(), manifest.CRD.Kind
		opts.CRDs = append(opts.CRDs, obj)
	}
	harness.Main(m, &cluster, opts)
}

type object = unstructured.Unstructured

const (
	csvKind      = "ClusterServiceVersion"
	frozenReason = "InstallComponentFailedNoRetry"
)

var (
	rbacKinds    = []string{"ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"}
	webhookKinds = []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
)

func kindOf(kind string) schema.GroupVersionKind {
	version := "v1"
	switch kind {
	case csvKind, "Subscription", "InstallPlan", "CatalogSource":
		version = "operators.coreos.com/v1alpha1"
	case "OperatorGroup", "Operator":
		version = "operators.coreos.com/v1"
	case "OperatorCondition":
		version = "operators.coreos.com/v2"
	case "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding":
		version = "rbac.authorization.k8s.io/v1"
	case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		version = "admissionregistration.k8s.io/v1"
	case "Deployment", "ReplicaSet":
		version = "apps/v1"
	case "CustomResourceDefinition":
		version = "apiextensions.k8s.io/v1"
	case "ClusterExtension", "ClusterCatalog":
		version = "olm.operatorframework.io/v1"
	}
	return schema.FromAPIVersionAndKind(version, kind)
}

// named returns an object that has only its identity.
func named(kind, namespace, name string) *object {
	obj := &object{}
	obj.SetGroupVersionKind(kindOf(kind))
	obj.SetNamespace(namespace)
	obj.SetName(name)
	return obj
}

func get(t require.TestingT, kind, namespace, name string) *object {
	return harness.Get(t, cluster, namespace, name, named(kind, namespace, name))
}

func exists(t require.TestingT, kind, namespace, name string) bool {
	return cluster.Exists(t, namespace, name, named(kind, namespace, name))
}

func listOf(kind string) *unstructured.UnstructuredList {
	all := &unstructured.UnstructuredList{}
	all.SetGroupVersionKind(kindOf(kind).GroupVersion().WithKind(kind + "List"))
	return all
}

func list(t require.TestingT, kind string, opts ...client.ListOption) []object {
	all := listOf(kind)
	require.NoError(t, cluster.Client.List(ctx, all, opts...))
	return all.Items
}

func text(obj *object, path ...string) string {
	value, _, _ := unstructured.NestedString(obj.Object, path...)
	return value
}

func idOf(obj *object) string {
	return manifest.Ref{Kind: obj.GetKind(), Namespace: obj.GetNamespace(), Name: obj.GetName()}.String()
}

// olmx runs the CLI, and checks its exit code.
func olmx(t *testing.T, code int, args ...string) string {
	t.Helper()
	out, got := cluster.OLMX(t, "", args...)
	require.Equal(t, code, got, out)
	t.Logf("olmx %v\n%s", args, out)
	return out
}

// running returns the UIDs of the ReplicaSets and pods of some namespaces, once every Deployment there has rolled out.
func running(t testing.TB, namespaces ...string) map[string]string {
	t.Helper()
	uids := map[string]string{}
	for _, namespace := range namespaces {
		harness.Eventually(t, func(t *assert.CollectT) {
			for _, d := range list(t, "Deployment", client.InNamespace(namespace)) {
				count := func(path ...string) int64 {
					n, _, _ := unstructured.NestedInt64(d.Object, path...)
					return n
				}
				assert.Equal(t, d.GetGeneration(), count("status", "observedGeneration"), d.GetName())
				for _, field := range []string{"replicas", "updatedReplicas", "readyReplicas"} {
					assert.Equal(t, count("spec", "replicas"), count("status", field), "%s of %s", field, d.GetName())
				}
			}
		})
		for _, kind := range []string{"ReplicaSet", "Pod"} {
			for _, obj := range list(t, kind, client.InNamespace(namespace)) {
				if obj.GetDeletionTimestamp() == nil {
					uids[idOf(&obj)] = string(obj.GetUID())
				}
			}
		}
	}
	require.NotEmpty(t, uids)
	return uids
}
