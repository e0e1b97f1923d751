package observe

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// No kubelet and no scheduler run in the sandbox, so these are their words as they write them.
func TestPodFailure(t *testing.T) {
	for status, want := range map[string]string{
		`conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: 0/3 nodes are available}]`:                                                "Unschedulable: 0/3 nodes are available",
		`containerStatuses: [{name: a, state: {waiting: {reason: CreateContainerConfigError, message: secret "db" not found}}}]`:                                      `container a: CreateContainerConfigError: secret "db" not found`,
		`containerStatuses: [{name: a, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {reason: OOMKilled, exitCode: 137, message: hunter2}}}]`: "container a: CrashLoopBackOff (last run: OOMKilled, exit code 137)",
		`initContainerStatuses: [{name: init, state: {terminated: {reason: Error, exitCode: 1, message: hunter2}}}]`:                                                  "container init: Error, exit code 1",
		`containerStatuses: [{name: a, state: {waiting: {reason: ContainerCreating}}}]`:                                                                               "",
	} {
		var pod corev1.Pod
		require.NoError(t, yaml.UnmarshalStrict([]byte(status), &pod.Status))
		assert.Equal(t, want, podFailure(&pod))
	}
}
