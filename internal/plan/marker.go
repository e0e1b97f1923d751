package plan

import (
	"encoding/json"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/release"
)

// markerManager owns the marker, so that no apply of its anchor removes it.
const markerManager = "olmx-release"

// marker encodes that the revision's bundle is healthy, and what else of the extension's there is.
func (p *planner) marker(stale []manifest.Ref) string {
	notes := p.Revision.Notes
	marker := release.Marker{
		Extension: p.Extension.Name,
		Bundle:    p.Revision.Bundle,
		Inventory: append(p.refs(), stale...),
		Requires:  p.Revision.Candidate().Requires,
		Notes: release.Notes{
			Failures: notes.Failures, Generated: notes.Generated, ConfigHash: notes.ConfigHash, Edited: notes.Edited,
			Policies: notes.Policies, MissingPolicies: notes.MissingPolicies,
			Approved: notes.Approved, UsedPasses: notes.UsedPasses,
		},
	}
	for _, obj := range p.Revision.Objects {
		if obj.Annotations[KeptTemplateAnnotation] != "" {
			marker.KeptTemplates = append(marker.KeptTemplates, obj.Name)
		}
	}
	return marker.Encode()
}

// thenMarkAndPrune writes the marker first, since its former anchor may be pruned. Until the prune has ended the marker
// lists what is to go, since the ledger may be lost meanwhile.
func (p *planner) thenMarkAndPrune() {
	var stale []manifest.Ref
	for _, obj := range p.Stale {
		stale = append(stale, obj.Ref)
	}
	p.then("marker", p.writeMarker(stale))
	p.thenPrune()
	if anchor, _ := p.Revision.Anchor(); len(stale) > len(p.Retained) && !p.conflicts.has(anchor) {
		p.then("marker", []Task{{p.putMarker(anchor, p.marker(p.Retained))}})
	}
}

// writeMarker puts the marker on the revision's anchor, and takes it off any former anchor.
func (p *planner) writeMarker(stale []manifest.Ref) []Task {
	var task Task
	anchor, added := p.Revision.Anchor()
	current, value := p.seen.Get(anchor), p.marker(stale)
	switch {
	case p.conflicts.has(anchor):
		return nil
	case added && (current == nil || current.Extension() == ""):
		task = Task{Apply{Object: p.emptyBinding(anchor), Live: current, Bookkeeping: true}}
	}
	if current == nil || current.Marker != value || current.MarkedDependent != p.hasRequirements() {
		task = append(task, p.putMarker(anchor, value))
	}
	for _, other := range p.owned(append(p.refs(), p.Retained...)) {
		if other.Marker != "" && other.ID() != anchor.ID() && other.Namespace == "" {
			task = append(task, removeMarker(other.Ref))
		}
	}
	return each([]Task{task}, func(task Task) Task { return task })
}

// extendMarker lists in a marker what a rollout is about to add, since the ledger may be lost before that ends.
func (p *planner) extendMarker(anchor *live.Object) Task {
	marker, ok := release.DecodeMarker(anchor.Marker)
	if !ok || anchor.Namespace != "" {
		return nil
	}
	marker.Inventory = union(marker.Inventory, p.refs())
	if marker.Encode() == anchor.Marker {
		return nil
	}
	return Task{markerPatch(anchor.Ref, nil, set(map[string]string{live.MarkerAnnotation: marker.Encode()}))}
}

// emptyBinding grants nothing to nobody.
func (p *planner) emptyBinding(ref manifest.Ref) manifest.Object {
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: manifest.ClusterRole.Kind, Name: ref.Name}
	return manifest.Object{
		Ref: ref, Labels: p.seen.Identity.OwnerLabels(p.Extension.Name),
		Body: json.RawMessage(`{"roleRef":` + toJSON(role) + `}`),
	}
}

func (p *planner) hasRequirements() bool { return len(p.Revision.Candidate().Requires) > 0 }

func (p *planner) putMarker(anchor manifest.Ref, value string) Patch {
	labels := map[string]*string{live.MarkerLabel: &p.Revision.Namespace, live.DependentLabel: nil}
	if p.hasRequirements() {
		labels[live.DependentLabel] = new("true")
	}
	return markerPatch(anchor, labels, set(map[string]string{live.MarkerAnnotation: value}))
}

// MarkerOf returns an anchor's marker, if it belongs to the extension that owns the anchor or has orphaned it.
func MarkerOf(anchor *live.Object) (marker release.Marker, orphaned, ok bool) {
	marker, ok = release.DecodeMarker(anchor.Marker)
	orphaned = anchor.Extension() == "" && strings.HasPrefix(anchor.FormerOwner, marker.Extension+"/")
	return marker, orphaned, ok && (orphaned || anchor.Extension() == marker.Extension)
}

// TraceOf sums up an anchor's marker.
func TraceOf(anchor *live.Object) (release.Trace, bool) {
	marker, _, ok := MarkerOf(anchor)
	return release.Trace{
		Extension: marker.Extension, Namespace: anchor.MarkedNamespace,
		Bundle: marker.Bundle, Requires: marker.Requires, Notes: marker.Notes,
	}, ok
}

// unmarkDependent stops an orphaned operator from holding its providers back.
func unmarkDependent(obj *live.Object) Task {
	if !obj.MarkedDependent {
		return nil
	}
	return Task{markerPatch(obj.Ref, unset(live.DependentLabel), nil)}
}

func markerPatch(ref manifest.Ref, labels, annotations map[string]*string) Patch {
	patch := metadataPatch{Labels: labels, Annotations: annotations}.of(ref)
	patch.Manager, patch.IfExists = markerManager, true
	return patch
}

func removeMarker(ref manifest.Ref) Patch {
	return markerPatch(ref, unset(live.MarkerLabel, live.DependentLabel), unset(live.MarkerAnnotation))
}
