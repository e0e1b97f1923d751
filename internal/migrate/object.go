package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// object is a whole object of any kind. As JSON it has the form that the API server gives it.
type object struct {
	metav1.PartialObjectMetadata
	// fields holds every top-level field but apiVersion, kind and metadata.
	fields map[string]json.RawMessage
}

func (o *object) UnmarshalJSON(data []byte) error {
	if err := kjson.Unmarshal(data, &o.PartialObjectMetadata); err != nil {
		return err
	}
	if err := json.Unmarshal(data, &o.fields); err != nil {
		return err
	}
	maps.DeleteFunc(o.fields, func(key string, _ json.RawMessage) bool {
		return key == "apiVersion" || key == "kind" || key == "metadata"
	})
	return nil
}

func (o *object) MarshalJSON() ([]byte, error) {
	all := tree{"apiVersion": o.APIVersion, "kind": o.Kind, "metadata": o.ObjectMeta}
	for key, value := range o.fields {
		all[key] = value
	}
	return json.Marshal(all)
}

func (o *object) ref() manifest.Ref {
	return manifest.Ref{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
}

// get reads a field below the metadata, by a dotted path.
func (o *object) get(path string) gjson.Result {
	field, rest, nested := strings.Cut(path, ".")
	if !nested {
		return gjson.ParseBytes(o.fields[field])
	}
	return gjson.GetBytes(o.fields[field], rest)
}

// into decodes o into a typed object.
func (o *object) into(typed any) error {
	data, err := o.MarshalJSON()
	if err == nil {
		err = kjson.Unmarshal(data, typed)
	}
	if err != nil {
		return fmt.Errorf("decode %s: %w", o.ref(), err)
	}
	return nil
}

// with returns a copy of o with a nested field set, or for nil, removed. The copy shares o's metadata.
func (o *object) with(path string, value any) *object {
	field, rest, _ := strings.Cut(path, ".")
	changed := &object{o.PartialObjectMetadata, maps.Clone(o.fields)}
	// sjson fails only on a bad path, and these are constants.
	if value == nil {
		changed.fields[field], _ = sjson.DeleteBytes(o.fields[field], rest)
	} else {
		changed.fields[field], _ = sjson.SetBytes(o.fields[field], rest, value)
	}
	return changed
}

func refTo(kind schema.GroupVersionKind, key Key) manifest.Ref {
	return manifest.Ref{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name}
}

// read returns nil for an object that does not exist.
func (m *Migrator) read(ctx context.Context, ref manifest.Ref) (*object, error) {
	var obj object
	if found, err := m.Client.Get(ctx, ref, &obj); !found {
		return nil, err
	}
	return &obj, nil
}

// peek is read without the fields below the metadata.
func (m *Migrator) peek(ctx context.Context, ref manifest.Ref) (*object, error) {
	var obj object
	if found, err := m.Client.Get(ctx, ref, &obj.PartialObjectMetadata); !found {
		return nil, err
	}
	obj.SetGroupVersionKind(ref.GroupVersionKind())
	return &obj, nil
}

// list returns nothing where the cluster does not serve the kind. An empty namespace stands for all.
func list[T any](ctx context.Context, client *kube.Client, kind schema.GroupVersionKind, namespace, selector string) (items []*T, _ error) {
	resource, err := client.Resource(ctx, kind)
	if kube.IsAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for item, err := range kube.List[T](ctx, client, kube.Query{Resource: resource.GroupVersionResource, Namespace: namespace, LabelSelector: selector}) {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// peekAll is list without the fields below the metadata.
func (m *Migrator) peekAll(ctx context.Context, kind schema.GroupVersionKind, namespace, selector string) (objects []*object, _ error) {
	items, err := list[metav1.PartialObjectMetadata](ctx, m.Client, kind, namespace, selector)
	for _, item := range items {
		item.SetGroupVersionKind(kind)
		objects = append(objects, &object{PartialObjectMetadata: *item})
	}
	return objects, err
}

// create sends obj without what the server sets.
func (m *Migrator) create(ctx context.Context, obj *object) error {
	fresh := object{fields: maps.Clone(obj.fields)}
	delete(fresh.fields, "status")
	fresh.TypeMeta = obj.TypeMeta
	fresh.ObjectMeta = metav1.ObjectMeta{
		Name: obj.Name, Namespace: obj.Namespace, Labels: obj.Labels, Annotations: obj.Annotations, OwnerReferences: obj.OwnerReferences,
	}
	body, err := fresh.MarshalJSON()
	if err == nil {
		_, err = m.Client.Create(ctx, obj.ref(), body, false)
	}
	return err
}

// remove deletes this very object, and not a later one of its name.
func (m *Migrator) remove(ctx context.Context, obj *object, dependents metav1.DeletionPropagation) error {
	return m.Client.Delete(ctx, obj.ref(), metav1.Preconditions{UID: &obj.UID}, dependents)
}
