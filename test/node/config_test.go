package node

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/test/harness"
)

func TestTheOperatorActsOnItsConfig(t *testing.T) {
	t.Parallel()
	operator := cluster.SampleOperator(unique(t, "config"), "1.0.0")
	ext := cluster.Install(t, operator)
	createAnswered(t, operator, "world")
	awaitAnnotation(t, operator, "world", harness.AnswerAnnotation, "Hello, world!")

	ext.Edit(harness.Config(`
watchNamespace: ` + ext.Name + `
deploymentConfig: {env: [{name: LOG_LEVEL, value: debug}, {name: GREETING, value: "Ahoy, {{ .Name }}!"}]}`)).Ready()
	awaitAnnotation(t, operator, "world", harness.AnswerAnnotation, "Ahoy, world!")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, harness.Settings{Version: "1.0.0", LogLevel: "debug", WatchNamespace: ext.Name, Template: "Ahoy, {{ .Name }}!"}, ext.Settings(t))
	})
}

func TestAChangedSecretReachesTheContainer(t *testing.T) {
	t.Parallel()
	operator := cluster.SampleOperator(unique(t, "secret"), "1.0.0")
	cluster.Create(t, namespace(operator.Name),
		harness.Object(t, `{apiVersion: v1, kind: Secret, metadata: {name: words, namespace: %s}, stringData: {greeting: first}}`, operator.Name))
	ext := cluster.Install(t, operator, harness.Config(`
rolloutOnChange: {enabled: true}
deploymentConfig: {env: [{name: GREETING, valueFrom: {secretKeyRef: {name: words, key: greeting}}}]}`))
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "first", ext.Settings(t).Template) })

	cluster.Kubectl(t, "-n", ext.Name, "patch", "secret", "words", "-p", `{stringData: {greeting: second}}`)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "second", ext.Settings(t).Template) })
}

func TestAKindSwitchDropsNoRequest(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, cluster.SampleOperator(unique(t, "kind"), "1.0.0"))
	noneFailed := cluster.Probe(t, "http://"+ext.Name+"."+ext.Name+".svc")
	for _, kind := range []string{"DaemonSet", "Deployment"} {
		replacesPods(t, ext.Name, func() {
			ext.Edit(harness.Config(`workloads: {` + ext.Name + `: {workloadKind: ` + kind + `}}`)).Ready()
		})
		assert.Equal(t, kind == "DaemonSet", cluster.Exists(t, ext.Name, ext.Name, &appsv1.DaemonSet{}))
		noneFailed()
	}
}

func TestATolerationGetsThePodOntoATaintedNode(t *testing.T) {
	operator := cluster.SampleOperator(unique(t, "taint"), "1.0.0")
	cluster.Kubectl(t, "taint", "nodes", "--all", "example.com/dedicated=operators:NoSchedule")
	t.Cleanup(func() { cluster.Kubectl(t, "taint", "nodes", "--all", "example.com/dedicated-") })

	ext := cluster.Apply(t, operator.Name, cluster.Bundle(t, operator.FS()))
	ext.Says(v1.ReasonRollingOut, "untolerated taint")
	ext.Edit(harness.Config(`deploymentConfig: {tolerations: [{key: example.com/dedicated, operator: Exists, effect: NoSchedule}]}`)).Ready()
	createAnswered(t, operator, "tolerated")
}
