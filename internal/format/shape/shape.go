// Package shape describes the JSON that a Go type reads, so that a document can be checked against the type, and
// mended, without being decoded into it.
package shape

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Kind is a kind of JSON value.
type Kind int

// The kinds.
const (
	Any Kind = iota
	Struct
	Map
	List
	String
	Bytes
	Bool
	Integer
	Number
	IntOrString
	Quantity
	// Ignored is a field that may be there, and is of no interest.
	Ignored
)

// String returns the kind as messages name it.
func (k Kind) String() string {
	return [...]string{
		"any value", "a mapping", "a mapping", "a list", "text", "base64 text", "true or false", "a whole number",
		"a number", "a whole number or text", "a quantity", "any value",
	}[k]
}

// QuantityPattern matches a resource quantity. It bounds the exponent, since arithmetic on 1e999999999 never ends.
var QuantityPattern = regexp.MustCompile(`^\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?\s*$`)

// Shape is what one position of a document may hold. Shapes are shared, and never changed in place.
type Shape struct {
	Kind Kind
	// Fields are a Struct's.
	Fields map[string]*Shape
	// Rest is the shape of a List's items, a Map's values, and a Struct's other keys. A Struct without it is closed.
	Rest *Shape
	// Union says that a Struct may also be a value of another kind, which is then not looked into.
	Union bool
}

// Shapes without parts.
var (
	Anything = &Shape{Kind: Any}
	Ignore   = &Shape{Kind: Ignored}
	Text     = &Shape{Kind: String}
)

// Keys returns the names of a Struct's fields in order.
func (s *Shape) Keys() []string { return slices.Sorted(maps.Keys(s.Fields)) }

// Only returns a Struct that has just these of s's fields, and ignores every other key.
func (s *Shape) Only(keys ...string) *Shape {
	only := &Shape{Kind: Struct, Fields: map[string]*Shape{}, Rest: Ignore}
	for _, key := range keys {
		only.Fields[key] = s.Fields[key]
	}
	return only
}

// With returns s with one field set.
func (s *Shape) With(key string, field *Shape) *Shape {
	with := *s
	with.Fields = map[string]*Shape{}
	maps.Copy(with.Fields, s.Fields)
	with.Fields[key] = field
	return &with
}

// ListOf returns the shape of a list of items.
func ListOf(item *Shape) *Shape { return &Shape{Kind: List, Rest: item} }

var (
	mu    sync.Mutex
	known = map[reflect.Type]*Shape{
		reflect.TypeFor[resource.Quantity]():  {Kind: Quantity},
		reflect.TypeFor[intstr.IntOrString](): {Kind: IntOrString},
		reflect.TypeFor[[]byte]():             {Kind: Bytes},
	}
)

// For returns the shape of T.
func For[T any]() *Shape { return Of(reflect.TypeFor[T]()) }

// Of returns the shape of t.
func Of(t reflect.Type) *Shape {
	mu.Lock()
	defer mu.Unlock()
	return build(t)
}

func build(t reflect.Type) *Shape {
	if t.Kind() == reflect.Pointer {
		return build(t.Elem())
	}
	if s, ok := known[t]; ok {
		return s
	}
	s := &Shape{}
	known[t] = s // Before its parts: a CRD's schema holds schemas.

	switch t {
	case reflect.TypeFor[apiextensionsv1.JSONSchemaPropsOrArray](), reflect.TypeFor[apiextensionsv1.JSONSchemaPropsOrBool]():
		*s = Shape{Kind: Struct, Fields: fields(reflect.TypeFor[apiextensionsv1.JSONSchemaProps]()), Union: true}
		return s
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return s
	}
	switch t.Kind() {
	case reflect.Struct:
		*s = Shape{Kind: Struct, Fields: fields(t)}
	case reflect.Map:
		*s = Shape{Kind: Map, Rest: build(t.Elem())}
	case reflect.Slice:
		*s = Shape{Kind: List, Rest: build(t.Elem())}
	case reflect.String:
		s.Kind = String
	case reflect.Bool:
		s.Kind = Bool
	case reflect.Int, reflect.Int32, reflect.Int64:
		s.Kind = Integer
	case reflect.Float64:
		s.Kind = Number
	}
	return s
}

func fields(t reflect.Type) map[string]*Shape {
	all := map[string]*Shape{}
	for name, field := range Fields(t) {
		all[name] = build(field.Type)
	}
	return all
}

// Fields returns a struct type's fields by their JSON names, with those of inlined structs among them.
func Fields(t reflect.Type) map[string]reflect.StructField {
	all := map[string]reflect.StructField{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous:
			for name, inner := range Fields(field.Type) {
				inner.Index = slices.Concat(field.Index, inner.Index)
				all[name] = inner
			}
		case name != "" && name != "-":
			all[name] = field
		}
	}
	return all
}
