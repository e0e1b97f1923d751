package migration

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/component-helpers/auth/rbac/validation"

	"olmx.dev/olmx/test/harness"
)

// entry is one version of a role, a binding or a webhook configuration.
type entry struct {
	Kind     string
	Metadata struct{ Namespace, Name, ResourceVersion string }
	Rules    []rbacv1.PolicyRule
	RoleRef  rbacv1.RoleRef
	Subjects []rbacv1.Subject
	Webhooks []admissionv1.ValidatingWebhook

	deleted bool
}

func (e *entry) id() string { return e.Kind + " " + e.Metadata.Namespace + "/" + e.Metadata.Name }

// revision is etcd's, and so orders the writes to all kinds.
func (e *entry) revision() int {
	n, _ := strconv.Atoi(e.Metadata.ResourceVersion)
	return n
}

// journal holds every state that the cluster's RBAC and webhooks have been in, so that no moment escapes a test.
type journal struct {
	start   int
	mu      sync.Mutex
	entries []*entry
}

var journalKinds = slices.Concat(rbacKinds, webhookKinds)

func startJournal(t testing.TB) *journal {
	j := &journal{}
	watching, stop := context.WithCancel(ctx)
	t.Cleanup(stop)
	for _, kind := range journalKinds {
		events, err := cluster.Client.Watch(watching, listOf(kind), harness.FromCache())
		require.NoError(t, err)
		go func() {
			for event := range events.ResultChan() {
				if obj, ok := event.Object.(*object); ok {
					j.add(t, obj, event.Type == watch.Deleted)
				}
			}
		}()
	}
	j.start = j.flush(t)
	return j
}

func (j *journal) add(t testing.TB, obj *object, deleted bool) {
	e := &entry{deleted: deleted}
	data, err := obj.MarshalJSON()
	assert.NoError(t, errors.Join(err, json.Unmarshal(data, e)))
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, e)
}

// flush waits for a marker of each kind, and returns the revision up to which the journal is thus complete.
func (j *journal) flush(t testing.TB) int {
	name := "marker-" + strings.ToLower(rand.Text())
	for _, kind := range journalKinds {
		marker := named(kind, "default", name)
		if strings.HasSuffix(kind, "Binding") {
			marker.Object["roleRef"] = map[string]any{"kind": "ClusterRole", "name": name}
		}
		require.NoError(t, cluster.Client.Create(ctx, marker))
	}
	var markers []*entry
	harness.Eventually(t, func(t *assert.CollectT) {
		markers = slices.DeleteFunc(j.sorted(), func(e *entry) bool { return e.Metadata.Name != name })
		assert.Len(t, markers, len(journalKinds))
	})
	return markers[0].revision()
}

func (j *journal) sorted() []*entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.SortedFunc(slices.Values(j.entries), func(a, b *entry) int { return cmp.Compare(a.revision(), b.revision()) })
}

// assertNothingLapsed replays the journal, and checks after each write that the CSVs have all that they ask for.
// At the end their accounts must still have all that they had at the start, whoever granted it.
func (j *journal) assertNothingLapsed(t testing.TB, csvs ...*v1alpha1.ClusterServiceVersion) {
	t.Helper()
	end := j.flush(t)
	state, moments := moment{}, 0
	var first moment
	for _, e := range j.sorted() {
		if state[e.id()] = e; e.deleted {
			delete(state, e.id())
		}
		if e.revision() < j.start || e.revision() > end {
			continue
		}
		if moments++; first == nil {
			first = maps.Clone(state)
		}
		for _, csv := range csvs {
			require.Empty(t, state.lacks(csv), "%s, after a write to %s", csv.Name, e.id())
		}
	}
	for _, csv := range csvs {
		assert.Empty(t, state.hasLost(first, csv), csv.Name)
	}
	require.Greater(t, moments, 2*len(journalKinds), "the journal has only its markers")
	t.Logf("permissions and webhooks stood after each of %d writes", moments)
}

type moment map[string]*entry

func (m moment) lacks(csv *v1alpha1.ClusterServiceVersion) (missing []string) {
	strategy := csv.Spec.InstallStrategy.StrategySpec
	need := func(permissions []v1alpha1.StrategyDeploymentPermissions, namespace string) {
		for _, p := range permissions {
			if covered, _ := validation.Covers(m.rulesOf(csv.Namespace, p.ServiceAccountName, namespace), p.Rules); !covered {
				missing = append(missing, "the permissions of "+p.ServiceAccountName+" in "+cmp.Or(namespace, "the cluster"))
			}
		}
	}
	need(strategy.ClusterPermissions, "")
	for _, namespace := range append(strings.Split(csv.Annotations["olm.targetNamespaces"], ","), csv.Namespace) {
		need(strategy.Permissions, namespace)
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		if webhook.Type != v1alpha1.ConversionWebhook && !m.calls(csv.Namespace, *webhook.WebhookPath) {
			missing = append(missing, "the webhook "+webhook.GenerateName)
		}
	}
	return missing
}

// hasLost lists the rules that a CSV's accounts had earlier, in any namespace, and no longer have.
func (m moment) hasLost(earlier moment, csv *v1alpha1.ClusterServiceVersion) (lost []rbacv1.PolicyRule) {
	namespaces := sets.New("")
	for _, e := range earlier {
		namespaces.Insert(e.Metadata.Namespace)
	}
	for _, d := range csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		account := cmp.Or(d.Spec.Template.Spec.ServiceAccountName, "default")
		for namespace := range namespaces {
			_, missing := validation.Covers(m.rulesOf(csv.Namespace, account, namespace), earlier.rulesOf(csv.Namespace, account, namespace))
			lost = append(lost, missing...)
		}
	}
	return lost
}

func (m moment) rulesOf(home, account, namespace string) (rules []rbacv1.PolicyRule) {
	for _, binding := range m {
		if where := binding.Metadata.Namespace; where != "" && where != namespace ||
			!slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool {
				return s.Kind == rbacv1.ServiceAccountKind && s.Name == account && cmp.Or(s.Namespace, where) == home
			}) {
			continue
		}
		id := "ClusterRole /" + binding.RoleRef.Name
		if binding.RoleRef.Kind == "Role" {
			id = "Role " + namespace + "/" + binding.RoleRef.Name
		}
		if role := m[id]; role != nil {
			rules = append(rules, role.Rules...)
		}
	}
	return rules
}

func (m moment) calls(namespace, path string) bool {
	for _, configuration := range m {
		for _, webhook := range configuration.Webhooks {
			if service := webhook.ClientConfig.Service; service != nil && service.Namespace == namespace && *service.Path == path {
				return len(webhook.ClientConfig.CABundle) > 0
			}
		}
	}
	return false
}
