package plan_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
	"olmx.dev/olmx/test/harness"
)

func TestWhatHoldsAnUpgrade(t *testing.T) {
	footprint := func(o *harness.Operator) *review.Footprint {
		desired := newCluster(t).desire(o)
		f, err := review.NewFootprint(desired.Revision.Bundle, desired.Revision.Objects)
		require.NoError(t, err)
		return f
	}
	same, more, hooked := footprint(operator("1.1.0")), footprint(operator("1.1.0").WithRules(harness.Rule("secrets"))), footprint(guarded("1.1.0"))
	window := func(schedule, zone string) *v1.UpgradeWindow {
		return &v1.UpgradeWindow{Schedule: schedule, Duration: metav1.Duration{Duration: 2 * time.Hour}, TimeZone: zone}
	}
	needs := func(requirements ...v1.Requirement) *v1.ClusterExtension {
		dependent := harness.Manifest("milk", harness.Package("milk", ""))
		dependent.Status.Requires = requirements
		return dependent
	}
	manual, onNew := v1.UpgradePolicy{Approval: v1.UpgradeApprovalManual}, v1.UpgradePolicy{Approval: v1.UpgradeApprovalOnNewPermissions}
	exactly := v1.Requirement{Package: "tea", Version: "1.0.0"}
	// It is Thursday, midnight in UTC.
	for name, tc := range map[string]struct {
		policy    v1.UpgradePolicy
		approved  string
		next      *review.Footprint
		dependent *v1.ClusterExtension
		held      string
	}{
		"nothing by default":          {next: more},
		"Manual":                      {policy: manual, held: "needs approval"},
		"a version approves up to it": {policy: manual, approved: "1.2.0"},
		"and not beyond":              {policy: manual, approved: "v1.0.5", held: "needs approval"},
		"the bundle that was shown":   {policy: manual, approved: "1.1.0@sha256:1.1.0,1.2.0@sha256:x"},
		"not another of its version":  {policy: manual, approved: "1.1.0@sha256:moved", held: "needs approval"},
		"true approves nothing":       {policy: manual, approved: "true", held: "needs approval"},
		"no new permission":           {policy: onNew},
		"a new permission":            {policy: onNew, next: more, held: "needs approval"},
		"a new webhook":               {policy: onNew, next: hooked, held: "needs approval"},
		"an open window":              {policy: v1.UpgradePolicy{Window: window("0 23 * * WED", "")}},
		"one that has just closed":    {policy: v1.UpgradePolicy{Window: window("0 22 * * WED", "")}, held: "opens at 2026-01-07T22:00:00Z"},
		"one in another zone":         {policy: v1.UpgradePolicy{Window: window("0 2 * * THU", "Europe/Paris")}, held: "opens at 2026-01-01T02:00:00+01:00"},
		"one that never comes":        {policy: v1.UpgradePolicy{Window: window("0 0 30 2 *", "")}, held: "never comes"},
		"one that cannot be read":     {policy: v1.UpgradePolicy{Window: window("TZ=", "")}, held: "five fields"},
		"a dependent's version":       {dependent: needs(exactly), held: "milk needs tea 1.0.0"},
		"a range that goes on":        {dependent: needs(v1.Requirement{Package: "tea", Version: ">=1.0.0"})},
		"a dependent that follows":    {dependent: needs(exactly, v1.Requirement{Package: "tea", Version: "1.2.0", Next: true, Missing: true})},
		"a dependent's API":           {dependent: needs(v1.Requirement{API: "tea.example.com/v1/Widget"}), next: footprint(onlyV2("1.1.0")), held: "milk needs the API tea.example.com/v1 Widget"},
	} {
		t.Run(name, func(t *testing.T) {
			ext := harness.Manifest("tea", harness.Package("tea", ""), harness.Annotation(v1.AnnotationApproved, tc.approved))
			ext.Spec.Upgrade = &tc.policy
			proposal := plan.Proposal{
				Extension: ext, History: release.History{Installed: new(recorded("1.0.0"))}, Installed: footprint(operator("1.0.0")), Next: cmp.Or(tc.next, same),
				Path: []plan.Candidate{{Bundle: recorded("1.1.0")}, {Bundle: recorded("1.2.0")}}, Extensions: []*v1.ClusterExtension{cmp.Or(tc.dependent, ext)},
			}
			hold := proposal.Judge(now)
			if require.Equal(t, tc.held != "", hold != nil, "%v", hold); hold != nil {
				assert.Contains(t, hold.Message, tc.held)
				assert.Equal(t, []string{"1.0.0", "1.1.0", "1.2.0"}, hold.Path)
				assert.True(t, plan.NeedsReview(ext, proposal.Extensions))
			}
		})
	}
}

func TestAMisspeltAnnotationIsNamed(t *testing.T) {
	for key, meant := range map[string]string{
		"olmx.dev/adpot": v1.AnnotationAdopt, "olmx.dev/pause": v1.AnnotationPaused, "olmx.dev/ignoreRequirements": v1.AnnotationIgnoreRequirements,
		v1.AnnotationPaused: "", v1.AnnotationRequiredBy: "", "example.com/pause": "",
	} {
		ext := &v1.ClusterExtension{}
		ext.Annotations = map[string]string{key: "true"}
		if warnings := plan.PolicyWarnings(ext); meant == "" {
			assert.Empty(t, warnings, key)
		} else if assert.Len(t, warnings, 1, key) {
			assert.Contains(t, warnings[0], `did you mean "`+meant)
		}
	}
}
