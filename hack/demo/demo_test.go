package demo_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/test/sandbox"
)

const configured = `(?s)== Install.*:v?1\.0\.0 +256Mi\n` +
	`.*== Change.*:v?1\.0\.0 +512Mi\n` +
	`.*== A wrong config.*did you mean "nodeSelector".*:v?1\.0\.0 +512Mi\n` +
	`.*== Upgrade.*:v?2\.0\.0 +512Mi\n`

func demo(t *testing.T) string {
	sandbox.SkipIfShort(t)
	for _, command := range []string{"olmx", "olmx-controller", "sandbox", "sample-operator"} {
		_, err := sandbox.Build(t.Context(), command)
		require.NoError(t, err)
	}
	out, err := exec.CommandContext(t.Context(), "./demo.sh").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestDemo(t *testing.T) {
	out := demo(t)
	if strings.Contains(out, sandbox.ErrNoNode.Error()) && os.Getenv("CI") == "" {
		t.Skip(out)
	}
	assert.Regexp(t, configured, out)
	assert.Regexp(t, `(?s)olmx-controller-\S+ +1/1 +Running.*Hello, world! +1\.0\.0\n.*Ahoy, world! +1\.0\.0\n.*Ahoy, world! +2\.0\.0\n`, out)
}

func TestDemoWithoutARealNode(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nsenter"), []byte("#!/bin/sh\necho not permitted >&2; exit 1\n"), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	out := demo(t)
	assert.Regexp(t, `(?s)cannot run a real node: .*Using simulated nodes`, out)
	assert.Regexp(t, configured, out)
}
