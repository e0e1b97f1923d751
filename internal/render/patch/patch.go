// Package patch applies a config's objectOverrides and patches to rendered objects, and remembers which changed what.
package patch

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// Result is the patched objects and their history.
type Result struct {
	Objects []manifest.Object
	history map[manifest.ID][]change
}

// step is a patch, or an override in the form of one.
type step struct {
	config.Patch
	// The paths in the config of the step, its target and its merge body.
	path, targetPath, mergePath string
	// An override's name is no glob, and its namespace chooses among objects of one name.
	isOverride bool
	namespace  string
}

// change is what one step did to one object.
type change struct {
	step          *step
	before, after manifest.Object
}

// Apply runs the overrides and then the patches. A step that is wrong is reported, and changes nothing.
// It checks each result's fields and types. The rules between fields are the caller's, since a later step may meet them.
func Apply(objects []manifest.Object, cfg *config.Config, report *config.Report) *Result {
	r := &Result{Objects: slices.Clone(objects), history: map[manifest.ID][]change{}}
	for _, s := range steps(cfg) {
		if !report.HasWithin(s.path) {
			r.run(s, report)
		}
	}
	return r
}

func steps(cfg *config.Config) []*step {
	var all []*step
	for i, override := range cfg.ObjectOverrides {
		path := yamlfile.Index("objectOverrides", i)
		get := func(field string) gjson.Result { return gjson.GetBytes(override, field) }
		s := &step{path: path, targetPath: path, mergePath: path, isOverride: true, namespace: get("metadata.namespace").Str}
		s.Target = config.Target{Kind: get("kind").Str, Name: get("metadata.name").Str}
		if apiVersion := get("apiVersion").Str; apiVersion != "" {
			s.Target.Group = new(manifest.Ref{APIVersion: apiVersion}.GroupKind().Group)
		}
		s.Optional = get("optional").Bool()
		s.Merge, _ = sjson.DeleteBytes(override, "optional") // It fails only for a malformed path.
		all = append(all, s)
	}
	for i, patch := range cfg.Patches {
		path := yamlfile.Index("patches", i)
		all = append(all, &step{Patch: patch, path: path, targetPath: path + ".target", mergePath: path + ".merge"})
	}
	return all
}

func (r *Result) run(s *step, report *config.Report) {
	matches := s.match(r.Objects)
	switch {
	case len(matches) == 0 && !s.Optional:
		report.Problemf(s.targetPath, "%s", s.explainNoMatch(r.Objects))
		return
	case len(matches) == 0:
		return
	case s.Delete:
		r.remove(s, matches, report)
		return
	}
	effective := false
	for _, i := range matches {
		before := r.Objects[i]
		after, ok := s.applyTo(before, report)
		if ok {
			r.Objects[i] = after
			r.history[before.ID()] = append(r.history[before.ID()], change{s, before, after})
		}
		effective = effective || !ok || !equalJSON(before.JSON(), after.JSON())
	}
	onlyTests := len(s.JSON) > 0 && !slices.ContainsFunc(s.JSON, func(op config.Operation) bool { return op.Op != "test" })
	if !effective && !onlyTests && !s.setsReplicas() {
		report.Warnf(s.path, "has no effect: it leaves %s as it is", r.Objects[matches[0]].Ref)
	}
}

func (r *Result) remove(s *step, matches []int, report *config.Report) {
	for _, i := range slices.Backward(matches) {
		if obj := r.Objects[i]; obj.Is(manifest.CRD) {
			report.Problemf(s.path+".delete", "may not delete the CRD %s, which holds users' data", obj.Name)
		} else {
			r.Objects = slices.Delete(r.Objects, i, i+1)
		}
	}
}

// Unpatched returns an object as it was before the first step that matched it, and false if none did.
func (r *Result) Unpatched(id manifest.ID) (manifest.Object, bool) {
	if changes := r.history[id]; len(changes) > 0 {
		return changes[0].before, true
	}
	return manifest.Object{}, false
}

// LastStep returns the path of the last step that matched an object, or "".
func (r *Result) LastStep(id manifest.ID) string {
	if changes := r.history[id]; len(changes) > 0 {
		return changes[len(changes)-1].step.path
	}
	return ""
}

// SetsReplicas reports whether a step sets an object's replicas, even to what they were.
func (r *Result) SetsReplicas(id manifest.ID) bool {
	return slices.ContainsFunc(r.history[id], func(c change) bool {
		return c.step.setsReplicas() || c.before.Get("spec.replicas").Raw != c.after.Get("spec.replicas").Raw
	})
}

func (s *step) setsReplicas() bool {
	return gjson.GetBytes(s.Merge, "spec.replicas").Exists() ||
		slices.ContainsFunc(s.JSON, func(op config.Operation) bool { return op.Op != "test" && *op.Path == "/spec/replicas" })
}

// equalJSON compares documents with sorted keys, of which only one may have been written with HTML escapes.
func equalJSON(a, b []byte) bool {
	var escapedA, escapedB bytes.Buffer
	json.HTMLEscape(&escapedA, a)
	json.HTMLEscape(&escapedB, b)
	return bytes.Equal(escapedA.Bytes(), escapedB.Bytes())
}
