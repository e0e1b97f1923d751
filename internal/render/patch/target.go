package patch

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/suggest"
)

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

func (s *step) explainNoMatch(objects []manifest.Object) string {
	var kinds, names []string
	for _, obj := range objects {
		kinds = append(kinds, obj.Kind)
		if s.matchesKind(obj.Ref) {
			names = append(names, obj.Name)
		}
	}
	const orOptional = "; if that is expected, set optional: true"
	if len(names) == 0 {
		if i := slices.Index(kinds, s.Target.Kind); i >= 0 {
			return fmt.Sprintf("matches nothing: the group of %s is %q, not %q", s.Target.Kind, objects[i].GroupKind().Group, *s.Target.Group)
		}
		return fmt.Sprintf("matches nothing: there is no %q, only %s%s", s.Target.Kind, list(kinds), hintOr(s.Target.Kind, kinds, orOptional))
	}
	wanted := s.Target.Kind
	if s.Target.Name != "" {
		wanted += fmt.Sprintf(" named %q", s.Target.Name)
	}
	if selector, _ := s.Target.LabelSelector.Parse(); !selector.Empty() {
		wanted += fmt.Sprintf(" with the labels %q", selector)
	}
	return fmt.Sprintf("matches nothing: there is no %s; the candidates are %s%s", wanted, list(names), hintOr(s.Target.Name, names, orOptional))
}

func hintOr(word string, candidates []string, otherwise string) string {
	if hint := suggest.Hint(word, candidates); hint != "" {
		return hint
	}
	return otherwise
}

func list(words []string) string {
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	if len(words) > maxCandidates {
		return fmt.Sprintf("%s and %d more", strings.Join(words[:maxCandidates], ", "), len(words)-maxCandidates)
	}
	return strings.Join(words, ", ")
}
