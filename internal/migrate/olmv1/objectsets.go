package olmv1

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/gzipped"
	"olmx.dev/olmx/internal/format/manifest"
)

// objectSetKinds hold the revisions of OLMv1's Boxcutter runtime. They differ only in name.
var objectSetKinds = []schema.GroupVersionKind{
	v1.GroupVersion.WithKind(manifest.OLMv1ObjectSetKind),
	v1.GroupVersion.WithKind(manifest.OLMv1RevisionKind),
}

// objectSet is what olmx reads of a ClusterObjectSet.
type objectSet struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Revision       int    `json:"revision"`
		LifecycleState string `json:"lifecycleState"`
		Phases         []struct {
			Objects []setEntry `json:"objects"`
		} `json:"phases"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

// setEntry has an object inline, or else says where it is.
type setEntry struct {
	Object *manifest.Object `json:"object"`
	Ref    struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
		Key       string `json:"key"`
	} `json:"ref"`
}

// listObjectSets names an extension's, or with "" those of anyone.
func (t *Takeover) listObjectSets(ctx context.Context, extension string) (refs []manifest.Ref, _ error) {
	for _, kind := range objectSetKinds {
		sets, err := kube.AllOfKind[metav1.PartialObjectMetadata](ctx, t.Client, kind, "", "")
		if err != nil {
			return nil, err
		}
		for _, set := range sets {
			// OLMv1 1.6 has a label of its own.
			owner := cmp.Or(set.Labels[manifest.OLMv1Identity.OwnerNameLabel()],
				set.Labels[manifest.OLMv1Prefix+"owner"])
			if extension == "" || owner == extension {
				refs = append(refs, refTo(kind, "", set.Name))
			}
		}
	}
	return refs, nil
}

func (t *Takeover) readObjectSets(ctx context.Context, namespace, extension string) (all []*storedRevision, _ error) {
	refs, err := t.listObjectSets(ctx, extension)
	if err != nil {
		return nil, err
	}
	for _, ref := range refs {
		var data json.RawMessage
		found, err := t.Client.Get(ctx, ref, &data)
		if err != nil {
			return nil, err
		}
		if !found {
			continue
		}
		var set objectSet
		whole, err := manifest.Parse(data)
		if err := errors.Join(err, json.Unmarshal(data, &set)); err != nil {
			return nil, fmt.Errorf("decode %s: %w", ref, err)
		}
		rev := &storedRevision{
			name: "the " + ref.String(), number: set.Spec.Revision, bundle: bundleOf(set.Annotations),
			succeeded: meta.IsStatusConditionTrue(set.Status.Conditions, "Succeeded"),
			archived:  set.Spec.LifecycleState == "Archived",
		}
		if err := t.readEntries(ctx, rev, &set, namespace); err != nil {
			return nil, err
		}
		rev.storage = append(rev.storage, whole)
		all = append(all, rev)
	}
	return all, nil
}

func (t *Takeover) readEntries(ctx context.Context, rev *storedRevision, set *objectSet, namespace string) error {
	parts := map[manifest.Ref]map[string][]byte{}
	for _, phase := range set.Spec.Phases {
		for _, entry := range phase.Objects {
			if entry.Object != nil {
				rev.objects = append(rev.objects, *entry.Object)
				continue
			}
			secret := refTo(secretKind, cmp.Or(entry.Ref.Namespace, namespace), entry.Ref.Name)
			if _, read := parts[secret]; !read {
				part, err := t.readPart(ctx, rev, secret)
				if err != nil {
					return err
				}
				parts[secret] = part
			}
			obj, err := decodeEntry(parts[secret][entry.Ref.Key])
			if err != nil {
				rev.damage = cmp.Or(rev.damage, fmt.Errorf("the key %s of the %s: %w", entry.Ref.Key, secret, err))
				continue
			}
			rev.objects = append(rev.objects, obj)
		}
	}
	return nil
}

func decodeEntry(data []byte) (obj manifest.Object, err error) {
	gzipMagic := []byte{0x1f, 0x8b}
	if bytes.HasPrefix(data, gzipMagic) {
		if data, err = gzipped.Unpack(bytes.NewReader(data)); err != nil {
			return obj, err
		}
	}
	err = json.Unmarshal(data, &obj)
	return obj, err
}
