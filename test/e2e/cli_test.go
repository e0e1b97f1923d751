package e2e

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

func manifestOf(t *testing.T, name string, edits ...harness.Edit) string {
	text, err := yaml.Marshal(harness.Manifest(name, edits...))
	require.NoError(t, err)
	return string(text)
}

func TestDiffShowsThePlanAndWritesNothing(t *testing.T) {
	t.Parallel()
	release := func(version, password string, extra ...string) *harness.Operator {
		return harness.NewOperator("differ", version).With(extra...).
			With(`{apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {user: same, password: ` + password + `}}`)
	}
	cluster.Publish(t, "differ", release("1.0.0", "first-secret", `{apiVersion: v1, kind: ConfigMap, metadata: {name: only-old}}`).FS(), release("2.0.0", "second-secret").FS())
	diff := func(version, config string, args ...string) (string, int) {
		return cluster.OLMX(t, manifestOf(t, "differ", harness.Package("differ", version), harness.Config(config)), append([]string{"diff", "-f", "-"}, args...)...)
	}
	out, code := diff("1.0.0", "")
	assert.Equal(t, 1, code, out)
	assert.Contains(t, out, "+++ Deployment differ/differ (create)")
	cluster.Apply(t, "differ", harness.Package("differ", "1.0.0")).Ready()
	before, err := cluster.Writes(sandbox.AdminUser)
	require.NoError(t, err)

	out, code = diff("1.0.0", "")
	assert.Zero(t, code)
	assert.Equal(t, "differ (differ.v1.0.0): no changes\n", out)

	out, code = diff("1.0.0", `workloads: {differ: {replicas: 2}}`)
	assert.Equal(t, 1, code)
	assert.Contains(t, out, "-  replicas: 1\n+  replicas: 2\n")
	assert.Contains(t, out, "1 to change; no pod restarts")

	out, _ = diff("2.0.0", "")
	assert.Contains(t, out, "+++ ConfigMap differ/only-old (prune)")
	assert.Contains(t, out, "-  password: '*** (before)'\n+  password: '*** (after)'\n   user: '***'\n")
	assert.Contains(t, out, "pods restart in Deployment differ/differ")
	for _, value := range []string{"first-secret", "second-secret"} {
		assert.NotContains(t, out, value)
		assert.NotContains(t, out, base64.StdEncoding.EncodeToString([]byte(value)))
	}

	out, _ = diff("1.0.0", `deploymentConfig: {env: [{name: A, value: b}]}`, "-o", "json")
	var parsed []struct {
		RestartsPods bool `json:"restartsPods"`
	}
	require.NoError(t, json.Unmarshal([]byte(out), &parsed), out)
	assert.True(t, parsed[0].RestartsPods)

	uncovered := manifestOf(t, "differ", harness.Package("differ", "1.0.0"), harness.Config(`imageMirrors: [{from: other.example, to: m.example}]`))
	out, _ = cluster.OLMX(t, uncovered+"---\n"+manifestOf(t, "differ-too", harness.Package("differ", "9.x")), "diff", "-f", "-")
	assert.Contains(t, out, "warning: differ: imageMirrors: no rule covers")

	out, code = diff("1.0.0", misspelt)
	assert.Equal(t, 1, code)
	assert.Regexp(t, `^stdin:\d+: deploymentConfig.tolerations\[0\].efect`, out)

	after, err := cluster.Writes(sandbox.AdminUser)
	require.NoError(t, err)
	assertUntouched(t, "differ", after[len(before):])
}

func TestPreviewsResolveATagWhenTheControllerWould(t *testing.T) {
	t.Parallel()
	ref := cluster.Push(t, harness.NewOperator("foreseen", "1.0.0").FS())
	source := harness.Image(ref)
	unchecked := func(ext *v1.ClusterExtension) {
		ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Preflight: &v1.PreflightConfig{
			CRDUpgradeSafety: &v1.CRDUpgradeSafetyPreflightConfig{Enforcement: v1.CRDUpgradeSafetyEnforcementNone},
		}}
	}
	ext := cluster.Apply(t, "foreseen", source, unchecked)
	ext.Runs("1.0.0")
	moveTag := func(version string) {
		_, err := image.NewClient(image.Options{}).PushBundle(t.Context(), harness.NewOperator("foreseen", version).FS(), ref)
		require.NoError(t, err)
	}
	foresees := func(version string, edits ...harness.Edit) {
		t.Helper()
		out, _ := cluster.OLMX(t, manifestOf(t, "foreseen", edits...), "diff", "-f", "-")
		assert.Contains(t, out, "foreseen (foreseen.v"+version+")")
		out, _ = cluster.OLMX(t, manifestOf(t, "foreseen", edits...), "plan", "-f", "-")
		assert.Contains(t, out, " "+version+", ")
	}

	moveTag("2.0.0")
	foresees("1.0.0", source, unchecked)
	foresees("1.0.0", source, unchecked, harness.Policy(v1.DeletionPolicyKeepData))
	foresees("2.0.0", source)
	ext.Edit(func(ext *v1.ClusterExtension) { ext.Spec.Install = nil }, harness.Policy(v1.DeletionPolicyOrphan)).Runs("2.0.0")

	moveTag("3.0.0")
	foresees("3.0.0", source)
	ext.Edit(harness.Policy("")).Runs("3.0.0")
}

func TestPreviewsTellOfAPause(t *testing.T) {
	t.Parallel()
	const warning = "warning: halted is paused"
	source := cluster.Bundle(t, harness.NewOperator("halted", "1.0.0").FS())
	ext := cluster.Apply(t, "halted", source)
	ext.Ready()
	ext.Edit(harness.Annotation(v1.AnnotationPaused, "true"))
	unpaused := manifestOf(t, "halted", source)
	for _, command := range []string{"diff -f -", "plan -f -", "plan halted"} {
		out, _ := cluster.OLMX(t, unpaused, strings.Fields(command)...)
		assert.Contains(t, out, warning, command)
	}

	// An annotation that was applied goes when the manifest drops it.
	file := filepath.Join(t.TempDir(), "paused.yaml")
	require.NoError(t, os.WriteFile(file, []byte(manifestOf(t, "halted", source, harness.Annotation(v1.AnnotationPaused, "true"))), 0o600))
	cluster.Kubectl(t, "apply", "-f", file)
	for _, command := range []string{"diff", "plan"} {
		out, code := cluster.OLMX(t, unpaused, command, "-f", "-")
		assert.Zero(t, code, out)
		assert.NotContains(t, out, warning, command)
	}
}

func TestValidateAsksTheServer(t *testing.T) {
	t.Parallel()
	ref := cluster.Push(t, harness.NewOperator("asked", "1.0.0").FS())
	const config = "patches:\n- target: {kind: Deployment}\n  merge: {spec: {minReadySeconds: 900, progressDeadlineSeconds: 60}}\n"
	out, code := cluster.OLMX(t, "", "validate", ref, "-n", "nowhere", "--server")
	assert.Zero(t, code)
	assert.Empty(t, out)
	out, code = cluster.OLMX(t, config, "validate", ref, "-n", "nowhere", "--config", "-", "--server")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `^stdin:\d: patches\[0\].*minReadySeconds`, out)
}

func TestStatusListsExtensionsAndObjects(t *testing.T) {
	t.Parallel()
	cluster.Install(t, harness.NewOperator("listed", "1.0.0"))
	out, _ := cluster.OLMX(t, "", "status")
	assert.Regexp(t, `(?m)^listed +listed +1.0.0 +true +Succeeded`, out)
	out, _ = cluster.OLMX(t, "", "status", "listed")
	assert.Regexp(t, `(?m)^Deployment +listed +listed +ready`, out)
	for command, want := range map[string]string{"status lsted": `did you mean "listed"?`, "rollback listed": "no earlier revision", "rollback listed 7": "the ledger has: 1"} {
		out, code := cluster.OLMX(t, "", strings.Fields(command)...)
		assert.Equal(t, 1, code, command)
		assert.Contains(t, out, want)
	}
}
