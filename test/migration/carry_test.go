package migration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/internal/install"
	"olmx.dev/olmx/internal/migrate/olmv0"
	"olmx.dev/olmx/test/fixtures"
	"olmx.dev/olmx/test/harness"
)

func TestEditsOutlastTheMoveAndAnUpgrade(t *testing.T) {
	t.Parallel()
	const settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: shipped}}"
	f := fixture{
		Operator: operator("edited").With(settings), Manual: true, Targets: []string{"edited-a", "edited-b"},
		Newer: []*harness.Operator{harness.NewOperator("edited", "1.1.0").With(settings)},
		Edit: func(csv *v1alpha1.ClusterServiceVersion) {
			spec := &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec
			spec.Replicas, spec.Template.Spec.Containers[0].Args = new(int32(2)), []string{"--verbose"}
		},
	}.install(t)
	f.patch("configmap", "settings", "{data: {mode: mine}}")
	pods := running(t, f.Namespace)
	newMigrator(t, f).apply(0)
	assert.Equal(t, "1.0.0", f.extension().Runs("1.0.0").Spec.Source.Catalog.Version, "Manual approval stays pinned")
	assert.Equal(t, pods, running(t, f.Namespace))

	f.extension().Edit(harness.Package("edited", "1.1.0")).Runs("1.1.0")
	spec := f.deployment().Spec
	assert.EqualValues(t, 2, *spec.Replicas)
	assert.Equal(t, []string{"--verbose"}, spec.Template.Spec.Containers[0].Args)
	assert.Equal(t, "example.com/edited:1.1.0", spec.Template.Spec.Containers[0].Image)
	assert.Equal(t, "mine", text(get(t, "ConfigMap", f.Namespace, "settings"), "data", "mode"))
	assert.Contains(t, olmx(t, 1, "migrate", "rollback", f.key()), "olmx has gone on to edited.v1.1.0")

	f.extension().Edit(harness.Config("{watchNamespaces: [edited-a, edited-b]}")).Ready()
	pod := f.deployment().Spec.Template.Spec
	assert.Empty(t, pod.Tolerations)
	assert.Empty(t, pod.Containers[0].Args)
	assert.Equal(t, []corev1.EnvVar{{Name: "LOG_LEVEL", Value: "info"}, {Name: "OPERATOR_CONDITION_NAME", Value: "edited.v1.1.0"}}, pod.Containers[0].Env)
}

func TestAnOperatorMovesBeforeThoseThatItDependsOn(t *testing.T) {
	t.Parallel()
	provider := fixture{Operator: operator("base")}.install(t)
	dependent := fixture{Operator: requires(operator("top"), "base")}.install(t)
	assert.Contains(t, newMigrator(t, provider).check()[0].Problems[0], "the CSV top/top.v1.0.0 depends on it, so OLMv0 would install it again")

	m := newMigrator(t, provider, dependent)
	first := func(write string) string {
		return m.writes[slices.IndexFunc(m.writes, func(w string) bool { return strings.HasPrefix(w, write) })]
	}
	m.apply(0)
	assert.Contains(t, first("DELETE /apis/operators.coreos.com/v1alpha1"), "/top/subscriptions/")
	provider.extension().Ready()
	dependent.extension().Ready()
	m.rollback(0)
	assert.Contains(t, first("POST /apis/operators.coreos.com/v1alpha1"), "/base/clusterserviceversions")
}

func TestTheManualsMoveAndARollbackFromItsFile(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("hello"), Namespace: "operators"}.install(t)
	before, pods, dir := f.state(t), running(t, f.Namespace), t.TempDir()
	const page = "docs/guides/move-from-olmv0.md"
	scripts, outputs := fixtures.CodeBlocks(t, page, "sh"), fixtures.CodeBlocks(t, page, "text")
	assert.Equal(t, outputs[0], cluster.Shell(t, dir, scripts[1]))
	assert.Contains(t, cluster.Shell(t, dir, scripts[2]), outputs[1])
	info, err := os.Stat(filepath.Join(dir, "olmv0.json"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())

	require.NoError(t, cluster.Client.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(install.DefaultNamespace), client.MatchingLabels{olmv0.BackupLabel: "hello"}))
	assert.Contains(t, olmx(t, 1, "migrate", "rollback", f.key()), "there is no such backup")
	assert.Contains(t, olmx(t, 1, "migrate", "check", "keda/keda"), "a Helm release needs --from helm")
	assert.Contains(t, cluster.Shell(t, dir, scripts[3]), outputs[2])
	f.assertState(t, before, "after the rollback")
	assert.Equal(t, pods, running(t, f.Namespace))
}

func TestTheServiceAccountThatOLMv0SpellsOutIsNoEdit(t *testing.T) {
	t.Parallel()
	op := operator("nameless").WithAdmission("nameless.example.com", "gadgets")
	op.Deployment().Spec.Template.Spec.ServiceAccountName = ""
	f := fixture{Operator: op, Unattended: true}.install(t)
	t.Cleanup(f.unsubscribe)
	plan := newMigrator(t, f).check()[0]
	require.Empty(t, plan.Problems)
	assert.Empty(t, plan.Notes)
	assert.NotContains(t, string(plan.Extension.Spec.InlineConfig()), "patches", "a later release could not name an account")
}

func TestCheckNamesWhoIsBoundToTheRolesOfTheOperatorGroup(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("lent"), Unattended: true}.install(t)
	t.Cleanup(f.unsubscribe)
	load(t,
		label(f.addKind("ClusterRole", "", "olm.og.lent.edit-9g1S", ""), map[string]string{"olm.owner": "lent", "olm.owner.kind": "OperatorGroup", "olm.owner.namespace": "lent"}),
		f.addKind("RoleBinding", "lent", "team", "roleRef: {kind: ClusterRole, name: olm.og.lent.edit-9g1S}, subjects: [{kind: Group, name: team}]"))
	assert.Equal(t, []string{"OLMv0 will take its APIs out of the OperatorGroup's roles; grant them another way to the subjects of RoleBinding lent/team"},
		newMigrator(t, f).check()[0].Notes)
}
