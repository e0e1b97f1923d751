package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/test/harness"
)

// policyFor returns a policy that selects the extensions of one team.
func policyFor(team, spec string) string {
	return fmt.Sprintf(`{apiVersion: olmx.dev/v1alpha1, kind: ClusterExtensionPolicy, metadata: {name: %s},
  spec: {selector: {matchLabels: {team: %[1]s}}, %s}}`, team, spec)
}

func applyPolicy(t *testing.T, team, spec string) {
	cluster.Shell(t, t.TempDir(), "kubectl apply -f - <<'END'\n"+policyFor(team, spec)+"\nEND")
}

func ofTeam(team string) harness.Edit {
	return func(ext *v1.ClusterExtension) { ext.Labels = map[string]string{"team": team} }
}

func TestAPolicyBlocksWhatIsNewAndListsWhatRuns(t *testing.T) {
	t.Parallel()
	release := func(version string, resources ...string) *harness.Operator {
		o := harness.NewOperator("bounded", version).WithRules()
		for _, resource := range resources {
			o.WithRules(append(o.CSV.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules, harness.Rule(resource))...)
		}
		return o
	}
	ext := cluster.Install(t, release("1.0.0", "secrets"), ofTeam("strict"))
	const forbidden = `permissions: {forbidden: [{apiGroups: [""], resources: [secrets, nodes], verbs: ["*"]}]}`
	applyPolicy(t, "strict", forbidden)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, []v1alpha1.Violation{{Extension: "bounded", Message: "it has the forbidden right cluster secrets get"}},
			harness.Get(t, cluster, "", "strict", &v1alpha1.ClusterExtensionPolicy{}).Status.Violations)
	})
	// A viewer may not read the ledger.
	assert.Contains(t, olmx(t, "plan", "bounded", as(t, "auditor", "olmx-viewer")), "forbidden right cluster secrets get")
	ext.Upgrade(release("1.1.0", "secrets")).Runs("1.1.0")
	ext.Upgrade(release("1.2.0", "secrets", "nodes")).Says(v1.ReasonBlocked, "ClusterExtensionPolicy strict", "cluster nodes get")

	applyPolicy(t, "strict", "sources: {allowed: [mirror.example.com]}")
	ext.Says(v1.ReasonBlocked, "is not among the allowed sources, mirror.example.com")

	key, unsigned := harness.NewKey(t), ext.Get().Spec.Source.Image.Ref
	applyPolicy(t, "strict", fmt.Sprintf("sources: {allowed: [%q], verify: {publicKeys: [%q]}}", cluster.Registry, key.Policy().PublicKeys[0]))
	ext.Says(v1.ReasonBlocked, "it has no signature")
	key.Sign(t, harness.Referrer, unsigned)
	assert.Empty(t, ext.Await(func(t *assert.CollectT, ext *v1.ClusterExtension) {
		assert.Equal(t, "1.2.0", ext.Status.Install.Bundle.Version)
		assert.Empty(t, ext.Status.Violations)
	}).Status.Violations)
}

func TestAPolicysDefaultsReachPodsAndPulls(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("defaulted", "1.0.0"), ofTeam("proxied"), harness.Config(debugging))
	defaults := fmt.Sprintf(`defaults: {imageMirrors: [{from: vendor.invalid, to: %q}],
  deploymentConfig: {env: [{name: HTTPS_PROXY, value: proxy}, {name: LOG_LEVEL, value: error}]}}`, cluster.Registry)
	shown, code := cluster.OLMX(t, policyFor("proxied", defaults), "plan", "-f", "-")
	require.Zero(t, code, shown)
	assert.Contains(t, shown, "defaulted: stays at 1.0.0, pods restart once")

	applyPolicy(t, "proxied", defaults)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, fmt.Sprint(ext.Deployment().Spec.Template.Spec.Containers[0].Env), "HTTPS_PROXY")
	})
	assert.Equal(t, "debug", logLevel(ext), "the extension's own config wins")

	vendors := strings.Replace(cluster.Push(t, harness.NewOperator("defaulted", "2.0.0").FS()), cluster.Registry, "vendor.invalid", 1)
	status := ext.Edit(harness.Image(vendors)).Runs("2.0.0").Status
	assert.True(t, strings.HasPrefix(status.Install.Image, "vendor.invalid/"), status.Install.Image)
	assert.True(t, slices.ContainsFunc(status.History, func(r v1.RevisionSummary) bool { return r.Cause == "a policy's defaults" }))
}

func TestAServiceAccountBoundsNewRights(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("granted", "1.0.0"), func(ext *v1.ClusterExtension) {
		ext.Spec.ServiceAccount = &v1.ServiceAccountReference{Name: "installer"}
	})
	ext.Warns("spec.serviceAccount bounds nothing")
	cluster.Kubectl(t, "-n", ext.Name, "create", "serviceaccount", "installer")
	ext.Upgrade(harness.NewOperator("granted", "1.1.0")).Runs("1.1.0")

	greedy := harness.NewOperator("granted", "1.2.0").WithRules(harness.Rule("configmaps"), harness.Rule("nodes"))
	ext.Upgrade(greedy).Says(v1.ReasonBlocked, "granted/installer could not grant", "cluster nodes get")
	shown, code := cluster.OLMX(t, "", "plan", ext.Name)
	require.Equal(t, 1, code, shown)
	_, role, _ := strings.Cut(shown, "\n---\n")
	cluster.Shell(t, t.TempDir(), "kubectl apply -f - <<'END'\n"+role+"END")
	cluster.Kubectl(t, "create", "clusterrolebinding", "granted-grantable", "--clusterrole=granted-grantable", "--serviceaccount=granted:installer")
	ext.Runs("1.2.0")
}
