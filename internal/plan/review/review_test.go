package review

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
)

// footprint is that of an operator with these rules across the cluster.
func footprint(t *testing.T, version, rules string, more ...string) *Footprint {
	texts := append([]string{
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, namespace: tea}, spec: {template: {spec: {containers: [{name: c, image: "a:` + version + `"}]}}}}`,
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: v` + version + `}, rules: [` + rules + `]}`,
		binding("ClusterRoleBinding", "v"+version, `{kind: ServiceAccount, name: a, namespace: tea}`),
	}, more...)
	objects := make([]manifest.Object, len(texts))
	for i, text := range texts {
		require.NoError(t, yaml.Unmarshal([]byte(text), &objects[i]))
	}
	f, err := NewFootprint(release.Bundle{Name: version, Version: version}, objects)
	require.NoError(t, err)
	return f
}

func binding(kind, role, subject string) string {
	namespace := map[string]string{"RoleBinding": ", namespace: tea"}[kind]
	return `{apiVersion: rbac.authorization.k8s.io/v1, kind: ` + kind + `, metadata: {name: b` + namespace + `}, roleRef: {kind: ClusterRole, name: ` + role + `}, subjects: [` + subject + `]}`
}

func rule(resources, verbs string) string {
	return `{apiGroups: [""], resources: [` + resources + `], verbs: [` + verbs + `]}`
}

func TestPermissionsAreComparedByEffect(t *testing.T) {
	const own = `{kind: ServiceAccount, name: a, namespace: tea}`
	start := rule("pods, services", "get, list")
	for name, tc := range map[string]struct {
		middle, rules  string
		more           []string
		added, removed []string
	}{
		"split and reordered":     {rules: rule("services", "list, get") + "," + rule("pods", "list") + "," + rule("pods", "get")},
		"a verb more, one less":   {rules: rule("pods", "get, list, delete") + "," + rule("services", "get"), added: []string{"cluster pods delete"}, removed: []string{"cluster services list"}},
		"a wildcard covers":       {rules: rule("pods, services", `"*"`), added: []string{"cluster pods *", "cluster services *"}},
		"only in a middle step":   {middle: start + "," + rule("nodes", "get"), rules: start, added: []string{"cluster nodes get [only on the way]"}},
		"covered by the cluster":  {rules: start, more: []string{binding("RoleBinding", "v3", own)}},
		"an unbound role":         {rules: start, more: []string{`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: x}, rules: [` + rule("nodes", "get") + `]}`}},
		"a role of the cluster's": {rules: start, more: []string{binding("RoleBinding", "edit", own)}, added: []string{"tea ClusterRole.rbac.authorization.k8s.io (edit) (its rules)"}},
		"a binding to others": {
			rules: rule("pods", "get") + "," + start, more: []string{binding("ClusterRoleBinding", "view", `{kind: Group, name: all}`)},
			added: []string{"cluster ClusterRole.rbac.authorization.k8s.io (view) (its rules) [for Group all]"},
		},
		"Secrets everywhere":      {rules: start + "," + rule("secrets, configmaps", "list"), added: []string{"cluster secrets list [amounts to cluster-admin]", "cluster configmaps list"}},
		"a patch returns one too": {rules: start + "," + rule("secrets", "patch"), added: []string{"cluster secrets patch [amounts to cluster-admin]"}},
		"impersonation":           {rules: start + "," + rule("users", "impersonate"), added: []string{"cluster users impersonate [amounts to cluster-admin]"}},
		"cluster-admin itself": {
			rules: start, more: []string{binding("ClusterRoleBinding", "cluster-admin", own)},
			added: []string{"cluster *.* * [amounts to cluster-admin]", "cluster * *"},
		},
		"a webhook": {
			rules: start, added: []string{"cluster pods CREATE [for the mutating webhook w]"},
			more: []string{`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: w},
  webhooks: [{name: w, rules: [{apiGroups: [""], resources: [pods], operations: [CREATE]}]}]}`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := Compare(footprint(t, "1", start), footprint(t, "2", cmp.Or(tc.middle, start)), footprint(t, "3", tc.rules, tc.more...))
			var removed []string
			for _, p := range c.Permissions.Removed {
				removed = append(removed, p.String())
			}
			assert.Equal(t, tc.added, c.NewPermissions())
			assert.Equal(t, tc.removed, removed)
			assert.Equal(t, []string{"1", "2", "3"}, c.Path)
			assert.Equal(t, 2, c.Restarts)
			assert.Equal(t, []ImageChange{{Of: "a/c", From: "a:1", To: "a:3"}}, c.Images)
		})
	}
}

func TestImagesOfOperandsAndOfRenamedWorkloads(t *testing.T) {
	release := func(version string) *Footprint {
		return footprint(t, "1", "", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: b-v`+version+`}, spec: {template: {spec: {containers: [{name: c, image: "r.example/b:`+version+`", env: [
			{name: DB_IMAGE, value: "r.example/db:`+version+`"}, {name: IMAGE_HOST, value: "r.example:500`+version+`"},
			{name: IMAGES, value: "old=r.example/q:0\nnew=r.example/q:`+version+`"}]}]}}}}`)
	}
	assert.Equal(t, []ImageChange{
		{Of: "b-v2/c", From: "r.example/b:1", To: "r.example/b:2"},
		{Of: "DB_IMAGE", From: "r.example/db:1", To: "r.example/db:2"},
		{Of: "IMAGES[1]", From: "r.example/q:1", To: "r.example/q:2"},
	}, Compare(release("1"), release("2")).Images)
}
