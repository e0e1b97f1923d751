package cli

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/sandbox"
)

// withEnv gives scripts further variables.
func withEnv(params testscript.Params, vars ...string) testscript.Params {
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		env.Vars = append(env.Vars, vars...)
		return setup(env)
	}
	return params
}

// manualScript returns a directory with one script, which runs the olmx commands of a page beside the samples.
func manualScript(t *testing.T, page string) string {
	script := "symlink catalogs -> $CATALOGS\n"
	for _, block := range fixtures.CodeBlocks(t, page, "sh") {
		for line := range strings.Lines(block) {
			script += "exec " + line
		}
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "manual.txtar"), []byte(script), 0o644))
	return dir
}

func TestWithARegistry(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	for _, dir := range []string{"testdata/registry", manualScript(t, "docs/catalogs.md")} {
		testscript.Run(t, withEnv(scriptParams(t, dir), "REGISTRY="+server.Listener.Addr().String()))
	}
}

func TestInstallAndUninstall(t *testing.T) {
	s := sandbox.New(t, sandbox.Options{NoController: true})
	for _, dir := range []string{"testdata/install", manualScript(t, "docs/install.md")} {
		// A subtest waits for its scripts, so the two take turns on the cluster.
		t.Run("", func(t *testing.T) {
			testscript.Run(t, withEnv(scriptParams(t, dir), "KUBECONFIG="+s.Kubeconfig, "KUBECTL="+s.Kubectl))
		})
	}
}

func TestClusterCatalogs(t *testing.T) {
	s := sandbox.New(t, sandbox.Options{APIServerOnly: true})
	testscript.Run(t, withEnv(scriptParams(t, "testdata/catalogs"), "KUBECONFIG="+s.Kubeconfig, "KUBECTL="+s.Kubectl, "REGISTRY="+s.Registry))
}

// The sandbox has no pod behind olmx's Service, so a plain server stands in for the API server's proxy.
func TestAServiceIsReachedThroughTheAPIServer(t *testing.T) {
	apiServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/api/v1/namespaces/olmx-system/services/olmx:catalogs/proxy/catalogs/samples/api/v1/all", r.URL.Path)
		assert.Equal(t, "Bearer admin", r.Header.Get("Authorization"))
		text, err := os.ReadFile(fixtures.Project(t, "catalogs/catalog/hello-operator/catalog.yaml"))
		assert.NoError(t, err)
		fmt.Fprint(w, string(text))
	}))
	defer apiServer.Close()
	index, err := downloadCatalog(t.Context(), &rest.Config{Host: apiServer.URL, BearerToken: "admin"}, "http://olmx.olmx-system.svc/catalogs/samples", nil)
	require.NoError(t, err)
	assert.NotNil(t, index.Package("hello-operator"))
}

func TestLooksLikeImage(t *testing.T) {
	for arg, want := range map[string]bool{
		"example.com/a": true, "localhost/a": true, "localhost:5000/a": true, "team/a:1": true, "a@sha256:00": true,
		"bundle": false, "bundles/a/1.0.0": false, "a.v1.0.0": false, "./a:1": false, "../example.com/a": false, "/example.com/a:1": false,
	} {
		assert.Equal(t, want, looksLikeImage(arg), arg)
	}
}
