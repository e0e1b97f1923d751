package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v5"

	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/podcheck"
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
			at, ok := locate(root, node, tree, leaf.InstanceLocation)
			if ok && isType(leaf) == types {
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
		Type:       node.Type,
		Enum:       node.Enum,
		Pattern:    node.Pattern,
		MaxLength:  node.MaxLength,
		Minimum:    node.Minimum,
		Maximum:    node.Maximum,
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

// compiledSchemas has the parts that were used last, by their JSON. Most configs use the same few keys, and a policy's
// defaults are checked at each reconcile.
var compiledSchemas, _ = lru.New[string, *jsonschema.Schema](16) // It fails only for a size below one.

func compile(node *schema.Node) (*jsonschema.Schema, error) {
	const name = "olmx:///config.json"
	data, err := json.Marshal(node)
	if err != nil {
		return nil, err
	}
	if compiled, known := compiledSchemas.Get(string(data)); known {
		return compiled, nil
	}
	compiler := jsonschema.NewCompiler()
	compiler.Draft = jsonschema.Draft7
	if err := compiler.AddResource(name, bytes.NewReader(data)); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(name)
	if err == nil {
		compiledSchemas.Add(string(data), compiled)
	}
	return compiled, err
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
			at = position{
				root, root.Resolve(at.node.Items), yamlfile.Index(at.path, i), parent[i], func() { parent[i] = nil },
			}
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
			at = position{
				root, root.Resolve(inner), yamlfile.Key(at.path, key), parent[key], func() { delete(parent, key) },
			}
		default:
			return at, false
		}
	}
	return at, true
}

func (at position) refuse(keyword string, report *Report) {
	if keyword != "additionalProperties" {
		report.Problemf(at.path, "%s", at.explain(keyword))
		report.omit(at.path)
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
		report.omit(yamlfile.Key(at.path, key))
		meant, ok := message.Closest(key, known)
		if ok && object[meant] == nil {
			report.omit(yamlfile.Key(at.path, meant))
		}
		delete(object, key)
	}
}

// explain says in a user's words why a value breaks a keyword of its schema.
func (at position) explain(keyword string) string {
	text, _ := at.value.(string)
	switch {
	case keyword == "type":
		return at.explainType()
	case keyword == "enum":
		var allowed []string
		for _, value := range at.node.Enum {
			if word, _ := value.(string); word != "" {
				allowed = append(allowed, word)
			}
		}
		return podcheck.NotOneOf(text, allowed)
	case keyword == "minimum":
		return fmt.Sprintf("%v must be at least %d", at.value, *at.node.Minimum)
	case keyword == "maximum":
		return fmt.Sprintf("%v must be at most %d", at.value, *at.node.Maximum)
	case at.isQuantity():
		return fmt.Sprintf("%q is not a quantity; %s", text, quantityHint(text))
	case text == "":
		return `"" is not a namespace; to watch all namespaces, leave the key out`
	case strings.Contains(text, ","):
		return fmt.Sprintf("%q is not a namespace; list several under watchNamespaces", text)
	}
	return fmt.Sprintf("%q is not a namespace: that is at most 63 lower-case letters, digits and dashes", text)
}

func (at position) isQuantity() bool { return at.node == at.root.Definitions[schema.Quantity] }

var typeNames = map[string]string{
	"object":  "a mapping",
	"array":   "a list",
	"string":  "text",
	"integer": "a whole number",
	"number":  "a number",
	"boolean": "true or false",
}

func (at position) explainType() string {
	var wanted []string
	for _, name := range at.node.Type {
		if name != "null" {
			wanted = append(wanted, typeNames[name])
		}
	}
	if at.isQuantity() {
		wanted = []string{"a quantity, such as 500m or 1Gi"}
	}
	wants := func(name string) bool { return slices.Contains(at.node.Type, name) && !at.isQuantity() }

	got, fix := "null", ""
	switch value := at.value.(type) {
	case map[string]any:
		got = "a mapping"
		if wants("array") {
			fix = `; start each item with "- "`
		}
	case []any:
		got = "a list"
		if wants("object") {
			fix = `; write "key: value" without a dash`
		}
	case string:
		got = fmt.Sprintf("the text %q", value)
		if (wants("integer") || wants("boolean")) && bareLiteral.MatchString(value) {
			fix = "; remove the quotes"
		}
	case bool:
		got = fmt.Sprintf("the boolean %t", value)
		if wants("string") {
			fix = "; quote it (YAML also reads yes, no, on and off as booleans)"
		}
	case int64, float64, json.Number:
		got = fmt.Sprintf("the number %v", value)
		if wants("string") {
			fix = "; quote it"
		}
	}
	return fmt.Sprintf("must be %s, not %s%s", strings.Join(wanted, " or "), got, fix)
}

var (
	bareLiteral  = regexp.MustCompile(`^(-?[0-9]+|true|false)$`)
	nearQuantity = regexp.MustCompile(
		`(?i)^\s*([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgtpe])(i?)b?|(b|bytes?|cores?|v?cpus?))\s*$`)
)

func quantityHint(text string) string {
	match := nearQuantity.FindStringSubmatch(text)
	dotted := strings.Replace(text, ",", ".", 1)
	if match == nil && yamlfile.QuantityPattern.MatchString(dotted) {
		return "write it without a comma, and any fraction with a point"
	}
	if match == nil {
		return "write a number with an optional suffix, such as 500m, 2 or 1Gi"
	}
	number, unit := match[1], strings.ToUpper(match[2])
	switch {
	case unit == "":
		return fmt.Sprintf("did you mean %q?", number)
	case match[3] != "":
		return fmt.Sprintf("did you mean %q?", number+unit+"i")
	case strings.HasSuffix(text, " m"):
		return fmt.Sprintf("did you mean %q?", number+"m")
	}
	return fmt.Sprintf("did you mean %q or %q?", number+strings.Replace(unit, "K", "k", 1), number+unit+"i")
}

func (at position) explainUnknown(key string, known []string) string {
	steps := yamlfile.Split(at.path)
	inDeploymentConfig := len(steps) > 0 && steps[len(steps)-1] == "deploymentConfig"
	hint := message.Hint(key, known)
	names := strings.Join(known, ", ")
	switch {
	case inDeploymentConfig && key == "selector":
		return "not supported (OLMv0 ignores it); remove it"
	case hint != "":
		return "unknown field" + hint
	case inDeploymentConfig && key != "deploymentConfig" && at.root.Definitions[schema.Workload].Properties[key] != nil:
		return "unknown field; set it under workloads, by the Deployment's name"
	case key == "args" && at.node.Properties["extraArgs"] != nil:
		return `unknown field; did you mean "extraArgs"?`
	case at.node.Properties["deploymentConfig"] != nil &&
		at.root.Resolve(at.node.Properties["deploymentConfig"]).Properties[key] != nil:
		return "unknown field; move it under deploymentConfig"
	case inDeploymentConfig:
		return "unknown field; this takes " + names + ", and patches can set anything else"
	case len(known) <= 10 || at.path == "":
		return "unknown field; this takes " + names
	}
	return "unknown field"
}
