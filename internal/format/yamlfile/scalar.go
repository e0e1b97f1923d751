package yamlfile

import (
	"encoding/json"
	"fmt"
	"strconv"

	"go.yaml.in/yaml/v3"

	"olmx.dev/olmx/internal/format/shape"
)

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// resolve returns what a scalar other than null is: a String with its text, or a Bool, Integer or Number as JSON.
func resolve(n *yaml.Node) (shape.Kind, string) {
	switch n.Tag {
	case "!!str", "!!bool":
		if n.Style != 0 && n.Tag == "!!str" {
			break
		}
		switch n.Value {
		case "true", "True", "TRUE", "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			return shape.Bool, "true"
		case "false", "False", "FALSE", "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			return shape.Bool, "false"
		}
	case "!!int", "!!float":
		var number any
		if n.Decode(&number) != nil {
			break
		}
		// JSON has no infinity, so .inf stays text.
		if literal, err := json.Marshal(number); err == nil {
			if _, err := strconv.ParseInt(string(literal), 10, 64); err == nil {
				return shape.Integer, string(literal)
			}
			return shape.Number, string(literal)
		}
	}
	return shape.String, n.Value
}

func appendString(out []byte, text string) []byte {
	out = append(out, '"')
	start := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		out = append(out, text[start:i]...)
		start = i + 1
		switch c {
		case '"', '\\':
			out = append(out, '\\', c)
		case '\n':
			out = append(out, '\\', 'n')
		default:
			out = fmt.Appendf(out, `\u%04x`, c)
		}
	}
	return append(append(out, text[start:]...), '"')
}
