package olmv1

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/gzipped"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
)

// OLMv1 stores a Helm release as gzipped JSON, cut into chunks. The first is in an index Secret, which names the
// others.
const (
	chunkBytes     = 1_040_384
	maxChunks      = 10 // Every release reads that many.
	chunkKey       = "chunk"
	extraChunksKey = "extraChunks"
	releaseOwner   = "operator-controller"
	deployed       = "deployed"
)

// helmRelease is as much of Helm's Release as OLMv1 needs to upgrade it, with the labels that OLMv1 adds.
type helmRelease struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Version   int    `json:"version"`
	Info      struct {
		Status      string `json:"status"`
		Description string `json:"description"`
	} `json:"info"`
	Chart struct {
		Metadata struct{} `json:"metadata"`
	} `json:"chart"`
	Manifest string            `json:"manifest"`
	Labels   map[string]string `json:"labels"`
}

// indexLabels select the first Secret of each of an extension's releases.
func indexLabels(extension string) labels.Set {
	return labels.Set{"owner": releaseOwner, "type": "index", "name": extension}
}

func (t *Takeover) readReleases(ctx context.Context, namespace, extension string) (all []*storedRevision, _ error) {
	indexes, err := kube.AllOfKind[corev1.Secret](ctx, t.Client, secretKind, namespace, indexLabels(extension).String())
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		rev := &storedRevision{
			name: "the Secret " + namespace + "/" + index.Name, succeeded: index.Labels["status"] == deployed,
		}
		rev.number, _ = strconv.Atoi(index.Labels["version"]) // Without one it counts as the oldest.
		var extra []string
		rev.damage = json.Unmarshal([]byte(cmp.Or(string(index.Data[extraChunksKey]), "[]")), &extra)
		packed := slices.Clone(index.Data[chunkKey])
		rev.addStorage(index)
		for _, name := range extra {
			part, err := t.readPart(ctx, rev, refTo(secretKind, namespace, name))
			if err != nil {
				return nil, err
			}
			packed = append(packed, part[chunkKey]...)
		}
		if rev.damage == nil {
			rev.damage = rev.decodeRelease(packed)
		}
		all = append(all, rev)
	}
	return all, nil
}

func (rev *storedRevision) decodeRelease(packed []byte) error {
	data, err := gzipped.Unpack(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	var stored helmRelease
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	rev.bundle = bundleOf(stored.Labels)
	// Its post-renderer writes a stream of JSON objects, where Helm itself would write YAML documents.
	decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(stored.Manifest), 4096)
	for {
		var obj *manifest.Object
		err := decoder.Decode(&obj)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("object %d of its manifest: %w", len(rev.objects)+1, err)
		}
		if obj != nil {
			rev.objects = append(rev.objects, *obj)
		}
	}
}

// encodeRelease returns the Secrets of an extension's first release. The index is the last of them.
func encodeRelease(ext *v1.ClusterExtension, b release.Bundle, objects []manifest.Object) ([]*corev1.Secret, error) {
	var lines []byte
	for _, obj := range objects {
		lines = append(obj.AppendJSON(lines), '\n')
	}
	stored := helmRelease{Name: ext.Name, Namespace: ext.Spec.Namespace, Version: 1, Manifest: string(lines)}
	stored.Info.Status, stored.Info.Description = deployed, "Handed back by olmx"
	stored.Labels = map[string]string{packageKey: b.Package, nameKey: b.Name, versionKey: b.Version, imageKey: b.Image}
	if b.Release != "" {
		stored.Labels[releaseKey] = b.Release
	}
	data, err := json.Marshal(stored)
	if err != nil {
		return nil, err
	}
	chunks := slices.Collect(slices.Chunk(gzipped.Pack(data), chunkBytes))
	if len(chunks) > maxChunks {
		return nil, fmt.Errorf("its release needs %d Secrets, and OLMv1 may read only %d", len(chunks), maxChunks)
	}

	name := firstReleaseName(ext.Name)
	owners := ownedBy(ext)
	var secrets []*corev1.Secret
	extra := []string{}
	for i, chunk := range chunks[1:] {
		extra = append(extra, fmt.Sprint(name, "-", i+1))
		secrets = append(secrets, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name: extra[i], OwnerReferences: owners,
				Labels: map[string]string{"owner": releaseOwner, "type": "chunk", "key": name},
			},
			Type: "operatorframework.io/chunk.v1",
			Data: map[string][]byte{chunkKey: chunk},
		})
	}
	extraNames, _ := json.Marshal(extra) // Strings always encode.
	return append(secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, OwnerReferences: owners,
			Labels: labels.Merge(indexLabels(ext.Name), labels.Set{
				"version": "1", "status": deployed, "key": name, "createdAt": fmt.Sprint(time.Now().Unix()),
			}),
		},
		Type: "operatorframework.io/index.v1",
		Data: map[string][]byte{chunkKey: chunks[0], extraChunksKey: extraNames},
	}), nil
}

// ownedBy returns nothing for an extension that has yet to be created.
func ownedBy(ext *v1.ClusterExtension) []metav1.OwnerReference {
	if ext.UID == "" {
		return nil
	}
	return []metav1.OwnerReference{*metav1.NewControllerRef(ext, extensionKind)}
}

func firstReleaseName(extension string) string { return "sh.helm.release.v1." + extension + ".v1" }
