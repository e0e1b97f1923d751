package plan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/certs"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/test/harness"
)

func TestWhetherAConfigIsTheOneThatRunsOnceTheLedgerIsLost(t *testing.T) {
	for name, tc := range map[string]struct {
		config   string
		rewrites bool
	}{
		"a new CA alone is no other config": {},
		"another one is":                    {config: "deploymentConfig: {annotations: {a: b}}", rewrites: true},
	} {
		t.Run(name, func(t *testing.T) {
			guarded := operator("1.0.0").WithAdmission("tea.example.com", "widgets")
			c := newCluster(t).run(guarded)
			c.history, c.authority = release.History{Installed: c.history.Installed}, &certs.Authority{}
			if tc.config != "" {
				harness.Config(tc.config)(c.ext)
			}
			steps, err := c.make(c.desire(guarded))
			require.NoError(t, err)
			assert.Contains(t, writes(steps), "apply Secret tea-service-cert")
			assert.Equal(t, tc.rewrites, steps.Rewrites())
		})
	}
}

func TestTheMarkerRemembersWhatWasSpent(t *testing.T) {
	c := newCluster(t)
	c.history.Notes = release.Notes{UsedPasses: []string{"a-pass"}, Approved: map[string]string{"1.0.0 1.0.0": "a-digest"}}
	steps, err := c.make(c.desire(operator("1.0.0")))
	require.NoError(t, err)
	var patches string
	for _, phase := range steps.Phases {
		for _, task := range phase.Tasks {
			if patch, ok := task[0].(plan.Patch); ok && phase.Name == "marker" {
				patches += patch.JSON
			}
		}
	}
	assert.Contains(t, patches, "a-pass")
	assert.Contains(t, patches, "a-digest")
}
