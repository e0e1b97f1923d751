package fault

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/test/harness"
)

var (
	sequences = flag.Int("sequences", 6, "how many sequences the model draws")
	firstSeed = flag.Int("seed", 1, "the seed of the first")
)

// scenario is one drawn sequence, with the releases and the policy that it meets.
type scenario struct {
	Releases                        []traits
	Manual, RollsBack, Dependencies bool
	Steps                           []move
}

// traits describe the release 1.N.0.
type traits struct {
	// Shape is 0 for widgets in v1, 1 for v1 and v2 with a conversion webhook, and 2 for v2 alone.
	Shape           int
	Broken, Guarded bool
}

type move struct {
	Name string
	// Choice picks among the step's variants, and Hasty goes on without waiting for its outcome.
	Choice int
	Hasty  bool
}

var scenarios = rapid.Custom(func(t *rapid.T) (s scenario) {
	// rapid favours small values, which would make most sequences alike, so its draws are mixed.
	var seed [32]byte
	copy(seed[:], rapid.SliceOfN(rapid.Byte(), len(seed), len(seed)).Draw(t, "seed"))
	random := rand.New(rand.NewChaCha8(seed))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	for i, shape := 0, random.IntN(2); i < 4; i, shape = i+1, min(2, shape+random.IntN(2)) {
		s.Releases = append(s.Releases, traits{Shape: shape, Broken: i > 0 && oneIn(3), Guarded: oneIn(2)})
	}
	s.Manual, s.RollsBack, s.Dependencies = oneIn(5), oneIn(4), oneIn(5)
	var names []string
	for _, name := range slices.Sorted(maps.Keys(steps)) {
		names = append(names, slices.Repeat([]string{name}, steps[name].weight)...)
	}
	for range 7 {
		s.Steps = append(s.Steps, move{Name: names[random.IntN(len(names))], Choice: random.IntN(12), Hasty: oneIn(3)})
	}
	return s
})

// TestModel checks the rules of docs/lifecycle.md after each step of drawn sequences. "-seed N -sequences 1" repeats one.
func TestModel(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := newModel(t, seed, scenarios.Example(seed))
			defer m.logIfFailed()
			for _, next := range m.Steps {
				m.taken++
				if steps[next.Name].do(m, next.Choice); !next.Hasty {
					m.settle()
				}
				m.check(!next.Hasty)
			}
			m.findTheWayOut()
			m.cleanUp()
			m.checkTimeline()
		})
	}
}

// model is an extension, and what the test knows must be true of it.
type model struct {
	scenario
	t     *testing.T
	ext   harness.Extension
	taken int
	// spec is the manifest, as Git would have it.
	spec       *v1.ClusterExtension
	catalogs   *catalog.Store
	published  int
	controller reconciler
	clock      shiftedClock
	network    flaky
	versions   *versionLog
	timeline   *timeline

	widgets []string
	// userKey names the ConfigMap that has one, if any does.
	userKey string
	crashed bool
	// healthy is the last release that the status called installed, or -1, and highest the highest that has run since
	// the first install. approved is the highest that may.
	healthy, highest, approved int
	// fresh says that nothing has been healthy since an install, and mayGoBack that a lower version was asked for.
	fresh, mayGoBack bool
	// unaccounted says that the ledger was lost before any marker was written.
	unaccounted bool
	// restored says that objects have lost their managedFields, and orphaned that the dependency has become the admin's.
	restored, orphaned bool
}

func newModel(t *testing.T, seed int, s scenario) *model {
	name := fmt.Sprint("model-", seed)
	m := &model{scenario: s, t: t, ext: cluster.Extension(t, name), catalogs: catalog.NewStore(), healthy: -1, fresh: true}
	m.network.random = rand.New(rand.NewPCG(uint64(seed), 0))
	m.spec = harness.Manifest(name, harness.Package(name, ""))
	m.spec.Labels, m.spec.Spec.Upgrade = map[string]string{"model": name}, &v1.UpgradePolicy{}
	if s.Manual {
		m.spec.Spec.Upgrade.Approval = v1.UpgradeApprovalManual
	}
	if s.RollsBack {
		m.spec.Spec.Upgrade.OnFailure = v1.UpgradeFailureRollback
	}
	if s.Dependencies {
		m.spec.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
	}
	cluster.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.dataNamespace()}})
	m.versions, m.timeline = logVersions(t, name), watchTimeline(t, name)
	m.ext.ServeWebhooksOfReadyPods()
	m.publish(1)
	m.restart(unlimited)
	m.create()
	m.ext.Ready()
	m.addWidget(0)
	m.check(true)
	return m
}

func (m *model) logIfFailed() {
	if !m.t.Failed() {
		return
	}
	m.t.Logf("after step %d of %+v", m.taken, m.scenario)
	group := m.ext.Name + ".example.com"
	for _, path := range []string{
		"/apis/" + v1.GroupVersion.String() + "/clusterextensions/" + m.ext.Name,
		"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets." + group,
		"/apis/" + group + "/v1",
	} {
		answer, err := cluster.Clientset.RESTClient().Get().AbsPath(path).DoRaw(ctx)
		m.t.Logf("%s: %s, error %v", path, gjson.GetBytes(answer, "{status,resources}"), err)
	}
}

func (m *model) dataNamespace() string { return m.ext.Name + "-data" }

func (m *model) dependency() string { return m.ext.Name + "-base" }

func (m *model) release(i int) *harness.Operator {
	name, is := m.ext.Name, m.Releases[i]
	o := harness.NewOperator(name, fmt.Sprintf("1.%d.0", i))
	switch is.Shape {
	case 0:
		o.WithWidgets(harness.Version("v1", "size: {type: integer}"))
	case 1:
		o.Converting("v2")
	case 2:
		o.WithWidgets(harness.Version("v2", "count: {type: integer}"))
	}
	const settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {model: %s}}, data: {release: "%d"}}`
	o.With(fmt.Sprintf(settings, "settings", name, i), fmt.Sprintf(settings, fmt.Sprint("only-", i), name, i))
	if is.Guarded {
		webhooks := o.Guarding(o.Group(), "widgets").Guarding("", "configmaps").CSV.Spec.WebhookDefinitions
		webhooks[len(webhooks)-1].ObjectSelector = &metav1.LabelSelector{MatchLabels: m.spec.Labels}
	}
	if m.Dependencies {
		o.Dependencies = fmt.Sprintf(`dependencies: [{type: olm.package, value: {packageName: %s, version: "1.%d.0"}}]`, m.dependency(), i/2)
	}
	o.Deployment().Spec.Template.Annotations = map[string]string{releaseAnnotation: fmt.Sprint(i)}
	if is.Broken {
		o.Broken()
	}
	return o
}

func (m *model) publish(count int) {
	var operators []*harness.Operator
	for m.published = min(count, len(m.Releases)); len(operators) < m.published; {
		operators = append(operators, m.release(len(operators)))
	}
	for i := 0; i < 2 && m.Dependencies; i++ {
		base := harness.NewOperator(m.dependency(), fmt.Sprintf("1.%d.0", i))
		base.CRDs, operators = nil, append(operators, base)
	}
	m.catalogs.Replace(serve(m.t, operators...))
}

func (m *model) restart(writes int64) {
	if m.controller.stop != nil {
		m.controller.stop()
	}
	m.controller = start(m.t, setup{
		only: cache.ByObject{Label: labels.SelectorFromSet(m.spec.Labels)}, labels: m.spec.Labels,
		writes: writes, clock: &m.clock, catalogs: m.catalogs, network: m.network.wrap,
	})
}

func (m *model) create() { require.NoError(m.t, cluster.Client.Create(ctx, m.spec.DeepCopy())) }

// edit changes the manifest, and applies it.
func (m *model) edit(edits ...harness.Edit) {
	for _, edit := range edits {
		edit(m.spec)
	}
	m.ext.Edit(edits...)
}

// await waits for a condition, and meanwhile replaces a controller that has died.
func (m *model) await(check func(t *assert.CollectT)) {
	m.t.Helper()
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		select {
		case <-m.controller.dead:
			m.restart(unlimited)
		default:
		}
		check(t)
	}, 2*harness.Patience, 200*time.Millisecond)
}

// settle waits until olmx has done all that it can, and has said why that is all. Anything else is a deadlock.
func (m *model) settle() {
	m.t.Helper()
	m.await(func(t *assert.CollectT) {
		ext := harness.Get(t, cluster, "", m.ext.Name, &v1.ClusterExtension{})
		require.True(t, ext.StatusIsCurrent())
		progress := harness.Condition(ext, v1.TypeProgressing)
		assert.True(t, m.hasCauseToRest(ext, progress), "%s: %s", progress.Reason, progress.Message)
	})
}

// refusesUnsafeCRD matches the refusals of a release that would lose resources.
var refusesUnsafeCRD = regexp.MustCompile("go on to a later one|first install a release that has both")

// hasCauseToRest reports whether the status names a cause that the scenario has given.
func (m *model) hasCauseToRest(ext *v1.ClusterExtension, progress metav1.Condition) bool {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(progress.Message, phrase) })
	}
	held := ptr.Deref(ext.Status.PendingUpgrade, v1.PendingUpgrade{}).Reason
	switch {
	case progress.Reason == v1.ReasonSucceeded:
		return true
	case progress.Reason == v1.ReasonPaused:
		return m.isPaused()
	case says("ImagePullBackOff"):
		return slices.ContainsFunc(m.Releases[:m.published], func(is traits) bool { return is.Broken })
	case says("waiting for Deployment") && m.crashed:
		return true
	case says("no upgrade path", "that it can reach"):
		return m.spec.Spec.Source.Catalog.Version != "" || m.Dependencies
	case says("is stalled"):
		return m.Dependencies
	case says("the bundle requires"):
		// A dependency that inherits Manual waits for an approval of its own, and one that is the admin's for the admin.
		return m.Manual || m.crashed || m.orphaned
	case progress.Reason != v1.ReasonBlocked:
		return false
	case held == v1.PendingApprovalRequired:
		return m.Manual || m.RollsBack
	case held == v1.PendingRolledBack:
		return m.RollsBack
	default:
		return refusesUnsafeCRD.MatchString(progress.Message)
	}
}

func (m *model) isPaused() bool { return m.spec.Annotations[v1.AnnotationPaused] == "true" }

// findTheWayOut shows that some good release can always be reached, by the means that the status names.
func (m *model) findTheWayOut() {
	m.network.failFor(0)
	m.restart(unlimited)
	m.recoverPods()
	m.mayGoBack, m.fresh = true, true // The admin now vouches for each step.
	m.edit(harness.Annotation(v1.AnnotationPaused, "false"), harness.Annotation(v1.AnnotationApproved, "9.0.0"), harness.Annotation(v1.AnnotationIgnoreRequirements, "true"))
	m.publish(len(m.Releases))
	var refusals []string
	for i := max(m.healthy, 0); i < len(m.Releases); i++ {
		if m.Releases[i].Broken {
			continue
		}
		m.edit(harness.Package(m.ext.Name, fmt.Sprintf("1.%d.0", i)), func(ext *v1.ClusterExtension) {
			ext.Spec.Source.Catalog.UpgradeConstraintPolicy = v1.UpgradeConstraintPolicySelfCertified
		}, harness.Config(`deploymentConfig: {annotations: {last: try}}`))
		var progress metav1.Condition
		m.await(func(t *assert.CollectT) {
			ext := harness.Get(t, cluster, "", m.ext.Name, &v1.ClusterExtension{})
			progress = harness.Condition(ext, v1.TypeProgressing)
			assert.True(t, ext.Generation == ext.Status.ObservedGeneration && (progress.Reason == v1.ReasonSucceeded || progress.Reason == v1.ReasonBlocked), progress.Message)
		})
		if progress.Reason == v1.ReasonSucceeded {
			m.check(true)
			return
		}
		require.Regexp(m.t, refusesUnsafeCRD, progress.Message)
		refusals = append(refusals, progress.Message)
	}
	require.Failf(m.t, "no good release can be reached", "%s", strings.Join(refusals, "\n"))
}

func (m *model) cleanUp() {
	m.remove(v1.DeletionPolicyDelete, false)
	m.await(func(t *assert.CollectT) {
		if !m.unaccounted {
			assert.Empty(t, m.ext.Remains())
		}
		var dependency v1.ClusterExtension
		assert.False(t, cluster.Exists(t, "", m.dependency(), &dependency) && dependency.Labels[v1.DependencyLabel] != "")
	})
}

// flaky fails some requests, before or after the server has seen them.
type flaky struct {
	mu     sync.Mutex
	random *rand.Rand
	left   int
	// until ends it too: at the longest backoff, using up the requests would take minutes.
	until time.Time
}

func (f *flaky) failFor(requests int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.left, f.until = requests, time.Now().Add(20*time.Second)
}

func (f *flaky) wrap(next http.RoundTripper) http.RoundTripper {
	return promhttp.RoundTripperFunc(func(request *http.Request) (*http.Response, error) {
		f.mu.Lock()
		fate := f.random.IntN(12)
		if f.left--; f.left < 0 || time.Now().After(f.until) || request.URL.Query().Has("watch") {
			fate = -1
		}
		f.mu.Unlock()
		if fate == 0 {
			return nil, errors.New("the request was lost")
		}
		response, err := next.RoundTrip(request)
		if fate == 1 && err == nil {
			return nil, errors.Join(errors.New("the answer was lost"), response.Body.Close())
		}
		return response, err
	})
}
