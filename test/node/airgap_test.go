package node

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

func TestAnAirGap(t *testing.T) {
	t.Parallel()
	name, dir := unique(t, "airgap"), t.TempDir()
	outside, vendor, own := harness.NewRegistry(t), harness.NewKey(t), harness.NewKey(t)
	_, digest, _ := strings.Cut(cluster.SampleImage, "@")
	for _, repository := range []string{"operator", "operand"} {
		require.NoError(t, crane.Copy(cluster.SampleImage, outside.Host+"/"+repository+":1"))
	}
	release := func(version string) *harness.Operator {
		return cluster.SampleOperator(name, version).WithImage(outside.Host + "/operator:1").WithOperand(outside.Host + "/operand@" + digest)
	}
	first, second := release("1.0.0"), release("2.0.0")
	catalog := cluster.PushPinned(t, outside.Host, first, second)
	vendor.Sign(t, harness.Referrer, catalog)
	set := func(version string, mirrors json.RawMessage) string {
		file := filepath.Join(dir, "set.yaml")
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, `# An older kubectl takes a leading brace for JSON.
{apiVersion: olmx.dev/v1alpha1, kind: ClusterExtensionSet, metadata: {name: %s}, spec: {
  profile: all, profiles: {all: {enabled: [%[1]s]}}, base: {defaults: {imageMirrors: %s}},
  modules: {%[1]s: {namespace: %[1]s, deletionPolicy: Delete, source: {sourceType: Catalog, catalog: {packageName: %[1]s, version: %[3]s}}}}}}`, name, mirrors, version), 0o600))
		return file
	}
	transfer := filepath.Join(dir, "transfer")
	olmx(t, "mirror", "-f", set("2.0.0", json.RawMessage("[]")), "--from", "1.0.0", "--catalog", catalog, "--verify-key", vendor.File, "--to-dir", transfer)
	outside.Close()

	out := olmx(t, "mirror", "--from-dir", transfer, "--to", cluster.Registry+"/"+name, "--verify-key", vendor.File, "-o", "json")
	var mirrored struct {
		Catalog      string
		ImageMirrors json.RawMessage
	}
	require.NoError(t, json.Unmarshal([]byte(out[strings.Index(out, "{"):]), &mirrored))
	own.Sign(t, harness.SigTag, mirrored.Catalog)
	served := &v1.ClusterCatalog{ObjectMeta: namespace(name).ObjectMeta, Spec: v1.ClusterCatalogSpec{
		Source: v1.CatalogSource{Type: v1.SourceTypeImage, Image: &v1.CatalogImageSource{Ref: mirrored.Catalog}}, Verify: own.Policy(),
	}}
	cluster.Create(t, served)
	defer cluster.Kubectl(t, "delete", "clustercatalog/"+name, "clusterextensionset/"+name)

	cluster.Kubectl(t, "apply", "-f", set("1.0.0", mirrored.ImageMirrors))
	ext := cluster.Extension(t, name)
	ext.Runs("1.0.0")
	createAnswered(t, first, "kept")
	harness.Eventually(t, func(t *assert.CollectT) {
		operand := harness.Get(t, cluster, name, "kept-operand", &appsv1.Deployment{})
		assert.Regexp(t, "^"+cluster.Registry+"/"+name+"/.*/operand@"+digest, operand.Spec.Template.Spec.Containers[0].Image)
		assert.EqualValues(t, 1, operand.Status.ReadyReplicas)
	})

	cluster.Kubectl(t, "apply", "-f", set("2.0.0", mirrored.ImageMirrors))
	assert.Empty(t, ext.Runs("2.0.0").Status.Warnings)
	awaitAnnotation(t, second, "kept", harness.VersionAnnotation, "2.0.0")
	assert.NotEmpty(t, harness.Get(t, cluster, "", name, served).Status.ResolvedSource.Image.Signer)
}
