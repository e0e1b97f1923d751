package plan_test

import (
	"errors"
	"io"
	"reflect"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/ptr"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/test/harness"
)

// channel returns catalogs in which each version replaces the one before it.
func channel(t *testing.T, versions ...string) *catalog.Store {
	var bundles []*bundle.Bundle
	for _, version := range versions {
		b, err := bundle.Load(operator(version).FS())
		require.NoError(t, err)
		bundles = append(bundles, b)
	}
	built, err := catalog.Build(bundles, "example.com/operators")
	require.NoError(t, err)
	files := fstest.MapFS{}
	for name, data := range built.Files {
		files[name] = &fstest.MapFile{Data: data}
	}
	index, err := catalog.Load(t.Context(), files, io.Discard)
	require.NoError(t, err)
	return catalog.NewStore(catalog.Source{Name: "c", Index: index})
}

func recorded(version string) release.Bundle {
	return release.Bundle{Package: "tea", Name: "tea.v" + version, Version: version, Image: "example.com/tea:" + version, Digest: "sha256:" + version}
}

func TestChoose(t *testing.T) {
	three := channel(t, "1.0.0", "1.1.0", "1.2.0")
	head := func(version string, state release.State, previous string) *release.Revision {
		rev := &release.Revision{State: state, Record: release.Record{Namespace: "tea", Bundle: recorded(version)}}
		if previous != "" {
			rev.Previous = &release.Installed{Bundle: recorded(previous)}
		}
		return rev
	}
	edited := func(ext *v1.ClusterExtension) { harness.Image("example.com/tea:1.0.0")(ext); ext.Generation = 2 }
	for name, tc := range map[string]struct {
		spec             harness.Edit
		head             *release.Revision
		catalogs         *catalog.Store
		wanted, fallback string
		// pulled says that the wanted bundle does not come from the ledger.
		pulled bool
	}{
		"an install takes the newest":           {spec: harness.Package("tea", ""), catalogs: three, wanted: "1.2.0", pulled: true},
		"an upgrade takes one edge":             {spec: harness.Package("tea", ""), head: head("1.0.0", release.Deployed, ""), catalogs: three, wanted: "1.1.0", pulled: true, fallback: "1.0.0"},
		"and none from an unhealthy release":    {spec: harness.Package("tea", ""), head: head("1.1.0", release.Pending, "1.0.0"), catalogs: three, wanted: "1.1.0", pulled: true, fallback: "1.1.0"},
		"what runs is not pulled again":         {spec: harness.Package("tea", "1.0.x"), head: head("1.0.0", release.Deployed, ""), catalogs: three, wanted: "1.0.0", fallback: "1.0.0"},
		"a pin ahead has no fallback":           {spec: harness.Package("tea", "1.2.0"), head: head("1.0.0", release.Deployed, ""), catalogs: three, wanted: "1.1.0", pulled: true},
		"without a catalog the head falls back": {spec: harness.Package("tea", ""), head: head("1.0.0", release.Deployed, ""), catalogs: catalog.NewStore(), pulled: true, fallback: "1.0.0"},
		"a tag stays while the spec does":       {spec: harness.Image("example.com/tea:1.0.0"), head: head("1.0.0", release.Deployed, ""), wanted: "1.0.0", fallback: "1.0.0"},
		"and is looked up when that changes":    {spec: edited, head: head("1.0.0", release.Deployed, ""), pulled: true, fallback: "1.0.0"},
	} {
		t.Run(name, func(t *testing.T) {
			ext := harness.Manifest("tea", tc.spec)
			choice := plan.Choose(ext, plan.NewHistory(ext, tc.head, 0), tc.catalogs)
			assert.Equal(t, tc.wanted, choice.Wanted.Version)
			assert.Equal(t, tc.pulled, choice.Wanted.Digest == "")
			assert.Equal(t, tc.fallback, ptr.Deref(choice.Fallback, plan.Candidate{}).Version)
		})
	}
}

func TestWhatIsReportedAfterAFallback(t *testing.T) {
	outage, blocked, invalid := errors.New("the registry is down"), plan.Blocked("unsafe"), config.Problems{{Message: "wrong"}}
	upgrade := plan.Choice{Wanted: plan.Candidate{Bundle: recorded("2.0.0")}}
	for name, tc := range map[string]struct {
		choice                    plan.Choice
		failure, second, reported error
		warns                     bool
	}{
		"an upgrade that cannot be pulled":  {choice: upgrade, failure: outage, reported: outage},
		"a wrong config beside an outage":   {choice: upgrade, failure: outage, second: invalid, reported: invalid},
		"a blocked upgrade comes first":     {choice: upgrade, failure: blocked, second: invalid, reported: blocked},
		"a tag that cannot be looked up":    {failure: outage, warns: true},
		"a tag that leads to a bad bundle":  {failure: blocked, reported: blocked},
		"a package that has left":           {choice: plan.Choice{Unresolved: catalog.ErrUnavailable}, failure: catalog.ErrUnavailable, warns: true},
		"catalogs that are loading, as yet": {choice: plan.Choice{Unresolved: catalog.ErrLoading}, failure: catalog.ErrLoading},
	} {
		t.Run(name, func(t *testing.T) {
			tc.choice.Fallback = &plan.Candidate{Bundle: recorded("1.0.0")}
			warning, refusal := tc.choice.Report(tc.failure, tc.second)
			assert.Equal(t, tc.reported, refusal)
			assert.Equal(t, tc.warns, warning != "")
		})
	}
}

func TestEveryInputMakesANewRevision(t *testing.T) {
	input := render.Input{Name: "tea", Namespace: "tea", Config: []byte("{}"), SystemNamespace: "olmx-system", CertProvider: "olmx"}
	// As the first release recorded it, without a hash.
	head := &release.Revision{Config: input.Config, Record: release.Record{Extension: "tea", Namespace: "tea", CertProvider: "olmx", Bundle: recorded("1.0.0")}}
	assert.True(t, plan.IsHead(head, recorded("1.0.0"), input))
	assert.False(t, plan.IsHead(head, recorded("1.1.0"), input))

	c := newCluster(t)
	desired := c.desire(operator("1.0.0"))
	require.True(t, plan.IsHead(desired.Revision, desired.Revision.Bundle, desired.Input))
	for i := range reflect.TypeFor[render.Input]().NumField() {
		changed := desired.Input
		field := reflect.ValueOf(&changed).Elem().Field(i)
		field.Set(reflect.ValueOf("other").Convert(field.Type()))
		assert.False(t, plan.IsHead(desired.Revision, desired.Revision.Bundle, changed), reflect.TypeFor[render.Input]().Field(i).Name)
	}
}
