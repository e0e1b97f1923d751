// Package patch applies a config's objectOverrides and patches to rendered objects, and remembers which changed what.
package patch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	"k8s.io/apimachinery/pkg/labels"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/message"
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

// match returns the indexes of the objects that s targets.
func (s *step) match(objects []manifest.Object) []int {
	selector, err := s.Target.LabelSelector.Parse()
	if err != nil {
		return nil
	}
	var matches, inNamespace []int
	for i, obj := range objects {
		if s.matchesKind(obj.Ref) && s.matchesName(obj.Name) && selector.Matches(labels.Set(obj.Labels)) {
			matches = append(matches, i)
			if obj.Namespace == s.namespace {
				inNamespace = append(inNamespace, i)
			}
		}
	}
	if s.namespace != "" && len(inNamespace) > 0 {
		return inNamespace
	}
	return matches
}

func (s *step) matchesKind(ref manifest.Ref) bool {
	return ref.Kind == s.Target.Kind && (s.Target.Group == nil || *s.Target.Group == ref.GroupKind().Group)
}

func (s *step) matchesName(name string) bool {
	if s.isOverride {
		return name == s.Target.Name
	}
	ok, _ := path.Match(s.Target.Name, name) // The glob was checked with the config.
	return ok || s.Target.Name == ""
}

// maxCandidates keeps the list readable for a bundle with hundreds of CRDs.
const maxCandidates = 20

const orOptional = "; if that is expected, set optional: true"

func (s *step) explainNoMatch(objects []manifest.Object) string {
	var kinds, names []string
	for _, obj := range objects {
		kinds = append(kinds, obj.Kind)
		if s.matchesKind(obj.Ref) {
			names = append(names, obj.Name)
		}
	}
	if len(names) == 0 {
		if i := slices.Index(kinds, s.Target.Kind); i >= 0 {
			return fmt.Sprintf("matches nothing: the group of %s is %q, not %q", s.Target.Kind, objects[i].GroupKind().Group, *s.Target.Group)
		}
		return fmt.Sprintf("matches nothing: there is no %q, only %s%s", s.Target.Kind, list(kinds), cmp.Or(message.Hint(s.Target.Kind, kinds), orOptional))
	}
	wanted := s.Target.Kind
	if s.Target.Name != "" {
		wanted += fmt.Sprintf(" named %q", s.Target.Name)
	}
	if selector, _ := s.Target.LabelSelector.Parse(); !selector.Empty() {
		wanted += fmt.Sprintf(" with the labels %q", selector)
	}
	return fmt.Sprintf("matches nothing: there is no %s; the candidates are %s%s", wanted, list(names), cmp.Or(message.Hint(s.Target.Name, names), orOptional))
}

func list(words []string) string {
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	if len(words) > maxCandidates {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:maxCandidates], ", "), len(words)-maxCandidates)
	}
	return strings.Join(words, ", ")
}
