package choose_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/test/harness"
)

var automatic = policy("{onFailure: Rollback, timeout: 2m}")

func three(g *group) *group { return g.offer("app 1.0.0").offer("app 1.1.0").offer("app 1.2.0") }

// pair offers two releases of app, each of which needs its own of lib.
func pair(g *group) *group {
	return g.offer("lib 1.0.0").offer("lib 2.0.0").
		offer("app 1.0.0", needs("lib", "1.0.0")).offer("app 2.0.0", needs("lib", "2.0.0"))
}

func approved(value string) harness.Edit { return harness.Annotation(v1.AnnotationApproved, value) }

func TestHolds(t *testing.T) {
	manual := policy("{approval: Manual}")
	run(t, map[string]row{
		"an upgrade takes one edge": {
			given:   func(g *group) { three(g).wants("app", "").ran("app 1.0.0") },
			outcome: "proceed 1.1.0",
		},
		"no policy holds an install": {
			given:   func(g *group) { three(g).wants("app", "", manual) },
			outcome: "proceed 1.2.0",
		},
		"Manual holds a step, and names the end of the path": {
			given:   func(g *group) { three(g).wants("app", "", manual).ran("app 1.0.0") },
			outcome: "held 1.0.0", held: v1.PendingApprovalRequired, says: "olmx.dev/approved to 1.2.0",
		},
		"a version approves the steps up to it": {
			given:   func(g *group) { three(g).wants("app", "", manual, approved("1.2.0")).ran("app 1.0.0") },
			outcome: "proceed 1.1.0",
		},
		"an approval of another digest does not": {
			given:   func(g *group) { three(g).wants("app", "", manual, approved("1.1.0@sha256:other")).ran("app 1.0.0") },
			outcome: "held 1.0.0", held: v1.PendingApprovalRequired,
		},
		"a window holds what is approved": {
			given:   func(g *group) { three(g).wants("app", "", policy(weekly), approved("1.2.0")).ran("app 1.0.0") },
			outcome: "held 1.0.0", held: v1.PendingOutsideWindow, says: "2026-01-10T02:00:00Z",
		},
		"a pass opens it once, and the history says so": {
			given: func(g *group) {
				three(g).wants("app", "", policy(weekly), harness.Annotation(v1.AnnotationNow, "1.1.0@sha256:app1.1.0")).ran("app 1.0.0")
			},
			outcome: "proceed 1.1.0",
			check: func(t *testing.T, g *group, d choose.Decision) {
				assert.Equal(t, "upgrade outside the window", d.Target.Cause)
				g.head("app").Notes = d.Notes
				assert.Equal(t, choose.Held, g.choose("app").Outcome)
			},
		},
		"an approval must cover the dependency too": {
			given: func(g *group) {
				pair(g).wants("app", "", manual, approved("2.0.0@sha256:app2.0.0")).wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "held 1.0.0", held: v1.PendingApprovalRequired,
		},
		"one approval is enough for the whole move": {
			given: func(g *group) {
				both := approved("2.0.0@sha256:lib2.0.0,2.0.0@sha256:app2.0.0")
				pair(g).wants("app", "", both).wants("lib", "", manual).ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "proceed 1.0.0", move: "lib 2.0.0, app 2.0.0", says: "waiting for lib to get healthy at 2.0.0",
		},
		"the strictest policy of a move counts": {
			given: func(g *group) {
				pair(g).wants("app", "").wants("lib", "", policy(weekly)).ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "held 1.0.0", held: v1.PendingOutsideWindow,
		},
		"a generated dependency is under its dependent's policy": {
			given: func(g *group) {
				g.offer("lib 1.0.0").offer("lib 1.1.0").offer("app 1.0.0", needs("lib", ">=1.0.0"))
				g.wants("app", "", manual).wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0")
			},
			subject: "lib", outcome: "held 1.0.0", held: v1.PendingApprovalRequired,
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.True(t, d.Current) },
		},
	})
}

func TestFallbacks(t *testing.T) {
	run(t, map[string]row{
		"a registry that is down": {
			given:   func(g *group) { three(g).wants("app", "").ran("app 1.0.0").fails("app 1.1.0", choose.Unavailable) },
			outcome: "fall back 1.0.0", says: "it is Unavailable",
		},
		"an upgrade that is blocked": {
			given:   func(g *group) { three(g).wants("app", "").ran("app 1.0.0").fails("app 1.1.0", choose.Blocked) },
			outcome: "fall back 1.0.0", says: "it is Blocked",
		},
		"a pull that is under way decides nothing": {
			given:   func(g *group) { three(g).wants("app", "").ran("app 1.0.0").fails("app 1.1.0", choose.Fetching) },
			outcome: "repair only 1.0.0",
		},
		"a spec that rules out what runs": {
			given:   func(g *group) { three(g).wants("app", "1.1.0").ran("app 1.0.0").fails("app 1.1.0", choose.Blocked) },
			outcome: "repair only 1.0.0", says: "it is Blocked",
		},
		"a catalog that has gone": {
			given: func(g *group) {
				three(g).wants("app", "").ran("app 1.0.0")
				g.catalogs.Replace([]catalog.Source{})
			},
			outcome: "fall back 1.0.0", says: "app.v1.0.0 stays as it is",
		},
		"a config change reads no other extension": {
			given: func(g *group) {
				three(g).wants("app", "1.0.0", harness.Config("deploymentConfig: {}")).ran("app 1.0.0")
			},
			outcome: "proceed 1.0.0",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				assert.Equal(t, []choose.NeedKind{choose.NeedHistory, choose.NeedRollout}, g.asked)
			},
		},
	})
}

func TestRollbacks(t *testing.T) {
	run(t, map[string]row{
		"nothing holds a return to a healthy release": {
			given:   func(g *group) { three(g).wants("app", "1.0.0", policy(weekly)).ran("app 1.0.0", "app 1.1.0") },
			outcome: "roll back 1.0.0",
		},
		"a step has its timeout": {
			given:   func(g *group) { three(g).wants("app", "", automatic).ran("app 1.0.0").began("app 1.1.0", time.Minute) },
			outcome: "proceed 1.1.0", says: `"olmx upgrade app --to 1.2.0" skips it`,
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.Equal(t, monday.Add(time.Minute), d.WakeAt) },
		},
		"what has failed returns only when a person asks": {
			given: func(g *group) {
				three(g).wants("app", "", automatic).ran("app 1.0.0").began("app 1.1.0", 2*time.Minute)
			},
			outcome: "roll back 1.0.0",
			check: func(t *testing.T, g *group, d choose.Decision) {
				g.ran("app 1.0.0").offer("app 1.3.0").head("app").Notes = d.Notes
				assert.Equal(t, v1.PendingRolledBack, g.choose("app").Hold.Reason)
				harness.Annotation(v1.AnnotationRetry, "now")(g.extensions["app"])
				assert.Equal(t, "1.1.0", g.choose("app").Target.Version)
			},
		},
		"an approval from before a config's rollback is not the one that brings it back": {
			given: func(g *group) {
				three(g).wants("app", "", automatic, approved("1.2.0@sha256:app1.2.0"), harness.Config("watchNamespace: a"))
				notes := g.ran("app 1.0.0").began("app 1.1.0", time.Hour).choose("app").Notes
				g.ran("app 1.0.0").head("app").Notes = notes
				harness.Annotation(v1.AnnotationSkip, "1.1.0")(g.extensions["app"])
			},
			outcome: "held 1.0.0", held: v1.PendingApprovalRequired, says: "it brings back the config of app",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				approved(choose.Approval(g.foresee("app").Moves...))(g.extensions["app"])
				assert.Equal(t, "1.2.0", g.choose("app").Target.Version)
			},
		},
		"a chart that is not polled stays held, and its repository is not asked": {
			given: func(g *group) {
				three(g).wants("app", "", automatic, harness.Chart("oci://example.com", "app", "1.x"))
				g.ran("app 1.0.0").head("app").Bundle.Image = "oci://example.com/app:1.0.0"
				g.began("app 1.1.0", time.Hour).head("app").Bundle.Image = "oci://example.com/app:1.1.0"
				notes := g.choose("app").Notes
				g.revisions["app"] = g.revisions["app"][:1]
				g.head("app").Notes = notes
			},
			outcome: "held 1.0.0", held: v1.PendingRolledBack,
			check: func(t *testing.T, g *group, d choose.Decision) {
				g.head("app").Notes = d.Notes
				g.choose("app")
				assert.NotContains(t, g.asked, choose.NeedChart)
				harness.Annotation(v1.AnnotationRetry, "now")(g.extensions["app"])
				g.choose("app")
				assert.Contains(t, g.asked, choose.NeedChart)
			},
		},
		"a person may skip a release": {
			given: func(g *group) {
				three(g).wants("app", "", harness.Annotation(v1.AnnotationSkip, "1.1.0")).ran("app 1.0.0").began("app 1.1.0", time.Hour)
			},
			outcome: "proceed 1.2.0",
		},
		"a dependent takes its provider along": {
			given: func(g *group) {
				pair(g).wants("app", "1.0.0").wants("lib", "").ran("lib 1.0.0", "app 1.0.0", "lib 2.0.0", "app 2.0.0")
			},
			outcome: "roll back 1.0.0", move: "app 1.0.0, lib 1.0.0",
		},
		"a provider that cannot go back keeps it from being ready": {
			given: func(g *group) {
				pair(g).wants("app", "1.0.0").wants("lib", "2.0.0").ran("lib 1.0.0", "lib 2.0.0", "app 1.0.0")
			},
			outcome: "proceed 1.0.0", says: "lib cannot go back: its spec does not allow 1.0.0",
			check: func(t *testing.T, g *group, d choose.Decision) {
				assert.False(t, d.Current)
				assert.True(t, g.wants("lib", "").foresee("lib").DependentsMove.Back, "without its pin it goes back")
			},
		},
		"a move that fails goes back in reverse order": {
			given: func(g *group) {
				pair(g).wants("app", "", automatic).wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
				g.moves = []release.Move{*g.choose("app").StartedMove}
				g.ran("lib 2.0.0").began("app 2.0.0", time.Hour)
			},
			outcome: "repair only 2.0.0", move: "app 1.0.0, lib 1.0.0",
		},
		"a move back ends at a healthy provider that cannot follow": {
			given: func(g *group) {
				goingBack(g, "app").ran("app 1.0.0").fails("lib 1.0.0", choose.Blocked)
				for name, failure := range g.moves[0].Failures {
					g.head(name).Notes.Failures = []release.Failure{failure}
				}
			},
			subject: "lib", outcome: "repair only 2.0.0", says: "it is Blocked",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.Equal(t, []string{"app"}, d.EndedMoves) },
		},
		"a dependent is not ready until the provider that led the move has gone back too": {
			given: func(g *group) {
				goingBack(g, "lib").ran("app 1.0.0")
			},
			outcome: "proceed 1.0.0", says: "waiting for lib to go back to 1.0.0",
			check: func(t *testing.T, g *group, d choose.Decision) {
				assert.False(t, d.Current)
				g.head("app").Notes = d.Notes
				assert.Equal(t, []string{"lib"}, g.fails("lib 1.0.0", choose.Blocked).choose("lib").EndedMoves)
			},
		},
		"a provider that has gone back does not climb to a middle step": {
			given: func(g *group) {
				twoSteps(g).ran("lib 1.1.0", "lib 1.2.0").began("app 2.0.0", time.Hour)
				goneBack(g, "app")
			},
			subject: "lib", outcome: "held 1.0.0", held: v1.PendingRolledBack, says: "lib.v1.1.0 was rolled back together with app",
		},
		"nor if its own last step has failed, which a fix may skip": {
			given: func(g *group) {
				twoSteps(g).ran("lib 1.1.0").began("lib 1.2.0", time.Hour)
				goneBack(g, "lib").offer("lib 1.2.1")
			},
			subject: "lib", outcome: "held 1.0.0", held: v1.PendingRolledBack,
			says: `if 1.2.0 never gets healthy, "olmx upgrade lib --to 1.2.1" skips it`,
		},
		"what has failed may be skipped, though its own spec does not lead there": {
			given: func(g *group) {
				pair(g).wants("app", "", automatic).wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0")
				g.moves = []release.Move{*g.choose("app").StartedMove}
				goneBack(g.began("lib 2.0.0", time.Hour), "lib")
			},
			subject: "lib", outcome: "proceed 1.0.0",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				assert.Equal(t, "2.0.0", g.foresee("lib").Skippable)
				assert.Nil(t, g.foresee("lib").DependentsMove)
				harness.Config("commonLabels: {a: b}")(g.extensions["lib"])
				assert.Equal(t, "app", g.foresee("lib").DependentsMove.Leader, "the edit asks to try again")
			},
		},
		"a dependent that came in the midst of a move names the way on": {
			given: func(g *group) {
				pair(g).offer("late 1.0.0", needs("lib", "2.0.0"))
				g.wants("app", "", automatic).wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0")
				g.moves = []release.Move{*g.choose("app").StartedMove}
				g.wants("late", "").ran("lib 2.0.0", "late 1.0.0").began("app 2.0.0", time.Hour)
				goneBack(g, "app")
			},
			subject: "late", outcome: "proceed 1.0.0", held: v1.PendingRolledBack, says: `"olmx upgrade late" tries it again`,
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.False(t, d.Current) },
		},
		"a move goes back though it has yet to create a member": {
			given: func(g *group) {
				g.offer("base 1.0.0").offer("lib 1.0.0", needs("base", "1.0.0"))
				g.offer("app 1.0.0").offer("app 2.0.0", needs("lib", "1.0.0")).wants("app", "", automatic).ran("app 1.0.0")
				g.moves = []release.Move{*g.choose("app").StartedMove}
				g.extensions["base"] = g.moves[0].Steps[0].Create
				g.moves = []release.Move{*g.began("base 1.0.0", time.Hour).choose("base").StartedMove}
			},
			outcome: "proceed 1.0.0", says: "the move for app is about to end",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.Len(t, d.Notes.Failures, 1) },
		},
		"a new dependency that has failed holds its dependent while it is still there": {
			given: func(g *group) {
				g.offer("lib 1.0.0").offer("app 1.0.0").offer("app 2.0.0", needs("lib", "1.0.0"))
				g.wants("app", "", automatic).ran("app 1.0.0")
				g.moves = []release.Move{*g.choose("app").StartedMove}
				g.extensions["lib"] = g.moves[0].Steps[0].Create
				back := g.began("lib 1.0.0", time.Hour).choose("lib").StartedMove
				g.moves, g.head("app").Notes.Failures = nil, []release.Failure{back.Failures["app"]}
			},
			outcome: "held 1.0.0", held: v1.PendingRolledBack,
		},
	})
}

// twoSteps starts a move of app that takes lib through 1.1.0 to 1.2.0.
func twoSteps(g *group) *group {
	g.offer("lib 1.0.0").offer("lib 1.1.0").offer("lib 1.2.0")
	g.offer("app 1.0.0", needs("lib", ">=1.0.0")).offer("app 2.0.0", needs("lib", ">=1.2.0"))
	g.wants("app", "", automatic).wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
	g.moves = []release.Move{*g.choose("app").StartedMove}
	return g
}

// goneBack lets the member that is overdue turn the move back, and carries that out.
func goneBack(g *group, overdue string) *group {
	back := g.choose(overdue).StartedMove
	for _, step := range back.Steps {
		g.ran(step.Extension + " " + step.To.Version)
		g.head(step.Extension).Notes.Failures = []release.Failure{back.Failures[step.Extension]}
	}
	g.moves = nil
	return g
}

// goingBack starts a move of app and lib in which app does not get healthy, and turns it back.
func goingBack(g *group, leader string) *group {
	pair(g).wants("app", "", automatic).wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
	g.moves = []release.Move{*g.choose(leader).StartedMove}
	g.ran("lib 2.0.0").began("app 2.0.0", time.Hour)
	g.moves = []release.Move{*g.choose("app").StartedMove}
	return g
}

// movingBeside starts a move of app and a new lib. The next app also needs base, which is no part of the move.
func movingBeside(g *group) *group {
	g.offer("base 1.0.0").offer("lib 1.0.0").offer("app 1.0.0")
	g.offer("app 2.0.0", needs("base", "1.0.0"), needs("lib", "1.0.0"))
	g.wants("app", "").wants("base", "").ran("base 1.0.0", "app 1.0.0")
	g.moves = []release.Move{*g.choose("app").StartedMove}
	g.extensions["lib"] = g.moves[0].Steps[0].Create
	return g
}

// withinRange offers a lib that the running app can use, and that the next app needs.
func withinRange(g *group, edits ...harness.Edit) *group {
	g.offer("lib 1.0.0").offer("lib 1.1.0")
	g.offer("app 1.0.0", needs("lib", ">=1.0.0")).offer("app 2.0.0", needs("lib", ">=1.1.0"))
	return g.wants("app", "", edits...).wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
}

// outgrown offers an app that needs lib, and a later one that does not.
func outgrown(g *group) *group {
	return g.offer("lib 1.0.0").offer("app 1.0.0", needs("lib", "1.0.0")).offer("app 2.0.0")
}

// lostAfterFailure leaves only the ledger of app's dependency lib, whose upgrade was rolled back.
func lostAfterFailure(g *group) *group {
	g.offer("lib 1.0.0").offer("lib 1.1.0").offer("app 1.0.0", needs("lib", "1.x"))
	g.wants("app", "").wants("lib", "", automatic).ran("lib 1.0.0", "app 1.0.0")
	failures := g.began("lib 1.1.0", time.Hour).choose("lib").Notes.Failures
	g.ran("lib 1.0.0").head("lib").Notes = release.Notes{Generated: true, Failures: failures}
	delete(g.extensions, "lib")
	return g
}

func TestDependencies(t *testing.T) {
	run(t, map[string]row{
		"one that nothing needs goes in the midst of its own move": {
			given: func(g *group) {
				pair(g).wants("app", "").wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
				g.moves = []release.Move{*g.choose("app").StartedMove}
				generatedFor("")(g.extensions["app"])
			},
			outcome: "repair only 1.0.0", says: "nothing needs this dependency",
		},
		"a provider stays for a step that is still to come": {
			given:   func(g *group) { movingBeside(g).offer("base 2.0.0") },
			subject: "base", outcome: "held 1.0.0", held: v1.PendingDependents, says: "app needs base 1.0.0",
		},
		"a step does not start once a provider has left its range": {
			given:   func(g *group) { movingBeside(g).offer("base 2.0.0").ran("base 2.0.0", "lib 1.0.0") },
			outcome: "proceed 1.0.0", says: "has gone since the move for app began",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.Equal(t, []string{"app"}, d.EndedMoves) },
		},
		"nor while one is being upgraded": {
			given: func(g *group) {
				movingBeside(g).offer("base 2.0.0").ran("lib 1.0.0").began("base 2.0.0", time.Minute)
			},
			outcome: "proceed 1.0.0", says: "waiting for base to get healthy at 2.0.0",
		},
		"one is held for a dependent that runs, and has yet to be restored": {
			given: func(g *group) {
				g.offer("lib 1.0.0").offer("lib 1.1.0").offer("app 1.0.0", needs("lib", "1.x")).offer("late 1.0.0", needs("lib", "1.x"))
				g.wants("app", "").wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0", "late 1.0.0")
			},
			subject: "lib", outcome: "held 1.0.0", held: v1.PendingDependents, says: "it is kept for late",
		},
		"nor is one upgraded as it is made again, past a dependent that has yet to be restored": {
			given: func(g *group) {
				pair(g).offer("late 1.0.0", needs("lib", ">=1.0.0")).wants("app", "").ran("lib 1.0.0", "app 1.0.0", "late 1.0.0")
				g.head("lib").Notes.Generated = true
			},
			outcome: "held 1.0.0", held: v1.PendingDependents, says: "it is kept for late", move: "lib 1.0.0",
		},
		"one is made again under its first dependent, whichever has come back": {
			given: func(g *group) {
				pair(g).offer("first 1.0.0", needs("lib", "1.0.0")).wants("first", "").wants("lib", "", generatedFor("first,app"))
				g.wants("app", "1.0.0", harness.Config("commonLabels: {a: b}")).ran("lib 1.0.0", "first 1.0.0", "app 1.0.0")
				notes := g.choose("lib").Notes
				notes.RequiredBy = append(notes.RequiredBy, "removed")
				g.head("lib").Notes = notes
				delete(g.extensions, "lib")
				delete(g.extensions, "first")
			},
			outcome: "proceed 1.0.0", move: "lib 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) {
				lib := d.StartedMove.Steps[0].Create
				assert.Equal(t, []string{"first", "app"}, choose.RequiredBy(lib))
				assert.Equal(t, "{}", lib.Annotations[v1.AnnotationInherited])
			},
		},
		"one is not made again where that would forget its failure": {
			given: func(g *group) {
				pair(g).wants("app", "1.0.0").ran("lib 1.0.0", "app 1.0.0")
				failure := release.Failure{Bundle: bundleOf("lib 2.0.0"), Request: "of a spec that is lost"}
				g.head("lib").Notes = release.Notes{Generated: true, Failures: []release.Failure{failure}}
			},
			outcome: "proceed 1.0.0", says: "only its backup has the spec under which its upgrade failed",
		},
		"one is made again together with its failure": {
			given:   func(g *group) { lostAfterFailure(g) },
			outcome: "proceed 1.0.0", move: "lib 1.0.0",
		},
		"but not with a config that has failed": {
			given:   func(g *group) { lostAfterFailure(g).head("lib").Notes.Failures[0].WithConfig = true },
			outcome: "proceed 1.0.0", says: "only its backup has the spec under which its upgrade failed",
		},
		"a move that is stuck does not end for a tag that has moved": {
			given: func(g *group) {
				pair(g).offer("app 2.1.0", needs("lib", "2.0.0")).ran("lib 1.0.0", "app 1.0.0").tagged = "app 2.0.0"
				g.wants("lib", "").wants("app", "", harness.Image("example.com/app:latest"))
				g.moves = []release.Move{*g.choose("app").StartedMove}
				g.began("lib 2.0.0", time.Hour).tagged = "app 2.1.0"
			},
			subject: "lib", outcome: "proceed 2.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.Empty(t, d.EndedMoves) },
		},
		"a provider leaves the lead to a dependent whose move has its step": {
			given:   func(g *group) { withinRange(g) },
			subject: "lib", outcome: "fall back 1.0.0", says: "about to go up together with app",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				assert.Len(t, g.choose("app").StartedMove.Steps, 2)
				assert.Len(t, g.foresee("lib").Changes[0].Bundles(), 1)
			},
		},
		"also if the dependent's approval has freed both": {
			given: func(g *group) {
				withinRange(g, policy("{approval: Manual}")).wants("lib", "", generatedFor("app"))
				approved(choose.Approval(g.foresee("app").Moves...))(g.extensions["app"])
			},
			subject: "lib", outcome: "fall back 1.0.0", says: "about to go up together with app",
		},
		"but not to one that is held": {
			given:   func(g *group) { withinRange(g, policy("{approval: Manual}")) },
			subject: "lib", outcome: "proceed 1.1.0",
		},
		"nor to one that would be refused": {
			given:   func(g *group) { withinRange(g).fails("app 2.0.0", choose.Blocked) },
			subject: "lib", outcome: "proceed 1.1.0",
		},
		"an orphan's dependency keeps its version and its policies": {
			given: func(g *group) {
				withinRange(g, policy("{approval: OnNewPermissions, onFailure: Rollback, timeout: 2m}"), deleted,
					harness.Policy(v1.DeletionPolicyOrphan)).wants("lib", "", generatedFor("app"))
			},
			outcome: "remove",
			check: func(t *testing.T, g *group, d choose.Decision) {
				lib := d.Edits[0].After
				assert.Empty(t, choose.RequiredBy(lib))
				assert.Equal(t, "1.0.0", lib.Spec.Source.Catalog.Version)
				assert.Equal(t, g.extensions["app"].Spec.Upgrade, lib.Spec.Upgrade)
				assert.Contains(t, lib.Annotations, v1.AnnotationInherited, "the labels that policies select")
			},
		},
		"an approval stands in for two windows": {
			given: func(g *group) {
				withinRange(g, policy(weekly), deleted, harness.Policy(v1.DeletionPolicyOrphan))
				g.wants("lib", "", generatedFor("app"), policy(`{window: {schedule: "0 3 * * *", duration: 1h}}`))
			},
			outcome: "remove",
			check: func(t *testing.T, _ *group, d choose.Decision) {
				assert.Equal(t, v1.UpgradeApprovalManual, d.Edits[0].After.Spec.Upgrade.Approval)
			},
		},
		"a forecast names the one that nothing will need": {
			given: func(g *group) {
				outgrown(g).wants("app", "").wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "proceed 2.0.0",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				assert.Equal(t, []string{"lib"}, g.foresee("app").Removed)
				assert.Empty(t, g.wants("app", "1.0.0").foresee("app").Removed)
			},
		},
		"and the one that a rollback needs again": {
			given:   func(g *group) { outgrown(g).wants("app", "1.0.0").ran("app 1.0.0", "app 2.0.0") },
			outcome: "roll back 1.0.0",
			check: func(t *testing.T, g *group, _ choose.Decision) {
				assert.Equal(t, "lib", g.foresee("app").Changes[1].Steps[0].Extension.Name)
			},
		},
		"a dependent that has gone back is not ready while that is held": {
			given: func(g *group) {
				outgrown(g).wants("app", "1.0.0", policy("{approval: Manual}")).ran("app 1.0.0", "app 2.0.0", "app 1.0.0")
			},
			outcome: "proceed 1.0.0", held: v1.PendingApprovalRequired, says: "that is for lib 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.False(t, d.Current) },
		},
		"nor while it waits for it": {
			given:   func(g *group) { outgrown(g).wants("app", "1.0.0", waits).ran("app 1.0.0", "app 2.0.0", "app 1.0.0") },
			outcome: "proceed 1.0.0", says: "lacks lib 1.0.0 since its rollback",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.False(t, d.Current) },
		},
		"but it is while the provider runs, and has yet to be restored": {
			given: func(g *group) {
				outgrown(g).wants("app", "1.0.0", waits).ran("lib 1.0.0", "app 1.0.0", "app 2.0.0", "app 1.0.0")
			},
			outcome: "proceed 1.0.0",
			check:   func(t *testing.T, _ *group, d choose.Decision) { assert.True(t, d.Current) },
		},
		"of the dependents that are left, it follows one that gives it the config that it has": {
			given: func(g *group) {
				outgrown(g).offer("other 1.0.0", needs("lib", "1.0.0")).offer("plain 1.0.0", needs("lib", "1.0.0"))
				g.wants("app", "").wants("other", "", harness.Config("commonLabels: {a: b}")).wants("plain", "")
				g.wants("lib", "", generatedFor("app,other,plain")).ran("lib 1.0.0", "app 2.0.0", "other 1.0.0", "plain 1.0.0")
			},
			subject: "lib", outcome: "proceed 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) {
				assert.Equal(t, []string{"plain", "other"}, choose.RequiredBy(d.Edits[0].After))
				assert.Empty(t, d.Target.Config)
			},
		},
		"a missing one is created first": {
			given: func(g *group) {
				pair(g).wants("app", "1.0.0", harness.Config("imageMirrors: [{from: a.io, to: b.io}]"))
			},
			outcome: "repair only", move: "lib 1.0.0, app 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) {
				assert.JSONEq(t, `{"imageMirrors": [{"from": "a.io", "to": "b.io"}]}`, string(d.Edits[0].After.InlineConfig()))
			},
		},
		"one that cannot watch all namespaces watches its own": {
			given:   func(g *group) { g.offer("local 1.0.0").offer("app 1.0.0", needs("local", "1.0.0")).wants("app", "") },
			outcome: "repair only", move: "local 1.0.0, app 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) {
				assert.JSONEq(t, `{"watchNamespace": "app"}`, string(d.Edits[0].After.InlineConfig()))
			},
		},
		"under Wait it is only named": {
			given:   func(g *group) { pair(g).wants("app", "1.0.0", waits) },
			outcome: "repair only", says: "the package lib 1.0.0 (in the catalogs: lib)",
		},
		"an admin's own is awaited": {
			given:   func(g *group) { pair(g).wants("app", "1.0.0").wants("lib", "1.0.0") },
			outcome: "repair only", says: "the ClusterExtension lib's to provide",
		},
		"a range that nothing meets holds no other dependent back": {
			given: func(g *group) {
				pair(g).offer("odd 1.0.0", needs("lib", ">9.0.0")).wants("odd", "").wants("app", "1.0.0")
			},
			outcome: "repair only", move: "lib 1.0.0, app 1.0.0",
		},
		"a dependent builds only on a healthy release": {
			given:   func(g *group) { pair(g).wants("app", "1.0.0").wants("lib", "1.0.0").began("lib 1.0.0", time.Minute) },
			outcome: "repair only", says: "the package lib 1.0.0",
		},
		"a provider waits for a dependent that cannot follow": {
			given:   func(g *group) { pair(g).wants("app", "1.0.0").wants("lib", "").ran("lib 1.0.0", "app 1.0.0") },
			subject: "lib", outcome: "held 1.0.0", held: v1.PendingDependents, says: "app needs lib 1.0.0",
		},
		"a provider does not go ahead of a step that would be refused": {
			given: func(g *group) {
				pair(g).wants("app", "").wants("lib", "").ran("lib 1.0.0", "app 1.0.0").fails("app 2.0.0", choose.Blocked)
			},
			subject: "lib", outcome: "fall back 1.0.0", says: "app has to move too: it is Blocked",
		},
		"a removal waits for a dependent": {
			given:   func(g *group) { pair(g).wants("app", "1.0.0").wants("lib", "", deleted).ran("lib 1.0.0", "app 1.0.0") },
			subject: "lib", outcome: "remove", says: "app needs lib 1.0.0",
		},
		"also for one that has gone back, and is not ready meanwhile": {
			given:   func(g *group) { pair(g).wants("app", "1.0.0").wants("lib", "", deleted).ran("lib 2.0.0", "app 1.0.0") },
			subject: "lib", outcome: "remove", says: "app needs lib 1.0.0",
			check: func(t *testing.T, g *group, _ choose.Decision) { assert.False(t, g.choose("app").Current) },
		},
		"one of two that need each other names the way to remove both": {
			given: func(g *group) {
				g.offer("lib 1.0.0", needs("app", "1.0.0")).offer("app 1.0.0", needs("lib", "1.0.0"))
				g.wants("app", "", deleted).wants("lib", "").ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "remove", says: "delete app and lib with one kubectl command",
		},
		"two that need each other go together": {
			given: func(g *group) {
				g.offer("lib 1.0.0", needs("app", "1.0.0")).offer("app 1.0.0", needs("lib", "1.0.0"))
				g.wants("app", "", deleted).wants("lib", "", deleted).ran("lib 1.0.0", "app 1.0.0")
			},
			outcome: "remove",
			check:   func(t *testing.T, _ *group, d choose.Decision) { assert.Nil(t, d.Problem) },
		},
		"a dependency outlasts a dependent that has yet to be restored": {
			given:   func(g *group) { pair(g).wants("lib", "", generatedFor("app")).ran("lib 1.0.0", "app 1.0.0") },
			subject: "lib", outcome: "proceed 1.0.0",
			check: func(t *testing.T, _ *group, d choose.Decision) { assert.Empty(t, d.Edits) },
		},
	})
}

func TestConstraints(t *testing.T) {
	const (
		red, blue = `{package: {packageName: red, versionRange: ">=1.0.0"}}`, `{package: {packageName: blue, versionRange: ">=1.0.0"}}`
		certified = `{cel: {rule: 'properties.exists(p, p.type == "certified")'}}`
	)
	of := func(kind string, parts ...any) string {
		return fmt.Sprintf("{%s: {constraints: [%s, %s]}}", append([]any{kind}, parts...)...)
	}
	given := func(constraint string, installed ...string) func(*group) {
		return func(g *group) {
			g.offer("red 1.0.0").offer("blue 1.0.0", "{type: certified, value: true}").offer("blue 2.0.0")
			g.offer("app 1.0.0", "{type: olm.constraint, value: "+constraint+"}").wants("app", "")
			for _, name := range installed {
				g.wants(bundleOf(name).Package, bundleOf(name).Version).ran(name)
			}
		}
	}
	run(t, map[string]row{
		"any takes the author's first choice": {given: given(of("any", red, blue)), outcome: "repair only", move: "red 1.0.0, app 1.0.0"},
		"any is content with what is there":   {given: given(of("any", red, blue), "blue 1.0.0"), outcome: "proceed 1.0.0"},
		"cel reads the catalog's properties":  {given: given(certified), outcome: "repair only", move: "blue 1.0.0, app 1.0.0"},
		"cel is met by an installed release":  {given: given(certified, "blue 1.0.0"), outcome: "proceed 1.0.0"},
		"not narrows an all": {
			given: given(of("all", blue, of("not", red, certified))), outcome: "repair only", move: "blue 2.0.0, app 1.0.0",
		},
		"not alone needs nothing": {given: given(of("not", red, blue)), outcome: "proceed 1.0.0"},
		"not alone rules a release out": {
			given: given(of("not", red, blue), "red 1.0.0"), outcome: "repair only", says: "none of [red >=1.0.0, blue >=1.0.0]",
		},
		"semver_compare is OLMv0's": {
			given:   given(`{cel: {rule: 'properties.exists(p, p.type == "olm.package" && semver_compare(p.value.version, "1.5") > 0)'}}`),
			outcome: "repair only", move: "blue 2.0.0, app 1.0.0",
		},
		"olmx does not guess among several": {
			given: given(`{cel: {rule: "true"}}`), outcome: "repair only", says: "install the one that you want of: blue, red",
		},
		"a rule that cannot be read is not met": {
			given: given(`{failureMessage: why, cel: {rule: "("}}`), outcome: "repair only", says: "cannot be read",
		},
	})
}

func TestAdmissionExpectsWhatRunsUntilATagIsLookedUp(t *testing.T) {
	ext, head := harness.Manifest("app", harness.Image("example.com/app:1.0.0")), &release.Revision{State: release.Deployed}
	ext.Generation, head.Bundle = 2, bundleOf("app 1.0.0")
	history := choose.Need{Kind: choose.NeedHistory, Extension: ext}
	facts := choose.Facts{history.Key(): {History: release.History{Head: head, Installed: &head.Bundle}}}

	target, needs := choose.Expected(choose.Group{Subject: ext, Catalogs: catalog.NewStore(), Facts: facts})
	assert.Empty(t, needs)
	assert.Equal(t, head.Bundle, target.Bundle)
}
