package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/operator-framework/api/crds"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"olmx.dev/olmx/schema"
)

const (
	snapshotDir = "../../schema/openapi"
	mend        = `%s is stale: run "make update-schema"`
)

func TestSnapshotsAreOfTheVersionInGoMod(t *testing.T) {
	version, err := apiVersion()
	require.NoError(t, err)
	for file := range snapshots {
		snapshot, err := readSnapshot(filepath.Join(snapshotDir, file))
		require.NoError(t, err)
		assert.Equal(t, version, snapshot.Info.Version, mend, file)
	}
}

func TestSchemasAreMadeFromTheSnapshots(t *testing.T) {
	files, err := schemas(snapshotDir)
	require.NoError(t, err)
	for name, fresh := range files {
		committed, err := os.ReadFile(filepath.Join(snapshotDir, "..", name))
		require.NoError(t, err)
		assert.True(t, slices.Equal(fresh, committed), mend, name)
	}
}

func TestSchemaAgreesWithTheSubscriptionCRD(t *testing.T) {
	root := schema.Config()
	var compare func(path string, theirs apiextensionsv1.JSONSchemaProps, ours *schema.Node)
	compare = func(path string, theirs apiextensionsv1.JSONSchemaProps, ours *schema.Node) {
		if ours = root.Resolve(ours); theirs.XIntOrString {
			assert.Contains(t, ours.Type, "string", path)
			return
		}
		assert.Equal(t, theirs.Type, ours.Type[0], path)
		switch {
		case theirs.Items != nil:
			compare(path+"[]", *theirs.Items.Schema, ours.Items)
		case theirs.AdditionalProperties != nil:
			compare(path+".*", *theirs.AdditionalProperties.Schema, ours.AdditionalProperties.Values)
		case len(theirs.Properties) > 0: // The CRD leaves embedded metadata without any.
			require.Equal(t, slices.Sorted(maps.Keys(theirs.Properties)), slices.Sorted(maps.Keys(ours.Properties)), path)
			assert.Nil(t, ours.AdditionalProperties.Values, "%s must be closed", path)
			for key, property := range theirs.Properties {
				compare(path+"."+key, property, ours.Properties[key])
			}
		}
	}
	config := crds.Subscription().Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["config"]
	delete(config.Properties, excluded)
	compare("config", config, root.Properties["deploymentConfig"])
}
