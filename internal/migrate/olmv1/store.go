package olmv1

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
)

// maxReleaseBytes bounds what one stored release may unpack to.
const maxReleaseBytes = 256 << 20

var secretKind = manifest.Secret.WithVersion("v1")

// stored is one of OLMv1's revisions of an extension, from either of its stores.
type stored struct {
	// name says where it is stored.
	name      string
	number    int
	installed bool
	archived  bool
	bundle    release.Bundle
	objects   []manifest.Object
	// damage says why it cannot be read.
	damage error
	// holders are the objects that it is stored in.
	holders []manifest.Object
}

// history is what OLMv1 has stored of an extension.
type history struct {
	// installed is nil until a revision has succeeded, and unfinished is a later one that has not.
	installed, unfinished *stored
	// inventory lists what any revision has, each once.
	inventory []manifest.Ref
}

// readHistory prefers ClusterObjectSets: OLMv1 leaves its Helm releases behind when it moves to those.
func (t *Takeover) readHistory(ctx context.Context, namespace, extension string) (h history, _ error) {
	releases, releasesErr := t.readReleases(ctx, namespace, extension)
	sets, setsErr := t.readObjectSets(ctx, namespace, extension)
	if err := errors.Join(releasesErr, setsErr); err != nil {
		return h, err
	}
	listed := map[manifest.ID]bool{}
	for _, rev := range slices.Concat(sets, releases) {
		for _, obj := range rev.objects {
			if !listed[obj.ID()] {
				listed[obj.ID()], h.inventory = true, append(h.inventory, obj.Ref)
			}
		}
	}
	current := slices.DeleteFunc(sets, func(rev *stored) bool { return rev.archived })
	if len(current) == 0 {
		current = releases
	}
	slices.SortFunc(current, func(a, b *stored) int { return cmp.Compare(a.number, b.number) })
	for _, rev := range current {
		if h.unfinished = rev; rev.installed {
			h.installed, h.unfinished = rev, nil
		}
	}
	return h, nil
}

func bundleOf(keys map[string]string) release.Bundle {
	const p = manifest.OLMv1Prefix
	return release.Bundle{
		Package: keys[p+"package-name"], Name: keys[p+"bundle-name"], Version: keys[p+"bundle-version"],
		Release: keys[p+"bundle-release"], Image: keys[p+"bundle-reference"],
	}
}

// releaseSelector selects the first Secret of each of an extension's Helm releases.
func releaseSelector(extension string) string {
	return labels.Set{"owner": "operator-controller", "type": "index", "name": extension}.String()
}

func (t *Takeover) readReleases(ctx context.Context, namespace, extension string) (all []*stored, _ error) {
	indexes, err := kube.AllOfKind[corev1.Secret](ctx, t.Client, secretKind, namespace, releaseSelector(extension))
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		rev := &stored{name: "the Secret " + namespace + "/" + index.Name, installed: index.Labels["status"] == "deployed"}
		rev.number, _ = strconv.Atoi(index.Labels["version"]) // Without one it counts as the oldest.
		var further []string
		rev.damage = json.Unmarshal([]byte(cmp.Or(string(index.Data["extraChunks"]), "[]")), &further)
		packed := slices.Clone(index.Data["chunk"])
		rev.hold(index)
		for _, name := range further {
			chunk, err := t.readPart(ctx, rev, namespace, name)
			if err != nil {
				return nil, err
			}
			packed = append(packed, chunk["chunk"]...)
		}
		if rev.damage == nil {
			rev.damage = rev.decodeRelease(packed)
		}
		all = append(all, rev)
	}
	return all, nil
}

// readPart returns the data of a Secret that holds part of a revision. If that is missing, the revision is damaged.
func (t *Takeover) readPart(ctx context.Context, rev *stored, namespace, name string) (map[string][]byte, error) {
	var secret corev1.Secret
	found, err := t.Client.Get(ctx, refTo(secretKind, namespace, name), &secret)
	if found {
		rev.hold(&secret)
	} else {
		rev.damage = fmt.Errorf("the Secret %s/%s is missing", namespace, name)
	}
	return secret.Data, err
}

func (rev *stored) hold(secret *corev1.Secret) {
	secret.APIVersion, secret.Kind = "v1", secretKind.Kind
	obj, _ := manifest.From(secret) // A Secret always encodes.
	rev.holders = append(rev.holders, obj)
}

func (rev *stored) decodeRelease(packed []byte) error {
	data, err := gunzip(packed)
	if err != nil {
		return err
	}
	var payload struct {
		Labels   map[string]string `json:"labels"`
		Manifest string            `json:"manifest"`
	}
	if err := json.Unmarshal(data, &payload); err != nil {
		return err
	}
	rev.bundle = bundleOf(payload.Labels)
	// Its post-renderer writes a stream of JSON objects, where Helm itself would write YAML documents.
	for decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(payload.Manifest), 4096); ; {
		var obj *manifest.Object
		if err := decoder.Decode(&obj); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("object %d of its manifest: %w", len(rev.objects)+1, err)
		}
		if obj != nil {
			rev.objects = append(rev.objects, *obj)
		}
	}
}

func gunzip(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(reader, maxReleaseBytes+1))
	if len(data) > maxReleaseBytes {
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxReleaseBytes>>20)
	}
	return data, err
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

func (t *Takeover) readObjectSets(ctx context.Context, namespace, extension string) (all []*stored, _ error) {
	items, err := kube.AllOfKind[json.RawMessage](ctx, t.Client, objectSetKind, "", manifest.OwnerNameLabel+"="+extension)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		var set objectSet
		whole, err := manifest.Parse(*item)
		if err = errors.Join(err, json.Unmarshal(*item, &set)); err != nil {
			return nil, fmt.Errorf("decode %s: %w", whole.Ref, err)
		}
		rev := &stored{
			name: "the " + whole.String(), number: set.Spec.Revision, bundle: bundleOf(set.Annotations),
			installed: meta.IsStatusConditionTrue(set.Status.Conditions, "Succeeded"), archived: set.Spec.LifecycleState == "Archived",
		}
		if err := t.readEntries(ctx, rev, &set, namespace); err != nil {
			return nil, err
		}
		rev.holders = append(rev.holders, whole)
		all = append(all, rev)
	}
	return all, nil
}

func (t *Takeover) readEntries(ctx context.Context, rev *stored, set *objectSet, namespace string) (err error) {
	parts := map[string]map[string][]byte{}
	for _, phase := range set.Spec.Phases {
		for _, entry := range phase.Objects {
			if entry.Object != nil {
				rev.objects = append(rev.objects, *entry.Object)
				continue
			}
			part, read := parts[entry.Ref.Name]
			if !read {
				if part, err = t.readPart(ctx, rev, cmp.Or(entry.Ref.Namespace, namespace), entry.Ref.Name); err != nil {
					return err
				}
				parts[entry.Ref.Name] = part
			}
			if obj, err := decodeEntry(part[entry.Ref.Key]); err != nil {
				rev.damage = cmp.Or(rev.damage, fmt.Errorf("the key %s of the Secret %s: %w", entry.Ref.Key, entry.Ref.Name, err))
			} else {
				rev.objects = append(rev.objects, obj)
			}
		}
	}
	return nil
}

func decodeEntry(data []byte) (obj manifest.Object, err error) {
	if isGzip := bytes.HasPrefix(data, []byte{0x1f, 0x8b}); isGzip {
		if data, err = gunzip(data); err != nil {
			return obj, err
		}
	}
	err = json.Unmarshal(data, &obj)
	return obj, err
}
