package observe

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

func TestWhichChangesOfAWorkloadWakeItsExtension(t *testing.T) {
	starting := live.Workload{Waiting: "its rollout has not started", Down: true, Podless: true}
	pending := live.Workload{Waiting: "its pod is not up to date and available", Down: true}
	refused := pending
	refused.CreationFailure = "FailedCreate: exceeded quota"
	for name, tc := range map[string]struct {
		before, after live.Workload
		wakes         bool
	}{
		"its first pod is made":  {starting, pending, false},
		"its pod cannot be made": {starting, refused, true},
		"it becomes available":   {pending, live.Workload{}, true},
		"it stops being so":      {live.Workload{}, live.Workload{Waiting: pending.Waiting}, true},
	} {
		before := tc.before
		assert.Equal(t, tc.wakes, !isIrrelevant(live.Object{Workload: &before}, live.Object{Workload: &tc.after}), name)
		assert.Equal(t, tc.before, before, "%s: the cache's object was changed", name)
	}
}

func TestTheStatusOfAJobWakesItsExtension(t *testing.T) {
	job := live.Object{Ref: manifest.Ref{APIVersion: "batch/v1", Kind: "Job"}}
	assert.False(t, isIrrelevant(job, job))
}
