package e2e

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/test/harness"
)

func TestTheDeploymentFollowsItsConfig(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("follow", "1.0.0"))
	authors := ext.Deployment()

	ext.Edit(harness.Config(`
deploymentConfig:
  env: [{name: LOG_LEVEL, value: debug}, {name: NOTE, value: "<{{ .Values }}> & $(LOG_LEVEL)"}]
  envFrom: [{configMapRef: {name: settings, optional: true}}]
  resources: {limits: {memory: 512Mi, cpu: 0.5}}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: infra, operator: Exists}]
  volumes: [{name: cache, emptyDir: {}}]
  volumeMounts: [{name: cache, mountPath: /cache}]
  affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: {matchExpressions: [{key: a, operator: Exists}]}}]}}
  annotations: {team: platform}`)).Ready()
	template := ext.Deployment().Spec.Template
	container := template.Spec.Containers[0]
	assert.Equal(t, []corev1.EnvVar{{Name: "LOG_LEVEL", Value: "debug"}, {Name: "NOTE", Value: "<{{ .Values }}> & $(LOG_LEVEL)"}}, container.Env)
	assert.Equal(t, "settings", container.EnvFrom[0].ConfigMapRef.Name)
	assert.Equal(t, "500m", container.Resources.Limits.Cpu().String())
	assert.Equal(t, "/cache", container.VolumeMounts[0].MountPath)
	assert.NotNil(t, template.Spec.Volumes[0].EmptyDir)
	assert.Equal(t, "linux", template.Spec.NodeSelector["kubernetes.io/os"])
	assert.Equal(t, "infra", template.Spec.Tolerations[0].Key)
	assert.NotNil(t, template.Spec.Affinity.NodeAffinity)
	assert.Equal(t, "platform", template.Annotations["team"])

	ext.Edit(harness.Config(`deploymentConfig: {env: [{name: LOG_LEVEL, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], tolerations: null}`)).Ready()
	pod := ext.Deployment().Spec.Template.Spec
	assert.Empty(t, pod.Containers[0].Env[0].Value)
	assert.Len(t, pod.Containers[0].Env, 1)
	assert.Empty(t, pod.Volumes)

	final := ext.Edit(harness.Config("")).Ready()
	assert.Equal(t, authors.Spec, ext.Deployment().Spec)
	assert.NotContains(t, ext.Deployment().Annotations, "team")
	assert.EqualValues(t, 4, final.Status.Install.Revision)
	assert.Contains(t, ext.Tells("Installed"), "follow.v1.0.0")
}

func TestARefusedConfigChangesNothing(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("refuse", "1.0.0"))
	writes := cluster.RecordWrites(t)
	for config, phrase := range map[string]string{
		`deploymentConfig: {selector: {matchLabels: {a: b}}}`:                                                         "deploymentConfig.selector",
		`deploymentConfig: {tolerations: [{efect: NoSchedule}]}`:                                                      `deploymentConfig.tolerations[0].efect: unknown field; did you mean "effect"?`,
		`deploymentConfig: {volumeMounts: [{name: nowhere, mountPath: /a}]}`:                                          "deploymentConfig.volumeMounts[0].name",
		`patches: [{target: {kind: Deployment}, json: [{op: replace, path: /spec/nothing/here, value: 1}]}]`:          "patches[0]",
		`patches: [{target: {kind: Deployment}, merge: {spec: {replicaz: 2}}}]`:                                       "patches[0]",
		`patches: [{target: {kind: Deployment}, merge: {spec: {template: {spec: {containers: [{name: manger}]}}}}}]`:  "patches[0]",
		`patches: [{target: {kind: Deployment}, merge: {spec: {selector: {matchLabels: {a: b}}}}}]`:                   "patches[0]",
		`patches: [{target: {kind: Deployment}, merge: {spec: {template: {spec: {dnsPolicy: None}}}}}]`:               "dnsConfig",
		`patches: [{target: {kind: Deployment}, merge: {spec: {minReadySeconds: 900, progressDeadlineSeconds: 60}}}]`: "patches[0]",
	} {
		refused := ext.Edit(harness.Config(config)).Says(v1.ReasonInvalidConfiguration, phrase)
		assert.Equal(t, metav1.ConditionTrue, harness.Condition(refused, v1.TypeInstalled).Status)
		assert.Equal(t, metav1.ConditionTrue, harness.Condition(refused, v1.TypeStalled).Status)
		assert.Equal(t, metav1.ConditionFalse, harness.Condition(refused, v1.TypeReady).Status)
	}
	assertUntouched(t, ext.Name, writes())

	require.NoError(t, cluster.Client.Delete(ctx, ext.Deployment()))
	assert.Contains(t, ext.Tells("Repaired"), "Deployment refuse/refuse", "the last good revision is still repaired")

	mended := ext.Edit(harness.Config(`deploymentConfig: {tolerations: [{effect: NoSchedule, operator: Exists}]}`)).Ready()
	assert.EqualValues(t, 2, mended.Status.Install.Revision)
}

func TestTheServerJudgesWhatOnlyItKnows(t *testing.T) {
	t.Parallel()
	cluster.SkipBefore(t, "1.30")
	strict := namespace("judged")
	strict.Labels = map[string]string{"pod-security.kubernetes.io/warn": "restricted"}
	cluster.Create(t, strict, harness.Object(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: judged}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: judged}}
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE, UPDATE]}]
  validations: [{expression: "!has(object.spec.template.spec.tolerations)", message: no tolerations here}]`), harness.Object(t, `
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: judged}, spec: {policyName: judged, validationActions: [Deny]}}`))
	operator := harness.NewOperator("judged", "1.0.0")
	ext := cluster.Install(t, operator)
	ext.Warns("PodSecurity")
	harness.Eventually(t, func(c *assert.CollectT) {
		tolerant := ext.Deployment()
		tolerant.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		assert.ErrorContains(c, cluster.Client.Update(ctx, tolerant, client.DryRunAll), "no tolerations here")
	})

	ext.Edit(harness.Config(`deploymentConfig: {tolerations: [{operator: Exists}]}`)).Says(v1.ReasonInvalidConfiguration, "no tolerations here")

	// This field is newer than the sandbox's Kubernetes.
	ext.Edit(harness.Config(`deploymentConfig: {volumes: [{name: id, projected: {sources: [{podCertificate: `+
		`{signerName: example.com/id, keyType: ED25519, credentialBundlePath: id.pem, userAnnotations: {example.com/a: b}}}]}}]}`)).
		Says(v1.ReasonInvalidConfiguration, "deploymentConfig.volumes[0].projected.sources[0].podCertificate.userAnnotations", "no such field")

	operator = harness.NewOperator("judged", "1.1.0")
	operator.Deployment().Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	ext.Edit(cluster.Bundle(t, operator.FS()), harness.Config(`deploymentConfig: {env: [{name: A, value: b}]}`)).
		Says(v1.ReasonBlocked, "refuses the bundle's Deployment", "no tolerations here")
}

func TestBadImagesGiveAClearStatus(t *testing.T) {
	t.Parallel()
	missing := cluster.Registry + "/nothing:here"
	ext := cluster.Apply(t, "bad-image", harness.Image(missing))
	failed := ext.Says(v1.ReasonRetrying, missing)
	assert.Equal(t, v1.ReasonFailed, harness.Condition(failed, v1.TypeInstalled).Reason)

	notABundle, err := image.NewClient(image.Options{}).PushCatalog(ctx, fstest.MapFS{"catalog.json": {Data: []byte("{}")}}, cluster.Registry+"/no-bundle:1")
	require.NoError(t, err)
	ext.Edit(harness.Image(notABundle)).Says(v1.ReasonBlocked, "manifests")

	broken := harness.NewOperator("bad-image", "1.0.0").With("kind: [unclosed")
	ext.Upgrade(broken).Says(v1.ReasonBlocked, "manifests/extra-0.yaml")
	assert.Empty(t, ext.Remains())

	ext.Upgrade(harness.NewOperator("bad-image", "1.0.0")).Ready()
	ext.Upgrade(harness.NewOperator("another", "1.0.0")).Says(v1.ReasonBlocked, "of the package another")
}

func TestWatchedNamespacesChange(t *testing.T) {
	t.Parallel()
	operator := harness.NewOperator("watcher", "1.0.0")
	cluster.Create(t, namespace("watched-a"))
	ext := cluster.Install(t, operator)
	rights := func(want ...bool) {
		t.Helper()
		harness.Eventually(t, func(t *assert.CollectT) {
			var got []bool
			for _, namespace := range []string{"default", "watched-a", "watched-b"} {
				got = append(got, may(t, operator, "configmaps", namespace))
			}
			assert.Equal(t, want, got)
		})
	}
	rights(true, true, true)

	ext.Edit(harness.Config(`watchNamespaces: [watched-a, watched-b]`)).Says(v1.ReasonRetrying, "watched-b does not exist")
	cluster.Create(t, namespace("watched-b"))
	ext.Ready()
	rights(false, true, true)
	assert.Equal(t, "watched-a,watched-b", ext.Deployment().Spec.Template.Annotations["olm.targetNamespaces"])

	ext.Edit(harness.Config(`watchNamespace: watched-b`)).Ready()
	rights(false, false, true)
}

func TestPatchesSurviveAnUpgradeOrStopIt(t *testing.T) {
	t.Parallel()
	ext := cluster.Install(t, harness.NewOperator("patched", "1.0.0"),
		harness.Config(`patches: [{target: {kind: Deployment, name: patched}, merge: {spec: {template: {spec: {containers: [{name: manager, args: [--verbose]}]}}}}}]`))
	ext.Upgrade(harness.NewOperator("patched", "1.1.0")).Runs("1.1.0")
	assert.Equal(t, []string{"--verbose"}, ext.Deployment().Spec.Template.Spec.Containers[0].Args)

	renamed := harness.NewOperator("patched", "2.0.0")
	renamed.Deployment().Name = "patched-manager"
	writes := cluster.RecordWrites(t)
	ext.Upgrade(renamed).Says(v1.ReasonInvalidConfiguration, "patches[0]", "patched-manager")
	assertUntouched(t, ext.Name, writes())

	ext.Edit(cluster.Bundle(t, harness.NewOperator("patched", "1.1.0").FS()), harness.Config("")).Runs("1.1.0")
	assert.Empty(t, ext.Deployment().Spec.Template.Spec.Containers[0].Args)
}
