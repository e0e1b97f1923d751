package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
	"olmx.dev/olmx/internal/rollout"
)

// olmManager is the field manager of OLMv0's own writes.
const olmManager = "olm"

func (c *comeback) restoreObjects(ctx context.Context) error {
	c.reportf("handing the objects back")
	var owners, rest []*object
	for _, saved := range c.backup.Objects {
		if saved.Object.ref().Is(manifest.OperatorCondition) {
			owners = append(owners, saved.Object)
		} else {
			rest = append(rest, saved.Object)
		}
	}
	for _, saved := range slices.Concat(owners, rest) {
		if err := c.restore(ctx, saved); err != nil {
			return err
		}
	}
	return nil
}

func (c *comeback) restore(ctx context.Context, saved *object) error {
	owners, err := c.presentOwners(ctx, saved)
	if err != nil {
		return err
	}
	current, err := c.lasting(ctx, saved.ref())
	if err != nil {
		return err
	}
	if current == nil {
		if saved.ref().Is(manifest.CRD, manifest.ConfigMap, manifest.Secret) && !isServingSecret(saved) {
			c.reportf("%s is gone, and the backup does not hold its content", saved.ref())
			return nil
		}
		fresh := *saved
		if saved.ref().Is(manifest.Service) && saved.get("spec.clusterIP").Str != "None" {
			fresh = *saved.with("spec.clusterIP", nil).with("spec.clusterIPs", nil) // Another Service may have the address by now.
		}
		fresh.OwnerReferences = owners
		// OLMv0 makes the OperatorCondition and its RBAC by itself.
		if err := c.create(ctx, &fresh); !apierrors.IsAlreadyExists(err) {
			return err
		}
	} else if err := c.restoreContent(ctx, saved, current); err != nil {
		return err
	}
	_, err = c.editMetadata(ctx, saved.ref(), func(meta *metav1.ObjectMeta) {
		restoreMarks(meta, saved)
		for _, owner := range owners {
			setOwner(meta, owner)
		}
	})
	return err
}

// presentOwners returns an object's owner references, with the UIDs that OLMv0's objects have now.
// One to a copy of the CSV that is not back yet is left out: the garbage collector would act on it.
func (c *comeback) presentOwners(ctx context.Context, saved *object) (owners []metav1.OwnerReference, _ error) {
	for _, owner := range saved.OwnerReferences {
		if isOLMv0(owner) {
			present, err := c.peek(ctx, manifest.Ref{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: saved.Namespace, Name: owner.Name})
			if err != nil {
				return nil, err
			}
			if present == nil {
				continue
			}
			owner.UID = present.UID
		}
		owners = append(owners, owner)
	}
	return owners, nil
}

func setOwner(meta *metav1.ObjectMeta, owner metav1.OwnerReference) {
	i := slices.IndexFunc(meta.OwnerReferences, func(old metav1.OwnerReference) bool { return old.Kind == owner.Kind && old.Name == owner.Name })
	if i < 0 {
		meta.OwnerReferences = append(meta.OwnerReferences, owner)
	} else {
		meta.OwnerReferences[i].UID = owner.UID
	}
}

// restoreContent undoes what olmx may have changed and OLMv0 would not notice: it compares only its hash of a
// Deployment, and reuses a serving Secret as it finds it.
func (c *comeback) restoreContent(ctx context.Context, saved, current *object) error {
	var path string
	switch ref := saved.ref(); {
	case ref.Is(manifest.Deployment, manifest.APIService):
		path = "spec"
	case ref.Is(manifest.CRD):
		path = "spec.conversion"
	case isServingSecret(saved):
		path = "data"
	}
	// Until olmx has applied an object, whatever differs is someone else's doing.
	if path == "" || !saved.get(path).Exists() || current.Annotations[live.StampAnnotation] == "" {
		return nil
	}
	patch, err := jsonpatch.CreateMergePatch([]byte(current.get(path).Raw), []byte(saved.get(path).Raw))
	if err != nil {
		return fmt.Errorf("compare %s with its backup: %w", saved.ref(), err)
	}
	if string(patch) == "{}" {
		return nil
	}
	body := tree{path: json.RawMessage(patch)}
	if saved.ref().Is(manifest.CRD) {
		body = tree{"spec": tree{"conversion": json.RawMessage(patch)}}
	}
	return c.Client.MergePatchAs(ctx, olmManager, saved.ref(), body)
}

// restoreMarks removes olmx's labels and annotations, and brings back the saved ones that are missing.
func restoreMarks(meta *metav1.ObjectMeta, saved *object) {
	if slices.ContainsFunc(meta.ManagedFields, live.IsOwnEntry) {
		// With olmx's entry left in place, a second takeover would not move the fields again.
		meta.ManagedFields = slices.DeleteFunc(slices.Clone(saved.ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == kube.FieldManager
		})
		if len(meta.ManagedFields) == 0 {
			meta.ManagedFields = []metav1.ManagedFieldsEntry{{}} // An empty list would mean no change.
		}
	}
	maps.DeleteFunc(meta.Labels, func(key, _ string) bool { return key == manifest.OwnerKindLabel || key == manifest.OwnerNameLabel })
	for _, key := range []string{live.StampAnnotation, live.FormerOwnerAnnotation, rollout.KeptTemplateAnnotation} {
		delete(meta.Annotations, key)
	}
	for key, value := range saved.Labels {
		if !metav1.HasLabel(*meta, key) {
			metav1.SetMetaDataLabel(meta, key, value)
		}
	}
	for key, value := range saved.Annotations {
		if !metav1.HasAnnotation(*meta, key) {
			metav1.SetMetaDataAnnotation(meta, key, value)
		}
	}
}
