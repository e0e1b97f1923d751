package policy_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/plan/review"
)

func setOf(t *testing.T, specs ...string) (set policy.Set) {
	for i, spec := range specs {
		p := &v1alpha1.ClusterExtensionPolicy{}
		require.NoError(t, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
		p.Name, set = fmt.Sprint("p", i), append(set, p)
	}
	return set
}

func TestSources(t *testing.T) {
	set := setOf(t, "{sources: {allowed: [mirror.example.com/team]}, defaults: {imageMirrors: [{from: vendor.example.com, to: mirror.example.com/team}]}}")
	for ref, allowed := range map[string]bool{
		"mirror.example.com/team/a:1":           true,
		"oci://mirror.example.com/team/a:1.0":   true,
		"vendor.example.com/a:1":                true,
		"mirror.example.com/teams/a:1":          false,
		"mirror.example.com.example.org/team/a": false,
	} {
		assert.Equal(t, allowed, len(set.CheckSource(ref)) == 0, ref)
	}
}

func TestForbiddenRightsAreJudgedByEffect(t *testing.T) {
	set := setOf(t, `permissions: {forbidden: [{apiGroups: [""], resources: [secrets, pods/exec], verbs: [list, create]}]}`)
	for name, tc := range map[string]struct {
		right     review.Permission
		forbidden bool
	}{
		"the very right":      {review.Permission{Resource: "secrets", Verbs: []string{"get", "list"}}, true},
		"wildcards":           {review.Permission{APIGroup: "*", Resource: "*", Verbs: []string{"*"}}, true},
		"a wild subresource":  {review.Permission{Resource: "*/exec", Verbs: []string{"create"}}, true},
		"another verb":        {review.Permission{Resource: "secrets", Verbs: []string{"get"}}, false},
		"another subresource": {review.Permission{Resource: "pods/log", Verbs: []string{"create"}}, false},
		"one namespace":       {review.Permission{Namespace: "a", Resource: "secrets", Verbs: []string{"list"}}, false},
	} {
		assert.Equal(t, tc.forbidden, len(set.CheckRights([]review.Permission{tc.right})) > 0, name)
	}
}

func TestDefaultsCombineByName(t *testing.T) {
	defaults, err := setOf(t, "defaults: {commonLabels: {a: first, b: first}}", "defaults: {commonLabels: {a: second}}").Defaults()
	require.NoError(t, err)
	assert.JSONEq(t, `{"commonLabels": {"a": "second", "b": "first"}}`, string(defaults))

	_, err = setOf(t, "defaults: {watchNamespace: a}").Defaults()
	assert.ErrorContains(t, err, "spec.defaults.watchNamespace: does not fit every source")
}

func TestNewDefaultsStopAtAnExtensionThatIsNotHealthyWithThem(t *testing.T) {
	set := setOf(t, "defaults: {commonLabels: {a: b}}")
	defaults, err := set.Defaults()
	require.NoError(t, err)
	var all []*v1.ClusterExtension
	for i := range 7 {
		ext := &v1.ClusterExtension{Status: v1.ClusterExtensionStatus{Install: &v1.ClusterExtensionInstallStatus{}}}
		ext.Name, all = fmt.Sprint(i), append(all, ext)
	}
	waits := func() (awaited []string) {
		for _, ext := range all {
			awaited = append(awaited, set.Progress(all).WaitsFor(ext.Name))
		}
		return awaited
	}
	assert.Equal(t, []string{"", "", "", "0", "0", "0", "0"}, waits())
	all[0].Status.Install.Defaults, all[2].Status.Install.Defaults = policy.DefaultsHash(defaults), policy.DefaultsHash(defaults)
	assert.Equal(t, []string{"", "", "", "1", "1", "1", "1"}, waits())
	all[1].Status.Install.Defaults = policy.DefaultsHash(defaults)
	assert.Equal(t, []string{"", "", "", "", "", "", "3"}, waits())
}

func TestADependencyIsUnderItsDependentsPolicies(t *testing.T) {
	set, dependency := setOf(t, "selector: {matchLabels: {team: a}}"), &v1.ClusterExtension{}
	assert.Empty(t, set.For(dependency))
	dependency.Annotations = map[string]string{v1.AnnotationInherited: `{"labels": {"team": "a"}}`}
	assert.Len(t, set.For(dependency), 1)
}

func TestARuleThatWouldForbidNothingIsRefused(t *testing.T) {
	for rule, want := range map[string]string{
		`{apiGroups: ["", apps, "*"], resources: [secrets, pods/exec], verbs: ["*"]}`: "",
		`{nonResourceURLs: [/metrics], verbs: [get]}`:                                 "",
		`{resources: [secrets], verbs: [list]}`:                                       "give verbs, apiGroups and resources",
		`{apiGroups: [v1], resources: [secrets], verbs: [list]}`:                      `"v1" is no API group`,
		`{apiGroups: [""], resources: [pods, secret], verbs: [list]}`:                 `did you mean "secrets"`,
		`{apiGroups: [""], resources: [pod/exec], verbs: [create]}`:                   `did you mean "pods"`,
		`{apiGroups: [""], resources: [pods, nodes, routes, "*"], verbs: [list]}`:     "",
		`{apiGroups: [example.com], resources: [secret], verbs: [list]}`:              "",
		`{apiGroups: [core], resources: [secrets], verbs: [list]}`:                    `"core" is no API group`,
		`{apiGroups: [apps/v1], resources: [daemonsets], verbs: [create]}`:            `"apps/v1" is no API group`,
		`{apiGroups: [""], resources: [Secret], verbs: [list]}`:                       `"Secret" would forbid nothing`,
		`{apiGroups: [""], resources: [secrets], verbs: ["get,list"]}`:                `"get,list" would forbid nothing`,
	} {
		problems := policy.Check(setOf(t, "permissions: {forbidden: ["+rule+"]}")[0])
		assert.Equal(t, want == "", problems == nil, rule)
		assert.Contains(t, problems.Error(), want)
	}
}
