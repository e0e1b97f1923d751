package simulator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/profile"
	"olmx.dev/olmx/test/harness"
)

var events = map[string]func(*world, Event){
	"install":       (*world).install,
	"pin":           (*world).pin,
	"unpin":         (*world).unpin,
	"configure":     (*world).configure,
	"setDefaults":   (*world).setDefaults,
	"setPolicy":     (*world).setPolicy,
	"remove":        (*world).remove,
	"approve":       (*world).approve,
	"upgradeNow":    (*world).upgradeNow,
	"retry":         (*world).retry,
	"rollBack":      (*world).rollBack,
	"publish":       (*world).publish,
	"rebuild":       (*world).rebuild,
	"wait":          (*world).wait,
	"openWindow":    (*world).openWindow,
	"crash":         func(w *world, e Event) { w.crashing[w.name(e.Package)] = !w.crashing[w.name(e.Package)] },
	"kill":          func(w *world, e Event) { w.writesLeft = 1 + e.Choice },
	"failRead":      func(w *world, e Event) { w.readsLeft = 1 + 2*e.Choice },
	"breakRegistry": func(w *world, _ Event) { w.registryDown = !w.registryDown },
	"loseLedger":    (*world).loseLedger,
	"restore":       (*world).restore,
}

// allKinds has the common events more than once.
var allKinds = append(slices.Sorted(maps.Keys(events)),
	"publish", "publish", "unpin", "approve", "approve", "wait", "wait", "restore", "pin", "configure")

// upgradeKinds make sequences in which many upgrades start, and fail.
var upgradeKinds = []string{
	"publish", "publish", "unpin", "unpin", "approve", "approve", "upgradeNow", "wait", "wait", "wait",
	"crash", "configure", "setDefaults", "retry", "rollBack", "kill", "restore", "install",
}

func (w *world) run(e Event) {
	w.t.Logf("%#v", e)
	events[e.Kind](w, e)
	if e.Passes > 0 {
		w.expected, w.atRest = nil, false
		w.hurry(e.Choice, e.Passes)
		return
	}
	w.settle(e.Choice)
}

func configNumbered(key string, number int) string {
	value := fmt.Sprint(number)
	if number%2 == 1 {
		value += "-broken"
	}
	return fmt.Sprintf(`{"deploymentConfig":{"annotations":{%q:%q}}}`, key, value)
}

// declared returns the manifest that an admin would write for a package.
func (w *world) declared(index int) *v1.ClusterExtension {
	p, name := w.Packages[index], w.name(index)
	ext := harness.Manifest(name, harness.Package(name, ""))
	switch {
	case p.FromImage:
		harness.Image(tagOf(name))(ext)
	case p.IsChart:
		harness.Chart(chartRepository, name, "")(ext)
	}
	if p.IsPinned && !p.FromImage {
		setVersion(ext, versionOf(0))
	}
	if p.Polls {
		ext.Spec.Source.Helm.PollIntervalMinutes = 60
	}
	ext.Spec.Namespace, ext.Spec.Upgrade = w.prefix+"all", &v1.UpgradePolicy{Approval: p.Approval}
	if p.Window {
		ext.Spec.Upgrade.Window = &v1.UpgradeWindow{Schedule: "0 2 * * *", Duration: metav1.Duration{Duration: 2 * time.Hour}}
	}
	if p.RollsBack {
		ext.Spec.Upgrade.OnFailure = v1.UpgradeFailureRollback
	}
	if !p.Waits {
		ext.Spec.Install = &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall}
	}
	w.layerConfig(ext, index)
	return ext
}

// layerConfig gives an extension its own config, and if it is a module, what the set makes of that.
func (w *world) layerConfig(ext *v1.ClusterExtension, index int) {
	ext.Spec.Config = nil
	if number := w.own[ext.Name]; number > 0 {
		harness.Config(configNumbered("own", number))(ext)
	}
	if !w.Packages[index].InSet || isGenerated(ext) {
		return
	}
	set := &v1alpha1.ClusterExtensionSet{}
	set.Spec.Modules = map[string]v1.ClusterExtensionSpec{ext.Name: ext.Spec}
	set.Spec.Base.Defaults = &apiextensionsv1.JSON{Raw: []byte(configNumbered("shared", 2*w.defaults))}
	module, err := profile.Extension(set, "", ext.Name)
	require.NoError(w.t, err)
	ext.Spec = module.Spec
	for key, value := range module.Annotations {
		metav1.SetMetaDataAnnotation(&ext.ObjectMeta, key, value)
	}
}

func isGenerated(ext *v1.ClusterExtension) bool { return ext.Labels[v1.DependencyLabel] == "true" }

// edit is a person's change of an extension, which they have previewed.
func (w *world) edit(name string, change func(*v1.ClusterExtension)) {
	current := w.extensions[name]
	if current == nil || current.DeletionTimestamp != nil {
		return
	}
	ext := current.DeepCopy()
	change(ext)
	w.save(ext)
	w.expect(ext)
}

func (w *world) forecast(name string) *pipeline.Forecast {
	ext := w.extensions[name]
	if ext == nil || ext.DeletionTimestamp != nil {
		return nil
	}
	reads, changes := w.readsLeft, w.changes
	w.readsLeft = 0
	// The CLI is a process of its own.
	cli := pipeline.New(w.pipeline.Options)
	forecast, err := cli.Forecast(context.Background(), ext)
	require.NoError(w.t, err)
	require.Equal(w.t, changes, w.changes, "a forecast has written")
	w.readsLeft = reads
	return forecast
}

// install applies an admin's manifest. Over a generated extension, that makes it their own.
func (w *world) install(e Event) {
	ext := w.declared(e.Package)
	switch current := w.extensions[ext.Name]; {
	case current == nil:
		w.save(ext)
		w.noteAsked(ext.Name)
		w.expect(ext)
	case isGenerated(current) && ext.Spec.Source.Catalog != nil:
		w.noteAsked(ext.Name)
		w.edit(ext.Name, func(generated *v1.ClusterExtension) {
			generated.Spec = ext.Spec
			generated.Spec.Source.Catalog.Version = ""
			maps.Copy(generated.Annotations, ext.Annotations)
			generated.Annotations[corev1.LastAppliedConfigAnnotation] = `{"spec":{"source":{}}}`
		})
	}
}

func (w *world) pinTo(b *build) {
	w.noteAsked(b.pkg)
	w.edit(b.pkg, func(ext *v1.ClusterExtension) {
		if ext.Spec.Source.Image != nil {
			ext.Spec.Source.Image.Ref = b.ref()
		} else {
			setVersion(ext, b.version())
		}
	})
}

func (w *world) pin(e Event) {
	offered := w.published[e.Package]
	w.pinTo(offered[e.Choice%len(offered)])
}

func (w *world) unpin(e Event) {
	w.noteAsked(w.name(e.Package))
	w.edit(w.name(e.Package), func(ext *v1.ClusterExtension) {
		if ext.Spec.Source.Image != nil {
			ext.Spec.Source.Image.Ref = tagOf(ext.Name)
		} else {
			setVersion(ext, "")
		}
	})
}

func setVersion(ext *v1.ClusterExtension, versions string) {
	if source := ext.Spec.Source; source.Helm != nil {
		source.Helm.Version = versions
	} else {
		source.Catalog.Version = versions
	}
}

// configure breaks the pods one time in four.
func (w *world) configure(e Event) {
	name := w.name(e.Package)
	number := (w.own[name]/2 + 1) * 2
	if e.Choice%4 == 3 {
		number++
	}
	w.noteAsked(name)
	w.edit(name, func(ext *v1.ClusterExtension) {
		w.own[name] = number
		w.layerConfig(ext, e.Package)
	})
}

func (w *world) setDefaults(Event) {
	w.defaults++
	for i, p := range w.Packages {
		if ext := w.extensions[w.name(i)]; ext != nil && p.InSet && !isGenerated(ext) {
			ext = ext.DeepCopy()
			w.layerConfig(ext, i)
			w.save(ext)
		}
	}
}

// setPolicy applies the cluster's one policy, or deletes it.
func (w *world) setPolicy(e Event) {
	p := &v1alpha1.ClusterExtensionPolicy{ObjectMeta: metav1.ObjectMeta{Name: "company", UID: w.newUID()}}
	if e.Choice&1 != 0 {
		p.Spec.Defaults = &apiextensionsv1.JSON{Raw: []byte(configNumbered("policy", 2*e.Choice))}
	}
	if e.Choice&2 != 0 {
		p.Spec.Upgrade = &v1.UpgradePolicy{Approval: v1.UpgradeApprovalManual}
	}
	if e.Choice&4 != 0 {
		p.Spec.Permissions.Forbidden = []rbacv1.PolicyRule{harness.Rule("secrets")}
	}
	if w.policies = []*v1alpha1.ClusterExtensionPolicy{p}; e.Choice == 0 {
		w.policies = nil
	}
}

func (w *world) remove(e Event) {
	name := w.name(e.Package)
	if ext := w.extensions[name]; ext == nil || ext.DeletionTimestamp != nil {
		return
	}
	ext := w.extensions[name].DeepCopy()
	if e.Choice%3 == 2 {
		ext.Spec.DeletionPolicy = v1.DeletionPolicyDelete
	}
	w.save(ext)
	w.startDeletion(name)
}

func (w *world) annotate(name, key, value string) {
	w.edit(name, func(ext *v1.ClusterExtension) { metav1.SetMetaDataAnnotation(&ext.ObjectMeta, key, value) })
}

// approve is "olmx approve".
func (w *world) approve(e Event) {
	if forecast := w.forecast(w.name(e.Package)); forecast != nil && choose.Approval(forecast.Moves...) != "" {
		w.noteApproved(forecast)
		w.annotate(w.name(e.Package), v1.AnnotationApproved, choose.Approval(forecast.Moves...))
	}
}

// upgradeNow is "olmx upgrade --now".
func (w *world) upgradeNow(e Event) {
	w.approve(e)
	if forecast := w.forecast(w.name(e.Package)); forecast != nil {
		w.notePassed(forecast)
		w.clock.SetTime(w.clock.Now().Add(time.Millisecond)) // No two commands run at the same instant.
		w.annotate(w.name(e.Package), v1.AnnotationNow, choose.WindowPass(w.clock.Now(), forecast.Moves...))
	}
}

// retry is "olmx upgrade" of what was rolled back.
func (w *world) retry(e Event) {
	if forecast := w.forecast(w.name(e.Package)); forecast != nil && forecast.RetryOn != "" {
		w.noteAsked(forecast.RetryOn)
		w.annotate(forecast.RetryOn, v1.AnnotationRetry, fmt.Sprint(w.newUID()))
	}
}

// rollBack is "olmx rollback", to the last healthy revision of another bundle.
func (w *world) rollBack(e Event) {
	head := w.head(w.name(e.Package))
	for _, rev := range slices.Backward(w.ledger[w.name(e.Package)]) {
		if rev.WasHealthy() && rev.Bundle.Version != head.Bundle.Version {
			w.pinTo(w.builds[rev.Bundle.Digest])
			return
		}
	}
}

func (w *world) publish(e Event) {
	if offered := w.published[e.Package]; len(offered) < releasesEach {
		w.published[e.Package] = append(offered, w.newBuild(e.Package, len(offered), 0))
		w.publishCatalog()
	}
	if w.Packages[e.Package].Polls {
		w.startController() // It polls at once, which spares the rules a forecast that is ahead of the controller.
	}
}

// rebuild publishes the newest version again, as another image.
func (w *world) rebuild(e Event) {
	offered := w.published[e.Package]
	newest := offered[len(offered)-1]
	offered[len(offered)-1] = w.newBuild(e.Package, newest.minor, newest.number+1)
	w.publishCatalog()
}

// wait passes the timeout of a rollback.
func (w *world) wait(Event) { w.clock.SetTime(w.clock.Now().Add(15 * time.Minute)) }

// openWindow goes to the next opening, or out of the window if it is open.
func (w *world) openWindow(Event) {
	day := w.clock.Now().Truncate(24 * time.Hour)
	if w.isWindowOpen() {
		w.clock.SetTime(day.Add(12 * time.Hour))
	} else {
		w.clock.SetTime(day.Add(26 * time.Hour))
	}
}

func (w *world) isWindowOpen() bool { return w.clock.Now().Hour() == 2 || w.clock.Now().Hour() == 3 }

func (w *world) loseLedger(Event) {
	w.noteLedgerLost()
	clear(w.authorities)
	w.ledger, w.moves = map[string][]*release.Revision{}, map[string][]byte{}
	w.startController()
}

// areAllInstalled leaves out the restores of an extension that has never been. That has left no trace, and so counts as
// new, both for itself and for those that wait for it.
func (w *world) areAllInstalled() bool {
	for name := range w.extensions {
		if w.installed[name] == nil {
			return false
		}
	}
	return true
}

// restore takes all extensions away, and brings them back from a backup, one at a time.
func (w *world) restore(e Event) {
	w.settle(e.Choice)
	if !w.isCalm() || !w.areAllInstalled() {
		return
	}
	order, backup := w.inOrder(e.Choice), w.extensions
	w.extensions, w.awaitedDefaults = map[string]*v1.ClusterExtension{}, map[string]bool{}
	for name := range backup {
		w.awaitedDefaults[name] = w.last[name].Awaits != ""
	}
	if e.Choice%3 > 0 {
		w.loseLedger(e)
	}
	w.startController()
	policies := w.policies
	w.restoring, w.policies = backup, nil
	for i, name := range order {
		if i == e.Choice%len(order) {
			w.policies = policies
		}
		w.t.Logf("  %s comes back", name)
		if w.extensions[name] == nil {
			w.save(backup[name].DeepCopy())
		}
		if (e.Package+i)%2 == 0 {
			w.settle(e.Choice)
		} else {
			w.hurry(e.Choice, 2)
		}
	}
	w.policies = policies
	w.settle(e.Choice)
	w.restoring = nil
	w.checkRestored(backup)
}
