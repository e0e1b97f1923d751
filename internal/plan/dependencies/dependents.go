package dependencies

import (
	"fmt"
	"slices"
	"strings"

	v1 "olmx.dev/olmx/api/v1"
)

// Dependent is an extension that needs something of another.
type Dependent struct {
	Extension string `json:"extension"`
	Needs     string `json:"needs"`
}

// Describe joins dependents into a sentence's part.
func Describe(dependents []Dependent) string {
	var parts []string
	for _, dependent := range dependents {
		parts = append(parts, dependent.Extension+" needs "+dependent.Needs)
	}
	return strings.Join(parts, ", and ")
}

// others returns the extensions whose requirements a provider must heed.
func others(provider *v1.ClusterExtension, all []*v1.ClusterExtension) []*v1.ClusterExtension {
	if ignoresRequirements(provider) {
		return nil
	}
	return sorted(slices.DeleteFunc(slices.Clone(all), func(ext *v1.ClusterExtension) bool {
		return ext.Name == provider.Name || len(ext.Status.Requires) == 0 || ignoresRequirements(ext)
	}))
}

// MayHaveDependents is a cheap test of whether BrokenByUpgrade could find any.
func MayHaveDependents(provider *v1.ClusterExtension, all []*v1.ClusterExtension) bool {
	return slices.ContainsFunc(others(provider, all), func(ext *v1.ClusterExtension) bool {
		return slices.ContainsFunc(ext.Status.Requires, func(r v1.Requirement) bool { return r.API != "" || r.Package == provider.PackageName() })
	})
}

// BrokenByUpgrade returns the dependents that the first step of a path would leave without what they have now.
// A dependent that waits to be upgraded itself lets the provider go to where its next release needs it.
func BrokenByUpgrade(provider *v1.ClusterExtension, installed Release, path []Release, all []*v1.ClusterExtension) (broken []Dependent) {
	for _, ext := range others(provider, all) {
		for _, requirement := range ext.Status.Requires {
			if installed.meets(requirement) && !path[0].meets(requirement) && !isMetElsewhere(requirement, provider, all) && !awaits(ext, requirement, path) {
				broken = append(broken, Dependent{ext.Name, describe(requirement)})
			}
		}
	}
	return slices.Compact(broken)
}

// awaits reports whether a dependent's next release no longer has a requirement, and waits for a later step of the path.
func awaits(ext *v1.ClusterExtension, current v1.Requirement, path []Release) bool {
	return !current.Next && slices.ContainsFunc(ext.Status.Requires, func(next v1.Requirement) bool {
		return next.Next && next.Missing && slices.ContainsFunc(path, func(step Release) bool { return step.meets(next) })
	})
}

// isMetElsewhere allows for a package that runs in several namespaces.
func isMetElsewhere(requirement v1.Requirement, provider *v1.ClusterExtension, all []*v1.ClusterExtension) bool {
	return slices.ContainsFunc(all, func(ext *v1.ClusterExtension) bool {
		return ext.Name != provider.Name && ext.DeletionTimestamp == nil && ext.Status.Install != nil &&
			Release{Package: ext.PackageName(), Version: ext.Status.Install.Bundle.Version}.meets(requirement)
	})
}

// BrokenByRemoval returns the dependents that must go before a provider does.
func BrokenByRemoval(provider *v1.ClusterExtension, installed Release, all []*v1.ClusterExtension) (broken []Dependent) {
	for _, ext := range others(provider, all) {
		// Of two that need each other and are both being removed, one must go first.
		if ext.DeletionTimestamp != nil && requires(provider, ext, all, map[string]bool{}) {
			continue
		}
		i := slices.IndexFunc(ext.Status.Requires, func(r v1.Requirement) bool {
			running := ext.Status.Install != nil || len(ext.Status.History) > 0
			return running && !r.Missing && installed.meets(r) && !isMetElsewhere(r, provider, all)
		})
		if i >= 0 {
			broken = append(broken, Dependent{ext.Name, describe(ext.Status.Requires[i])})
		}
	}
	return broken
}

// Mismatches warns of each package that a dependent requires, and that extensions run only at other versions. A rollback
// of the provider leads there, and so does an override.
func Mismatches(dependent *v1.ClusterExtension, requirements []v1.Requirement, all []*v1.ClusterExtension) (warnings []string) {
	for _, requirement := range requirements {
		if requirement.Package == "" || ignoresRequirements(dependent) || isMetElsewhere(requirement, dependent, all) {
			continue
		}
		for _, ext := range sorted(all) {
			if install := ext.Status.Install; install != nil && ext.PackageName() == requirement.Package && !Meets(install.Bundle.Version, requirement.Version) {
				warnings = append(warnings, fmt.Sprintf("the bundle requires %s, but the ClusterExtension %s runs %s", describe(requirement), ext.Name, install.Bundle.Version))
			}
		}
	}
	return warnings
}

// GoWith returns the extensions that olmx removes once a dependent has gone, those that they alone need included.
func GoWith(dependent string, all []*v1.ClusterExtension) []string {
	gone := []string{dependent}
	stays := func(name string) bool { return !slices.Contains(gone, name) }
	for {
		i := slices.IndexFunc(all, func(ext *v1.ClusterExtension) bool {
			return stays(ext.Name) && len(RequiredBy(ext)) > 0 && !slices.ContainsFunc(RequiredBy(ext), stays)
		})
		if i < 0 {
			return gone[1:]
		}
		gone = append(gone, all[i].Name)
	}
}

// requires reports whether ext needs target's package, directly or through others.
func requires(ext, target *v1.ClusterExtension, all []*v1.ClusterExtension, visited map[string]bool) bool {
	visited[ext.Name] = true
	return slices.ContainsFunc(all, func(other *v1.ClusterExtension) bool {
		direct := slices.ContainsFunc(ext.Status.Requires, func(r v1.Requirement) bool { return r.Package != "" && r.Package == other.PackageName() })
		return direct && (other.Name == target.Name || !visited[other.Name] && requires(other, target, all, visited))
	})
}

// RequiredBy returns the dependents that an extension which olmx has made is kept for.
func RequiredBy(ext *v1.ClusterExtension) []string {
	if !IsManaged(ext) {
		return nil
	}
	return strings.FieldsFunc(ext.Annotations[v1.AnnotationRequiredBy], func(r rune) bool { return r == ',' })
}

// IsManaged reports whether olmx has made an extension for another's sake.
func IsManaged(ext *v1.ClusterExtension) bool { return ext.Labels[v1.DependencyLabel] == "true" }
