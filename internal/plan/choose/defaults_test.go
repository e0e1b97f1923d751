package choose_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/plan/choose"
)

func TestNewDefaultsDuringARestore(t *testing.T) {
	// Only the ledger knows of app, whose turn comes before lib's.
	withoutApp := func(g *group) {
		g.offer("app 1.0.0").offer("lib 1.0.0").wants("lib", "").ran("app 1.0.0", "lib 1.0.0")
		g.extensions["lib"].Status.Install = &v1.ClusterExtensionInstallStatus{}
		defaults := &apiextensionsv1.JSON{Raw: []byte(`{"commonLabels":{"team":"a"}}`)}
		g.policies = []*v1alpha1.ClusterExtensionPolicy{{Spec: v1alpha1.ClusterExtensionPolicySpec{Defaults: defaults}}}
	}
	run(t, map[string]row{
		"one that came back before its turn waits for the others": {
			given: func(g *group) {
				withoutApp(g)
				g.head("lib").Notes.RestoredBehind = true
			},
			subject: "lib", outcome: "proceed 1.0.0", says: "once app is healthy with them",
			check: func(t *testing.T, _ *group, d choose.Decision) {
				assert.Empty(t, d.Target.Defaults)
				assert.True(t, d.Notes.RestoredBehind)
			},
		},
		"a ledger that was left behind holds no other back": {
			given: withoutApp, subject: "lib", outcome: "proceed 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.NotEmpty(t, d.Target.Defaults) },
		},
	})
}
