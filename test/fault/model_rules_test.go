package fault

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/blang/semver/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/crd"
	"olmx.dev/olmx/test/harness"
)

// check tests the rules that must hold after any step. settled says that olmx has come to rest.
func (m *model) check(settled bool) {
	m.t.Helper()
	m.versions.drain(m)
	m.await(func(t *assert.CollectT) {
		m.checkData(t)
		ext := harness.Get(t, cluster, "", m.ext.Name, &v1.ClusterExtension{})
		if installed := ext.Status.Install; installed != nil {
			m.healthy, m.fresh = int(semver.MustParse(installed.Bundle.Version).Minor), false
		}
		if settled && ext.Generation == ext.Status.ObservedGeneration && meta.IsStatusConditionTrue(ext.Status.Conditions, v1.TypeReady) {
			m.checkWhatRuns(t, ext.Status.Warnings)
		}
	})
	m.mayGoBack = m.mayGoBack && (!settled || m.spec.Spec.Source.Catalog.Version != "" || m.isPaused())
}

func (m *model) definition(t require.TestingT) *crd.Definition {
	var d crd.Definition
	harness.Get(t, cluster, "", "widgets."+m.ext.Name+".example.com", &d.CustomResourceDefinition)
	return &d
}

// checkData is rules 1 and 3: all that was stored is there, can be read and written, and is never served wrongly.
// A loss or a wrong answer fails the test at once. Only a read that gets no answer is tried again, since a conversion
// webhook's pod may be on its way.
func (m *model) checkData(t *assert.CollectT) {
	if m.userKey != "" {
		assert.Equal(m.t, "x", harness.Get(t, cluster, m.ext.Name, m.userKey, &corev1.ConfigMap{}).Data["mine"])
	}
	for _, name := range m.widgets {
		var readable []string
		d := m.definition(t)
		for _, version := range d.Spec.Versions {
			want := m.widget(version.Name, name)
			got, err := cluster.Clientset.RESTClient().Get().
				AbsPath("/apis", want.GetAPIVersion(), "namespaces", want.GetNamespace(), "widgets", name).DoRaw(ctx)
			// A version that is not served gets a 404 too, but one without a name.
			isLost := apierrors.IsNotFound(err) && gjson.GetBytes(got, "details.name").Str == name
			assert.False(m.t, isLost, "%s is lost", name)
			if err == nil {
				readable = append(readable, version.Name)
				assert.Equal(m.t, want.Object["spec"], harness.Object(t, "%s", got).Object["spec"], "%s in %s", name, version.Name)
			}
		}
		assert.NotEmpty(t, readable, name)
		// The version that the running pods use is served until they have gone.
		for _, pod := range m.readyReleases(t) {
			assert.Contains(t, readable, []string{"v1", d.StorageVersion(), "v2"}[m.Releases[pod].Shape], "%s, for the pod of release %d", name, pod)
			if m.Releases[pod].Shape == 0 && !m.isPaused() {
				err := cluster.Client.Create(ctx, m.widget("v1", "trial"), client.DryRunAll)
				assert.NotContains(t, fmt.Sprint(err), "conversion webhook", "a write waits for pods that have not come")
			}
		}
	}
}

// readyReleases returns the release that runs, unless a rollout has two at once.
func (m *model) readyReleases(t require.TestingT) (releases []int) {
	var pods corev1.PodList
	require.NoError(t, cluster.Client.List(ctx, &pods, client.InNamespace(m.ext.Name), client.MatchingLabels{"app": m.ext.Name}))
	for _, pod := range pods.Items {
		if release, _ := strconv.Atoi(pod.Annotations[releaseAnnotation]); harness.PodIsReady(&pod) {
			releases = append(releases, release)
		}
	}
	return releases[:len(releases)%2]
}

// checkWhatRuns is rules 2 and 5: a ready extension has its release's objects and no others, and bypasses no webhook.
func (m *model) checkWhatRuns(t *assert.CollectT, warnings []string) {
	is := m.Releases[m.healthy]
	var settings, webhooks []string
	for name, obj := range m.ext.Objects(harness.FromCache()) {
		switch obj.GetKind() {
		case "ConfigMap":
			_, kept := obj.Object["data"].(map[string]any)["mine"]
			// Without managedFields any key may be someone else's.
			kept = kept || m.restored && strings.Contains(fmt.Sprint(warnings), obj.GetName()+" has left the bundle, and stays")
			if !kept || obj.GetName() == fmt.Sprint("only-", m.healthy) {
				settings = append(settings, obj.GetName())
			}
		case "ValidatingWebhookConfiguration":
			webhooks = append(webhooks, name)
			assert.NotContains(t, fmt.Sprint(obj.Object["webhooks"]), "no-pod-behind-it")
		}
	}
	if !m.unaccounted {
		assert.ElementsMatch(t, []string{"settings", fmt.Sprint("only-", m.healthy)}, settings)
		assert.Len(t, webhooks, map[bool]int{true: 2}[is.Guarded])
	}
	assert.Equal(t, is.Shape == 1, m.definition(t).ConvertsByWebhook())
	if m.Dependencies && m.spec.Annotations[v1.AnnotationIgnoreRequirements] == "" {
		assert.True(t, cluster.Exists(t, "", m.dependency(), &v1.ClusterExtension{}))
	}
}

const releaseAnnotation = "example.com/release"

// versionLog holds each release that the Deployment has been given, however briefly.
type versionLog struct {
	mu       sync.Mutex
	releases []int
	checked  int
}

func releaseOf(d *appsv1.Deployment) int {
	release, _ := strconv.Atoi(d.Spec.Template.Annotations[releaseAnnotation]) // The model wrote it.
	return release
}

func logVersions(t *testing.T, name string) *versionLog {
	log := &versionLog{releases: []int{0}, checked: 1}
	watch, err := cluster.Clientset.AppsV1().Deployments(name).Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"})
	require.NoError(t, err)
	go func() {
		for event := range watch.ResultChan() {
			if deployment, ok := event.Object.(*appsv1.Deployment); ok {
				log.mu.Lock()
				log.releases = slices.Compact(append(log.releases, releaseOf(deployment)))
				log.mu.Unlock()
			}
		}
	}()
	return log
}

// drain is rule 4: the version moves one edge at a time, never past a broken release, and back only when asked.
func (l *versionLog) drain(m *model) {
	m.t.Helper()
	var releases []int
	harness.Eventually(m.t, func(t *assert.CollectT) {
		var now appsv1.Deployment
		exists := cluster.Exists(t, m.ext.Name, m.ext.Name, &now)
		l.mu.Lock()
		defer l.mu.Unlock()
		releases = slices.Clone(l.releases)
		assert.True(t, !exists || releaseOf(&now) == releases[len(releases)-1])
	})
	for ; l.checked < len(releases); l.checked++ {
		switch before, after := releases[l.checked-1], releases[l.checked]; {
		case m.fresh:
			m.highest = after
		case after < before:
			// An automatic rollback undoes the last step, and no more.
			undoes := m.RollsBack && l.checked > 1 && after == releases[l.checked-2]
			require.True(m.t, m.mayGoBack || undoes, "went back unasked: %v", releases)
		case after > m.highest:
			require.True(m.t, after == m.highest+1 && !m.Releases[m.highest].Broken, "left the edges: %v", releases)
			require.True(m.t, !m.Manual || after <= m.approved, "went beyond the approval: %v", releases)
			m.highest = after
		}
	}
}
