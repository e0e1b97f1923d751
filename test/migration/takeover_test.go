package migration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/internal/migrate/olmv0"
	"olmx.dev/olmx/test/harness"
)

// guarded has an admission webhook and a conversion webhook.
func guarded(name, version string) *harness.Operator {
	return harness.NewOperator(name, version).
		WithWidgets(harness.Version("v1", "size: {type: integer}"), harness.Version("v2", "count: {type: integer}")).
		WithAdmission(name+".example.com", "widgets").WithConversion()
}

var steps = []struct{ name, pattern string }{
	{"backup", `^(POST|PUT) .*/namespaces/olmx-system/secrets`},
	{"freeze", `^PATCH .*/clusterserviceversions/.*/status .*"phase":"Succeeded","reason":"` + frozenReason},
	{"delete the Subscription", `^DELETE .*/subscriptions/.*"Orphan"`},
	{"empty the webhooks", `^PATCH .*/clusterserviceversions/.*"webhookdefinitions":null`},
	{"finalize", `^PATCH .*/clusterserviceversions/.*"finalizers"`},
	{"delete the CSV", `^DELETE .*/clusterserviceversions/.*"Orphan"`},
	{"create the extension", `^POST .*/clusterextensions .*"version":"1.0.0"`},
	{"lift the pin", `^PATCH .*/clusterextensions/.*"version":null`},
	{"mark", `^PATCH .*"olm.operatorframework.io/owner-name"`},
	{"clean up", `^(DELETE|PATCH)`},
}

// stepsOf names the steps that writes belong to. Marks that change after the extension exists are part of the clean-up.
func stepsOf(writes []string) (names []string) {
	for _, write := range writes {
		name := write
		if i := slices.IndexFunc(steps, func(s struct{ name, pattern string }) bool { return regexp.MustCompile(s.pattern).MatchString(write) }); i >= 0 {
			name = steps[i].name
		}
		if name == "mark" && slices.Contains(names, "create the extension") {
			name = "clean up"
		}
		names = append(names, name)
	}
	return slices.Compact(names)
}

func TestTakeoverKeepsItsOrderAndInterruptsNothing(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: guarded("orderly", "1.0.0")}.install(t)
	f.extension().ServeWebhooks()
	widget := f.Widget("v1", "kept", map[string]any{"size": int64(3)})
	cluster.Create(t, widget)
	pods, journal := running(t, f.Namespace), startJournal(t)
	served := harness.Get(t, cluster, f.Namespace, "orderly-service-cert", &corev1.Secret{}).Data[corev1.TLSCertKey]
	stop := harness.Throughout(t, func() error {
		if err := cluster.Client.Create(ctx, f.Widget("v1", "forbidden", nil), client.DryRunAll); err == nil || !strings.Contains(err.Error(), "that name is taken") {
			return fmt.Errorf("the admission webhook was not heard: %w", err)
		}
		read := f.Widget("v1", "kept", nil)
		if err := cluster.Client.Get(ctx, client.ObjectKeyFromObject(read), read); err != nil || fmt.Sprint(read.Object["spec"]) != "map[size:3]" {
			return fmt.Errorf("the widget reads as %v: %w", read.Object["spec"], err)
		}
		return nil
	})

	m := newMigrator(t, f)
	m.Settle = olmv0.DefaultSettle
	m.check()
	assert.Empty(t, m.writes, "check has written")
	m.apply(0)
	assert.Equal(t, []string{
		"backup", "freeze", "delete the Subscription", "mark", "empty the webhooks", "delete the CSV",
		"create the extension", "clean up", "lift the pin", "backup",
	}, stepsOf(m.writes))
	assert.Empty(t, f.extension().Runs("1.0.0").Spec.Source.Catalog.Version)
	assert.Empty(t, leftovers(f.all(t)))
	assert.Equal(t, served, harness.Get(t, cluster, f.Namespace, "orderly-service-cert", &corev1.Secret{}).Data[corev1.TLSCertKey])
	journal.assertNothingLapsed(t, f.csv)

	m.rollback(0)
	stop()
	assert.Equal(t, pods, running(t, f.Namespace))
	journal.assertNothingLapsed(t, f.csv)
}

func TestThawedCSVIsFrozenAgainBeforeEachStep(t *testing.T) {
	t.Parallel()
	f := fixture{Operator: operator("thawing").WithAdmission("thawing.example.com", "widgets")}.install(t)
	m := newMigrator(t, f)
	thawed := map[string]bool{}
	m.afterWrite = func(write string) {
		step := stepsOf([]string{write})[0]
		if !thawed[step] && slices.Contains([]string{"freeze", "delete the Subscription", "mark", "empty the webhooks"}, step) {
			thawed[step] = true
			cluster.Kubectl(t, "patch", "csv", "-n", f.Namespace, f.csv.Name, "--subresource", "status", "--type", "merge", "-p", "{status: {phase: Pending, reason: Requeued}}")
			require.NoError(t, syncCSVs(f.Namespace))
		}
	}
	m.apply(0)
	got := slices.DeleteFunc(stepsOf(m.writes), func(step string) bool { return step == "finalize" })
	assert.Equal(t, []string{"backup", "freeze", "delete the Subscription", "freeze", "mark", "freeze", "empty the webhooks", "freeze", "delete the CSV"}, got[:9])
	f.extension().Ready()
	assert.Contains(t, f.deployment().Spec.Template.Spec.Containers[0].Env, corev1.EnvVar{Name: "PROXY", Value: "proxy.example.com:3128"},
		"the thawed OLMv0 took the config away, and olmx must put it back")
}
