package observe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/live"
)

// Applied finds an extension's objects when its ledger is lost. A label is anyone's to set, so it counts only on what
// olmx has applied, or OLMv1.
func (o *Observer) Applied(ctx context.Context, extension string) (refs []manifest.Ref, err error) {
	lists, err := o.Client.Typed.Discovery().ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("discover the cluster's APIs: %w", err)
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists) {
		gv, _ := schema.ParseGroupVersion(list.GroupVersion) // The server wrote it.
		for _, resource := range list.APIResources {
			query := kube.Query{Resource: gv.WithResource(resource.Name), LabelSelector: labels.Set(manifest.OwnerLabels(extension)).String()}
			items, err := kube.All[metav1.PartialObjectMetadata](ctx, o.Client, query)
			// Another operator's dead conversion webhook must not block this one's recovery.
			if err != nil && (scheme.Scheme.IsGroupRegistered(gv.Group) || gv.Group == manifest.CRD.Group) {
				return nil, err
			}
			for _, item := range items {
				if obj := live.FromMetadata(manifest.Ref{APIVersion: list.GroupVersion, Kind: resource.Kind}, &item.ObjectMeta); obj.Stamp != "" && obj.Fields != "" || obj.FromOLMv1 {
					refs = append(refs, obj.Ref)
				}
			}
		}
	}
	slices.SortFunc(refs, manifest.Ref.Compare)
	return refs, nil
}

// Anchors returns the objects whose marker says what runs in a namespace.
func (o *Observer) Anchors(ctx context.Context, namespace string) (anchors []*live.Object, _ error) {
	for _, kind := range manifest.AnchorKinds {
		version := kind.WithVersion("v1")
		resource, _ := meta.UnsafeGuessKindToResource(version)
		// Every first install asks, and for a current answer an API server may decode every CRD that it has.
		query := kube.Query{Resource: resource, LabelSelector: live.MarkerLabel + "=" + namespace, FromCache: kind == manifest.CRD}
		items, err := kube.All[metav1.PartialObjectMetadata](ctx, o.Client, query)
		if query.FromCache && len(items) > 0 {
			query.FromCache = false
			items, err = kube.All[metav1.PartialObjectMetadata](ctx, o.Client, query)
		}
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			anchors = append(anchors, live.FromMetadata(manifest.Ref{APIVersion: version.GroupVersion().String(), Kind: kind.Kind}, &item.ObjectMeta))
		}
	}
	return anchors, nil
}

// Extensions returns all of the cluster's, and none where olmx is not installed.
func (o *Observer) Extensions(ctx context.Context) ([]*v1.ClusterExtension, error) {
	if o.CachedExtensions != nil {
		return o.CachedExtensions(ctx)
	}
	return kube.AllOfKind[v1.ClusterExtension](ctx, o.Client, v1.GroupVersion.WithKind(manifest.OwnerKind), "", "")
}

// PackageOf returns an extension's package, or "" for one from an image whose ledger is lost.
func (o *Observer) PackageOf(ctx context.Context, ext *v1.ClusterExtension) (string, error) {
	if pkg := ext.PackageName(); pkg != "" {
		return pkg, nil
	}
	return o.Ledger.Package(ctx, ext.Name)
}

// readPackages finds the versions of packages that ClusterExtensions and OLMv0's CSVs run. Either API may be missing.
func (o *Observer) readPackages(ctx context.Context, extensions []*v1.ClusterExtension, packages []bundle.PackageRequirement) (map[string][]string, error) {
	versions := map[string][]string{}
	for _, ext := range extensions {
		if ext.Status.Install == nil || ext.DeletionTimestamp != nil {
			continue
		}
		pkg, err := o.PackageOf(ctx, ext)
		if err != nil {
			return nil, err
		}
		versions[pkg] = append(versions[pkg], ext.Status.Install.Bundle.Version)
	}
	csvs, err := kube.All[csv](ctx, o.Client, kube.Query{
		Resource:      schema.GroupVersionResource{Group: manifest.OLMv0Group, Version: "v1alpha1", Resource: "clusterserviceversions"},
		LabelSelector: "!" + manifest.OLMv0CopiedFromLabel, PageSize: 20,
	})
	if err != nil && !kube.IsAbsent(err) {
		return nil, err
	}
	for _, csv := range csvs {
		for _, pkg := range packages {
			if csv.isOf(pkg.Name) && !slices.Contains(versions[pkg.Name], csv.Spec.Version) {
				versions[pkg.Name] = append(versions[pkg.Name], csv.Spec.Version)
			}
		}
	}
	return versions, nil
}

type csv struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Version string `json:"version"`
	} `json:"spec"`
}

func (c *csv) isOf(pkg string) bool {
	if _, ok := c.Labels[manifest.OLMv0ComponentPrefix+pkg+"."+c.Namespace]; ok {
		return true
	}
	// OLMv0 cuts that label short when it is too long.
	if named := gjson.Get(c.Annotations[manifest.OLMv0PropertiesAnnotation], `properties.#(type=="olm.package").value.packageName`); named.Exists() {
		return named.Str == pkg
	}
	return strings.HasPrefix(c.Name, pkg+".v")
}
