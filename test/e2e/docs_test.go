package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
)

func TestGettingStarted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "catalogs"), os.DirFS(fixtures.Project(t, "catalogs"))))
	var out []string
	for _, script := range fixtures.CodeBlocks(t, "docs/getting-started.md", "sh") {
		out = append(out, cluster.Shell(t, dir, script))
	}
	assert.Contains(t, out[1], "Installed: 1.0.0")
	assert.Regexp(t, `(?s)\+ +memory: 512Mi.*Installed: 1\.1\.0`, out[2])
	assert.Contains(t, out[3], "Installed: 1.0.0 (revision 3)")
	assert.Contains(t, cluster.Shell(t, dir, fixtures.CodeBlocks(t, "docs/operating.md", "sh")[0]), "Installed")
}

func TestTheManualsMetricsAndAlertsExist(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("measured", "1.0.0").WithAdmission("measured.example.com", "widgets")
	cluster.Publish(t, "measured", operator.FS(), harness.NewOperator("measured", "1.1.0").FS())
	ext := cluster.Apply(t, "measured", harness.Package("measured", "1.0.0"))
	ext.Ready()
	held(ext.Edit(harness.Package("measured", ""), upgradePolicy("{approval: Manual}")), v1.PendingApprovalRequired, "1.1.0")
	served := strings.Join(slices.Collect(maps.Keys(cluster.Metrics(t))), "\n")

	page, err := os.ReadFile(fixtures.Project(t, "docs", "operating.md"))
	require.NoError(t, err)
	names := regexp.MustCompile(`(olmx|controller_runtime|leader_election)_\w+(\{.*\})?`).FindAllString(string(page), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, strings.Contains(served, name), name)
	}
	var alerts struct {
		Groups []struct {
			Name  string
			Rules []struct{ Alert, Expr, For string }
		}
	}
	require.NoError(t, yaml.UnmarshalStrict([]byte(fixtures.CodeBlocks(t, "docs/operating.md", "yaml")[0]), &alerts))
}
