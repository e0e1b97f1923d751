package demo_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/test/sandbox"
)

func TestDemo(t *testing.T) {
	for _, command := range []string{"olmx", "olmx-controller", "sandbox"} {
		_, err := sandbox.Build(t.Context(), command)
		require.NoError(t, err)
	}
	out, err := exec.CommandContext(t.Context(), "./demo.sh").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `(?s)== Install.*:v?1\.0\.0 +256Mi\n`+
		`.*== Change.*:v?1\.0\.0 +512Mi\n`+
		`.*== A wrong config.*did you mean "nodeSelector".*:v?1\.0\.0 +512Mi\n`+
		`.*== Upgrade.*:v?2\.0\.0 +512Mi\n`, string(out))
}
