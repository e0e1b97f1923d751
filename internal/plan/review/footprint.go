// Package review compares releases of an operator by what they mean for a cluster, for the person who must agree to them.
package review

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/release"
)

// Footprint is what one rendered release may do, and what it runs. It is small enough to keep.
type Footprint struct {
	Bundle release.Bundle
	// APIs are those that it serves.
	APIs []schema.GroupVersionKind

	rights, webhooks grants
	// crds and pods hold a hash of each CRD and of each workload's pod template, and images the image of each container.
	crds, pods, images map[string]string
}

// NewFootprint takes a release's objects.
func NewFootprint(b release.Bundle, objects []manifest.Object) (*Footprint, error) {
	f := &Footprint{Bundle: b, APIs: ServedAPIs(objects), rights: grants{}, webhooks: grants{}, crds: map[string]string{}, pods: map[string]string{}, images: map[string]string{}}
	for _, obj := range objects {
		switch {
		case obj.Is(manifest.CRD):
			f.crds[obj.Name] = hash(string(obj.Body))
		case obj.IsWorkload():
			f.addWorkload(obj)
		}
	}
	return f, errors.Join(f.addRights(objects), f.addWebhooks(objects))
}

func hash(data string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(data))) }

// ServedAPIs returns the APIs of the CRDs among objects.
func ServedAPIs(objects []manifest.Object) (apis []schema.GroupVersionKind) {
	for _, obj := range objects {
		if !obj.Is(manifest.CRD) {
			continue
		}
		for _, version := range obj.Get("spec.versions.#(served==true)#.name").Array() {
			apis = append(apis, schema.GroupVersionKind{Group: obj.Get("spec.group").Str, Version: version.Str, Kind: obj.Get("spec.names.kind").Str})
		}
	}
	return apis
}

func (f *Footprint) addWorkload(obj manifest.Object) {
	f.pods[obj.String()] = hash(obj.Get("spec.template").Raw)
	pod := obj.Get("spec.template.spec")
	for _, container := range slices.Concat(pod.Get("initContainers").Array(), pod.Get("containers").Array()) {
		f.images[obj.Name+"/"+container.Get("name").Str] = container.Get("image").Str
		for _, variable := range container.Get("env").Array() {
			if name := variable.Get("name").Str; strings.HasPrefix(name, "RELATED_IMAGE_") {
				f.images[name] = variable.Get("value").Str
			}
		}
	}
}
