package yamlfile

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"go.yaml.in/yaml/v3"

	"olmx.dev/olmx/internal/format/shape"
	"olmx.dev/olmx/internal/format/suggest"
)

// Misfit is a place where a document departs from its shape. The message never holds the value, which may be secret.
type Misfit struct {
	Path    string
	Line    int
	Message string
	// Remedy says what Fit did about it. It is empty where the meaning is not plain; the value is then null.
	Remedy string
}

// Budget is how many bytes a set of documents may expand to. Goroutines may share one.
type Budget struct {
	limit int
	used  atomic.Int64
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int) *Budget { return &Budget{limit: limit} }

// maxMisfits bounds a document's list, which aliases could make millions long.
const maxMisfits = 1000

// Fit returns the document as JSON of the given shape, mended wherever its meaning is plain, and all the places where
// it did not fit. It fails only past a limit.
func (d Document) Fit(s *shape.Shape, budget *Budget) ([]byte, []Misfit, error) {
	e := emitter{budget: budget}
	e.value(d.root, s)
	if e.charge(0); e.err != nil {
		return nil, nil, e.err
	}
	return e.out, e.misfits, nil
}

type emitter struct {
	out     []byte
	path    []step
	misfits []Misfit
	err     *Error

	budget  *Budget
	charged int // How much of out the budget knows of.
}

// step is a key, or an index if that is not negative.
type step struct {
	key   string
	index int
}

// charge takes new output from the budget, and extra for work that yields none.
func (e *emitter) charge(extra int) {
	used := e.budget.used.Add(int64(len(e.out) - e.charged + extra))
	e.charged = len(e.out)
	if used > int64(e.budget.limit) && e.err == nil {
		e.err = &Error{Message: "larger than the limit of " + Size(e.budget.limit) + " once aliases are expanded"}
	}
}

func (e *emitter) misfit(n *yaml.Node, message, remedy string) {
	if len(e.misfits) >= maxMisfits {
		return
	}
	path := ""
	for _, s := range e.path {
		if s.index >= 0 {
			path = Index(path, s.index)
		} else {
			path = Key(path, s.key)
		}
	}
	e.misfits = append(e.misfits, Misfit{Path: path, Line: n.Line, Message: message, Remedy: remedy})
}

func (e *emitter) value(n *yaml.Node, s *shape.Shape) {
	if n.Kind == yaml.AliasNode {
		e.charge(0)
		n = n.Alias
	}
	if n.Kind != yaml.ScalarNode && len(e.path) >= MaxDepth && e.err == nil {
		e.err = tooDeep(n.Line)
	}
	if s.Union && n.Kind != yaml.MappingNode {
		s = shape.Anything
	}
	switch {
	case e.err != nil:
	case isNull(n) && (s.Kind == shape.String || s.Kind == shape.Bytes):
		e.out = append(e.out, `""`...)
	case isNull(n):
		e.out = append(e.out, "null"...)
	case n.Kind == yaml.MappingNode && (s.Kind == shape.Any || s.Kind == shape.Struct || s.Kind == shape.Map):
		e.mapping(n, s)
	case n.Kind == yaml.SequenceNode && (s.Kind == shape.Any || s.Kind == shape.List):
		e.list(n.Content, s)
	case n.Kind == yaml.ScalarNode && s.Kind == shape.List && s.Rest.Kind == shape.String,
		n.Kind == yaml.MappingNode && s.Kind == shape.List && s.Rest.Kind == shape.Struct:
		e.misfit(n, "must be a list", "read as a list of one")
		e.list([]*yaml.Node{n}, s)
	case n.Kind != yaml.ScalarNode || !e.scalar(n, s.Kind):
		e.misfit(n, "must be "+s.Kind.String(), "")
		e.out = append(e.out, "null"...)
	}
}

func (e *emitter) list(items []*yaml.Node, s *shape.Shape) {
	if s.Kind == shape.List {
		s = s.Rest
	}
	e.out = append(e.out, '[')
	start := len(e.out)
	for i, item := range items {
		if isNull(item) && s.Kind == shape.Struct {
			e.charge(1)
			continue
		}
		if len(e.out) > start {
			e.out = append(e.out, ',')
		}
		e.path = append(e.path, step{index: i})
		e.value(item, s)
		e.path = e.path[:len(e.path)-1]
	}
	e.out = append(e.out, ']')
}

func (e *emitter) mapping(n *yaml.Node, s *shape.Shape) {
	e.out = append(e.out, '{')
	start := len(e.out)
	entries := e.entries(n, 0)
	for _, entry := range entries {
		e.path = append(e.path, step{key: entry.key, index: -1})
		if key, field := e.field(entry, entries, s); field != nil {
			if len(e.out) > start {
				e.out = append(e.out, ',')
			}
			e.out = append(appendString(e.out, key), ':')
			e.value(entry.value, field)
		} else {
			e.charge(len(entry.key) + 1)
		}
		e.path = e.path[:len(e.path)-1]
	}
	e.out = append(e.out, '}')
}

// field returns the key and the shape to write an entry with. The shape is nil for one that is left out.
func (e *emitter) field(entry entry, siblings []entry, s *shape.Shape) (string, *shape.Shape) {
	if s.Kind == shape.Any {
		return entry.key, s
	}
	key, value := entry.key, unalias(entry.value)
	field, known := s.Fields[key]
	if !known {
		field = s.Rest
		// OLMv0 reads with encoding/json, which ignores case.
		for name := range s.Fields {
			if strings.EqualFold(name, key) && soleSpelling(siblings, key) {
				key, field = name, s.Fields[name]
				e.misfit(entry.at, fmt.Sprintf("unknown field; did you mean %q?", name), "read as that")
			}
		}
	}
	switch {
	case isNull(value) && s.Kind == shape.Struct:
		return "", nil
	case field == nil:
		e.misfit(entry.at, "unknown field"+suggest.Hint(key, s.Keys()), "dropped")
		return "", nil
	case field.Kind == shape.Ignored:
		return "", nil
	case isEmptyOfAnotherKind(value, field):
		e.misfit(entry.at, "must be "+field.Kind.String(), "dropped, since it is empty")
		return "", nil
	}
	return key, field
}

func isEmptyOfAnotherKind(n *yaml.Node, s *shape.Shape) bool {
	if len(n.Content) > 0 || n.Value != "" || isNull(n) || s.Kind == shape.Any {
		return false
	}
	switch n.Kind {
	case yaml.MappingNode:
		return s.Kind != shape.Struct && s.Kind != shape.Map
	case yaml.SequenceNode:
		return s.Kind != shape.List
	}
	return s.Kind != shape.String && s.Kind != shape.Bytes && s.Kind != shape.IntOrString
}

// scalar writes n as a value of the wanted kind, if it can be one.
func (e *emitter) scalar(n *yaml.Node, want shape.Kind) bool {
	got, text := resolve(n)
	switch want {
	case shape.Struct, shape.Map, shape.List:
		return false
	case shape.String:
		if got != shape.String {
			e.misfit(n, "must be text; quote it", "read as text")
			got, text = shape.String, n.Value
		}
	case shape.Bytes:
		got, text = shape.String, n.Value
		if _, err := base64.StdEncoding.DecodeString(text); err != nil {
			return false
		}
	case shape.Quantity:
		if !shape.QuantityPattern.MatchString(text) {
			return false
		}
	case shape.IntOrString:
		if got != shape.String && got != shape.Integer {
			return false
		}
	case shape.Bool, shape.Integer, shape.Number:
		if got == shape.String && isLiteral(text, want) {
			e.misfit(n, "must be "+want.String()+"; remove the quotes", "read without them")
			got = want
		}
		if got != want && (got != shape.Integer || want != shape.Number) {
			return false
		}
	}
	if got == shape.String {
		e.out = appendString(e.out, text)
	} else {
		e.out = append(e.out, text...)
	}
	return true
}

func isLiteral(text string, kind shape.Kind) bool {
	if kind == shape.Bool {
		return text == "true" || text == "false"
	}
	number, err := strconv.Atoi(text)
	return err == nil && strconv.Itoa(number) == text
}
