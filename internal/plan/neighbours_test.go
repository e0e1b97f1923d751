package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/test/harness"
)

func TestTheIncompatibleMemberOfEachUnionIsCleared(t *testing.T) {
	const pod, container = "spec.template.spec.", "spec.template.spec.containers.0."
	const patch = `patches: [{target: {kind: Deployment}, merge: {spec: {strategy: {type: Recreate}, template: {spec: {
  securityContext: {seccompProfile: {type: RuntimeDefault}}}}}}}]`
	for name, tc := range map[string]struct{ path, value, cleared string }{
		"a variable":      {container + "env.0", `{name: LOG_LEVEL, valueFrom: {fieldRef: {}}}`, `env[name="LOG_LEVEL"].valueFrom`},
		"a probe":         {container + "livenessProbe", `{tcpSocket: {port: 1}}`, "livenessProbe.tcpSocket"},
		"a volume":        {pod + "volumes.0", `{name: cache, persistentVolumeClaim: {}}`, `volumes[name="cache"].persistentVolumeClaim`},
		"a strategy":      {"spec.strategy", `{type: RollingUpdate, rollingUpdate: {}}`, "strategy.rollingUpdate"},
		"a profile":       {pod + "securityContext.seccompProfile", `{type: Localhost, localhostProfile: a}`, "seccompProfile.localhostProfile"},
		"a capability":    {container + "securityContext", `{capabilities: {add: [CAP_SYS_ADMIN]}}`, "capabilities.add"},
		"a container":     {pod + "initContainers", `[{name: manager}]`, `initContainers[name="manager"]`},
		"a mere addition": {container + "env.-1", `{name: MORE, valueFrom: {fieldRef: {}}}`, ""},
		"a volume without a source is anyone's to fill": {pod + "volumes.1", `{name: open, persistentVolumeClaim: {}}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			release := func(version string) *harness.Operator {
				o := operator(version)
				o.Container().LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
				o.Container().SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: new(false)}
				o.Deployment().Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "cache", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}, {Name: "open"}}
				return o
			}
			c := newCluster(t)
			harness.Config(patch)(c.ext)
			c.run(release("1.0.0")).set("Deployment", tc.path, tc.value)
			steps, err := c.make(c.desire(release("2.0.0")))
			require.NoError(t, err)
			if incompatible := changeOf(t, steps, manifest.Deployment).Incompatible; tc.cleared == "" {
				assert.Nil(t, incompatible)
			} else {
				assert.Equal(t, 1, incompatible.Size())
				assert.True(t, strings.HasSuffix(incompatible.String(), tc.cleared), incompatible.String())
			}
		})
	}
}

func TestOtherWriters(t *testing.T) {
	const tolerations, nodeSelector = "spec.template.spec.tolerations", "spec.template.spec.nodeSelector"
	after := func(change func(c *cluster)) func(*cluster) *plan.Desired {
		return func(c *cluster) *plan.Desired {
			harness.Config(`deploymentConfig: {tolerations: [{key: a, operator: Exists}], nodeSelector: {zone: a}}`)(c.ext)
			change(c.run(operator("1.0.0").With(configMap)))
			return c.resume()
		}
	}
	relabel := func(c *cluster) {
		c.write("Deployment", "metadata.labels", strings.Replace(ownLabels, "tea", "coffee", 1))
	}
	deployment := []string{"apply Deployment tea"}
	runTable(t, map[string]row{
		"a platform's addition stays": {given: after(func(c *cluster) { c.write("Deployment", tolerations, `[{key: a, operator: Exists}, {key: b}]`) })},
		"a replacement does not":      {given: after(func(c *cluster) { c.write("Deployment", tolerations, `[{key: b}]`) }), writes: deployment},
		"nor a further node label":    {given: after(func(c *cluster) { c.write("Deployment", nodeSelector, `{zone: a, pool: system}`) }), writes: deployment},
		"the other manager is named": {
			given: after(func(c *cluster) { c.write("ConfigMap", "data.mode", "slow") }), writes: []string{"apply ConfigMap settings"},
			check: func(t *testing.T, steps *plan.Plan) {
				assert.Equal(t, "other", changeOf(t, steps, manifest.ConfigMap).Contender)
			},
		},
		"an edit under olmx's name":         {given: after(func(c *cluster) { c.set("Deployment", "spec.template.spec.containers.0.image", "evil") }), writes: deployment},
		"a changed owner label":             {given: after(relabel), writes: deployment},
		"unless that owner's ledger agrees": {given: after(func(c *cluster) { relabel(c); c.claimed = true }), writes: []string{"fail"}},
		"an upgrade waits for a pod": {
			given: func(c *cluster) *plan.Desired {
				c.run(operator("1.0.0")).write("Deployment", "spec.replicas", "0")
				return c.desire(operator("2.0.0"))
			},
			writes: []string{"apply Deployment tea", "wait for Deployment tea"},
			check: func(t *testing.T, steps *plan.Plan) {
				assert.Contains(t, steps.Warnings(steps.Revision), "Deployment tea/tea is scaled to zero, so no pod of it runs")
			},
		},
	})
}

func TestAKeptTemplateNeedsProof(t *testing.T) {
	for _, migrated := range []bool{false, true} {
		c := newCluster(t)
		c.migrated = migrated
		c.put(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: tea, namespace: tea, labels: ` + ownLabels + `, annotations: {olmx.dev/kept-template: "true"}},
  spec: {selector: {matchLabels: {app: tea}}, template: {spec: {containers: [{name: manager, image: planted}]}}}}`)
		steps, err := c.make(c.desire(operator("1.0.0")))
		require.NoError(t, err)
		assert.Equal(t, migrated, strings.Contains(string(changeOf(t, steps, manifest.Deployment).Object.Body), "planted"))
	}
}
