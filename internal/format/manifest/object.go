// Package manifest is the form in which Kubernetes objects travel from a bundle to a cluster.
//
// Most of a bundle's bytes are CRD schemas that olmx only passes on, so an Object keeps its metadata typed and
// everything else as JSON, which is decoded only by the code that needs it.
package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Object is a Kubernetes object without its status and server-set metadata.
//
// Copies share their maps and their Body, so neither is ever changed in place: the With methods return a new Object.
type Object struct {
	Ref
	Labels      map[string]string
	Annotations map[string]string
	Finalizers  []string
	// Body is a JSON object with every top-level field but apiVersion, kind, metadata and status.
	Body json.RawMessage
}

type header struct {
	APIVersion string   `json:"apiVersion"`
	Kind       string   `json:"kind"`
	Metadata   metadata `json:"metadata"`
}

type metadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	Finalizers  []string          `json:"finalizers,omitempty"`
}

// Parse reads one object from valid JSON.
func Parse(data []byte) (Object, error) {
	root := inPlace(data)
	if !root.IsObject() {
		return Object{}, errors.New("not an object")
	}
	var (
		obj  Object
		meta metadata
		err  error
	)
	body := append(make([]byte, 0, len(data)), '{')
	for key, value := range root.ForEach {
		switch key.Str {
		case "apiVersion":
			obj.APIVersion = strings.Clone(value.Str)
		case "kind":
			obj.Kind = strings.Clone(value.Str)
		case "metadata":
			err = kjson.Unmarshal([]byte(value.Raw), &meta)
		case "status":
		default:
			if len(body) > 1 {
				body = append(body, ',')
			}
			body = append(append(append(body, key.Raw...), ':'), value.Raw...)
		}
	}
	if err != nil {
		return Object{}, fmt.Errorf("metadata: %w", err)
	}
	obj.Name, obj.Namespace = meta.Name, meta.Namespace
	obj.Labels, obj.Annotations, obj.Finalizers = meta.Labels, meta.Annotations, meta.Finalizers
	obj.Body = append(body, '}')
	return obj, nil
}

// From converts a typed object, whose apiVersion and kind must be set.
func From(typed any) (Object, error) {
	data, err := json.Marshal(typed)
	if err != nil {
		return Object{}, err
	}
	return Parse(data)
}

// Into decodes o into a typed object.
func (o Object) Into(typed any) error {
	if err := kjson.Unmarshal(o.JSON(), typed); err != nil {
		return fmt.Errorf("decode %s: %w", o.Ref, err)
	}
	return nil
}

// JSON returns the whole object. Equal objects give equal bytes.
func (o Object) JSON() []byte { return o.AppendJSON(nil) }

// AppendJSON appends what JSON returns.
func (o Object) AppendJSON(data []byte) []byte {
	// Strings and maps of strings always encode.
	head, _ := json.Marshal(header{
		o.APIVersion, o.Kind, metadata{o.Name, o.Namespace, o.Labels, o.Annotations, o.Finalizers},
	})
	fields := bytes.TrimSpace(o.Body)
	if len(fields) <= len("{}") {
		return append(data, head...)
	}
	head[len(head)-1] = ','
	data = slices.Grow(data, len(head)+len(fields))
	return append(append(data, head...), fields[1:]...)
}

// SizeOf guesses at the bytes that objects take, in memory or as JSON.
func SizeOf(objects []Object) (size int) {
	const metadataBytes = 512
	for _, obj := range objects {
		size += len(obj.Body) + metadataBytes
	}
	return size
}

// MarshalJSON implements json.Marshaler.
func (o Object) MarshalJSON() ([]byte, error) { return o.JSON(), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (o *Object) UnmarshalJSON(data []byte) (err error) {
	*o, err = Parse(data)
	return err
}

// Get reads one field of the body without decoding the rest. The path is dotted, and never comes from a user.
func (o Object) Get(path string) gjson.Result { return gjson.GetBytes(o.Body, path) }

// Root reads the whole body.
func (o Object) Root() gjson.Result { return inPlace(o.Body) }

// inPlace spares the copy that gjson makes of bytes. The result's strings are part of data, which must not change.
func inPlace(data []byte) gjson.Result {
	return gjson.Parse(unsafe.String(unsafe.SliceData(data), len(data)))
}

// CutField returns one top-level field of a JSON object, and the object with null in its place. It is for a large field
// that needs no decoding, over which encoding/json would pass three times. The field shares data's memory.
func CutField(data []byte, name string) (field gjson.Result, rest []byte) {
	field = inPlace(data).Get(name)
	if !field.Exists() {
		return field, data
	}
	return field, slices.Concat(data[:field.Index], []byte("null"), data[field.Index+len(field.Raw):])
}

// With returns o with one field of the body set.
func (o Object) With(path string, value any) (Object, error) {
	body, err := json.Marshal(value)
	if err == nil {
		body, err = sjson.SetRawBytes(o.Body, path, body)
	}
	if err != nil {
		return Object{}, fmt.Errorf("set %s of %s: %w", path, o.Ref, err)
	}
	o.Body = body
	return o, nil
}

// Without returns o with one field of the body removed.
func (o Object) Without(path string) (Object, error) {
	body, err := sjson.DeleteBytes(o.Body, path)
	if err != nil {
		return Object{}, fmt.Errorf("remove %s of %s: %w", path, o.Ref, err)
	}
	o.Body = body
	return o, nil
}

// WithLabels returns o with the labels added.
func (o Object) WithLabels(labels map[string]string) Object {
	o.Labels = merged(o.Labels, labels)
	return o
}

// WithAnnotations returns o with the annotations added.
func (o Object) WithAnnotations(annotations map[string]string) Object {
	o.Annotations = merged(o.Annotations, annotations)
	return o
}

func merged(base, over map[string]string) map[string]string {
	all := make(map[string]string, len(base)+len(over))
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}
