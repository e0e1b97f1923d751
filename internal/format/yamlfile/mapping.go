package yamlfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// entry is a key of a mapping, the node that spells it, and its value.
type entry struct {
	key       string
	at, value *yaml.Node
}

// entries returns a mapping's entries sorted by key, each key once, with those that "<<" merges in.
func (e *emitter) entries(n *yaml.Node, merges int) []entry {
	own := make([]entry, 0, len(n.Content)/2)
	var merged []entry
	for i := 0; i+1 < len(n.Content) && e.err == nil; i += 2 {
		at, value := unalias(n.Content[i]), n.Content[i+1]
		switch {
		case at.Kind != yaml.ScalarNode:
			e.err = &Error{Line: at.Line, Message: "a key must be text; if this is a {{ template }}, fill it in or quote it"}
		case at.Tag == "!!merge":
			merged = append(merged, e.merge(value, merges+1)...)
		default:
			_, key := resolve(at)
			if key != at.Value {
				e.keyMisfit(entry{key: at.Value, at: at}, fmt.Sprintf("YAML reads this key as %s; quote it", key), "read so")
			}
			if n.Content[i].Kind == yaml.AliasNode {
				e.charge(len(key))
			}
			own = append(own, entry{key, at, value})
		}
	}
	byKey := func(a, b entry) int { return strings.Compare(a.key, b.key) }
	slices.SortStableFunc(own, byKey)
	unique := own[:0]
	for i, entry := range own {
		if i+1 < len(own) && own[i+1].key == entry.key {
			e.keyMisfit(own[i+1], fmt.Sprintf("duplicate key, also on line %d", entry.at.Line), "the last one counts")
			e.charge(1)
			continue
		}
		unique = append(unique, entry)
	}
	if len(merged) == 0 {
		return unique
	}
	// A mapping's own keys beat merged ones, and an earlier merge beats a later.
	unique = append(unique, merged...)
	slices.SortStableFunc(unique, byKey)
	return slices.CompactFunc(unique, func(a, b entry) bool { return a.key == b.key })
}

func (e *emitter) merge(value *yaml.Node, merges int) []entry {
	sources := []*yaml.Node{value}
	if list := unalias(value); list.Kind == yaml.SequenceNode {
		sources = list.Content
	}
	var all []entry
	for _, source := range sources {
		// Merging costs time even where it adds no key.
		const costOfNode = 8
		switch e.charge(costOfNode * (1 + len(unalias(source).Content))); {
		case e.err != nil:
		case merges > MaxDepth:
			e.err = tooDeep(source.Line)
		case unalias(source).Kind != yaml.MappingNode:
			e.err = &Error{Line: source.Line, Message: `"<<" can only merge mappings`}
		default:
			all = append(all, e.entries(unalias(source), merges)...)
		}
	}
	return all
}

func (e *emitter) keyMisfit(entry entry, message, remedy string) {
	e.path = append(e.path, step{key: entry.key, index: -1})
	e.misfit(entry.at, message, remedy)
	e.path = e.path[:len(e.path)-1]
}

// soleSpelling reports whether no other entry differs from key by case alone.
func soleSpelling(entries []entry, key string) bool {
	return !slices.ContainsFunc(entries, func(e entry) bool { return e.key != key && strings.EqualFold(e.key, key) })
}
