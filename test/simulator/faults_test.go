package simulator

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var runsFaults = flag.Bool("faults", false, "put each fault back, and run the simulator until it fails")

// fault replaces a piece of a file under internal/plan.
type fault struct{ file, old, new string }

// faults are ones that olmx has had.
var faults = map[string]fault{
	"an aggregated role needs no approval": {
		"review/aggregation.go", "if r.AggregationRule == nil {", "if true {",
	},
	"an approval covers a dependency that nobody has seen": {
		"choose/policy.go", "return step.isNew() && !slices.Contains(entries,", "return step.isNew() && step.For == \"\" && !slices.Contains(entries,",
	},
	"a digest that the ledger holds passes the policy": {
		"choose/member.go", "m.History.WasHealthy(b.Digest) &&",
		"m.Spec.Source.Image != nil && len(m.History.Stored) > 1 || m.History.WasHealthy(b.Digest) &&",
	},
	"a dependency is not under its dependent's policy": {
		"choose/policy.go", "if !isGenerated(m.ClusterExtension) {", "if true {",
	},
	"a provider goes ahead alone": {
		"choose/policy.go", "if len(move.Broken) > 0 {", "if false {",
	},
	"a rollback leaves its provider ahead": {
		"choose/running.go", "if len(mismatches) > 0 {", "if false && len(mismatches) > 0 {",
	},
	"a restore drops a dependency": {
		"choose/generated.go", "return dependent == nil || !isGenerated(dependent.ClusterExtension) || dependent.DeletionTimestamp != nil ||",
		"return dependent != nil && (!isGenerated(dependent.ClusterExtension) || dependent.DeletionTimestamp != nil) || dependent != nil &&",
	},
	"a set's defaults bring a failed release back": {
		"choose/failure.go", "if !inSet {", "if inSet || true {",
	},
	"a failed config returns with the catalog": {
		"choose/failure.go", "return failure.WithConfig })", "return false })",
	},
	"a webhook that an upgrade drops stops its pruning": {
		"webhooks.go", "case p.isDropped(configuration.Ref) || p.runsWithoutCertificate():", "case false:",
	},
	"a lost ledger changes the version": {
		"history.go", "	if marker == nil {\n		return history", "	if marker == nil || status == nil {\n		return history",
	},
}

// TestEachFaultIsCaught shows that the simulator can fail. Without -faults it only checks that each still applies.
func TestEachFaultIsCaught(t *testing.T) {
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			path, err := filepath.Abs(filepath.Join("../../internal/plan", f.file))
			require.NoError(t, err)
			sound, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(sound), f.old), "%s has changed", f.file)
			if !*runsFaults {
				return
			}
			faulty, overlay := filepath.Join(t.TempDir(), "faulty.go"), filepath.Join(t.TempDir(), "overlay.json")
			replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: faulty}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replacements, 0o600))
			require.NoError(t, os.WriteFile(faulty, []byte(strings.Replace(string(sound), f.old, f.new, 1)), 0o600))

			out, _ := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, ".", // It should fail.
				"-run", "TestSequences/upgrades", "-rapid.checks", "5000", "-rapid.shrinktime", "0s").CombinedOutput()
			caught := regexp.MustCompile(`(?s)failed after (\d+) tests.*(rule \d+[^\n]*)`).FindSubmatch(out)
			require.NotNil(t, caught, "%.2000s", out)
			t.Logf("caught after %s sequences: %s", caught[1], caught[2])
		})
	}
}
