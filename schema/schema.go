// Package schema holds the JSON Schemas that olmx validates against. "make update-schema" generates them from the
// OpenAPI snapshots in the directory openapi, and those from the k8s.io/api of go.mod.
package schema

import (
	_ "embed"
	"encoding/json"
	"strings"
	"sync"
)

var (
	//go:embed config.schema.json
	configJSON []byte
	//go:embed objects.schema.json
	objectsJSON []byte
)

// Config returns the schema of the inline config, for any bundle. Callers share it, and must not change it.
var Config = sync.OnceValue(func() *Node { return mustParse(configJSON) })

// Objects returns a schema whose properties are the kinds that patched objects are validated against.
var Objects = sync.OnceValue(func() *Node { return mustParse(objectsJSON) })

func mustParse(data []byte) *Node {
	root := &Node{}
	if err := json.Unmarshal(data, root); err != nil {
		panic("schema: an embedded schema is broken; run \"make update-schema\": " + err.Error())
	}
	return root
}

// RefPrefix, followed by a name, refers to one of the root's definitions.
const RefPrefix = "#/definitions/"

// The names of definitions that code refers to.
const (
	Quantity = "io.k8s.apimachinery.pkg.api.resource.Quantity"
	Workload = "dev.olmx.Workload"
)

// Node is the part of JSON Schema draft 7 that olmx uses.
type Node struct {
	Schema      string `json:"$schema,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Ref         string `json:"$ref,omitempty"`

	Type      Types  `json:"type,omitempty"`
	Enum      []any  `json:"enum,omitempty"`
	Pattern   string `json:"pattern,omitempty"`
	MaxLength int    `json:"maxLength,omitempty"`
	Minimum   *int64 `json:"minimum,omitempty"`
	Maximum   *int64 `json:"maximum,omitempty"`

	Items    *Node `json:"items,omitempty"`
	MinItems int   `json:"minItems,omitempty"`
	MaxItems int   `json:"maxItems,omitempty"`

	Required             []string         `json:"required,omitempty"`
	Properties           map[string]*Node `json:"properties,omitempty"`
	PatternProperties    map[string]*Node `json:"patternProperties,omitempty"`
	AdditionalProperties *Additional      `json:"additionalProperties,omitempty"`

	Not   *Node   `json:"not,omitempty"`
	AnyOf []*Node `json:"anyOf,omitempty"`

	Definitions map[string]*Node `json:"definitions,omitempty"`
}

// Resolve returns the definition of root that n refers to, or else n.
func (root *Node) Resolve(n *Node) *Node {
	if n != nil && n.Ref != "" {
		return root.Definitions[strings.TrimPrefix(n.Ref, RefPrefix)]
	}
	return n
}

// Types is one type or several.
type Types []string

// MarshalJSON implements json.Marshaler.
func (t Types) MarshalJSON() ([]byte, error) {
	if len(t) == 1 {
		return json.Marshal(t[0])
	}
	return json.Marshal([]string(t))
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Types) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]string)(t))
	}
	*t = Types{""}
	return json.Unmarshal(data, &(*t)[0])
}

// Additional is the schema of keys that are no property. Without Values there may be none.
type Additional struct{ Values *Node }

// MarshalJSON implements json.Marshaler.
func (a Additional) MarshalJSON() ([]byte, error) {
	if a.Values == nil {
		return []byte("false"), nil
	}
	return json.Marshal(a.Values)
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *Additional) UnmarshalJSON(data []byte) error {
	if string(data) == "false" {
		return nil
	}
	return json.Unmarshal(data, &a.Values)
}
