package choose_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/plan/review"
	"olmx.dev/olmx/test/harness"
)

// monday is outside the window of weekly.
var monday = time.Date(2026, time.January, 5, 12, 0, 0, 0, time.UTC)

const weekly = `{window: {schedule: "0 2 * * SAT", duration: 4h}}`

// group is the facts of a table's row. A release is written as "app 1.0.0".
type group struct {
	t *testing.T
	// offered has the catalog's releases, each of which replaces its package's one before, and properties their own.
	offered    []string
	properties map[string]string
	catalogs   *catalog.Store
	extensions map[string]*v1.ClusterExtension
	revisions  map[string][]*release.Revision
	// problems has, by release, what its pull or its rollout would meet.
	problems map[string]*choose.Problem
	// tagged is the release that the tag of an image source names.
	tagged   string
	policies []*v1alpha1.ClusterExtensionPolicy
	moves    []release.Move
	asked    []choose.NeedKind
}

// offer adds a release, with properties in YAML.
func (g *group) offer(name string, properties ...string) *group {
	for _, property := range properties {
		data, err := yaml.YAMLToJSON([]byte(property))
		require.NoError(g.t, err)
		g.properties[name] += "," + string(data)
	}
	g.offered = append(g.offered, name)
	g.catalogs = g.load()
	return g
}

func needs(pkg, versions string) string {
	return fmt.Sprintf(`{type: olm.package.required, value: {packageName: %s, versionRange: %q}}`, pkg, versions)
}

func bundleOf(name string) release.Bundle {
	pkg, version, _ := strings.Cut(name, " ")
	image, digest := "example.com/"+pkg+":"+version, "sha256:"+pkg+version
	return release.Bundle{Package: pkg, Name: pkg + ".v" + version, Version: version, Image: image, Pinned: image, Digest: digest}
}

func (g *group) load() *catalog.Store {
	var text strings.Builder
	entries, last := map[string][]string{}, map[string]string{}
	for _, name := range g.offered {
		b := bundleOf(name)
		fmt.Fprintf(&text, `{"schema":"olm.bundle","package":%q,"name":%q,"image":%q,"properties":[`+
			`{"type":"olm.package","value":{"packageName":%[1]q,"version":%[4]q}}%[5]s]}`,
			b.Package, b.Name, b.Image, b.Version, g.properties[name])
		entries[b.Package] = append(entries[b.Package], fmt.Sprintf(`{"name":%q,"replaces":%q}`, b.Name, last[b.Package]))
		last[b.Package] = b.Name
	}
	for pkg, list := range entries {
		fmt.Fprintf(&text, `{"schema":"olm.package","name":%q,"defaultChannel":"stable"}`, pkg)
		fmt.Fprintf(&text, `{"schema":"olm.channel","package":%q,"name":"stable","entries":[%s]}`, pkg, strings.Join(list, ","))
	}
	index, err := catalog.Load(g.t.Context(), fstest.MapFS{"catalog.json": {Data: []byte(text.String())}}, io.Discard)
	require.NoError(g.t, err)
	return catalog.NewStore(catalog.Source{Name: "all", Index: index})
}

// wants adds an extension that installs its dependencies.
func (g *group) wants(pkg, version string, edits ...harness.Edit) *group {
	ext := harness.Manifest(pkg, append([]harness.Edit{harness.Package(pkg, version)}, edits...)...)
	if ext.Spec.Install == nil {
		ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
	}
	g.extensions[pkg] = ext
	return g
}

func policy(text string) harness.Edit {
	return func(ext *v1.ClusterExtension) {
		if err := yaml.UnmarshalStrict([]byte(text), &ext.Spec.Upgrade); err != nil {
			panic(err)
		}
	}
}

func generatedFor(dependent string) harness.Edit {
	return func(ext *v1.ClusterExtension) {
		ext.Labels = map[string]string{v1.DependencyLabel: "true"}
		harness.Annotation(v1.AnnotationRequiredBy, dependent)(ext)
		harness.Annotation("dependency.olmx.dev/inherited", "{}")(ext)
	}
}

func waits(ext *v1.ClusterExtension) { ext.Spec.Install = &v1.ClusterExtensionInstallConfig{} }

func deleted(ext *v1.ClusterExtension) { ext.DeletionTimestamp = &metav1.Time{Time: monday} }

// ran adds revisions that were healthy.
func (g *group) ran(names ...string) *group {
	for _, name := range names {
		g.began(name, time.Hour)
		revisions := g.revisions[bundleOf(name).Package]
		revisions[len(revisions)-1].State = release.Deployed
	}
	return g
}

// began adds a revision that has not got healthy.
func (g *group) began(name string, ago time.Duration) *group {
	b := bundleOf(name)
	rev := &release.Revision{Number: len(g.revisions[b.Package]) + 1, State: release.Pending, Created: monday.Add(-ago)}
	rev.Extension, rev.Bundle, rev.Previous = b.Package, b, g.head(b.Package).Installed()
	rev.Requires = new(g.requirementsOf(b))
	g.revisions[b.Package] = append(g.revisions[b.Package], rev)
	return g
}

func (g *group) requirementsOf(b release.Bundle) []v1.Requirement {
	found, err := g.catalogs.Resolve(catalog.Request{Package: b.Package, Version: b.Version})
	require.NoError(g.t, err)
	requires := []v1.Requirement{}
	for _, required := range found.RequiredPackages {
		requires = append(requires, v1.Requirement{Package: required.Name, Version: required.Range})
	}
	return requires
}

func (g *group) head(name string) *release.Revision {
	if revisions := g.revisions[name]; len(revisions) > 0 {
		return revisions[len(revisions)-1]
	}
	return nil
}

func (g *group) fails(name string, kind choose.ProblemKind) *group {
	g.problems[bundleOf(name).Image] = &choose.Problem{Kind: kind, Err: errors.New("it is " + string(kind))}
	return g
}

func (g *group) history(name string) release.History {
	history := release.History{Head: g.head(name)}
	if installed := history.Head.Installed(); installed != nil {
		history.Installed, history.InstalledRequires = &installed.Bundle, installed.Requires
		history.Notes, history.KnowsConfig = history.Head.Notes, true
	}
	for _, rev := range g.revisions[name] {
		if rev.WasHealthy() {
			history.Healthy = append(history.Healthy, release.BundleID(rev.Bundle.Digest))
		}
	}
	return history
}

func (g *group) answer(need choose.Need) (fact choose.Fact) {
	target := need.Target
	switch need.Kind {
	case choose.NeedExtensions:
		for _, name := range slices.Sorted(maps.Keys(g.extensions)) {
			fact.Extensions = append(fact.Extensions, g.extensions[name])
		}
	case choose.NeedHistory:
		fact.History = g.history(need.Extension.Name)
	case choose.NeedHealthy:
		for _, rev := range slices.Backward(g.revisions[need.Extension.Name]) {
			if rev.WasHealthy() {
				fact.Healthy = append(fact.Healthy, rev)
			}
		}
	case choose.NeedDependents, choose.NeedTraces:
		for name := range g.revisions {
			fact.Traces = append(fact.Traces, g.head(name).Trace())
		}
	case choose.NeedRelease:
		if target.Package == "" {
			target.Bundle, target.Requires = bundleOf(g.tagged), g.requirementsOf(bundleOf(g.tagged))
		}
		target.Bundle = bundleOf(target.Package + " " + target.Version)
		fact.Release = &choose.Release{Candidate: target.Candidate, OwnNamespaceOnly: target.Package == "local"}
		if problem := g.problems[target.Image]; problem.OfKind(choose.Unavailable, choose.Fetching) {
			fact = choose.Fact{Problem: problem}
		}
	case choose.NeedChart:
		fact.Problem = &choose.Problem{Kind: choose.Unavailable, Err: errors.New("no repository")}
	case choose.NeedFootprint:
		fact.Footprint, _ = review.NewFootprint(target.Bundle, nil)
	case choose.NeedRollout:
		head := g.head(need.Extension.Name)
		isNew := head == nil || head.Bundle.Digest != target.Digest
		fact.Rollout, fact.Problem = choose.Rollout{New: isNew, Pending: isNew || !head.WasHealthy()}, g.problems[target.Image]
	}
	return fact
}

func (g *group) choose(subject string) (decision choose.Decision) {
	g.ask(subject, func(facts choose.Group) []choose.Need {
		decision = choose.Choose(facts)
		return decision.Needs
	})
	return decision
}

func (g *group) foresee(subject string) (forecast choose.Forecast) {
	g.ask(subject, func(facts choose.Group) []choose.Need {
		forecast = choose.Foresee(facts)
		return forecast.Needs
	})
	return forecast
}

// ask repeats a question until it needs nothing more.
func (g *group) ask(subject string, question func(choose.Group) []choose.Need) {
	known := choose.Group{
		Subject: g.extensions[subject], Moves: g.moves, Catalogs: g.catalogs, Now: monday, Facts: choose.Facts{},
		Policies: g.policies,
	}
	for needs := question(known); len(needs) > 0; needs = question(known) {
		for _, need := range needs {
			known.Facts[need.Key()], g.asked = g.answer(need), append(g.asked, need.Kind)
		}
	}
}

// row is a decision for the extension app, unless it names another subject.
type row struct {
	given   func(*group)
	subject string
	// outcome is the named one and the version that it rolls out.
	outcome string
	held    string
	// move lists the steps of the move that starts.
	move string
	// says is part of the problem, the hold, a warning or the way on.
	says  string
	check func(*testing.T, *group, choose.Decision)
}

func run(t *testing.T, rows map[string]row) {
	for name, tc := range rows {
		t.Run(name, func(t *testing.T) {
			g := &group{
				t: t, properties: map[string]string{}, extensions: map[string]*v1.ClusterExtension{},
				revisions: map[string][]*release.Revision{}, problems: map[string]*choose.Problem{},
			}
			tc.given(g)
			if tc.subject == "" {
				tc.subject = "app"
			}
			decision := g.choose(tc.subject)

			outcome, held, said := string(decision.Outcome), "", fmt.Sprint(decision.Warnings, decision.WayOn)
			var steps []string
			if decision.Target != nil {
				outcome += " " + decision.Target.Version
			}
			if decision.Hold != nil {
				held, said = decision.Hold.Reason, said+decision.Hold.Error()
			}
			if decision.Problem != nil {
				said += decision.Problem.Error()
			}
			if decision.StartedMove != nil {
				for _, step := range decision.StartedMove.Steps {
					steps = append(steps, step.Extension+" "+step.To.Version)
				}
			}
			assert.Equal(t, tc.outcome, outcome, said)
			assert.Equal(t, tc.held, held)
			assert.Equal(t, tc.move, strings.Join(steps, ", "))
			assert.Contains(t, said, tc.says)
			if tc.check != nil {
				tc.check(t, g, decision)
			}
		})
	}
}
