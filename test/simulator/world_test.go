package simulator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/certs"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/release"
)

// world is a cluster, a registry and a clock. It is the pipeline's Cluster.
type world struct {
	Scenario
	oracle
	t rapid.TB
	// prefix starts the names of the packages, which are also those of their extensions.
	prefix   string
	clock    *clocktesting.FakePassiveClock
	pipeline *pipeline.Pipeline

	builds map[string]*build
	// published has, for each package, the builds that the catalog offers.
	published [][]*build
	catalogs  *catalog.Store
	// defaults is the number of the config that the set gives its modules.
	defaults int
	// own has the number of each admin's own config. An odd one breaks the pods.
	own map[string]int

	// extensions are never changed in place.
	extensions map[string]*v1.ClusterExtension
	policies   []*v1alpha1.ClusterExtensionPolicy
	objects    map[manifest.ID]*live.Object
	ledger     map[string][]*release.Revision
	moves      map[string][]byte
	uids       int
	// authorities has the CAs of each extension with a webhook.
	authorities map[string]*certs.Authority
	// last has the result of each extension's last reconcile.
	last map[string]pipeline.Result

	// These are the faults. writesLeft and readsLeft count down to one, unless they are 0.
	crashing              map[string]bool
	registryDown, killed  bool
	writesLeft, readsLeft int
	// changes counts the writes, and the changes of pods and statuses.
	changes int
}

// noon is outside the upgrade window, which is open each day from 2:00 to 4:00.
var noon = time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC)

func newWorld(t rapid.TB, prefix string, s Scenario) *world {
	w := &world{
		Scenario: s, oracle: newOracle(), t: t, prefix: prefix,
		clock: clocktesting.NewFakePassiveClock(noon), catalogs: catalog.NewStore(),
		builds: map[string]*build{}, own: map[string]int{}, crashing: map[string]bool{},
		extensions: map[string]*v1.ClusterExtension{}, objects: map[manifest.ID]*live.Object{},
		ledger: map[string][]*release.Revision{}, moves: map[string][]byte{}, last: map[string]pipeline.Result{},
		authorities: map[string]*certs.Authority{},
	}
	own := manifest.OLMv1Identity.CRD(manifest.ExtensionKind)
	w.put(own, string(manifest.Object{Ref: own}.JSON()))
	for i, p := range s.Packages {
		var offered []*build
		for minor := range p.Published {
			offered = append(offered, w.newBuild(i, minor, 0))
		}
		w.published = append(w.published, offered)
	}
	w.publishCatalog()
	w.startController()
	return w
}

func (w *world) startController() {
	w.killed = false
	w.pipeline = pipeline.New(pipeline.Options{
		Cluster: w, Namespace: "olmx-system", Catalogs: w.catalogs, Pull: w.pull, Clock: w.clock,
	})
}

var errKilled = errors.New("the controller was killed")

// write makes one of the controller's writes, and checks the rules after it.
func (w *world) write(what string, do func()) error {
	if w.killed {
		return errKilled
	}
	w.t.Logf("    %s", what)
	do()
	w.changes++
	w.checkAccounting()
	if w.writesLeft > 0 {
		w.writesLeft--
		w.killed = w.writesLeft == 0
	}
	return nil
}

// read fails once, when its turn has come.
func (w *world) read() error {
	if w.readsLeft == 0 {
		return nil
	}
	w.readsLeft--
	if w.readsLeft > 0 {
		return nil
	}
	w.t.Logf("    a read fails")
	w.changes++ // The controller tries again.
	return errors.New("the read has failed")
}

// save creates or updates an extension as the API server would.
func (w *world) save(ext *v1.ClusterExtension) {
	if current := w.extensions[ext.Name]; current == nil {
		ext.UID, ext.Generation, ext.CreationTimestamp = w.newUID(), 1, metav1.NewTime(w.clock.Now())
		ext.Status = v1.ClusterExtensionStatus{}
	} else {
		ext.UID, ext.Generation, ext.CreationTimestamp = current.UID, current.Generation, current.CreationTimestamp
		ext.Status, ext.DeletionTimestamp = current.Status, current.DeletionTimestamp
		if !equality.Semantic.DeepEqual(current.Spec, ext.Spec) {
			ext.Generation++
		}
	}
	w.extensions[ext.Name] = ext
}

func (w *world) startDeletion(name string) {
	ext := w.extensions[name].DeepCopy()
	ext.DeletionTimestamp = new(metav1.NewTime(w.clock.Now()))
	w.extensions[name] = ext
}

// reconcile runs the pipeline for one extension, and writes the part of the status that decisions read.
func (w *world) reconcile(name string) {
	ext := w.extensions[name]
	if ext == nil {
		return
	}
	result, err := w.pipeline.Reconcile(context.Background(), ext)
	if w.killed {
		w.t.Logf("    the controller is killed")
		w.startController()
		return
	}
	if err != nil && result.Problem == nil {
		result.Problem, result.Current = pipeline.ProblemOf(err), false
	}
	w.last[name] = result
	if result.Outcome == choose.Remove && err == nil && len(result.Applied.Waiting) == 0 {
		w.t.Logf("    %s is gone", name)
		w.leftRunning = w.leftRunning || result.Plan.LeavesPredecessor && w.unaccounted[name]
		w.noteRemoved(name)
		w.pipeline.Forget(name)
		delete(w.extensions, name)
		w.changes++
		return
	}
	if installed := result.Applied.Head.Installed(); installed != nil {
		updated, b := *w.extensions[name], installed.Bundle
		updated.Status.Requires = installed.Requires
		updated.Status.Install = &v1.ClusterExtensionInstallStatus{
			Bundle: v1.BundleMetadata{Name: b.Name, Version: b.Version}, Revision: int64(installed.Revision),
			Package: b.Package, Image: b.Pinned, Defaults: installed.DefaultsHash,
		}
		if !reflect.DeepEqual(w.extensions[name].Status, updated.Status) {
			w.extensions[name] = &updated
			w.changes++
		}
	}
}

// inOrder returns the extensions' names in the order that a choice stands for.
func (w *world) inOrder(choice int) []string {
	names := slices.Sorted(maps.Keys(w.extensions))
	if choice%2 == 1 {
		slices.Reverse(names)
	}
	if len(names) == 0 {
		return nil
	}
	first := choice / 2 % len(names)
	return slices.Concat(names[first:], names[:first])
}

// hurry runs a few reconciles, and leaves the rest to after the next event.
func (w *world) hurry(choice, passes int) {
	for i := range passes {
		if names := w.inOrder(choice); len(names) > 0 {
			w.reconcile(names[i%len(names)])
		}
		w.runPods()
	}
}

// longestDelay is above the short delays that olmx sets itself, and below the timeout of a rollback.
const longestDelay = 2 * time.Minute

// settle runs the controller and the pods until neither has anything to do.
func (w *world) settle(choice int) {
	const maxRounds = 200
	// idleAt has the count of changes at which an extension's reconcile has changed nothing. Another would do the same.
	idleAt := map[string]int{}
	for range maxRounds {
		before := w.changes
		for _, name := range w.inOrder(choice) {
			if at, idle := idleAt[name]; !idle || at < w.changes {
				idleAt[name] = w.changes
				w.reconcile(name)
			}
		}
		if w.runPods() {
			w.changes++
		}
		if w.changes > before {
			continue
		}
		wake := w.nextWake()
		if wake.IsZero() || wake.Sub(w.clock.Now()) > longestDelay {
			w.checkAtRest()
			return
		}
		w.clock.SetTime(wake)
		clear(idleAt)
	}
	require.Fail(w.t, "the controller never comes to rest", w.describe())
}

func (w *world) nextWake() (wake time.Time) {
	for name := range w.extensions {
		if w.registryDown && w.last[name].Outcome == choose.FallBack && w.extensions[name].Spec.Source.Helm != nil {
			continue // It asks its repository every minute, for as long as that is away.
		}
		if at := w.last[name].WakeAt; at.After(w.clock.Now()) && (wake.IsZero() || at.Before(wake)) {
			wake = at
		}
	}
	return wake
}

// isReady is the condition Ready.
func (w *world) isReady(name string) bool {
	result := w.last[name]
	head := result.Applied.Head
	return result.Current && head != nil && head.WasHealthy() && len(result.Applied.Waiting) == 0 &&
		!result.Problem.IsRefusal() && !result.Problem.OfKind(choose.Waiting)
}

func (w *world) describe() (text string) {
	for _, name := range w.inOrder(0) {
		result := w.last[name]
		text += fmt.Sprintf("%s: %s, ready=%t", name, result.Outcome, w.isReady(name))
		if head := w.head(name); head != nil {
			text += fmt.Sprintf(", %s is %s", head.Bundle.Version, head.State)
		}
		if result.Problem != nil {
			text += fmt.Sprintf("; %s: %v", result.Problem.Kind, result.Problem)
		}
		if result.Hold != nil {
			text += "; " + result.Hold.Error()
		}
		text += fmt.Sprintln(" ", result.Warnings)
	}
	return text
}
