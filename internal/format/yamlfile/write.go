package yamlfile

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// FromJSON returns valid JSON as one YAML document that Kubernetes reads to the same values. Keys keep their order.
func FromJSON(data []byte) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(toNode(gjson.ParseBytes(data))); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

func toNode(value gjson.Result) *yaml.Node {
	switch value.Type {
	case gjson.String:
		return textNode(value.Str)
	case gjson.JSON:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		if value.IsObject() {
			n.Kind = yaml.MappingNode
		}
		for key, inner := range value.ForEach {
			if n.Kind == yaml.MappingNode {
				n.Content = append(n.Content, textNode(key.Str))
			}
			n.Content = append(n.Content, toNode(inner))
		}
		return n
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: value.Raw}
}

// base60 is a number to a YAML 1.1 reader.
var base60 = regexp.MustCompile(`^[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?$`)

// textNode quotes what the encoder, which writes YAML 1.2, would not. It also avoids the encoder's block form where
// that does not read back: for text that starts with white space, or has other line breaks than \n.
func textNode(text string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	kind, _ := resolve(n)
	if kind != StringKind || text == "" || text == "<<" || text == "=" || text[0] <= ' ' ||
		text[0] <= '9' && base60.MatchString(text) || strings.ContainsAny(text, "\u0085\u2028\u2029") {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}
