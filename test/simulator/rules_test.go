package simulator

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/choose"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/policy"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/config"
)

// oracle is what has really happened. It is kept apart from all that olmx stores, and judges each write.
type oracle struct {
	// installed has the build that was healthy last, and started the one that was recorded last, by extension.
	installed, started map[string]*build
	// configs has a hash of the config and the defaults that were recorded last.
	configs map[string]string
	// wasHealthy, approved and passed are sets of digests. passed are those that may start outside their window.
	wasHealthy, approved, passed map[string]bool
	// failed has the builds that were rolled back and that nobody has asked for since, with the config that they had.
	failed map[*build]string
	// takenBack has the healthy builds that went back with a move, and that nobody has asked for since.
	takenBack map[*build]bool
	// asked has the extensions that a person has edited since their last revision.
	asked map[string]bool
	// hooksRun has the attempts whose hook has ended, and whether it has succeeded.
	hooksRun map[string]bool
	// ledgerLost says that the ledger was lost at some time, and with it what only the ledger knows.
	ledgerLost bool
	// unaccounted has the extensions that olmx could not find again then: they have no marker, or an unknown config.
	unaccounted map[string]bool
	// leftRunning says that the operator of such an extension has outlived it, and keeps what it needs.
	leftRunning bool
	// restoring has the backup while a restore is under way.
	restoring map[string]*v1.ClusterExtension
	// awaitedDefaults has the extensions of that backup that were waiting for their turn to take new defaults.
	awaitedDefaults map[string]bool

	// atRest says that nothing has happened since the controller came to rest. expected is then the next edit's forecast.
	atRest   bool
	expected *expectation
}

type expectation struct {
	extension string
	forecast  *pipeline.Forecast
	// started has the builds that have begun since, by extension.
	started map[string][]string
}

// movesWithOthers reports whether the forecast has a build in its first move, ahead of the extension that it is for.
func (e *expectation) movesWithOthers(b *build) bool {
	if e == nil || b.pkg == e.extension || e.forecast.Hold != nil || e.forecast.End != nil || len(e.forecast.Moves) == 0 {
		return false
	}
	steps := e.forecast.Moves[0].Steps
	return len(e.started[e.extension]) == 0 &&
		slices.ContainsFunc(steps, func(step choose.Step) bool { return step.From != nil && step.To.Digest == b.digest })
}

func newOracle() oracle {
	return oracle{
		installed: map[string]*build{}, started: map[string]*build{}, failed: map[*build]string{}, asked: map[string]bool{},
		wasHealthy: map[string]bool{}, approved: map[string]bool{}, passed: map[string]bool{}, unaccounted: map[string]bool{},
		configs: map[string]string{}, hooksRun: map[string]bool{}, takenBack: map[*build]bool{},
	}
}

func (w *world) noteHealthy(rev *release.Revision) {
	w.installed[rev.Extension], w.wasHealthy[rev.Bundle.Digest] = w.builds[rev.Bundle.Digest], true
	delete(w.failed, w.builds[rev.Bundle.Digest])
}

func (w *world) noteRemoved(name string) {
	delete(w.installed, name)
	delete(w.started, name)
	w.noteAsked(name)
}

// noteAsked frees an extension's failures, and those of the dependencies that it may have tried.
func (w *world) noteAsked(name string) {
	w.asked[name] = true
	maps.DeleteFunc(w.takenBack, func(b *build, _ bool) bool { return b.pkg == name })
	maps.DeleteFunc(w.failed, func(b *build, _ string) bool { return b.pkg == name })
}

// noteLedgerLost forgets the failures that no marker has yet.
func (w *world) noteLedgerLost() {
	w.ledgerLost = true
	for name := range w.started {
		w.unaccounted[name] = w.unaccounted[name] || w.installed[name] == nil
	}
	maps.DeleteFunc(w.failed, func(b *build, _ string) bool { return !w.isReady(b.pkg) })
	maps.DeleteFunc(w.takenBack, func(b *build, _ bool) bool { return !w.isReady(b.pkg) })
}

func (w *world) noteApproved(forecast *pipeline.Forecast) { addDigests(w.approved, forecast) }

func (w *world) notePassed(forecast *pipeline.Forecast) { addDigests(w.passed, forecast) }

// addDigests adds what a person was shown.
func addDigests(set map[string]bool, forecast *pipeline.Forecast) {
	for _, change := range forecast.Changes {
		for _, b := range change.Bundles() {
			set[b.Digest] = true
		}
	}
}

// checkApply checks rules 1 and 9.
func (w *world) checkApply(steps *plan.Plan, obj manifest.Object, current *live.Object) {
	if obj.Is(manifest.Deployment) && w.restoring != nil && !w.getsWaitingDefaults(steps) {
		require.True(w.t, current != nil && sameTemplate(obj, current), "rule 9: a restore starts or restarts %s", obj.Name)
	}
	if !obj.Is(manifest.CRD) || current == nil {
		return
	}
	for _, stored := range current.Get("status.storedVersions").Array() {
		require.True(w.t, obj.Get(`spec.versions.#(name==`+stored.Raw+`)`).Exists(),
			"rule 1: %s loses %s, in which resources may be stored", obj.Name, stored.Str)
	}
	if obj.Get(storageVersion).Str > current.Get(storageVersion).Str {
		pods := w.objects[w.deploymentOf(steps.Extension.Name)]
		isReady := pods != nil && pods.Workload.Waiting == "" && strings.Contains(string(pods.JSON), steps.Revision.Bundle.Digest)
		require.True(w.t, isReady, "rule 1: the storage version of %s moves before the new pods are ready", obj.Name)
	}
}

// getsWaitingDefaults is true of a restore without the ledger, which alone knew the defaults that ran, of an extension
// that was still waiting for new ones.
func (w *world) getsWaitingDefaults(steps *plan.Plan) bool {
	return steps.Revision.Number <= 1 && w.awaitedDefaults[steps.Extension.Name]
}

// checkDeletion checks rules 3, 8 and 9.
func (w *world) checkDeletion(steps *plan.Plan, obj *live.Object) {
	require.Nil(w.t, w.restoring, "rule 9: a restore deletes %s", obj.Ref)
	if obj.Is(manifest.CRD) {
		w.checkDataMayGo(steps)
	}
	if !obj.Is(manifest.Deployment) || w.installed[obj.Name] == nil || ignoresRequirements(steps.Extension) {
		return
	}
	for name, dependent := range w.installed {
		if w.requirementOn(dependent, obj.Name) != nil && w.requirementOn(dependent, obj.Name).accepts(w.installed[obj.Name].minor) {
			require.True(w.t, ignoresRequirements(w.extensions[name]), "rule 8: %s is removed, which %s needs", obj.Name, name)
		}
	}
}

func ignoresRequirements(ext *v1.ClusterExtension) bool {
	return ext != nil && ext.Annotations[v1.AnnotationIgnoreRequirements] == "true"
}

func (w *world) requirementOn(dependent *build, provider string) *Requirement {
	for i, r := range dependent.Requires {
		if w.name(r.Package) == provider {
			return &dependent.Requires[i]
		}
	}
	return nil
}

func (w *world) checkDataMayGo(steps *plan.Plan) {
	ext := w.extensions[steps.Extension.Name]
	asked := ext.DeletionTimestamp != nil && ext.Spec.DeletionPolicy == v1.DeletionPolicyDelete
	require.True(w.t, asked, "rule 3: the data of %s goes, though its spec does not say so", ext.Name)
}

// checkAccounting checks rule 5.
func (w *world) checkAccounting() {
	if w.ledgerLost {
		return // The end of the sequence shows whether olmx has found everything again.
	}
	inventories := map[string][]manifest.Ref{}
	for _, obj := range w.objects {
		owner := obj.Extension()
		if owner != "" && inventories[owner] == nil {
			inventories[owner] = w.head(owner).Inventory()
		}
		listed := slices.ContainsFunc(inventories[owner], func(ref manifest.Ref) bool { return ref.ID() == obj.ID() })
		if owner != "" && !listed {
			require.Failf(w.t, "rule 5", "the ledger of %s lacks %s", owner, obj.Ref)
		}
	}
}

func (w *world) checkCreation(ext *v1.ClusterExtension) {
	if w.restoring != nil {
		before := w.restoring[ext.Name]
		require.True(w.t, before != nil && isGenerated(before), "rule 9: a restore generates %s", ext.Name)
	}
}

func (w *world) checkOwnDeletion(ext *v1.ClusterExtension) {
	require.Nil(w.t, w.restoring, "rule 9: a restore removes %s", ext.Name)
	require.True(w.t, isGenerated(ext), "rule 9: olmx removes %s, which is an admin's", ext.Name)
	require.NotEqual(w.t, v1.DeletionPolicyDelete, ext.Spec.DeletionPolicy, "rule 3: olmx removes %s with its data", ext.Name)
}

func (w *world) checkRestored(backup map[string]*v1.ClusterExtension) {
	for name, before := range backup {
		require.Equal(w.t, before.Spec.Source, w.extensions[name].Spec.Source, "rule 9: the source of %s has changed", name)
		// Without the ledger, a config that never got to run hides the one that does. The operator is then left as it
		// is, and a removal takes it for an earlier extension's.
		defaults, _ := policy.NewSet(w.policies...).For(before).Defaults()
		if w.head(name) == nil && w.configs[name] != config.Hash(before.InlineConfig())+config.Hash(defaults) {
			w.unaccounted[name] = true
		} else if w.installed[name] != nil {
			require.NotNil(w.t, w.last[name].Applied.Head, "rule 9: %s is left unrepaired\n%s", name, w.describe())
		}
	}
}

// checkMove checks rule 7 for a move of several extensions, and rule 8 for its end.
func (w *world) checkMove(move release.Move) {
	members, end := []*v1.ClusterExtension{w.extensions[move.Leader]}, maps.Clone(w.installed)
	var builds []*build
	for _, step := range move.Steps {
		if ext := w.extensions[step.Extension]; ext != nil {
			members = append(members, ext)
		}
		builds = append(builds, w.builds[step.To.Digest])
		end[step.Extension] = w.builds[step.To.Digest]
	}
	w.checkPolicies(members, builds)
	if !move.Back {
		w.checkDependentsKept(builds, end)
	}
}

// checkRevision checks rules 4, 7, 8 and 10.
func (w *world) checkRevision(ext *v1.ClusterExtension, rev *release.Revision) {
	next, installed, started := w.builds[rev.Bundle.Digest], w.installed[ext.Name], w.started[ext.Name]
	defer func() { w.started[ext.Name], w.asked[ext.Name] = next, false }()
	w.configs[ext.Name] = config.Hash(rev.Config) + config.Hash(rev.Defaults)
	for b, failedConfig := range w.failed {
		if b.pkg == ext.Name && strings.Contains(failedConfig, "broken") {
			require.NotContains(w.t, string(rev.Config), "broken", "rule 10: the failed config of %s returns unasked", ext.Name)
		}
	}
	if next == started {
		return
	}
	// A chart's right is within its own namespace, which no policy forbids.
	if len(w.policies) > 0 && w.policies[0].Spec.Permissions.Forbidden != nil && next.ReadsSecrets && !next.isChart {
		hadIt := started != nil && started.ReadsSecrets || installed != nil && installed.ReadsSecrets
		require.True(w.t, hadIt, "%s gains a right that the policy forbids", rev.Bundle.Name)
	}
	if w.expected != nil {
		w.expected.started[ext.Name] = append(w.expected.started[ext.Name], next.digest)
	}
	for b := range w.failed {
		require.False(w.t, b.pkg == next.pkg && b.minor == next.minor, "rule 10: %s has failed, and returns unasked", rev.Bundle.Name)
	}
	if strings.HasPrefix(rev.Cause, "automatic rollback") && started != installed && !w.asked[ext.Name] {
		w.failed[started] = ""
		if failedConfig := string(w.head(ext.Name).Config); !strings.Contains(string(rev.Config), "broken") {
			w.failed[started] = failedConfig
		}
	}
	w.checkTakenBack(rev, next, installed)
	if installed != nil && ext.Spec.Source.Catalog != nil && !w.wasHealthy[next.digest] {
		steps := next.minor - installed.minor
		skips := steps == 2 && ext.Annotations[v1.AnnotationSkip] == versionOf(installed.minor+1)
		require.True(w.t, steps == 1 || skips, "rule 4: no edge leads from %s to %s", installed.version(), rev.Bundle.Name)
	}
	if w.wasHealthy[next.digest] && installed != nil && next.minor <= installed.minor {
		return // Nothing holds a rollback.
	}
	inMove := w.moveWith(ext.Name, next)
	if inMove == nil {
		require.False(w.t, w.expected.movesWithOthers(next), "rule 8: %s starts ahead of its move", rev.Bundle.Name)
		w.checkPolicies([]*v1.ClusterExtension{ext}, []*build{next})
		end := maps.Clone(w.installed)
		end[ext.Name] = next
		w.checkDependentsKept([]*build{next}, end)
	}
	w.checkProvidersHealthy(ext, next, inMove)
}

// checkTakenBack checks that what went back with a move returns only when asked for, or in another's move.
func (w *world) checkTakenBack(rev *release.Revision, next, installed *build) {
	move := w.moveWith(rev.Extension, next)
	if move == nil {
		// Until the way back has got healthy, it is still the installed release.
		require.False(w.t, w.takenBack[next] && next != installed, "rule 10: %s went back with a move, and returns unasked", rev.Bundle.Name)
	}
	if move != nil || next == installed {
		maps.DeleteFunc(w.takenBack, func(b *build, _ bool) bool { return b.pkg == next.pkg })
	}
	if move == nil {
		return
	}
	if _, isHeld := move.Failures[rev.Extension]; !isHeld || w.asked[rev.Extension] {
		return
	}
	for _, earlier := range w.ledger[rev.Extension] {
		b := w.builds[earlier.Bundle.Digest]
		if earlier.WasHealthy() && installed != nil && next.minor < b.minor && b.minor <= installed.minor {
			w.takenBack[b] = true
		}
	}
}

func (w *world) moveWith(extension string, b *build) *release.Move {
	reads := w.readsLeft
	w.readsLeft = 0
	moves, _ := w.Moves(context.Background())
	w.readsLeft = reads
	for i, move := range moves {
		if slices.ContainsFunc(move.StepsOf(extension), func(step release.Step) bool { return step.To.Digest == b.digest }) {
			return &moves[i]
		}
	}
	return nil
}

// checkPolicies checks that builds may start under the strictest policy of the members and of those that they were made for.
func (w *world) checkPolicies(members []*v1.ClusterExtension, builds []*build) {
	builds = slices.DeleteFunc(slices.Clone(builds), func(b *build) bool { return w.wasHealthy[b.digest] || w.started[b.pkg] == b })
	isUpgrade := w.installed[members[0].Name] != nil ||
		slices.ContainsFunc(builds, func(b *build) bool { return w.installed[b.pkg] != nil })
	if !isUpgrade {
		return
	}
	for i := 0; i < len(members); i++ {
		if members[i].Annotations[corev1.LastAppliedConfigAnnotation] != "" {
			continue // An admin has made it their own.
		}
		for _, name := range choose.RequiredBy(members[i]) {
			if dependent := w.extensions[name]; dependent != nil && !slices.Contains(members, dependent) {
				members = append(members, dependent)
			}
		}
	}
	gainsRights := slices.ContainsFunc(builds, func(b *build) bool {
		from := w.installed[b.pkg]
		return from == nil && w.extensions[b.pkg] == nil ||
			from != nil && (b.ReadsSecrets && !from.ReadsSecrets || b.Aggregates && !from.Aggregates)
	})
	for _, member := range members {
		upgrade := member.Spec.UpgradePolicy()
		if len(w.policies) > 0 && w.policies[0].Spec.Upgrade != nil {
			upgrade.Approval = w.policies[0].Spec.Upgrade.Approval
		}
		needsApproval := upgrade.Approval == v1.UpgradeApprovalManual ||
			upgrade.Approval == v1.UpgradeApprovalOnNewPermissions && gainsRights
		for _, b := range builds {
			require.True(w.t, !needsApproval || w.approved[b.digest],
				"rule 7: %s %s starts without the approval that %s asks for", b.pkg, b.version(), member.Name)
			require.True(w.t, upgrade.Window == nil || w.isWindowOpen() || w.passed[b.digest],
				"rule 7: %s %s starts outside the window of %s", b.pkg, b.version(), member.Name)
		}
	}
}

// checkDependentsKept checks that what some builds lead to takes nothing from a dependent.
func (w *world) checkDependentsKept(builds []*build, end map[string]*build) {
	for _, b := range builds {
		before := w.installed[b.pkg]
		if before == nil || ignoresRequirements(w.extensions[b.pkg]) {
			continue
		}
		for name, dependent := range end {
			r := w.requirementOn(dependent, b.pkg)
			if r != nil && r.accepts(before.minor) && !ignoresRequirements(w.extensions[name]) {
				require.True(w.t, r.accepts(end[b.pkg].minor), "rule 8: %s goes to %s, which %s cannot use", b.pkg, end[b.pkg].version(), name)
			}
		}
	}
}

func (w *world) checkProvidersHealthy(ext *v1.ClusterExtension, next *build, move *release.Move) {
	if ignoresRequirements(ext) || move != nil && move.Back {
		return
	}
	for _, r := range next.Requires {
		name := w.name(r.Package)
		provider := w.installed[name]
		// An API is met by a CRD that a removed operator has left.
		definition := w.objects[manifest.CRDRef("widgets."+name+".example.com").ID()]
		leftOver := r.Operator == byAPI && definition != nil && w.extensions[definition.Extension()] == nil
		require.True(w.t, leftOver || provider != nil && r.accepts(provider.minor),
			"rule 8: %s %s starts without a healthy release of %s that it can use", next.pkg, next.version(), name)
	}
}

// checkAtRest checks what must hold once the controller has done all that it can.
func (w *world) checkAtRest() {
	for name, dependent := range w.installed {
		ext := w.extensions[name]
		if ext == nil || ignoresRequirements(ext) || !w.isReady(name) || w.restoring != nil {
			continue
		}
		for _, r := range dependent.Requires {
			provider := w.installed[w.name(r.Package)]
			if r.Operator != byAPI && !w.ledgerLost {
				require.NotNil(w.t, provider, "rule 8: %s is Ready without %s", name, w.name(r.Package))
			}
			if provider != nil && !ignoresRequirements(w.extensions[provider.pkg]) {
				require.True(w.t, r.accepts(provider.minor), "rule 8: %s is Ready, though %s runs %s", name, provider.pkg, provider.version())
			}
		}
	}
	if w.expected != nil {
		w.checkForecast()
	}
	w.atRest, w.expected = true, nil
}

// isCalm reports whether nothing would change by itself, or is waiting for a fault to end.
func (w *world) isCalm() bool {
	if len(w.moves) > 0 || w.registryDown || w.readsLeft > 0 || w.clock.Now().Minute() > 45 {
		return false
	}
	for name, ext := range w.extensions {
		head := w.head(name)
		isUnfinished := head != nil && !head.WasHealthy() || head == nil && w.installed[name] != nil
		if ext.DeletionTimestamp != nil || isUnfinished || len(w.last[name].Applied.Waiting) > 0 {
			return false
		}
	}
	return true
}

// expect previews an edit that has just been saved.
func (w *world) expect(ext *v1.ClusterExtension) {
	if w.atRest && w.isCalm() {
		w.expected = &expectation{extension: ext.Name, forecast: w.forecast(ext.Name), started: map[string][]string{}}
	}
}

// checkForecast compares a forecast with what has happened since.
func (w *world) checkForecast() {
	name, forecast := w.expected.extension, w.expected.forecast
	started := w.expected.started[name]
	if forecast.DependentsMove != nil {
		// What follows is the dependent's to foresee.
		first := forecast.DependentsMove.StepsOf(name)[0].To.Digest
		require.True(w.t, len(started) == 0 || started[0] == first, "%s has run %.15q, and not %.15q first", name, started, first)
		return
	}
	var foreseen []string
	if len(forecast.Changes) > 0 {
		for _, b := range forecast.Changes[0].Bundles() {
			foreseen = append(foreseen, b.Digest)
		}
	}
	if forecast.Hold != nil || forecast.Refusal() != nil && len(foreseen) < 2 {
		require.Empty(w.t, started, "%s has moved, though its forecast was held or refused", name)
	}
	isPrefix := len(started) <= len(foreseen) && slices.Equal(started, foreseen[:len(started)])
	require.True(w.t, isPrefix, "%s has run %.15q, but its forecast had %.15q", name, started, foreseen)
	last := w.last[name]
	// A move that is left waits for pods that do not get ready, which no forecast can know.
	if w.extensions[name] != nil && w.isReady(name) && last.Hold == nil && last.Problem == nil && len(w.moves) == 0 {
		require.Len(w.t, started, len(foreseen), "%s has stopped short of its forecast\n%s", name, w.describe())
	}
}
