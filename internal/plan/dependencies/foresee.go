package dependencies

import (
	"slices"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
)

// foresee returns, by package, what the catalogs say will be required by extensions that have no requirements in their
// status yet, and by those that olmx has still to create. No edge leads down from a version that was picked too high.
func (r *resolver) foresee() map[string][]v1.Requirement {
	foreseen, visited := map[string][]v1.Requirement{}, map[string]bool{}
	var visit func(*v1.ClusterExtension, []v1.Requirement)
	visit = func(dependent *v1.ClusterExtension, requirements []v1.Requirement) {
		for _, requirement := range requirements {
			pkg := r.packageFor(need{dependent, requirement})
			foreseen[pkg] = append(foreseen[pkg], requirement)
			if pkg == "" || visited[pkg] || r.extensionOf(pkg) != nil {
				continue
			}
			visited[pkg] = true
			next := New(pkg, dependent)
			if b := Pick(r.catalogs, next, foreseen[pkg]); b != nil {
				visit(next, List(bundle.Requirements{APIs: b.RequiredAPIs, Packages: b.RequiredPackages}))
			}
		}
	}
	for _, ext := range r.all {
		switch filter := ext.Spec.Source.Catalog; {
		case !ext.Spec.InstallsDependencies() || ext.DeletionTimestamp != nil || ignoresRequirements(ext):
		case len(ext.Status.Requires) > 0:
			visit(ext, slices.DeleteFunc(slices.Clone(ext.Status.Requires), func(requirement v1.Requirement) bool { return !requirement.Missing }))
		case ext.Status.Install == nil && filter != nil:
			request := catalog.Request{Package: filter.PackageName, Channels: filter.Channels, Version: filter.Version, Selector: selectorOf(ext)}
			if found, err := r.catalogs.Resolve(request); err == nil {
				visit(ext, List(bundle.Requirements{APIs: found.RequiredAPIs, Packages: found.RequiredPackages}))
			}
		}
	}
	return foreseen
}

// pick is Pick, with a preference for a bundle that also meets what is foreseen.
func (r *resolver) pick(ext *v1.ClusterExtension, requirements []v1.Requirement) *catalog.Bundle {
	if foreseen := r.foreseen()[ext.PackageName()]; len(foreseen) > 0 {
		if found := Pick(r.catalogs, ext, slices.Concat(requirements, foreseen)); found != nil {
			return found
		}
	}
	return Pick(r.catalogs, ext, requirements)
}
