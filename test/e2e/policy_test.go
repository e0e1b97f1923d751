package e2e

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
)

func upgradePolicy(text string) harness.Edit {
	return func(ext *v1.ClusterExtension) {
		if ext.Spec.Upgrade = nil; yaml.UnmarshalStrict([]byte(text), &ext.Spec.Upgrade) != nil {
			panic(text)
		}
	}
}

func held(ext harness.Extension, reason, version string) *v1.ClusterExtension {
	return ext.Await(func(t *assert.CollectT, ext *v1.ClusterExtension) {
		require.NotNil(t, ext.Status.PendingUpgrade)
		assert.Equal(t, reason+" "+version, ext.Status.PendingUpgrade.Reason+" "+ext.Status.PendingUpgrade.Version)
	})
}

func olmx(t *testing.T, args ...string) string {
	t.Helper()
	out, code := cluster.OLMX(t, "", args...)
	require.Zero(t, code, out)
	return out
}

// as returns a kubeconfig that acts as a user with one ClusterRole.
func as(t *testing.T, user, role string) string {
	cluster.Kubectl(t, "create", "clusterrolebinding", user, "--clusterrole", role, "--user", user)
	config, err := clientcmd.LoadFromFile(cluster.Kubeconfig)
	require.NoError(t, err)
	for _, auth := range config.AuthInfos {
		auth.Impersonate = user
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, path))
	return "--kubeconfig=" + path
}

func TestAnUpgradeWithNewPermissionsWaitsForApproval(t *testing.T) {
	t.Parallel()
	release := func(version string, resources ...string) fs.FS {
		o := harness.NewOperator("gated", version).WithRules()
		for _, resource := range resources {
			o.WithRules(append(o.CSV.Spec.InstallStrategy.StrategySpec.Permissions[0].Rules, harness.Rule(resource))...)
		}
		return o.FS()
	}
	releases := []fs.FS{release("1.0.0", "pods"), release("1.1.0", "pods"), release("1.2.0", "pods", "secrets"), release("1.3.0", "nodes", "pods")}
	cluster.Publish(t, "gated", releases...)
	assert.Contains(t, olmx(t, "add", "gated", "-n", "gated", "--version", "1.0.0", "--yes"), "gated runs 1.0.0")
	twin, code := cluster.OLMX(t, "", "add", "gated", "--name", "gated-twin", "-n", "gated-twin", "--yes")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `(?s)nothing was changed.*belongs to the ClusterExtension gated\b`, twin)
	_, code = cluster.OLMX(t, "", "status", "gated-twin")
	assert.NotZero(t, code, "the twin was created")
	ext := cluster.Extension(t, "gated").Edit(harness.Package("gated", ""), upgradePolicy("{approval: OnNewPermissions}"))
	pending := held(ext, v1.PendingApprovalRequired, "1.3.0").Status.PendingUpgrade
	assert.Equal(t, []string{"1.1.0", "1.2.0", "1.3.0"}, pending.Path)
	assert.Equal(t, []string{"cluster secrets get [only on the way, amounts to cluster-admin]", "cluster nodes get"}, pending.NewPermissions)
	assert.Contains(t, ext.Tells("UpgradePending"), "olmx approve gated")
	ext.Edit(harness.Config(`deploymentConfig: {annotations: {a: b}}`)).Runs("1.1.0")
	assert.Equal(t, "b", ext.Deployment().Annotations["a"])
	metrics := cluster.Metrics(t)
	assert.Contains(t, metrics, `olmx_extension_upgrade_pending{extension="gated",reason="ApprovalRequired",version="1.3.0"}`)
	assert.Contains(t, metrics, `olmx_extension_info{extension="gated",latest="1.3.0",package="gated",version="1.1.0"}`)

	viewer := as(t, "on-call", "olmx-viewer")
	assert.Regexp(t, `gated +gated +1.1.0 +true +Succeeded +1.2.0 \(held\) +1.3.0`, olmx(t, "status", viewer))
	assert.NotContains(t, olmx(t, "status", "gated", viewer), "warning")
	assert.Regexp(t, `1 +superseded +gated.v1.0.0 .* install +olmx-cli\n2 .* upgrade .*\n3 +deployed .* config change +e2e.test`, olmx(t, "history", "gated", viewer))
	assert.Contains(t, olmx(t, "describe", "gated", viewer), "gated, with the containers manager")
	assert.Regexp(t, `gated: 1.1.0 -> 1.2.0 -> 1.3.0, pods restart 2 times\npermissions  \+ cluster +secrets +get`, olmx(t, "plan", "gated", viewer))
	_, code = cluster.OLMX(t, "", "approve", "gated", "--yes", viewer)
	assert.Equal(t, 1, code)
	out, code := cluster.OLMX(t, "n\n", "approve", "gated")
	assert.Equal(t, 1, code, out)

	// The catalog moves on between the approval and its use.
	ext.Edit(annotated(v1.AnnotationPaused)).Says(v1.ReasonPaused)
	olmx(t, "approve", "gated", "--yes")
	cluster.Publish(t, "gated", append(releases, release("1.4.0", "services"))...)
	held(ext.Edit(harness.Annotation(v1.AnnotationPaused, "false")), v1.PendingApprovalRequired, "1.4.0")
	ext.Runs("1.3.0")
	assert.Nil(t, ext.Edit(harness.Annotation(v1.AnnotationApproved, "1.4.0")).Runs("1.4.0").Status.PendingUpgrade)

	// A rollback is never held, and the way forward again is.
	ext.Edit(upgradePolicy("{approval: Manual}"), harness.Annotation(v1.AnnotationApproved, ""), harness.Package("gated", "1.3.0")).Runs("1.3.0")
	ext.Edit(harness.Package("gated", "1.4.0")).Says(v1.ReasonBlocked, "the upgrade to 1.4.0 is held")
	assert.Contains(t, olmx(t, "upgrade", "gated", "--yes"), "gated runs 1.4.0")

	cluster.Create(t, harness.NewOperator("gated", "1.0.0").Widget("v1", "precious", nil))
	assert.Regexp(t, `stays +CustomResourceDefinition widgets.gated.example.com \(resources: 1\)`, olmx(t, "remove", "gated", "--yes"))
	ext.Gone()
}

func TestAHeldUpgradeThatNeedsAnotherConfig(t *testing.T) {
	t.Parallel()
	renamed := harness.NewOperator("renaming", "2.0.0")
	renamed.Deployment().Name = "second"
	cluster.Publish(t, "renaming", harness.NewOperator("renaming", "1.0.0").FS(), renamed.FS())
	ext := cluster.Apply(t, "renaming", harness.Package("renaming", "1.0.0"), harness.Config(`workloads: {renaming: {replicas: 1}}`), upgradePolicy("{approval: Manual}"))
	ext.Runs("1.0.0")

	// What nobody has approved takes nothing from what runs.
	pending := held(ext.Edit(harness.Package("renaming", "")), v1.PendingApprovalRequired, "2.0.0").Status.PendingUpgrade
	assert.Contains(t, pending.Message, "renaming.v2.0.0 refuses: workloads.renaming")
	ext.Runs("1.0.0")

	ext.Edit(harness.Package("renaming", "2.0.0"), harness.Config(`workloads: {second: {replicas: 1}}`)).Says(v1.ReasonBlocked, "olmx approve renaming", "the config waits with it")
	// The config is no new permission.
	ext.Edit(upgradePolicy("{approval: OnNewPermissions}")).Runs("2.0.0")

	// A rollback leaves the rest of the spec as it was written.
	cluster.Kubectl(t, "patch", "clusterextension", "renaming", "--type=merge", "-p", `{"spec": {"upgrade": {"window": {"schedule": "0 2 * * SAT", "duration": "4h"}}}}`)
	olmx(t, "rollback", "renaming")
	assert.Equal(t, "4h", cluster.Kubectl(t, "get", "clusterextension", "renaming", "-o", "jsonpath={.spec.upgrade.window.duration}"))

	// One that is refused hides no other's plan, and an operator that was left running is no new install.
	ext.Runs("1.0.0")
	ext.Edit(harness.Policy(v1.DeletionPolicyOrphan)).Delete()
	const file = "---\n{apiVersion: olm.operatorframework.io/v1, kind: ClusterExtension, metadata: {name: %s}, spec: {namespace: %[1]s, source: {sourceType: Catalog, catalog: {packageName: %[1]s}}}}\n"
	out, code := cluster.OLMX(t, fmt.Sprintf(file, "absent")+fmt.Sprintf(file, "renaming"), "plan", "-f", "-")
	assert.Equal(t, 1, code)
	assert.Contains(t, out, "error: absent: ")
	assert.Contains(t, out, "renaming: 1.0.0 -> 2.0.0")
}

func TestTheManualsPolicyLimitsWhoMayApprove(t *testing.T) {
	t.Parallel()
	policy := slices.DeleteFunc(fixtures.CodeBlocks(t, "docs/reference/upgrades.md", "yaml"), func(block string) bool {
		return !strings.Contains(block, "ValidatingAdmissionPolicy")
	})[0]
	cluster.SkipBefore(t, "1.30")
	// Other tests approve too.
	policy = strings.Replace(policy, "  validations:", "  matchConditions: [{name: own, expression: \"object.metadata.name == 'limited'\"}]\n  validations:", 1)
	cluster.Shell(t, t.TempDir(), "kubectl apply -f - <<'END'\n"+policy+"END")
	cluster.Apply(t, "limited", harness.Package("limited", ""))
	try := func(group, patch string) error {
		config := rest.CopyConfig(cluster.Config)
		config.Impersonate = rest.ImpersonationConfig{UserName: "someone", Groups: []string{"system:masters", group}}
		someone, err := client.New(config, client.Options{Scheme: cluster.Client.Scheme()})
		require.NoError(t, err)
		return someone.Patch(ctx, harness.Manifest("limited"), client.RawPatch(types.MergePatchType, []byte(patch)), client.DryRunAll)
	}
	const approval = `{"metadata": {"annotations": {"olmx.dev/approved": "1.0.0"}}}`
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.ErrorContains(t, try("developers", approval), "only upgrade-approvers")
	})
	assert.ErrorContains(t, try("developers", `{"spec": {"upgrade": {"approval": "Manual"}}}`), "only upgrade-approvers")
	assert.NoError(t, try("developers", `{"spec": {"progressDeadlineMinutes": 20}}`))
	assert.NoError(t, try("upgrade-approvers", approval))
}

func TestDependenciesAreInstalledFollowedProtectedAndRemoved(t *testing.T) {
	t.Parallel()
	base := func(version string) *harness.Operator { return harness.NewOperator("base", version) }
	cluster.Publish(t, "tower", requiring("top", "1.0.0", "middle", "1.0.0"), requiring("top", "2.0.0", "middle", "2.0.0"),
		requiring("middle", "1.0.0", "base", "1.0.0"), requiring("middle", "2.0.0", "base", "2.0.0"), base("1.0.0").FS(), base("2.0.0").FS(), base("3.0.0").FS())
	preview, _ := cluster.OLMX(t, "n\n", "add", "top", "-n", "base")
	assert.Contains(t, preview, "waits        the bundle requires the package middle 2.0.0")
	shown := olmx(t, "add", "top", "-n", "base", "--version", "1.0.0", "--with-dependencies", "--yes")
	assert.Regexp(t, `(?s)top brings:\nmiddle: install 1.0.0\npermissions.*middle brings:\nbase: install 1.0.0\npermissions`, shown)
	middle, bottom := cluster.Extension(t, "middle"), cluster.Extension(t, "base")
	assert.Equal(t, "base", middle.Runs("1.0.0").Spec.Namespace)
	bottom.Runs("1.0.0")
	cluster.Create(t, base("1.0.0").Widget("v1", "precious", map[string]any{"size": 1}))

	refused, code := cluster.OLMX(t, "", "upgrade", "base", "--yes")
	assert.Equal(t, 1, code)
	assert.Contains(t, refused, "middle needs base 1.0.0; upgrade or remove that first")

	// The admin takes it over, and lets it follow the catalog.
	bottom.Edit(harness.Package("base", ""), func(ext *v1.ClusterExtension) { ext.Labels = nil })
	assert.Contains(t, held(bottom, v1.PendingDependents, "3.0.0").Status.PendingUpgrade.Message, "middle needs base 1.0.0")
	bottom.Runs("1.0.0")
	assert.Contains(t, olmx(t, "plan", "base"), "dependents   middle needs base 1.0.0")

	olmx(t, "upgrade", "top", "--yes")
	middle.Runs("2.0.0")
	held(bottom, v1.PendingDependents, "3.0.0")
	bottom.Runs("2.0.0")

	// Nothing holds a rollback, but everything tells of it.
	assert.Contains(t, olmx(t, "plan", "base", "--to", "1.0.0"), "dependents   middle needs base 2.0.0")
	assert.Contains(t, olmx(t, "rollback", "base"), "middle needs base 2.0.0, which base.v1.0.0 does not provide")
	middle.Warns("requires base 2.0.0, but the ClusterExtension base runs 1.0.0")
	bottom.Edit(harness.Package("base", "2.0.0")).Runs("2.0.0")

	bottom.StartDeleting().Says(v1.ReasonBlocked, "middle needs base 2.0.0")
	assert.Contains(t, olmx(t, "remove", "top", "--yes"), "the dependency middle")
	middle.Gone()
	bottom.Gone()
	assert.EqualValues(t, 1, widgetSpec(t, base("1.0.0"), "v1", "precious")["size"])
}

func TestADependentIsRolledBackAfterItsProvider(t *testing.T) {
	t.Parallel()
	needing := func(version string) fs.FS {
		o := harness.NewOperator("rider", version)
		o.Dependencies = fmt.Sprintf(`dependencies: [{type: olm.package, value: {packageName: horse, version: ">=%s"}}]`, version)
		return o.FS()
	}
	cluster.Publish(t, "stable-yard", needing("1.0.0"), needing("2.0.0"),
		harness.NewOperator("horse", "1.0.0").FS(), harness.NewOperator("horse", "2.0.0").FS())
	for _, name := range []string{"horse", "rider"} {
		olmx(t, "add", name, "-n", name, "--version", "1.0.0", "--yes")
	}
	for _, name := range []string{"horse", "rider"} {
		olmx(t, "upgrade", name, "--yes")
	}
	rider := cluster.Extension(t, "rider")

	olmx(t, "rollback", "horse")
	rider.Says(v1.ReasonRetrying, "the ClusterExtension horse runs 1.0.0")

	assert.Contains(t, olmx(t, "rollback", "rider"), "going back to revision 1, rider.v1.0.0")
	rider.Runs("1.0.0")
}

func TestANewDependencyCountsAsANewPermission(t *testing.T) {
	t.Parallel()
	next := harness.NewOperator("host", "2.0.0")
	next.Dependencies = `dependencies: [{type: olm.package, value: {packageName: guest, version: 1.0.0}}]`
	cluster.Publish(t, "host", harness.NewOperator("host", "1.0.0").FS(), next.FS(), harness.NewOperator("guest", "1.0.0").WithRules(harness.Rule("nodes")).FS())
	out, _ := cluster.OLMX(t, manifestOf(t, "host", harness.Package("host", "2.0.0"), func(ext *v1.ClusterExtension) {
		ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
	}), "diff", "-f", "-")
	assert.Regexp(t, `(?s)host \(host.v2.0.0\): \d+ to change.*guest \(guest.v1.0.0\): \d+ to change`, out)
	olmx(t, "add", "host", "-n", "host", "--version", "1.0.0", "--with-dependencies", "--yes")
	ext := cluster.Extension(t, "host").Edit(harness.Package("host", ""), upgradePolicy(`{approval: OnNewPermissions, window: {schedule: "0 0 29 2 *", duration: 1m}}`))
	assert.Equal(t, []string{"the dependency guest, with all of its permissions"}, held(ext, v1.PendingApprovalRequired, "2.0.0").Status.PendingUpgrade.NewPermissions)
	assert.Regexp(t, `held +the window opens at(.|\n)*guest: install 1.0.0\npermissions.*\n +\+ cluster +nodes`, olmx(t, "approve", "host", "--yes"))
	ext.Edit(upgradePolicy("{approval: OnNewPermissions}")).Runs("2.0.0")
}

// requiring returns a release that needs a range of another package.
func requiring(name, version, provider, versions string) fs.FS {
	o := harness.NewOperator(name, version)
	o.Dependencies = fmt.Sprintf(`dependencies: [{type: olm.package, value: {packageName: %s, version: %q}}]`, provider, versions)
	return o.FS()
}

func TestADependencyStaysUnderItsDependentsPolicy(t *testing.T) {
	t.Parallel()
	offered := []fs.FS{requiring("elder", "1.0.0", "well", ">=1.0.0"), harness.NewOperator("well", "1.0.0").FS()}
	cluster.Publish(t, "village", offered...)
	olmx(t, "add", "elder", "-n", "village", "--with-dependencies", "--yes")
	elder, well := cluster.Extension(t, "elder"), cluster.Extension(t, "well")
	elder.Edit(upgradePolicy("{approval: Manual}")).Ready()

	// A first install is held for what it does to the others.
	offered = append(offered, requiring("newcomer", "1.0.0", "well", ">=2.0.0"), harness.NewOperator("well", "2.0.0").FS())
	cluster.Publish(t, "village", offered...)
	newcomer := cluster.Apply(t, "newcomer", harness.Package("newcomer", ""), func(ext *v1.ClusterExtension) {
		ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
	})
	newcomer.Says(v1.ReasonBlocked, "olmx approve newcomer", "that is for well 2.0.0")
	olmx(t, "approve", "newcomer", "--yes")
	newcomer.Runs("1.0.0")

	cluster.Publish(t, "village", append(offered, harness.NewOperator("well", "3.0.0").FS())...)
	held(well, v1.PendingApprovalRequired, "3.0.0")
	elder.Edit(harness.Policy(v1.DeletionPolicyOrphan)).Delete()
	assert.Equal(t, "2.0.0", well.Runs("2.0.0").Spec.Source.Catalog.Version)
	held(well.Edit(harness.Package("well", "")), v1.PendingApprovalRequired, "3.0.0")
}

func TestPlansNameTheDependenciesThatComeAndGo(t *testing.T) {
	t.Parallel()
	cluster.Publish(t, "nursery", requiring("sapling", "1.0.0", "stake", "1.0.0"),
		harness.NewOperator("sapling", "2.0.0").FS(), harness.NewOperator("stake", "1.0.0").FS())
	olmx(t, "add", "sapling", "-n", "nursery", "--version", "1.0.0", "--with-dependencies", "--yes")
	sapling := cluster.Extension(t, "sapling").Edit(upgradePolicy("{approval: Manual}"))
	assert.Contains(t, olmx(t, "upgrade", "sapling", "--yes"), "removes      the dependency stake, whose data stays")
	cluster.Extension(t, "stake").Gone()

	assert.Contains(t, olmx(t, "plan", "sapling", "--to", "1.0.0"), "sapling brings:\nstake: install 1.0.0")
	assert.Contains(t, olmx(t, "rollback", "sapling"), "it needs stake 1.0.0, which has gone")
	sapling.Says(v1.ReasonRetrying, "lacks stake 1.0.0 since its rollback")
	olmx(t, "approve", "sapling", "--yes")
	sapling.Runs("1.0.0")
}

func TestAPlanSkipsWhatAnUpgradeWould(t *testing.T) {
	t.Parallel()
	release := func(version string) *harness.Operator { return harness.NewOperator("hurdler", version) }
	cluster.Publish(t, "hurdles", release("1.0.0").FS(), release("1.1.0").Broken().FS(), release("1.2.0").FS())
	ext := cluster.Apply(t, "hurdler", harness.Package("hurdler", "1.0.0"))
	ext.Runs("1.0.0")
	ext.Edit(harness.Package("hurdler", "")).Says(v1.ReasonRollingOut, "olmx upgrade hurdler --to 1.2.0")

	const way = "hurdler: 1.0.0 -> 1.2.0"
	assert.Contains(t, olmx(t, "plan", "hurdler", "--to", "1.2.0"), way)
	assert.Contains(t, olmx(t, "upgrade", "hurdler", "--to", "1.2.0", "--yes"), way)
	ext.Runs("1.2.0")
}
