package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/santhosh-tekuri/jsonschema/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"olmx.dev/olmx/schema"
	"olmx.dev/olmx/test/fixtures"
)

func TestAFleetOfPublishedOperators(t *testing.T) {
	t.Parallel()
	shared := filepath.Dir(fixtures.Path(t, "bundles"))
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	params := withEnv(scriptParams(t, "testdata/fleet"), "REGISTRY="+server.Listener.Addr().String(), "SHARED="+shared)
	testscript.Run(t, params)
}

func TestTheSchemaOfAWholeFile(t *testing.T) {
	inline, err := json.Marshal(schema.Config())
	require.NoError(t, err)
	for kind, page := range map[string]string{extensionKind: "README.md", setKind: "docs/sets.md"} {
		printed, err := fileSchema(kind, inline)
		require.NoError(t, err)
		editor, err := jsonschema.CompileString("printed.json", string(printed))
		require.NoError(t, err)
		example := fixtures.CodeBlocks(t, page, "yaml")[0]
		for _, slip := range [][2]string{{"", ""}, {"namespace:", "namespce:"}, {"env:", "evn:"}, {"limits:", "limts:"}, {"kind: Cluster", "kind: "}} {
			var value any
			text := strings.Replace(example, slip[0], slip[1], 1)
			require.NoError(t, yaml.Unmarshal([]byte(text), &value))
			err := editor.Validate(value)
			assert.Equal(t, text == example, err == nil, "%s %v: %v", kind, slip, err)
		}
	}
}

func TestLimitsOfTheCRDsShowOffline(t *testing.T) {
	modules := map[string]any{}
	for i := range 257 {
		modules[fmt.Sprint("m", i)] = json.RawMessage(`{"namespace":"n","source":{"sourceType":"Catalog","catalog":{"packageName":"p"}}}`)
	}
	data, err := json.Marshal(map[string]any{"spec": map[string]any{"profile": "a", "modules": modules}})
	require.NoError(t, err)
	assert.ErrorContains(t, ownKinds[setKind].refusals(t.Context(), data), "spec.modules: Too many: 257: must have at most 256")
}
