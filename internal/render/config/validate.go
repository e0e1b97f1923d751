package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"olmx.dev/olmx/internal/format/suggest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/schema"
)

// Validate reports where tree departs from node, a schema within root, and removes those values from tree.
//
// It does not report missing fields. The server does not require all that OpenAPI calls required, and requires more
// than that, so they are left to the rules that follow.
func Validate(root, node *schema.Node, tree map[string]any, report *Report) {
	compiled, err := compile(usedPart(root, node, []any{tree}))
	if err == nil {
		err = compiled.Validate(tree)
	}
	failure, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		if err != nil {
			report.Problemf("", "the schema cannot be applied: %v", err)
		}
		return
	}
	// A value can break several keywords, and the wrong type explains the others.
	leaves := leafErrors(failure, nil)
	isType := func(e *jsonschema.ValidationError) bool { return path.Base(e.KeywordLocation) == "type" }
	for _, types := range []bool{true, false} {
		for _, leaf := range leaves {
			if at, ok := locate(root, node, tree, leaf.InstanceLocation); ok && isType(leaf) == types {
				at.refuse(path.Base(leaf.KeywordLocation), report)
			}
		}
	}
}

// usedPart returns as much of a schema as the values reach. To compile the whole would take longer than all the rest
// of a render.
func usedPart(root, node *schema.Node, values []any) *schema.Node {
	node = root.Resolve(node)
	part := &schema.Node{
		Type: node.Type, Enum: node.Enum, Pattern: node.Pattern, MaxLength: node.MaxLength, Minimum: node.Minimum, Maximum: node.Maximum,
		Properties: map[string]*schema.Node{},
	}
	var items, others []any
	known := map[string][]any{}
	for _, value := range values {
		list, _ := value.([]any)
		items = append(items, list...)
		object, _ := value.(map[string]any)
		for key, inner := range object {
			if node.Properties[key] != nil {
				known[key] = append(known[key], inner)
			} else {
				others = append(others, inner)
			}
		}
	}
	for key, inner := range known {
		part.Properties[key] = usedPart(root, node.Properties[key], inner)
	}
	if node.Items != nil && len(items) > 0 {
		part.Items = usedPart(root, node.Items, items)
	}
	if extra := node.AdditionalProperties; extra != nil && len(others) > 0 {
		part.AdditionalProperties = &schema.Additional{}
		if extra.Values != nil {
			part.AdditionalProperties.Values = usedPart(root, extra.Values, others)
		}
	}
	return part
}

func compile(node *schema.Node) (*jsonschema.Schema, error) {
	const name = "olmx:///config.json"
	data, err := json.Marshal(node)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.Draft = jsonschema.Draft7
	if err := compiler.AddResource(name, bytes.NewReader(data)); err != nil {
		return nil, err
	}
	return compiler.Compile(name)
}

func leafErrors(err *jsonschema.ValidationError, leaves []*jsonschema.ValidationError) []*jsonschema.ValidationError {
	if len(err.Causes) == 0 {
		return append(leaves, err)
	}
	for _, cause := range err.Causes {
		leaves = leafErrors(cause, leaves)
	}
	return leaves
}

// position is a value of the tree, with its schema.
type position struct {
	root, node *schema.Node
	path       string
	value      any
	remove     func()
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// locate follows a JSON pointer. It reports false for a value that was already removed.
func locate(root, node *schema.Node, tree map[string]any, pointer string) (position, bool) {
	at := position{root: root, node: root.Resolve(node), value: tree, remove: func() { clear(tree) }}
	for _, token := range strings.Split(pointer, "/")[1:] {
		switch parent := at.value.(type) {
		case []any:
			i, _ := strconv.Atoi(token)
			at = position{root, root.Resolve(at.node.Items), yamlfile.Index(at.path, i), parent[i], func() { parent[i] = nil }}
		case map[string]any:
			key, _ := url.PathUnescape(token)
			key = pointerEscapes.Replace(key)
			if _, ok := parent[key]; !ok {
				return at, false
			}
			inner := at.node.Properties[key]
			if inner == nil {
				inner = at.node.AdditionalProperties.Values
			}
			at = position{root, root.Resolve(inner), yamlfile.Key(at.path, key), parent[key], func() { delete(parent, key) }}
		default:
			return at, false
		}
	}
	return at, true
}

func (at position) refuse(keyword string, report *Report) {
	if keyword != "additionalProperties" {
		report.Problemf(at.path, "%s", at.explain(keyword))
		report.leaveGap(at.path)
		at.remove()
		return
	}
	object, _ := at.value.(map[string]any)
	known := slices.Sorted(maps.Keys(at.node.Properties))
	for key := range object {
		if at.node.Properties[key] != nil {
			continue
		}
		report.Problemf(yamlfile.Key(at.path, key), "%s", at.explainUnknown(key, known))
		report.leaveGap(yamlfile.Key(at.path, key))
		if meant, ok := suggest.Closest(key, known); ok && object[meant] == nil {
			report.leaveGap(yamlfile.Key(at.path, meant))
		}
		delete(object, key)
	}
}
