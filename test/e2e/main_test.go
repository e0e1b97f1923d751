// Package e2e runs the real controller binary against a real control plane.
//
// The tests share one cluster. Those that stop the controller or the registry, or count all writes, are not parallel,
// and so have it to themselves.
package e2e

import (
	"context"
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

var (
	cluster harness.Cluster
	ctx     = context.Background()
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // They mostly wait. The command line still wins.
	harness.Main(m, &cluster, sandbox.Options{Audit: true})
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func widgetCRD(t require.TestingT, o *harness.Operator) *apiextensionsv1.CustomResourceDefinition {
	return harness.Get(t, cluster, "", "widgets."+o.Group(), &apiextensionsv1.CustomResourceDefinition{})
}

// widgetSpec reads a widget's spec in a version.
func widgetSpec(t require.TestingT, o *harness.Operator, version, name string) map[string]any {
	spec, _, err := unstructured.NestedMap(harness.Get(t, cluster, o.Name, name, o.Widget(version, name, nil)).Object, "spec")
	require.NoError(t, err)
	return spec
}

func replicaSets(t require.TestingT, namespace string) []appsv1.ReplicaSet {
	var list appsv1.ReplicaSetList
	require.NoError(t, cluster.Client.List(ctx, &list, client.InNamespace(namespace)))
	return list.Items
}

// may asks the API server whether an operator may get a resource in a namespace.
func may(t require.TestingT, o *harness.Operator, resource, namespace string) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               "system:serviceaccount:" + o.Name + ":" + o.Name,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: resource, Namespace: namespace},
	}}
	require.NoError(t, cluster.Client.Create(ctx, review))
	return review.Status.Allowed
}

// assertUntouched checks that nothing of an extension was written, apart from its own status.
func assertUntouched(t *testing.T, name string, writes []sandbox.Write) {
	t.Helper()
	for _, write := range writes {
		concerned := write.Namespace == name || strings.Contains(write.Name, name)
		assert.False(t, concerned && !write.DryRun && write.Resource != "clusterextensions" && write.Resource != "events", "%s", write)
	}
}
