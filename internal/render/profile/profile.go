// Package profile turns a ClusterExtensionSet and one of its profiles into ClusterExtensions. It knows no cluster.
package profile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/format/message"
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

// Check validates every module and every profile, active or not, as far as that needs no bundle.
func Check(set *v1alpha1.ClusterExtensionSet) error {
	c := checker{spec: &set.Spec, report: config.NewReport()}
	if _, ok := c.spec.Profiles[c.spec.Profile]; !ok {
		c.report.Problemf("spec.profile", "%s", unknown("profile", c.spec.Profile, c.spec.Profiles))
	}
	c.names("spec.base.enabled", c.spec.Base.Enabled)
	c.config("spec.base", asInline(c.spec.Base.DeploymentConfig))
	for name, module := range c.spec.Modules {
		at := yamlfile.Key("spec.modules", name)
		if len(name) > validation.LabelValueMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
			c.report.Problemf(at, "is not a valid name: that is 1 to 63 lower-case letters, digits, dashes and dots")
		}
		c.config(at+".config.inline", module.InlineConfig())
	}
	for name, profile := range c.spec.Profiles {
		c.profile(name, profile)
	}
	if err := c.report.Err(); err != nil {
		return err
	}
	for name := range c.spec.Profiles {
		c.combinations(name)
	}
	return c.report.Err()
}

type checker struct {
	spec   *v1alpha1.ClusterExtensionSetSpec
	report *config.Report
}

func (c checker) profile(name string, p v1alpha1.Profile) {
	at := profilePath(name)
	c.names(at+".enabled", p.Enabled)
	c.names(at+".disabled", p.Disabled)
	for i, module := range p.Disabled {
		if slices.Contains(p.Enabled, module) {
			c.report.Problemf(yamlfile.Index(at+".disabled", i), "%q is also enabled by this profile; remove one of them", module)
		}
	}
	c.config(at, asInline(p.DeploymentConfig))
	running := Modules(c.spec, name)
	for module, inline := range p.Config {
		at := yamlfile.Key(at+".config", module)
		if _, ok := c.spec.Modules[module]; !ok {
			c.report.Problemf(at, "%s", unknown("module", module, c.spec.Modules))
		} else if !slices.Contains(running, module) {
			c.report.Problemf(at, "this profile does not run %q; enable it, or remove its config", module)
		}
		c.config(at, inline.Raw)
	}
}

func (c checker) names(at string, modules []string) {
	for i, module := range modules {
		if _, ok := c.spec.Modules[module]; !ok {
			c.report.Problemf(yamlfile.Index(at, i), "%s", unknown("module", module, c.spec.Modules))
		}
	}
}

func (c checker) config(at string, inline []byte) {
	_, report := config.Parse(inline, nil, "")
	for _, problem := range report.Problems() {
		c.report.Problemf(yamlfile.Join(at, yamlfile.Split(problem.Path)...), "%s", problem.Message)
	}
}

// combinations finds what is wrong only once valid layers meet, such as two mounts at one path.
func (c checker) combinations(profile string) {
	for _, module := range Modules(c.spec, profile) {
		inline, err := combined(c.spec, profile, module)
		if err != nil {
			c.report.Problemf(profilePath(profile), "the config of %s cannot be combined: %v", module, err)
		}
		_, report := config.Parse(inline, nil, "")
		for _, problem := range report.Problems() {
			c.report.Problemf(profilePath(profile), "in the combined config of %s: %s", module, problem)
		}
	}
}

func unknown[V any](what, name string, known map[string]V) string {
	names := sortedKeys(known)
	if len(names) == 0 {
		return fmt.Sprintf("there is no %s %q: the set has none", what, name)
	}
	return fmt.Sprintf("there is no %s %q, only %s%s", what, name, strings.Join(names, ", "), message.Hint(name, names))
}
