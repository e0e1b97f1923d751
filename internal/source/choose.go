// Package source decides which bundle an extension should run, and gets it: from the ledger where it can, since that
// needs no catalog and no registry.
package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/release"
	"olmx.dev/olmx/internal/rollout"
)

// Chooser picks bundles.
type Chooser struct {
	Catalogs *catalog.Store
	Ledger   *release.Ledger
}

// Choice is a bundle to run.
type Choice struct {
	// Bundle has a digest if the ledger has seen it. Otherwise it has only what the spec and the catalog say.
	Bundle release.Bundle
	// Requires is what the catalog says that it needs.
	Requires         bundle.Requirements
	UpgradeAvailable string
}

// Choose returns the bundle that an extension should run next.
func (c Chooser) Choose(ctx context.Context, ext *v1.ClusterExtension, past rollout.Past) (Choice, error) {
	if ext.Spec.Source.Image != nil {
		return chooseImage(ext, past), nil
	}
	if earlier, err := c.returnTo(ctx, ext, past); err != nil {
		return Choice{}, err
	} else if earlier != nil {
		return Choice{Bundle: *earlier}, nil
	}
	request, err := Request(ext, past.Installed)
	if err != nil {
		return Choice{}, err
	}
	found, err := c.Catalogs.Resolve(request)
	if err != nil {
		return Choice{}, err
	}
	choice := Choice{
		Bundle:           release.Bundle{Package: request.Package, Name: found.Name, Version: found.Version, Release: found.Release, Image: found.Image},
		Requires:         bundle.Requirements{APIs: found.RequiredAPIs},
		UpgradeAvailable: found.UpgradeAvailable,
	}
	for _, pkg := range found.RequiredPackages {
		choice.Requires.Packages = append(choice.Requires.Packages, bundle.PackageRequirement{Name: pkg.Name, Range: pkg.Range})
	}
	switch head, installed := past.Head, past.Installed; {
	case installed != nil && installed.Digest != "" && installed.Name == found.Name:
		choice.Bundle = *installed // What runs is never pulled again, wherever the catalog points by now.
	case head != nil && head.Bundle.Name == found.Name && head.Bundle.Image == found.Image:
		choice.Bundle = head.Bundle
	case found.Image == "":
		return Choice{}, fmt.Errorf("neither the ledger nor a catalog has the installed bundle %s", found.Name)
	}
	return choice, nil
}

func chooseImage(ext *v1.ClusterExtension, past rollout.Past) Choice {
	ref := ext.Spec.Source.Image.Ref
	_, digest, pinned := strings.Cut(ref, "@")
	switch head := past.Head; {
	case head != nil && head.Bundle.Image == ref && (pinned || head.Generation == ext.Generation):
		return Choice{Bundle: head.Bundle} // A tag is resolved only when the spec changes.
	case pinned && past.Knows(digest):
		return Choice{Bundle: release.Bundle{Image: ref, Pinned: ref, Digest: digest}}
	case head == nil && past.Installed != nil && past.Installed.Image == ref:
		return Choice{Bundle: *past.Installed} // Restored from a backup, or after a new install of olmx.
	default:
		return Choice{Bundle: release.Bundle{Image: ref}}
	}
}

// returnTo finds the earlier revision that an exact pin names. Going back there needs no upgrade edge.
func (c Chooser) returnTo(ctx context.Context, ext *v1.ClusterExtension, past rollout.Past) (*release.Bundle, error) {
	pin := ext.Spec.Source.Catalog.Version
	if _, exact := catalog.ExactVersion(pin); !exact || past.Head == nil || past.Installed == nil {
		return nil, nil
	}
	if inRange, _ := catalog.InRange(pin, past.Installed.Version); inRange {
		return nil, nil
	}
	history, err := c.Ledger.History(ctx, ext.Name)
	for _, rev := range history {
		if rev.WasHealthy() && allows(ext, rev.Bundle) {
			return &rev.Bundle, nil
		}
	}
	return nil, err
}

// StandIn returns a bundle of the ledger that the spec allows too, for when the chosen one cannot be had or used.
func StandIn(ext *v1.ClusterExtension, past rollout.Past, failure error) (release.Bundle, bool) {
	if past.Head == nil {
		return release.Bundle{}, false
	}
	// Only a catalog knows what a channel holds, so while there is one, a change of channels is for it to judge.
	filter := ext.Spec.Source.Catalog
	noCatalog := errors.Is(failure, catalog.ErrUnavailable) || errors.Is(failure, catalog.ErrPending)
	if filter != nil && !noCatalog && !slices.Equal(filter.Channels, past.Head.Channels) {
		return release.Bundle{}, false
	}
	if allows(ext, past.Head.Bundle) {
		return past.Head.Bundle, true
	}
	if installed := past.Head.Installed(); installed != nil && allows(ext, installed.Bundle) {
		return installed.Bundle, true
	}
	return release.Bundle{}, false
}

func allows(ext *v1.ClusterExtension, b release.Bundle) bool {
	filter := ext.Spec.Source.Catalog
	if filter == nil {
		return b.Image == ext.Spec.Source.Image.Ref || b.Pinned == ext.Spec.Source.Image.Ref
	}
	inRange, err := catalog.InRange(filter.Version, b.Version)
	return err == nil && inRange && b.Package == filter.PackageName
}

// Request returns the question that an extension with a catalog source puts to the catalogs.
func Request(ext *v1.ClusterExtension, installed *release.Bundle) (catalog.Request, error) {
	filter := ext.Spec.Source.Catalog
	request := catalog.Request{
		Package: filter.PackageName, Channels: filter.Channels, Version: filter.Version,
		SelfCertified: filter.UpgradeConstraintPolicy == v1.UpgradeConstraintPolicySelfCertified,
	}
	if installed != nil {
		request.Installed = &catalog.Installed{Name: installed.Name, Version: installed.Version, Release: installed.Release}
	}
	if filter.Selector == nil {
		return request, nil
	}
	var err error
	if request.Selector, err = metav1.LabelSelectorAsSelector(filter.Selector); err != nil {
		return request, fmt.Errorf("spec.source.catalog.selector: %w", err)
	}
	return request, nil
}
