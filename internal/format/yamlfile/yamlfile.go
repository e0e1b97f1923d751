// Package yamlfile reads YAML and JSON files as people save them, and turns them into JSON with sorted keys.
//
// Plain values mean what they mean to Kubernetes, which reads YAML 1.1: yes is a boolean, and 0644 is octal.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"olmx.dev/olmx/internal/format/shape"
)

// MaxDepth is how deeply a document may nest.
const MaxDepth = 200

// maxValues bounds the parser's memory, which is some 200 bytes for a value that may be written in two.
const maxValues = 2_000_000

// Error is a fault in a file. Line is 0 where it has no one place.
type Error struct {
	Line    int
	Message string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Message
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Message)
}

// Document is one document of a file.
type Document struct {
	// JSON is set by Read.
	JSON []byte
	root *yaml.Node
}

// Read returns the documents of a user's file, leaving out empty ones. Neither the file nor what its aliases expand
// to may exceed limit bytes. A duplicate key is an error. Every error is an *Error, or joins several.
func Read(data []byte, limit int) ([]Document, error) {
	if len(data) > limit {
		return nil, &Error{Message: "larger than the limit of " + Size(limit)}
	}
	docs, err := Parse(data)
	if err != nil {
		return nil, err
	}
	var errs []error
	budget := NewBudget(limit)
	for i := range docs {
		var misfits []Misfit
		if docs[i].JSON, misfits, err = docs[i].Fit(shape.Anything, budget); err != nil {
			return nil, err
		}
		for _, misfit := range misfits {
			errs = append(errs, &Error{Line: misfit.Line, Message: misfit.Path + ": " + misfit.Message})
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return docs, nil
}

// Parse only checks a file's syntax and splits it. It is for callers that choose a shape for each document and call Fit.
func Parse(data []byte) ([]Document, error) {
	text, err := toUTF8(data)
	if err != nil {
		return nil, err
	}
	if len(text) > maxValues && countSeparators(text) > maxValues {
		return nil, &Error{Message: "more than the limit of 2 million keys and list items in one file"}
	}
	roots, ok := parseJSON(text)
	if !ok {
		if roots, err = parseYAML(text); err != nil {
			return nil, err
		}
	}
	var docs []Document
	for _, root := range roots {
		if !isNull(root) {
			docs = append(docs, Document{root: root})
		}
	}
	return docs, nil
}

// countSeparators bounds the number of keys and items from above, without parsing.
func countSeparators(text []byte) (count int) {
	for _, separator := range []string{",", ":", "?", "[", "{", "- ", "-\t", "-\r", "-\n"} {
		count += bytes.Count(text, []byte(separator))
	}
	return count
}

func parseYAML(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, syntaxError(err, text)
		}
		roots = append(roots, doc.Content...)
	}
}

var parserMessage = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

// likelyCauses are what copying and pasting leaves in a file. The parser's messages do not name them.
var likelyCauses = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence; remove it"},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "is indented with a tab, where YAML needs spaces"},
	{regexp.MustCompile(`(?m)(^ *-?|:)\x{A0}`), "has a non-breaking space, where YAML needs a plain one"},
}

func syntaxError(err error, text []byte) *Error {
	match := parserMessage.FindStringSubmatch(err.Error())
	if match == nil {
		return &Error{Message: err.Error()}
	}
	line, _ := strconv.Atoi(match[1]) // The parser leaves out line 1.
	line = max(line, 1)
	if strings.Contains(match[2], "exceeded max depth") {
		return tooDeep(line)
	}
	if strings.HasPrefix(match[2], "unknown anchor") {
		line = 0
	}
	message := "not valid YAML: " + match[2]
	for _, likely := range likelyCauses {
		if at := likely.pattern.FindIndex(text); at != nil {
			message += fmt.Sprintf("; line %d %s", lineAt(text, at[0]), likely.cause)
		}
	}
	return &Error{Line: line, Message: message}
}

func tooDeep(line int) *Error {
	return &Error{Line: line, Message: fmt.Sprintf("nested deeper than the limit of %d levels", MaxDepth)}
}

// Size returns a limit in bytes as messages name it.
func Size(n int) string {
	if n >= 1<<20 && n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}
