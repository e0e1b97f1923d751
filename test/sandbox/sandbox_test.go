package sandbox_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/test/sandbox"
)

func TestSandbox(t *testing.T) {
	s := sandbox.New(t, sandbox.Options{NoController: true, Audit: true})

	template := func(app, image string) (metav1.ObjectMeta, *metav1.LabelSelector, corev1.PodTemplateSpec) {
		labels := map[string]string{"app": app}
		return metav1.ObjectMeta{Namespace: "default", Name: app}, &metav1.LabelSelector{MatchLabels: labels}, corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}},
		}
	}
	started := func(t *testing.T, app string, count int) []corev1.Pod {
		var pods corev1.PodList
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			require.NoError(c, s.Client.List(t.Context(), &pods, client.MatchingLabels{"app": app}))
			require.Len(c, pods.Items, count)
			for _, pod := range pods.Items {
				require.NotNil(c, pod.Status.StartTime)
			}
		}, time.Minute, 20*time.Millisecond)
		return pods.Items
	}

	t.Run("pods run whatever their selector, and go with their Deployment", func(t *testing.T) {
		meta, selector, pod := template("web", "example.com/web:1")
		pod.Spec.NodeSelector = map[string]string{"no": "such-node"}
		deployment := &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Selector: selector, Template: pod}}
		require.NoError(t, s.Client.Create(t.Context(), deployment))
		assert.Equal(t, corev1.PodRunning, started(t, "web", 1)[0].Status.Phase)

		require.NoError(t, s.Client.Delete(t.Context(), deployment))
		started(t, "web", 0)
	})

	t.Run("a DaemonSet gets a pod on each node, and a broken image never runs", func(t *testing.T) {
		meta, selector, pod := template("agent", "example.com/agent:broken")
		require.NoError(t, s.Client.Create(t.Context(), &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: pod}}))
		var nodes []string
		for _, pod := range started(t, "agent", 3) {
			nodes = append(nodes, pod.Spec.NodeName)
			assert.Equal(t, corev1.PodPending, pod.Status.Phase)
			assert.Equal(t, "ImagePullBackOff", pod.Status.ContainerStatuses[0].State.Waiting.Reason)
		}
		assert.ElementsMatch(t, []string{"node-1", "node-2", "node-3"}, nodes)
	})

	t.Run("writes are recorded", func(t *testing.T) {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "audited"}}
		require.NoError(t, s.Client.Create(t.Context(), configMap, client.DryRunAll))
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			writes, err := s.Writes(sandbox.AdminUser)
			require.NoError(c, err)
			require.NotEmpty(c, writes)
			assert.Equal(c, "create configmaps default/audited (201) dry run", writes[len(writes)-1].String())
		}, 10*time.Second, 20*time.Millisecond)
	})

	t.Run("the registry stops and comes back", func(t *testing.T) {
		ping := func() error {
			response, err := http.Get("http://" + s.Registry + "/v2/")
			if err == nil {
				response.Body.Close()
			}
			return err
		}
		s.StopRegistry()
		require.Error(t, ping())
		require.NoError(t, s.StartRegistry())
		require.NoError(t, ping())
	})

	t.Run("the API server restarts with its objects", func(t *testing.T) {
		require.NoError(t, s.RestartAPIServer(t.Context()))
		require.NoError(t, s.Client.Get(t.Context(), client.ObjectKey{Name: "node-1"}, &corev1.Node{}))
		require.NoError(t, s.InstallOLMX(t.Context()))
	})
}
