package charts

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
)

func TestHooksRunByWeightAndNeverForARepair(t *testing.T) {
	t.Parallel()
	hooks := []string{
		"templates/a.yaml", fixtures.ChartHook("a-second", "pre-install,pre-upgrade", "", 5),
		"templates/b.yaml", fixtures.ChartHook("b-first", "pre-install", "hook-succeeded", -5),
		"templates/c.yaml", fixtures.ChartHook("after", "post-install,post-rollback", "", 0) + "  ttlSecondsAfterFinished: 0\n",
		"templates/d.yaml", fixtures.ChartHook("test", "test", "", 0),
	}
	first := operator(t, "hooked", "1.0.0", hooks...)
	assert.Contains(t, preview(t, "plan", "hooked", first), "pre-install: Job hooked/b-first")
	ext := cluster.Apply(t, "hooked", first)
	ext.Ready()
	assert.Equal(t, []string{"b-first", "a-second", "after"}, jobsMade(t, "hooked"))
	assert.Equal(t, "a-second", field(t, "hooked", "jobs", ".items[*].metadata.name"), "the others have their delete policies")

	cluster.Kubectl(t, "-n", "hooked", "delete", "deployment/hooked")
	harness.Eventually(t, func(t *assert.CollectT) { assert.True(t, cluster.Exists(t, "hooked", "hooked", &appsv1.Deployment{})) })
	ext.Edit(operator(t, "hooked", "1.1.0", hooks...)).Runs("1.1.0")
	ext.Edit(first).Runs("1.0.0")
	assert.Equal(t, []string{"a-second", "after"}, jobsMade(t, "hooked")[3:], "one for the upgrade, one for the rollback")

	ext.Delete()
	assert.False(t, cluster.Exists(t, "hooked", "a-second", &batchv1.Job{}))
}

func TestAFailedHookIsNamedAndHoldsTheRollout(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]string{"failing-kept": "", "failing-deleted": "hook-failed"} {
		source := operator(t, name, "1.0.0", "templates/hook.yaml", fixtures.ChartHook("migrate", "pre-install", policy, 0))
		ext := cluster.Apply(t, name, source, harness.Config(`values: {hookTag: failing}`))
		ext.Says(v1.ReasonBlocked, "the pre-install hook Job "+name+"/migrate has failed: BackoffLimitExceeded")
		assert.Equal(t, policy == "", cluster.Exists(t, name, "migrate", &batchv1.Job{}))
		assert.False(t, cluster.Exists(t, name, name, &appsv1.Deployment{}))

		ext.Edit(harness.Config("")).Ready()
		assert.Len(t, jobsMade(t, name), 2)
	}
}

func TestDeleteHooksFollowTheDeletionPolicy(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		policy        v1.DeletionPolicy
		hasData, runs bool
	}{
		"delete":     {v1.DeletionPolicyDelete, true, true},
		"orphan":     {v1.DeletionPolicyOrphan, false, false},
		"keep-empty": {v1.DeletionPolicyKeepData, false, true},
		"keep-data":  {v1.DeletionPolicyKeepData, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group := name + ".example.com"
			ext := cluster.Apply(t, name, harness.Policy(test.policy), operator(t, name, "1.0.0",
				"crds/crd.yaml", fixtures.ChartCRD(group, ""),
				"templates/pre.yaml", fixtures.ChartHook("wipe", "pre-delete", "", 0),
				"templates/post.yaml", fixtures.ChartHook("sweep", "post-delete", "", 0)))
			ext.Ready()
			if test.hasData {
				cluster.Create(t, harness.Object(t, "{apiVersion: %s/v1, kind: Widget, metadata: {name: w, namespace: %s}}", group, name))
			}
			shown, _ := cluster.OLMX(t, "", "remove", name)
			ext.Delete()
			if name == "keep-empty" {
				assert.Contains(t, shown, "no data stays: its CRDs have no resources")
			}
			if test.runs {
				assert.Contains(t, shown, "pre-delete: Job "+name+"/wipe")
				assert.Equal(t, []string{"wipe", "sweep"}, jobsMade(t, name))
				assert.False(t, cluster.Exists(t, name, "sweep", &batchv1.Job{}))
				return
			}
			assert.Empty(t, jobsMade(t, name))
			if test.hasData {
				assert.Contains(t, shown, "pre-delete: not run, since CustomResourceDefinition widgets."+group+" has resources")
			}
		})
	}
}

// It is not parallel, since all tests share the controller.
func TestAKillInTheMidstOfHooksRepeatsNone(t *testing.T) {
	ext := cluster.Apply(t, "killed", operator(t, "killed", "1.0.0",
		"templates/a.yaml", fixtures.ChartHook("before", "pre-install", "hook-succeeded", 0),
		"templates/b.yaml", fixtures.ChartHook("after", "post-install", "hook-succeeded", 0)))
	for _, job := range []string{"before", "after"} {
		harness.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, jobsMade(t, "killed"), job) })
		cluster.Controller.Kill()
	}
	ext.Ready()
	assert.Equal(t, []string{"before", "after"}, jobsMade(t, "killed"))
}

func TestWhatAChartMakesOnlyOnceStays(t *testing.T) {
	t.Parallel()
	const once = `{{ if not (lookup "v1" "Secret" .Release.Namespace "once") }}
{apiVersion: v1, kind: Secret, metadata: {name: once, annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "1"}},
 stringData: {password: {{ randAlpha 12 }} }}
{{ end }}`
	files := []string{"templates/once.yaml", once, "templates/hook.yaml", fixtures.ChartHook("first", "pre-install", "", 0)}
	ext := cluster.Apply(t, "once", operator(t, "once", "1.0.0", files...), harness.Config(`values: {hookTag: failing}`))
	ext.Says(v1.ReasonBlocked, "has failed")
	ext.Edit(harness.Config("")).Ready()
	before := secretData(t, "once", "once")

	for _, version := range []string{"1.1.0", "1.2.0"} {
		ext.Edit(operator(t, "once", version, files...)).Runs(version)
		assert.Equal(t, before, secretData(t, "once", "once"), version)
	}
	ext.Delete()
	assert.Empty(t, ext.Remains())
}

func TestNoDeleteHookRunsForWhatWasNeverInstalled(t *testing.T) {
	t.Parallel()
	ext := cluster.Apply(t, "never", harness.Config(`values: {hookTag: failing}`), operator(t, "never", "1.0.0",
		"templates/a.yaml", fixtures.ChartHook("first", "pre-install", "", 0),
		"templates/b.yaml", fixtures.ChartHook("wipe", "pre-delete", "", 0)))
	ext.Says(v1.ReasonBlocked, "has failed")
	ext.Delete()
	assert.Equal(t, []string{"first"}, jobsMade(t, "never"))
}

func TestAPlanHasTheRightsAndTheImagesOfHooks(t *testing.T) {
	t.Parallel()
	const hooks = `{apiVersion: v1, kind: Pod, metadata: {name: check, annotations: {helm.sh/hook: pre-upgrade}},
 spec: {restartPolicy: Never, containers: [{name: main, image: "registry.example.com/check:7"}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: check, annotations: {helm.sh/hook: pre-upgrade}},
 rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: check, annotations: {helm.sh/hook: pre-upgrade}},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: check}, subjects: [{kind: ServiceAccount, name: default}]}`
	careful := func(ext *v1.ClusterExtension) {
		ext.Spec.Upgrade = &v1.UpgradePolicy{Approval: v1.UpgradeApprovalOnNewPermissions}
	}
	ext := cluster.Apply(t, "reviewed", operator(t, "reviewed", "1.0.0"), careful)
	ext.Ready()
	next := operator(t, "reviewed", "1.1.0", "templates/hooks.yaml", hooks)
	shown := preview(t, "plan", "reviewed", next, careful)
	assert.Contains(t, shown, "registry.example.com/check:7")
	assert.Contains(t, shown, "secrets")
	ext.Edit(next).Await(func(t *assert.CollectT, ext *v1.ClusterExtension) { assert.NotNil(t, ext.Status.PendingUpgrade) })
	out, code := cluster.OLMX(t, "", "approve", "reviewed", "--yes")
	assert.Zero(t, code, out)
	ext.Runs("1.1.0")
}
