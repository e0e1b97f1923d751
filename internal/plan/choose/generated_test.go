package choose_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/test/harness"
)

func TestAVersionSetOnADependencyIsNamedAsTheCause(t *testing.T) {
	run(t, map[string]row{
		"it rules out what the dependent needs next": {
			given: func(g *group) {
				pair(g).wants("app", "").wants("lib", "1.0.0", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "fall back 1.0.0", says: `lib has spec.source.catalog.version "1.0.0"`,
		},
	})
}

func TestAForecastKnowsWhenADependencyMakesWay(t *testing.T) {
	rows := map[string]row{}
	for name, tc := range map[string]struct {
		age      time.Duration
		version  string
		makesWay bool
	}{
		"a new one does":                       {time.Minute, "1.0.0", true},
		"an old one does not":                  {time.Hour, "1.0.0", false},
		"not for what its dependent rules out": {time.Minute, "2.0.0", false},
	} {
		rows[name] = row{
			given: func(g *group) {
				pair(g).wants("app", "1.0.0").wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0")
				g.head("lib").Created = monday.Add(-tc.age)
				g.extensions["mine"] = harness.Manifest("mine", harness.Package("lib", tc.version))
			},
			outcome: "proceed 1.0.0",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				g.fails("lib "+tc.version, choose.Blocked) // The dependency owns the objects.
				removed := false
				for _, edit := range g.choose("lib").Edits {
					removed = removed || edit.After == nil
				}
				end := g.foresee("mine").End

				require.NotNil(t, end)
				assert.Equal(t, tc.makesWay, removed)
				assert.Equal(t, tc.makesWay, !end.IsRefusal(), end.Error())
			},
		}
	}
	run(t, rows)
}
