package simulator

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/choose"
)

var soakFor = flag.Duration("for", 0, "run batches of sequences for so long, or up to a million; it needs -rapid.seed 0")

const (
	// Each half runs batch sequences, and in a soak up to so many batches.
	batch   = 1000
	batches = 500
)

func TestMain(m *testing.M) {
	flag.Parse()
	checks := batch
	if testing.Short() {
		checks *= 5 // rapid then runs a fifth.
	}
	defaults := map[string]string{"rapid.checks": fmt.Sprint(checks), "rapid.seed": "1", "rapid.nofailfile": "true"}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// TestSequences runs two halves side by side. Each has as many sequences as -rapid.checks says, from -rapid.seed on.
func TestSequences(t *testing.T) {
	for name, kinds := range map[string][]string{"upgrades": upgradeKinds, "everything": allKinds} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drawn, end := scenarios(kinds), time.Now().Add(*soakFor)
			for range batches {
				rapid.Check(t, func(t *rapid.T) { newWorld(t, "p", drawn.Draw(t, "scenario")).play() })
				if time.Now().After(end) {
					break
				}
			}
		})
	}
}

// TestAMoveOfTwoStepsFailsAndGoesBack plays, in each order of reconciles, a sequence that is rarely drawn: one approval
// frees both a dependent's move and its provider's own.
func TestAMoveOfTwoStepsFailsAndGoesBack(t *testing.T) {
	app := Package{Published: 1, InstalledFirst: true, Approval: v1.UpgradeApprovalManual, RollsBack: true}
	app.Releases[0] = Release{Requires: []Requirement{{Package: 1, Operator: ">="}}}
	app.Releases[1] = Release{Requires: []Requirement{{Package: 1, Operator: ">=", Minor: 2}}, Broken: true}
	for order := range 4 {
		newWorld(t, "p", Scenario{
			Packages: []Package{app, {Published: 1}},
			Events: []Event{
				{Kind: "publish", Package: 1}, {Kind: "publish", Package: 1}, {Kind: "publish"},
				{Kind: "approve", Choice: order}, {Kind: "wait", Choice: order},
			},
		}).play()
	}
}

func (w *world) play() {
	for i, p := range w.Packages {
		if p.InstalledFirst {
			w.install(Event{Package: i})
		}
	}
	w.settle(0)
	for _, e := range w.Events {
		w.run(e)
	}
	w.converge()
	w.removeEverything()
}

// converge mends all faults, and then does what the statuses say. That must lead every extension to its spec, unless
// the graph has no solution: a requirement or a dependent is in the way, or the spec asks for a broken release.
func (w *world) converge() {
	w.t.Logf("all faults are mended")
	w.registryDown, w.writesLeft, w.readsLeft, w.expected = false, 0, 0, nil
	clear(w.crashing)
	if len(w.policies) > 0 {
		w.setPolicy(Event{Choice: 3}) // It forbids nothing.
	}
	for i := range w.Packages {
		if w.own[w.name(i)]%2 == 1 {
			w.configure(Event{Package: i})
		}
	}
	w.atRest, w.expected = false, nil
	w.settle(0)
	tried := map[string]bool{}
	for {
		name, action := w.nextAction()
		if action == nil {
			break
		}
		state := fmt.Sprint(name, w.describe())
		for _, other := range w.inOrder(0) {
			state += other + w.extensions[other].Annotations[v1.AnnotationSkip]
		}
		require.False(w.t, tried[state], "rule 10: what the status of %s asks for does not help\n%s", name, w.describe())
		tried[state] = true
		action()
		w.atRest, w.expected = false, nil
		w.settle(0)
	}
	for name := range w.extensions {
		require.True(w.t, w.isReady(name) && w.last[name].Hold == nil || w.isStuckForAReason(name),
			"rule 10: %s is stuck, and names no way on\n%s", name, w.describe())
	}
}

// nextAction returns what a person would do for the first extension whose status asks for something.
func (w *world) nextAction() (string, func()) {
	for i := range w.Packages {
		name, e := w.name(i), Event{Package: i}
		last := w.last[name]
		switch {
		case w.extensions[name] == nil || w.extensions[name].DeletionTimestamp != nil:
		case last.Skippable != "" && w.isBroken(i, last.Skippable) && w.extensions[name].Annotations[v1.AnnotationSkip] == "" &&
			w.extensions[name].Spec.Source.Catalog.Version == "" && !isGenerated(w.extensions[name]):
			return name, func() { w.run(Event{Kind: "wait"}); w.annotate(name, v1.AnnotationSkip, last.Skippable) }
		case last.Hold == nil && last.RetryOn == name && last.Problem.OfKind(choose.Blocked):
			return name, func() { w.t.Logf("retry the config of %s", name); w.retry(e) }
		case last.Hold == nil:
		case last.Hold.Reason == v1.PendingApprovalRequired:
			return name, func() { w.t.Logf("approve %s", name); w.approve(e) }
		case last.Hold.Reason == v1.PendingOutsideWindow:
			return name, func() { w.t.Logf("upgrade %s now", name); w.upgradeNow(e) }
		case last.Hold.Reason == v1.PendingRolledBack && !w.leadsToBroken(name):
			return name, func() { w.t.Logf("upgrade %s", name); w.retry(e); w.approve(e) }
		}
	}
	return "", nil
}

func (w *world) isBroken(index int, version string) bool {
	return slices.ContainsFunc(w.published[index], func(b *build) bool { return b.version() == version && b.Broken })
}

// leadsToBroken reports whether an extension's next move has a release that never gets healthy.
func (w *world) leadsToBroken(name string) bool {
	moves := w.forecast(name).Moves
	return len(moves) > 0 && slices.ContainsFunc(moves[0].Steps, func(step choose.Step) bool { return w.builds[step.To.Digest].Broken })
}

func (w *world) isStuckForAReason(name string) bool {
	last := w.last[name]
	runsBroken := func(name string) bool { return w.started[name] != nil && w.started[name].Broken }
	switch {
	case runsBroken(name):
		return true
	case last.Hold != nil:
		return last.Hold.Reason == v1.PendingDependents || last.Hold.Reason == v1.PendingRolledBack
	case last.Problem.OfKind(choose.Waiting):
		return slices.ContainsFunc(slices.Collect(maps.Keys(w.extensions)), runsBroken)
	case last.Outcome == choose.Remove:
		return last.Problem.OfKind(choose.Blocked)
	default:
		// The catalog has no way to the pinned version, a requirement cannot be met, or resources would be lost.
		return last.Catalog.Problem != nil || last.Problem.OfKind(choose.Unmet) ||
			last.Problem != nil && strings.Contains(last.Problem.Error(), "first install a release that has both")
	}
}

// removeEverything shows that no removal is stuck, and that olmx still knows all that it has made.
func (w *world) removeEverything() {
	w.t.Logf("everything is removed")
	for i := range w.Packages {
		if ext := w.extensions[w.name(i)]; ext != nil && !isGenerated(ext) {
			w.remove(Event{Package: i})
		}
	}
	w.settle(0)
	if w.leftRunning {
		return
	}
	require.Empty(w.t, slices.Collect(maps.Keys(w.extensions)), "rule 8: a removal is stuck\n%s", w.describe())
	require.Empty(w.t, w.moves, "a move has outlived its members")
	for _, obj := range w.objects {
		require.True(w.t, obj.Extension() == "" || w.unaccounted[obj.Extension()], "rule 5: %s is left behind", obj.Ref)
	}
}
