package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
	"olmx.dev/olmx/internal/release"
)

// Past is what is known of an extension's earlier rollouts.
type Past struct {
	// Head is nil for a new extension, and for one whose ledger is lost.
	Head *release.Revision
	// Installed is the bundle that was healthy last. It has no digest when only the status remembers it.
	Installed *release.Bundle
	// Knows reports whether the ledger holds the bundle with this digest.
	Knows func(digest string) bool

	// former is the head of an extension of the same name, from before a restore or a new install of olmx.
	former *release.Revision
}

// Past reads the ledger, and falls back on the status where that is lost.
func (e *Engine) Past(ctx context.Context, ext *v1.ClusterExtension) (Past, error) {
	head, err := e.Ledger.Head(ctx, ext.Name)
	if err != nil {
		return Past{}, err
	}
	past := Past{Knows: func(digest string) bool { return e.Ledger.HasBundle(ctx, ext.Name, digest) }}
	filter := ext.Spec.Source.Catalog
	switch {
	case head == nil:
	case head.UID == ext.UID:
		past.Head = head
	case head.Namespace == ext.Spec.Namespace && (filter == nil || filter.PackageName == head.Bundle.Package):
		past.former = head
	default:
		head = nil
	}
	if installed := head.Installed(); installed != nil {
		past.Installed = &installed.Bundle
	} else if status := ext.Status.Install; status != nil {
		past.Installed = &release.Bundle{Name: status.Bundle.Name, Version: status.Bundle.Version, Release: status.Bundle.Release}
	}
	return past, nil
}

// inventory lists what earlier rollouts may have put on the cluster.
func (e *Engine) inventory(ctx context.Context, ext *v1.ClusterExtension, past Past) ([]manifest.Ref, error) {
	switch {
	case past.Head != nil:
		return past.Head.Inventory(), nil
	case past.former != nil:
		return past.former.Inventory(), nil
	case past.Installed != nil:
		return e.findApplied(ctx, ext.Name)
	default:
		return nil, nil
	}
}

// findApplied stands in for a lost ledger. A label is anyone's to set, so it counts only on what olmx has applied.
func (e *Engine) findApplied(ctx context.Context, extension string) (refs []manifest.Ref, err error) {
	lists, err := e.Client.Typed.Discovery().ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, fmt.Errorf("discover the cluster's APIs: %w", err)
	}
	var errs []error
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists) {
		gv, _ := schema.ParseGroupVersion(list.GroupVersion) // The server wrote it.
		for _, resource := range list.APIResources {
			found, err := e.labelled(ctx, gv.WithResource(resource.Name), resource.Kind, extension)
			// Another operator's dead conversion webhook must not block this one's recovery.
			if scheme.Scheme.IsGroupRegistered(gv.Group) || gv.Group == manifest.CRD.Group {
				errs = append(errs, err)
			}
			for _, obj := range found {
				if obj.Stamp != "" && obj.Fields != "" {
					refs = append(refs, obj.Ref)
				}
			}
		}
	}
	slices.SortFunc(refs, manifest.Ref.Compare)
	return refs, errors.Join(errs...)
}

func (e *Engine) labelled(ctx context.Context, resource schema.GroupVersionResource, kind, extension string) (found []*live.Object, _ error) {
	query := kube.Query{Resource: resource, LabelSelector: labels.Set(manifest.OwnerLabels(extension)).String()}
	for item, err := range kube.List[metav1.PartialObjectMetadata](ctx, e.Client, query) {
		if err != nil {
			return nil, err
		}
		found = append(found, live.FromMetadata(manifest.Ref{APIVersion: resource.GroupVersion().String(), Kind: kind}, &item.ObjectMeta))
	}
	return found, nil
}

// installedVersions returns the versions of a package that ClusterExtensions run.
func (e *Engine) installedVersions(ctx context.Context, pkg string) (versions []string, _ error) {
	for ext, err := range kube.List[v1.ClusterExtension](ctx, e.Client, kube.Query{Resource: v1.GroupVersion.WithResource("clusterextensions")}) {
		if kube.IsAbsent(err) {
			break // The CLI checks bundles on clusters without olmx too.
		}
		if err != nil {
			return nil, err
		}
		if ext.Status.Install == nil || ext.DeletionTimestamp != nil {
			continue
		}
		if installed, err := e.packageOf(ctx, ext); err != nil {
			return nil, err
		} else if installed == pkg {
			versions = append(versions, ext.Status.Install.Bundle.Version)
		}
	}
	return versions, nil
}

// packageOf returns "" for an extension from an image whose ledger is lost.
func (e *Engine) packageOf(ctx context.Context, ext *v1.ClusterExtension) (string, error) {
	if filter := ext.Spec.Source.Catalog; filter != nil {
		return filter.PackageName, nil
	}
	return e.Ledger.Package(ctx, ext.Name)
}
