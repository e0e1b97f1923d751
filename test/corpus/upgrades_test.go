package corpus

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

func chain(t *testing.T, dir string) (releases []harness.RealBundle) {
	for _, dir := range harness.BundleDirs(t, dir) {
		releases = append(releases, harness.LoadReal(t, dir))
	}
	slices.SortFunc(releases, func(a, b harness.RealBundle) int {
		return semver.MustParse(a.Version).Compare(semver.MustParse(b.Version))
	})
	return releases
}

func TestUpgradeChains(t *testing.T) {
	chains, err := filepath.Glob(filepath.Join(fixtures.Path(t, "upgrades"), "*"))
	require.NoError(t, err)
	cluster := harness.New(t, sandbox.Options{Audit: true})
	for _, dir := range chains {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			upgrade(t, cluster, chain(t, dir))
		})
	}

	t.Run("a patch whose target is renamed stops the upgrade", func(t *testing.T) {
		releases := chain(t, fixtures.Path(t, "upgrades/apicurio-registry-3"))
		before, after := releases[0].Deployments()[0].Name, releases[1].Deployments()[0].Name
		ext := cluster.Apply(t, "patched", cluster.Bundle(t, os.DirFS(releases[0].Dir)),
			harness.Config(`patches: [{target: {kind: Deployment, name: `+before+`}, merge: {spec: {minReadySeconds: 0}}}]`))
		ext.Ready()
		writes := cluster.RecordWrites(t)
		ext.Edit(cluster.Bundle(t, os.DirFS(releases[1].Dir))).Says(v1.ReasonInvalidConfiguration, "patches[0]", after)
		for _, write := range writes() {
			assert.Contains(t, []string{"clusterextensions", "events"}, write.Resource)
		}
		ext.Delete()
		harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, ext.Remains()) })
	})
}

func upgrade(t *testing.T, cluster harness.Cluster, releases []harness.RealBundle) {
	first := releases[0]
	ext := cluster.Apply(t, first.Extension, cluster.Bundle(t, os.DirFS(first.Dir)), harness.Config(first.Watch), harness.Annotation(v1.AnnotationIgnoreRequirements, "true"))
	ext.Ready()
	stop := ext.ServeWebhooks()
	resources := createExamples(t, cluster, first)
	for _, next := range releases[1:] {
		ext.Edit(cluster.Bundle(t, os.DirFS(next.Dir)), harness.Config(next.Watch))
		result := ext.Await(func(t *assert.CollectT, ext *v1.ClusterExtension) {
			assert.Contains(t, []string{v1.ReasonSucceeded, v1.ReasonBlocked}, harness.Condition(ext, v1.TypeReady).Reason, harness.Condition(ext, v1.TypeReady).Message)
		})
		ready := harness.Condition(result, v1.TypeReady)
		require.Equal(t, metav1.ConditionTrue, ready.Status, ready.Message)
		assert.Equal(t, next.Version, result.Status.Install.Bundle.Version)

		stop()
		stop = ext.ServeWebhooks()
		for _, before := range resources {
			harness.Eventually(t, func(t *assert.CollectT) {
				after := harness.Get(t, cluster, before.GetNamespace(), before.GetName(), inServedVersion(next, before))
				assert.Equal(t, before.GetUID(), after.GetUID())
				if after.GetAPIVersion() == before.GetAPIVersion() {
					assert.Subset(t, leaves("", after.Object["spec"]), leaves("", before.Object["spec"]), "%s %s", before.GetKind(), before.GetName())
				}
			})
		}
	}
	t.Logf("%d steps with %d custom resources", len(releases)-1, len(resources))
	ext.Edit(harness.Policy(v1.DeletionPolicyDelete)).Delete()
}

// inServedVersion returns a copy of a resource, in another version if the bundle no longer serves its own.
func inServedVersion(b harness.RealBundle, resource *unstructured.Unstructured) *unstructured.Unstructured {
	resource, apis := resource.DeepCopy(), b.ProvidedAPIs()
	kind := resource.GroupVersionKind()
	if i := slices.IndexFunc(apis, func(api schema.GroupVersionKind) bool { return api.GroupKind() == kind.GroupKind() }); i >= 0 && !slices.Contains(apis, kind) {
		resource.SetGroupVersionKind(apis[i])
	}
	return resource
}

// fillRequired sets the fields that an error says are missing to a word, and reports whether there were any.
func fillRequired(example *unstructured.Unstructured, err error) (filled bool) {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) && status.Status().Details != nil {
		for _, cause := range status.Status().Details.Causes {
			if cause.Type == metav1.CauseTypeFieldValueRequired && !strings.Contains(cause.Field, "[") {
				filled = unstructured.SetNestedField(example.Object, "sample", strings.Split(cause.Field, ".")...) == nil
			}
		}
	}
	return filled
}

// createExamples creates the CSV's own samples. Some are not valid under their own CRD, and are passed over.
func createExamples(t *testing.T, cluster harness.Cluster, b harness.RealBundle) (created []*unstructured.Unstructured) {
	var examples []*unstructured.Unstructured
	_ = json.Unmarshal([]byte(b.CSV.Annotations["alm-examples"]), &examples) // A bundle may have none.
	for _, example := range examples {
		if !slices.Contains(b.ProvidedAPIs(), example.GroupVersionKind()) {
			continue
		}
		example.SetNamespace(b.Extension)
		harness.Eventually(t, func(t *assert.CollectT) {
			err := cluster.Client.Create(ctx, example, client.FieldValidation("Ignore"))
			if fillRequired(example, err) {
				err = cluster.Client.Create(ctx, example, client.FieldValidation("Ignore"))
			}
			if err == nil {
				created = append(created, example)
			} else if !apierrors.IsInvalid(err) && !apierrors.IsAlreadyExists(err) {
				assert.NoError(t, err)
			}
		})
	}
	if slices.ContainsFunc(b.Objects, func(obj manifest.Object) bool { return obj.Is(manifest.CRD) }) {
		require.NotEmpty(t, created)
	}
	return created
}

// leaves lists each scalar of a value with its path.
func leaves(path string, value any) (found []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			found = append(found, leaves(path+"."+key, member)...)
		}
	case []any:
		for i, item := range value {
			found = append(found, leaves(fmt.Sprintf("%s[%d]", path, i), item)...)
		}
	default:
		found = []string{fmt.Sprintf("%s=%v", path, value)}
	}
	return found
}
