package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

const bom = "\uFEFF"

func toUTF8(data []byte) ([]byte, error) {
	if order, ok := utf16Order(data); ok {
		var err error
		if data, err = unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data); err != nil {
			return nil, &Error{Message: "not valid UTF-16: " + err.Error()}
		}
	}
	if bytes.Contains(data, []byte(bom)) {
		// Files that were joined have a mark at the start of each.
		data = bytes.ReplaceAll(bytes.TrimLeft(data, bom), []byte("\n"+bom), []byte("\n"))
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		at := bytes.IndexFunc(data, func(r rune) bool { return r == utf8.RuneError || r == 0 })
		return nil, &Error{Line: lineAt(data, at), Message: "not UTF-8 or UTF-16 text; save the file as UTF-8"}
	}
	return data, nil
}

// utf16Order knows UTF-16 by its mark, or else by the zero half of an ASCII first character.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	if len(data) < 2 {
		return unicode.BigEndian, false
	}
	if data[0] == 0xFF && data[1] == 0xFE || data[0] != 0 && data[1] == 0 {
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, data[0] == 0xFE && data[1] == 0xFF || data[0] == 0 && data[1] != 0
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

// parseJSON reads a stream of JSON values, not all of which a YAML parser takes (surrogate pairs, long keys).
// It reports false for anything else, such as YAML's flow style.
func parseJSON(text []byte) ([]*yaml.Node, bool) {
	if start := bytes.TrimSpace(text); len(start) == 0 || start[0] != '{' && start[0] != '[' {
		return nil, false
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	stream := &yaml.Node{}
	open := []*yaml.Node{stream}
	for line, offset := 1, int64(0); len(open) <= MaxDepth+1; {
		token, err := decoder.Token()
		if err != nil {
			return stream.Content, errors.Is(err, io.EOF) && len(open) == 1
		}
		line += bytes.Count(text[offset:decoder.InputOffset()], []byte("\n"))
		offset = decoder.InputOffset()
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		node, parent := jsonNode(token), open[len(open)-1]
		node.Line = line
		parent.Content = append(parent.Content, node)
		if node.Kind != yaml.ScalarNode {
			open = append(open, node)
		}
	}
	return nil, false
}

func jsonNode(token json.Token) *yaml.Node {
	switch token := token.(type) {
	case json.Delim:
		if token == '{' {
			return &yaml.Node{Kind: yaml.MappingNode}
		}
		return &yaml.Node{Kind: yaml.SequenceNode}
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: token}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(token)}
	node.Tag = node.ShortTag()
	return node
}
