package bundle

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/shape"
	"olmx.dev/olmx/internal/format/yamlfile"
)

type foundCSV struct {
	*v1alpha1.ClusterServiceVersion
	at place
}

// csvShape is the part of a CSV that olmx uses. The rest is for consoles, and no mistake in it matters here.
var csvShape = sync.OnceValue(func() *shape.Shape {
	apis := func(item *shape.Shape) *shape.Shape {
		return new(shape.Shape).Only().With("owned", shape.ListOf(item)).With("required", shape.ListOf(item))
	}
	spec := shape.For[v1alpha1.ClusterServiceVersionSpec]().
		Only("install", "installModes", "webhookdefinitions", "nativeAPIs", "minKubeVersion", "displayName", "replaces", "skips").
		With("version", shape.Text).
		With("customresourcedefinitions", apis(shape.For[v1alpha1.CRDDescription]().Only("name", "version", "kind"))).
		With("apiservicedefinitions", apis(shape.For[v1alpha1.APIServiceDescription]().
			Only("name", "group", "version", "kind", "deploymentName", "containerPort")))
	return new(shape.Shape).Only().
		With("metadata", shape.For[metav1.ObjectMeta]().Only("name", "annotations")).
		With("spec", spec)
})

func (c *contents) addCSV(at place, doc yamlfile.Document, budget *yamlfile.Budget) error {
	data, misfits, err := doc.Fit(csvShape(), budget)
	if err != nil || !c.misfits(at.file, misfits) {
		return err
	}
	csv := &v1alpha1.ClusterServiceVersion{}
	if err := json.Unmarshal(data, csv); err != nil {
		if version, _ := json.Marshal(doc.Text("spec.version")); csv.Spec.Version.UnmarshalJSON(version) != nil {
			c.faultf(place{at.file, doc.Line("spec.version")}, "spec.version: %s is not a semantic version", version)
		} else {
			c.faultf(at, "the ClusterServiceVersion cannot be read: %v", err)
		}
		return nil
	}
	if doc.Text("spec.version") == "" {
		c.warnf(at, "the ClusterServiceVersion has no spec.version (read as 0.0.0)")
	}
	if text := doc.Text("spec.release"); text != "" {
		if release, _ := json.Marshal(text); csv.Spec.Release.UnmarshalJSON(release) != nil {
			c.warnf(place{at.file, doc.Line("spec.release")}, "spec.release: %s is not a release (dropped)", release)
			csv.Spec.Release.Release = nil
		}
	}
	csv.APIVersion, csv.Kind = v1alpha1.ClusterServiceVersionAPIVersion, v1alpha1.ClusterServiceVersionKind
	c.csvs = append(c.csvs, foundCSV{csv, at})
	return nil
}

// chooseCSV gives b its CSV, and returns the file that holds it.
func (l *loader) chooseCSV(b *Bundle, csvs []foundCSV) place {
	if len(csvs) == 0 {
		if l.complete {
			l.faultf(place{file: manifestsDir + "/"}, "no ClusterServiceVersion")
		}
		return place{}
	}
	for _, extra := range csvs[1:] {
		l.faultf(extra.at, "a second ClusterServiceVersion; the first is in %s", csvs[0].at)
	}
	b.CSV = csvs[0].ClusterServiceVersion
	b.Name, b.Version, b.Release = b.CSV.Name, b.CSV.Spec.Version.String(), b.CSV.Spec.Release.String()
	return place{file: csvs[0].at.file}
}

// checkCSV checks the CSV against the rest of the bundle, and mends it.
func (l *loader) checkCSV(b *Bundle, at place) {
	spec := &b.CSV.Spec
	if b.Name == "" {
		l.faultf(at, "the ClusterServiceVersion has no metadata.name")
	}
	// The annotations go onto the pods.
	for _, key := range slices.Sorted(maps.Keys(b.CSV.Annotations)) {
		if len(validation.IsQualifiedName(strings.ToLower(key))) > 0 {
			l.warnf(at, "%q is not a valid annotation key (dropped)", key)
			delete(b.CSV.Annotations, key)
		}
	}
	if !slices.ContainsFunc([]v1alpha1.InstallModeType{
		v1alpha1.InstallModeTypeAllNamespaces, v1alpha1.InstallModeTypeOwnNamespace,
		v1alpha1.InstallModeTypeSingleNamespace, v1alpha1.InstallModeTypeMultiNamespace,
	}, b.Supports) {
		if len(b.Deployments()) > 0 {
			l.warnf(at, "no install mode is supported (read as AllNamespaces)")
		}
		spec.InstallModes = []v1alpha1.InstallMode{{Type: v1alpha1.InstallModeTypeAllNamespaces, Supported: true}}
	}
	for _, owned := range spec.CustomResourceDefinitions.Owned {
		if l.complete && !b.hasCRD(owned.Name) {
			l.faultf(at, "the owned CRD %s is not in the bundle", owned.Name)
		}
	}
	l.checkDeployments(b, at)
	l.checkWebhooks(b, at)
	l.checkAPIServices(b, at)
}

func (b *Bundle) hasCRD(name string) bool {
	return slices.ContainsFunc(b.Objects, func(o manifest.Object) bool { return o.Name == name && o.Is(manifest.CRD) })
}

func (l *loader) checkDeployments(b *Bundle, at place) {
	seen := map[string]bool{}
	for i := range b.Deployments() {
		d := &b.Deployments()[i]
		if len(validation.IsDNS1123Subdomain(d.Name)) > 0 {
			l.faultf(at, "%q is not a valid name for a Deployment", d.Name)
		}
		if seen[d.Name] {
			l.faultf(at, "two Deployments are named %s", d.Name)
		}
		seen[d.Name] = true

		template := &d.Spec.Template
		if len(template.Spec.Containers) == 0 {
			l.faultf(at, "the Deployment %s has no container", d.Name)
		}
		if s := d.Spec.Selector; s == nil || len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
			if len(template.Labels) == 0 {
				l.faultf(at, "the Deployment %s has no selector, and its pods have no labels", d.Name)
			}
			l.warnf(at, "the Deployment %s has no selector (read as its pods' labels)", d.Name)
			d.Spec.Selector = &metav1.LabelSelector{MatchLabels: maps.Clone(template.Labels)}
		}
		template.CreationTimestamp = metav1.Time{}
		for _, note := range mendPod(&template.Spec) {
			l.warnf(at, "the Deployment %s has %s (the last one counts)", d.Name, note)
		}
	}
}
