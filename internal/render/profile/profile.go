// Package profile turns a ClusterExtensionSet and one of its profiles into ClusterExtensions. It knows no cluster.
package profile

import (
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// SetLabel names the set that a ClusterExtension belongs to. An owner reference would delete it with the set.
const SetLabel = "olmx.dev/set"

// Modules returns the names of the modules that a profile runs, sorted.
func Modules(spec *v1alpha1.ClusterExtensionSetSpec, profile string) []string {
	p := spec.Profiles[profile]
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(spec.Base.Enabled, p.Enabled))))
	return slices.DeleteFunc(names, func(name string) bool { return slices.Contains(p.Disabled, name) })
}

// Extensions returns the ClusterExtensions of one profile, sorted by name. It first checks the whole set, other
// profiles included. A refusal is a config.Problems, with paths in the set.
func Extensions(set *v1alpha1.ClusterExtensionSet, profile string) ([]*v1.ClusterExtension, error) {
	if err := Check(set); err != nil {
		return nil, err
	}
	if _, ok := set.Spec.Profiles[profile]; !ok {
		return nil, config.Problems{{Message: unknown("profile", profile, set.Spec.Profiles)}}
	}
	var extensions []*v1.ClusterExtension
	for _, name := range Modules(&set.Spec, profile) {
		inline, err := combined(&set.Spec, profile, name)
		if err != nil {
			return nil, fmt.Errorf("combine the config of %s: %w", name, err)
		}
		ext := &v1.ClusterExtension{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: "ClusterExtension"},
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{SetLabel: set.Name}},
			Spec:       *new(set.Spec.Modules[name]).DeepCopy(),
		}
		if ext.Spec.Config = nil; inline != nil {
			ext.Spec.Config = &v1.ClusterExtensionConfig{ConfigType: v1.ClusterExtensionConfigTypeInline, Inline: &apiextensionsv1.JSON{Raw: inline}}
		}
		extensions = append(extensions, ext)
	}
	return extensions, nil
}

// combined returns the inline config that a module has under a profile, or nil.
func combined(spec *v1alpha1.ClusterExtensionSetSpec, profile, module string) ([]byte, error) {
	p := spec.Profiles[profile]
	return config.Combine(
		asInline(spec.Base.DeploymentConfig),
		new(spec.Modules[module]).InlineConfig(),
		asInline(p.DeploymentConfig),
		p.Config[module].Raw,
	)
}

func asInline(deploymentConfig *apiextensionsv1.JSON) []byte {
	if deploymentConfig == nil || len(deploymentConfig.Raw) == 0 {
		return nil
	}
	return fmt.Appendf(nil, `{"deploymentConfig":%s}`, deploymentConfig.Raw)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func profilePath(name string) string { return yamlfile.Key("spec.profiles", name) }
