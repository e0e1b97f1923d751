package migration

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/migrate/olmv0"
	"olmx.dev/olmx/test/harness"
	"olmx.dev/olmx/test/sandbox"
)

func (f *fixture) hasBackup() bool {
	return exists(f.t, "Secret", "olmx-system", "olmx-migration."+f.Namespace+"."+f.Name)
}

func TestARollbackChecksFirstAndKeepsItsBackupUntilTheCSVSucceeds(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("wary"), Targets: []string{"wary-a"}}.install(t)
	m, dir := newMigrator(t, f), t.TempDir()
	olmx(t, 0, "migrate", "apply", f.key(), "--yes", "--backup", dir+"/backup.json")
	f.extension().Ready()
	moved := f.versions()

	bare := harness.New(t, sandbox.Options{NoController: true, APIServerOnly: true})
	out, code := bare.OLMX(t, "", "migrate", "rollback", f.key(), "--backup", dir+"/backup.json")
	assert.Equal(t, 1, code)
	assert.Contains(t, out, "the cluster does not serve OLMv0's Subscription")
	require.NoError(t, cluster.Client.Delete(ctx, named("OperatorGroup", "wary", "wary")))
	assert.Contains(t, olmx(t, 1, "migrate", "rollback", f.key()), "has 0 OperatorGroups, and OLMv0 needs exactly one, for wary-a")
	assert.Equal(t, moved, f.versions())

	cluster.Create(t, harness.Object(t, "{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {namespace: wary, name: wary}, spec: {targetNamespaces: [wary-a]}}"))
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	m.afterWrite = func(write string) {
		if strings.HasSuffix(write, `{"status":{"reason":"InstallSucceeded"}}`) {
			f.patch("csv", f.csv.Name, "{status: {phase: Failed, message: no luck}}", "--subresource=status")
			time.AfterFunc(2*time.Second, cancel)
		}
	}
	plans, err := m.PlanRollback(ctx, m.keys, nil)
	require.NoError(t, err)
	assert.Error(t, m.Rollback(bounded, plans[0]))
	assert.True(t, f.hasBackup())

	m.afterWrite = func(string) {}
	m.rollback(0)
	assert.False(t, f.hasBackup())
	for _, kind := range []string{"Role", "RoleBinding"} {
		owners := get(t, kind, "wary-a", f.csv.Name+"-x7k2").GetOwnerReferences()
		require.Len(t, owners, 1, kind)
		assert.Equal(t, get(t, csvKind, "wary-a", f.csv.Name).GetUID(), owners[0].UID)
	}
}

func TestARollbackFollowsAnOperatorGroupThatWasMadeAnew(t *testing.T) {
	t.Parallel()
	const webhooks, groupLabel = "validate.anew.example.com-q5w8z", "olm.operatorgroup.uid/"
	f := fixture{Operator: operator("anew").WithAdmission("anew.example.com", "gadgets"), Targets: []string{"anew-a"}}.install(t)
	cluster.Kubectl(t, "patch", "validatingwebhookconfiguration", webhooks, "--type=json", "-p", `[{"op": "add", "path": "/webhooks/0/namespaceSelector", `+
		`"value": {"matchLabels": {"`+groupLabel+string(get(t, "OperatorGroup", "anew", "anew").GetUID())+`": ""}}}]`)
	m := newMigrator(t, f)
	m.apply(0)
	require.NoError(t, cluster.Client.Delete(ctx, named("OperatorGroup", "anew", "anew")))
	cluster.Create(t, harness.Object(t, "{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {namespace: anew, name: second}, spec: {targetNamespaces: [anew-a]}}"))

	plans, err := m.PlanRollback(ctx, m.keys, nil)
	require.NoError(t, err)
	assert.Equal(t, []string{"the OperatorGroup second was named anew at the move, so OLMv0 will restart the pods"}, plans[0].Notes)
	m.rollback(0)
	restored := harness.Get(t, cluster, "", webhooks, &admissionregistrationv1.ValidatingWebhookConfiguration{})
	assert.Equal(t, map[string]string{groupLabel + string(get(t, "OperatorGroup", "anew", "second").GetUID()): ""}, restored.Webhooks[0].NamespaceSelector.MatchLabels)
}

func TestARollbackRefusesAnOperatorWhoseCRDsAreGone(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("removed")}.install(t)
	newMigrator(t, f).apply(0)
	cluster.Kubectl(t, "delete", "clusterextension", f.Name)
	cluster.Kubectl(t, "delete", "crd", f.CRDs[0].Name, "--ignore-not-found")
	assert.Contains(t, olmx(t, 1, "migrate", "rollback", f.key()), "CRDs that the CSV needs are gone: "+f.CRDs[0].Name)
	assert.False(t, exists(t, csvKind, f.Namespace, f.csv.Name))
	assert.True(t, f.hasBackup())
}

func TestARollbackOfAllRevivesNoUninstalledOperator(t *testing.T) {
	t.Parallel()
	for policy, uninstalled := range map[v1.DeletionPolicy]bool{"KeepData": true, "Orphan": false} {
		f := fixture{Operator: operator("gone-" + strings.ToLower(string(policy)))}.install(t)
		cluster.Create(t, f.Widget("v1", "keeps-the-crd", nil))
		m := newMigrator(t, f)
		m.apply(0)
		f.extension().Edit(harness.Policy(policy)).Delete()
		plans, err := m.PlanRollback(ctx, nil, nil)
		require.NoError(t, err)
		plan := plans[slices.IndexFunc(plans, func(plan *olmv0.SubscriptionPlan) bool { return plan.Subscription == f.key() })]
		assert.Equal(t, uninstalled, plan.Uninstalled)
		require.NoError(t, m.Rollback(ctx, plan))
		assert.Equal(t, !uninstalled, exists(t, csvKind, f.Namespace, f.csv.Name))
	}
}

func TestARollbackDowngradesNoOrphanedOperator(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("ahead")}.install(t)
	newMigrator(t, f).apply(0)
	ext := f.extension().Upgrade(harness.NewOperator("ahead", "2.0.0"))
	ext.Runs("2.0.0")
	ext.Edit(harness.Policy(v1.DeletionPolicyOrphan)).Delete()
	assert.Contains(t, olmx(t, 1, "migrate", "rollback", f.key(), "--dry-run"), "olmx has gone on to ahead.v2.0.0")
}

func TestARestoredSubscriptionNeverAsksForTheHeadOfItsChannel(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("behind")}.install(t)
	m := newMigrator(t, f)
	m.apply(0)
	sub := named("Subscription", f.Namespace, f.Name)
	m.afterWrite = func(write string) {
		if cluster.Exists(t, f.Namespace, f.Name, sub) {
			assert.Equal(t, f.csv.Name, cmp.Or(text(sub, "status", "installedCSV"), text(sub, "spec", "startingCSV")), write)
		}
	}
	m.rollback(0)
	assert.Empty(t, text(get(t, "Subscription", f.Namespace, f.Name), "spec", "startingCSV"))
}

func TestAHeldUpgradeIsNoSecondInstall(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("held"), Edit: func(csv *v1alpha1.ClusterServiceVersion) { csv.Spec.Replaces = "held.v0.9.0" }}.install(t)
	t.Cleanup(f.unsubscribe)
	load(t, f.addKind(csvKind, f.Namespace, "held.v0.9.0", "spec: {displayName: held, install: {strategy: deployment}, customresourcedefinitions: %s}",
		f.csv.Spec.CustomResourceDefinitions))
	assert.Equal(t, []string{"an upgrade is in flight: its CSV replaces held.v0.9.0, which is still there"}, newMigrator(t, f).check()[0].Problems)
}

func TestASharedPlanThatWaitsForApprovalIsWithdrawn(t *testing.T) {
	t.Parallel()
	moves := fixture{Operator: operator("leaver"), Namespace: "paired", Manual: true}.install(t)
	stays := fixture{Operator: operator("stayer"), Namespace: "paired", Manual: true}.install(t)
	load(t, ownBy(moves.addKind("InstallPlan", "paired", "install-both",
		"spec: {approval: Manual, approved: false, clusterServiceVersionNames: [leaver.v2.0.0, stayer.v2.0.0]}, status: {phase: RequiresApproval, catalogSources: []}"), "Subscription", "stayer"))
	for _, f := range []*fixture{moves, stays} {
		f.patch("subscription", f.Name, "{status: {currentCSV: "+f.Name+".v2.0.0, state: UpgradePending, installPlanRef: {name: install-both}}}", "--subresource=status")
	}
	newMigrator(t, moves).apply(0)
	assert.False(t, exists(t, "InstallPlan", "paired", "install-both"))
	sub := get(t, "Subscription", "paired", "stayer")
	assert.Equal(t, "stayer.v1.0.0", text(sub, "status", "currentCSV"))
	assert.Empty(t, text(sub, "status", "installPlanRef", "name"), "OLMv0 would wait for that plan for ever")
}
