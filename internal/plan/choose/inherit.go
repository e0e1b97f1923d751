package choose

import (
	"encoding/json"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/config"
)

// inheritance is the part of a dependent's surroundings that its dependencies get too. It is recorded in
// v1.AnnotationInherited, which unlike managedFields outlives a restore. A field that differs from it is the admin's.
type inheritance struct {
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	Config   json.RawMessage       `json:"config,omitempty"`
	// Labels put it under the policies that select its dependent. It does not get them, since they may be a GitOps tool's.
	Labels map[string]string `json:"labels,omitempty"`
}

func inheritedBy(ext *v1.ClusterExtension) (inherited inheritance) {
	_ = json.Unmarshal([]byte(ext.Annotations[v1.AnnotationInherited]), &inherited) // Without it, all is the admin's.
	return inherited
}

// inheritanceOf returns what a dependent passes on: its catalogs, what its set gives every module or what it has
// inherited itself, its mirrors and its labels.
func inheritanceOf(dependent *v1.ClusterExtension) inheritance {
	passed := inheritedBy(dependent)
	passed.Selector = nil
	if !isGenerated(dependent) {
		passed.Labels = labels.Merge(passed.Labels, dependent.Labels)
	}
	if shared := dependent.Annotations[v1.AnnotationSharedConfig]; gjson.Valid(shared) {
		passed.Config = []byte(shared)
	}
	passed.Config = orEmpty(passed.Config)
	for _, key := range []string{"imageMirrors", "commonLabels"} {
		if value := gjson.GetBytes(dependent.Spec.InlineConfig(), key); value.Exists() {
			passed.Config, _ = sjson.SetRawBytes(passed.Config, key, []byte(value.Raw)) // The keys are plain.
		}
	}
	if filter := dependent.Spec.Source.Catalog; filter != nil {
		passed.Selector = filter.Selector.DeepCopy()
	}
	return passed
}

// inherit replaces what a generated extension has inherited, and keeps what the admin has changed of that.
func inherit(ext *v1.ClusterExtension, next inheritance) {
	last, filter := inheritedBy(ext), ext.Spec.Source.Catalog
	if equality.Semantic.DeepEqual(filter.Selector, last.Selector) {
		filter.Selector = next.Selector
	}
	if !sameConfig(last.Config, next.Config) {
		// Both are JSON objects, so merging cannot fail.
		merged, _ := jsonpatch.MergePatch(orEmpty(next.Config), ownConfig(ext))
		setConfig(ext, merged)
	}
	if config.Hash(next.Config) == config.NoneHash {
		next.Config = nil
	}
	metav1.SetMetaDataAnnotation(&ext.ObjectMeta, v1.AnnotationInherited, string(toJSON(next)))
}

// inheritAsBefore puts a dependency that is made again under its former first dependent, whichever has come back first.
func inheritAsBefore(ext *v1.ClusterExtension, notes release.Notes) {
	if notes.Inherited == "" || len(notes.RequiredBy) == 0 {
		return
	}
	ext.Annotations[v1.AnnotationInherited] = notes.Inherited
	ext.Spec.Source.Catalog.Selector = inheritedBy(ext).Selector
	setRequiredBy(ext, notes.RequiredBy)
}

// ownConfig returns the admin's changes to what an extension has inherited, as a merge patch.
func ownConfig(ext *v1.ClusterExtension) []byte {
	patch, _ := jsonpatch.CreateMergePatch(orEmpty(inheritedBy(ext).Config), orEmpty(ext.Spec.InlineConfig()))
	return orEmpty(patch)
}

// watchOwnNamespace lets a dependency that cannot watch all namespaces install without an edit.
func watchOwnNamespace(ext *v1.ClusterExtension) {
	inline := orEmpty(ext.Spec.InlineConfig())
	if !gjson.GetBytes(inline, "watchNamespace").Exists() && !gjson.GetBytes(inline, "watchNamespaces").Exists() {
		inline, _ = sjson.SetBytes(inline, "watchNamespace", ext.Spec.Namespace) // The key is plain.
		setConfig(ext, inline)
	}
}

func setConfig(ext *v1.ClusterExtension, inline []byte) {
	var tree map[string]any
	if json.Unmarshal(inline, &tree) != nil || len(tree) == 0 {
		ext.Spec.Config = nil
		return
	}
	// The API server sorts the keys too. Another spelling would count as a change of the config.
	ext.Spec.Config = &v1.ClusterExtensionConfig{
		ConfigType: v1.ClusterExtensionConfigTypeInline, Inline: &apiextensionsv1.JSON{Raw: toJSON(tree)},
	}
}

func orEmpty(inline []byte) []byte {
	if len(inline) == 0 {
		return []byte("{}")
	}
	return inline
}
