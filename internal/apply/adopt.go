package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// takeOver makes olmx's apply the owner of the fields that an earlier installer, or one of olmx's own patches, set.
// A field that another manager shares would stay for ever, once olmx no longer renders it.
func (a *Applier) takeOver(ctx context.Context, change Change) error {
	var current metav1.PartialObjectMetadata
	if found, err := a.Client.Get(ctx, change.Object.Ref, &current); !found {
		return err
	}
	entries, err := mergeManagers(current.ManagedFields, change.Object, change.Action == Adopt)
	if err != nil {
		return fmt.Errorf("take over the fields of %s: %w", change.Object.Ref, err)
	}
	patch := metadataPatch{ResourceVersion: current.ResourceVersion, ManagedFields: entries}
	if change.Action == Adopt {
		patch.Labels = set(change.Object.Labels)
		patch.Annotations = unset(live.FormerOwnerAnnotation)
		// The earlier installer's references could cascade to a CRD, and so to users' data.
		patch.OwnerReferences = &[]metav1.OwnerReference{}
	}
	return a.patchMetadata(ctx, change.Object.Ref, patch)
}

func mergeManagers(entries []metav1.ManagedFieldsEntry, obj manifest.Object, adopt bool) ([]metav1.ManagedFieldsEntry, error) {
	var (
		merged []metav1.ManagedFieldsEntry
		errs   []error
	)
	own := fieldpath.NewSet()
	for _, entry := range entries {
		if entry.FieldsV1 == nil || entry.Subresource != "" {
			merged = append(merged, entry)
			continue
		}
		fields := fieldpath.NewSet()
		errs = append(errs, fields.FromJSON(strings.NewReader(entry.FieldsV1.GetRawString())))
		taken := fieldpath.NewSet()
		switch {
		case entry.Manager == kube.FieldManager:
			taken = fields
		case !adopt:
		case holdsData(obj.Ref):
			taken = fields.Intersection(keysOf(obj))
		case live.Fields(entry.FieldsV1.GetRawString()).Overlap(obj):
			taken = fields
		}
		taken = taken.RecursiveDifference(neverTaken(obj))
		own = own.Union(taken)
		if rest := fields.Difference(taken); !rest.Empty() && !live.IsOwnEntry(entry) {
			errs = append(errs, setFields(&entry, rest))
			merged = append(merged, entry)
		}
	}
	// Without an entry of its own, the first apply would hand every field to a manager of the server's making.
	own.Insert(fieldpath.MakePathOrDie("metadata", "labels", manifest.OwnerNameLabel))
	entry := metav1.ManagedFieldsEntry{
		Manager: kube.FieldManager, Operation: metav1.ManagedFieldsOperationApply,
		APIVersion: obj.APIVersion, FieldsType: "FieldsV1", Time: new(metav1.Now()),
	}
	errs = append(errs, setFields(&entry, own))
	return append(merged, entry), errors.Join(errs...)
}

// holdsData reports whether an object's further keys may be someone's data, such as the cloud role on a prepared
// ServiceAccount. Adoption leaves those with their owner.
func holdsData(ref manifest.Ref) bool {
	return ref.Is(manifest.Secret, manifest.ConfigMap, manifest.ServiceAccount)
}

func keysOf(obj manifest.Object) *fieldpath.Set {
	keys := fieldpath.NewSet()
	for key := range obj.Labels {
		keys.Insert(fieldpath.MakePathOrDie("metadata", "labels", key))
	}
	for key := range obj.Annotations {
		keys.Insert(fieldpath.MakePathOrDie("metadata", "annotations", key))
	}
	for _, field := range dataFields {
		for key := range obj.Get(field).Map() {
			keys.Insert(fieldpath.MakePathOrDie(field, key))
		}
	}
	return keys
}

var dataFields = []string{"data", "binaryData"}

// neverTaken are the fields that olmx's next apply must not remove.
func neverTaken(obj manifest.Object) *fieldpath.Set {
	fields := fieldpath.NewSet(fieldpath.MakePathOrDie("metadata", "finalizers"))
	if !obj.Get("spec.replicas").Exists() {
		fields.Insert(fieldpath.MakePathOrDie("spec", "replicas"))
	}
	return fields
}

func setFields(entry *metav1.ManagedFieldsEntry, fields *fieldpath.Set) error {
	raw, err := fields.ToJSON()
	entry.FieldsV1 = metav1.NewFieldsV1(string(raw))
	return err
}

// metadataPatch is a JSON merge patch of an object's metadata. A nil value removes its key.
type metadataPatch struct {
	ResourceVersion string                      `json:"resourceVersion,omitempty"`
	Labels          map[string]*string          `json:"labels,omitempty"`
	Annotations     map[string]*string          `json:"annotations,omitempty"`
	OwnerReferences *[]metav1.OwnerReference    `json:"ownerReferences,omitempty"`
	ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
}

func (a *Applier) patchMetadata(ctx context.Context, ref manifest.Ref, patch metadataPatch) error {
	return a.Client.MergePatch(ctx, ref, map[string]metadataPatch{"metadata": patch})
}

func set(values map[string]string) map[string]*string {
	patch := map[string]*string{}
	for key, value := range values {
		patch[key] = &value
	}
	return patch
}

func unset(keys ...string) map[string]*string {
	patch := map[string]*string{}
	for _, key := range keys {
		patch[key] = nil
	}
	return patch
}
