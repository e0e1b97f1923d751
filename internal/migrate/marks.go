package migrate

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// The labels and annotations by which OLMv0 knows its objects.
const (
	ownerLabel          = "olm.owner"
	ownerKindLabel      = "olm.owner.kind"
	ownerNamespaceLabel = "olm.owner.namespace"
	copiedFromLabel     = "olm.copiedFrom"
	// componentPrefix, with the name of an Operator object, marks what that object lists.
	componentPrefix  = olmGroup + "/"
	aggregatedPrefix = "olm.opgroup.permissions/"
	alongsidePrefix  = "operatorframework.io/installed-alongside-"
	caHashAnnotation = "olmcahash"
)

// bookkeepingLabels own nothing, so they can stay until the operator has moved.
var bookkeepingLabels = []string{"olm.managed", "olm.deployment-spec-hash", "olm.permissions.hash"}

func isOLMv0(owner metav1.OwnerReference) bool {
	return strings.HasPrefix(owner.APIVersion, olmGroup+"/")
}

// claimants returns the CSVs that an object's labels and owner references name. A copy counts as its original.
func claimants(obj *object) (csvs []Key) {
	namespace := obj.Namespace
	if original := obj.Labels[copiedFromLabel]; original != "" {
		namespace = original
		csvs = append(csvs, Key{Namespace: original, Name: obj.Labels[ownerLabel]})
	} else if obj.Labels[ownerKindLabel] == csvKind.Kind {
		csvs = append(csvs, Key{Namespace: obj.Labels[ownerNamespaceLabel], Name: obj.Labels[ownerLabel]})
	}
	for _, owner := range obj.OwnerReferences {
		if isOLMv0(owner) && owner.Kind == csvKind.Kind {
			csvs = append(csvs, Key{Namespace: namespace, Name: owner.Name})
		}
	}
	return csvs
}

// disown removes whatever lets OLMv0, or the garbage collector on its behalf, delete an object.
func disown(meta *metav1.ObjectMeta) {
	for _, key := range []string{ownerLabel, ownerKindLabel, ownerNamespaceLabel} {
		delete(meta.Labels, key)
	}
	meta.OwnerReferences = slices.DeleteFunc(meta.OwnerReferences, isOLMv0)
}

func addOwner(meta *metav1.ObjectMeta, extension string) {
	for key, value := range manifest.OwnerLabels(extension) {
		metav1.SetMetaDataLabel(meta, key, value)
	}
}

// editMetadata changes an object's labels, annotations, owners, finalizers and field managers, and writes only if that
// makes a difference. An object that does not exist is no error.
func (m *Migrator) editMetadata(ctx context.Context, ref manifest.Ref, edit func(*metav1.ObjectMeta)) (wrote bool, _ error) {
	err := retry.RetryOnConflict(conflicts, func() error {
		current, err := m.peek(ctx, ref)
		if current == nil {
			return err
		}
		next := current.ObjectMeta.DeepCopy()
		edit(next)
		if wrote = !equality.Semantic.DeepEqual(next, &current.ObjectMeta); !wrote {
			return nil
		}
		patch := tree{
			"resourceVersion": current.ResourceVersion, "ownerReferences": next.OwnerReferences, "finalizers": next.Finalizers,
			"labels": mapPatch(current.Labels, next.Labels), "annotations": mapPatch(current.Annotations, next.Annotations),
		}
		if !equality.Semantic.DeepEqual(next.ManagedFields, current.ManagedFields) {
			patch["managedFields"] = next.ManagedFields
		}
		return m.Client.MergePatch(ctx, ref, tree{"metadata": patch})
	})
	if kube.IsAbsent(err) {
		return false, nil
	}
	return wrote, err
}

func mapPatch(from, to map[string]string) tree {
	patch := tree{}
	for key := range maps.Keys(from) {
		patch[key] = nil
	}
	for key, value := range to {
		patch[key] = value
	}
	return patch
}
