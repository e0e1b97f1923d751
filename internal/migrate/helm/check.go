// Package helm takes a release over from Helm 3 or 4, and gives it back.
//
// The takeover itself is an ordinary first rollout that may adopt. It finds the generated values in the running
// objects, runs no hook, and backs up and removes Helm's records. This package makes the extension for that, and proves
// beforehand that it changes nothing that matters.
package helm

import (
	"context"
	"fmt"
	"slices"

	helm "helm.sh/helm/v3/pkg/release"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/takeover/report"
	"olmx.dev/olmx/internal/pipeline"
)

// Migrator works on one cluster. Its pipeline must be able to pull.
type Migrator struct{ *pipeline.Pipeline }

// ReleasePlan is the takeover of one release.
type ReleasePlan struct {
	Release string `json:"release"`
	Ready   bool   `json:"ready"`
	// Resumes says that the extension exists already.
	Resumes   bool                 `json:"resumes,omitempty"`
	Extension *v1.ClusterExtension `json:"extension,omitempty"`
	report.Findings
	report.Effects

	// secretValues is the values file for the Secret that the extension names in valuesFrom, if it names one.
	secretValues []byte
}

// Check finds out whether a release can be taken over, and writes nothing.
func (m Migrator) Check(ctx context.Context, name types.NamespacedName, repository string) (*ReleasePlan, error) {
	p := &ReleasePlan{Release: name.String()}
	err := m.check(ctx, p, name, repository)
	p.Ready = err == nil && len(p.Problems) == 0
	return p, err
}

func (m Migrator) check(ctx context.Context, p *ReleasePlan, name types.NamespacedName, repository string) error {
	existing, err := m.extension(ctx, name.Name)
	switch {
	case err != nil:
		return err
	case existing != nil && isOf(existing, name):
		p.Extension, p.Resumes = existing, true
		return nil
	case existing != nil:
		p.Problemf("the ClusterExtension %s exists, and is not of this release", name.Name)
		return nil
	}
	release, err := m.Observer.HelmRelease(ctx, name)
	switch {
	case err != nil:
		return err
	case release == nil || release.Info == nil || release.Chart == nil || release.Chart.Metadata == nil:
		p.Problemf("Helm has no such release")
		return nil
	case release.Info.Status != helm.StatusDeployed:
		p.Problemf("its revision %d is %s; let Helm finish it, or roll it back", release.Version, release.Info.Status)
		return nil
	}
	running, err := objectsOf(release)
	if err != nil {
		return err
	}
	hooks, err := hooksOf(release)
	if err != nil {
		return err
	}
	version, _ := chart.NormalVersion(release.Chart.Metadata.Version)
	p.Extension = &v1.ClusterExtension{
		TypeMeta:   metav1.TypeMeta{APIVersion: m.Identity.GroupVersion().String(), Kind: manifest.ExtensionKind},
		ObjectMeta: metav1.ObjectMeta{Name: name.Name, Annotations: map[string]string{v1.AnnotationAdopt: "true"}},
		Spec: v1.ClusterExtensionSpec{Namespace: name.Namespace, Source: v1.SourceConfig{
			SourceType: v1.SourceTypeHelm,
			Helm:       &v1.HelmSource{Repository: repository, Chart: release.Chart.Name(), Version: version},
		}},
	}
	// The Secret for the secret values does not exist yet, so the rehearsal has them all inline.
	public, secret := splitValues(release.Config, slices.Concat(running, hooks))
	config := inlineConfig{Values: release.Config}
	if err := m.rehearse(ctx, p, &config, running, textsOf(secret)); err != nil {
		return err
	}
	config.Values = public
	if len(secret) > 0 {
		p.secretValues = toJSON(secret)
		config.ValuesFrom = []valuesSource{{Kind: manifest.Secret.Kind, Name: valuesSecret(name.Name)}}
		p.Notef("the secret values go into the Secret %s/%s", m.Namespace, valuesSecret(name.Name))
	}
	setConfig(p.Extension, config)
	return nil
}

func isOf(ext *v1.ClusterExtension, release types.NamespacedName) bool {
	return ext.ReleaseName() == release.Name && ext.Spec.Namespace == release.Namespace
}

// extension returns nil for one that does not exist.
func (m Migrator) extension(ctx context.Context, name string) (*v1.ClusterExtension, error) {
	var ext v1.ClusterExtension
	if found, err := m.Client.Get(ctx, m.Identity.Extension(name), &ext); !found {
		return nil, err
	}
	return &ext, nil
}

type inlineConfig struct {
	Values        map[string]any `json:"values,omitempty"`
	ValuesFrom    []valuesSource `json:"valuesFrom,omitempty"`
	UnknownValues string         `json:"unknownValues,omitempty"`
}

type valuesSource struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

func valuesSecret(extension string) string { return fmt.Sprintf("olmx-values.%s", extension) }

func setConfig(ext *v1.ClusterExtension, config inlineConfig) {
	ext.Spec.Config = nil
	if inline := toJSON(config); len(inline) > len("{}") {
		ext.Spec.Config = &v1.ClusterExtensionConfig{
			ConfigType: v1.ClusterExtensionConfigTypeInline, Inline: &apiextensionsv1.JSON{Raw: inline},
		}
	}
}
