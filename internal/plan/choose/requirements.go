package choose

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/semrange"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
)

// ErrUnmet marks a requirement that the cluster does not meet.
var ErrUnmet = errors.New("unmet requirement")

// UnmetError names the requirements that hold a release back.
type UnmetError struct {
	// APIs are those of them that the cluster may start to serve.
	APIs []schema.GroupVersionKind
	// Requires has all that the release needs, and marks what is missing.
	Requires []v1.Requirement

	lacking, reasons []string
}

func (e *UnmetError) Error() string {
	lines := []string{"the bundle requires " + strings.Join(e.lacking, ";\nand ")}
	lines = append(lines, slices.Compact(e.reasons)...)
	return strings.Join(append(lines, UnmetRemedy), "\n")
}

// Reasons say why olmx does not install what is missing.
func (e *UnmetError) Reasons() []string { return slices.Compact(slices.Clone(e.reasons)) }

// Is matches ErrUnmet.
func (e *UnmetError) Is(target error) bool { return target == ErrUnmet }

// UnmetRemedy ends the message of a requirement that is not met.
const UnmetRemedy = `olmx goes on once that is met, or with the annotation olmx.dev/ignore-requirements: "true"`

func (r *Release) offer() dependencies.Release {
	return dependencies.Release{Package: r.Package, Version: r.Version, APIs: r.servedAPIs(), Properties: r.properties}
}

func (r *Release) meets(requirement v1.Requirement) bool {
	switch {
	case r == nil:
		return false
	case requirement.API == "" && requirement.Constraint == "":
		return dependencies.Release{Package: r.Package, Version: r.Version}.Meets(requirement) // This needs no CRD.
	default:
		return r.offer().Meets(requirement)
	}
}

// provideAll adds the steps that a release's requirements call for. It names all that stay unmet at once.
func (d *draft) provideAll(m *member, next *Release) *Problem {
	if d.ignoresRequirements(m) {
		return nil
	}
	unmet := &UnmetError{}
	for _, requirement := range next.Requires {
		problem := d.provide(m, next, requirement)
		if problem != nil && problem.Kind != Unmet {
			return problem
		}
		if problem != nil {
			unmet.lacking = append(unmet.lacking, d.describeLacking(requirement))
			if reason := problem.Error(); reason != "" {
				unmet.reasons = append(unmet.reasons, reason)
			}
			if requirement.API != "" {
				unmet.APIs = append(unmet.APIs, dependencies.ParseAPI(requirement.API))
			}
		}
		requirement.Next, requirement.Missing = true, problem != nil
		unmet.Requires = append(unmet.Requires, requirement)
	}
	if len(unmet.lacking) > 0 {
		return &Problem{Unmet, unmet}
	}
	return nil
}

// notProvided is the problem of a requirement that the admin has to meet.
var notProvided = problemf(Unmet, "")

// provide adds the steps after which a requirement is met, if any are needed.
func (d *draft) provide(m *member, next *Release, requirement v1.Requirement) *Problem {
	if semrange.Check(requirement.Version) != nil {
		return notProvided
	}
	met, by, problem := d.isMet(m, requirement)
	switch {
	case problem != nil:
		return problem
	case met && by != nil && d.releases[by.Name] == nil && by.isUpgrading():
		return problemf(Unmet, "%s is being upgraded to %s, which is not healthy yet", by.Name, by.running().Version)
	case met:
		return nil
	}
	pkg, problem := d.packageFor(m, next, requirement)
	if problem != nil {
		return problem
	}
	providers, problem := d.membersOf(pkg, m)
	switch {
	case problem != nil:
		return problem
	case len(providers) > 0:
		return d.raise(providers[0], m, requirement)
	case m.Spec.InstallsDependencies():
		return d.create(pkg, m, requirement)
	default:
		return notProvided
	}
}

// isMet reports whether a dependent's requirement is met by now, and by which member, if it is one.
func (d *draft) isMet(dependent *member, requirement v1.Requirement) (met bool, by *member, _ *Problem) {
	if requirement.Constraint != "" {
		return d.isConstraintMet(dependent, requirement)
	}
	if requirement.API != "" {
		return d.isServed(requirement)
	}
	providers, problem := d.membersOf(requirement.Package, dependent)
	for _, provider := range providers {
		runs, problem := d.runs(provider)
		if problem != nil || runs.meets(requirement) {
			return problem == nil, provider, problem
		}
	}
	if problem != nil {
		return false, nil, problem
	}
	fact := d.ask(Need{Kind: NeedForeign, Package: requirement.Package})
	inRange := func(version string) bool { return semrange.Contains(requirement.Version, version) }
	return slices.ContainsFunc(fact.ForeignVersions, inRange), nil, fact.Problem
}

// isServed is isMet for an API. It is met when the cluster serves it, whoever installed it. An extension's CRD is
// served before its operator runs, so there it is the healthy release that counts.
func (d *draft) isServed(requirement v1.Requirement) (met bool, by *member, _ *Problem) {
	for name, changed := range d.releases {
		if changed.meets(requirement) {
			m, problem := d.lookUp(name)
			return true, m, problem
		}
	}
	fact := d.ask(Need{Kind: NeedAPI, API: dependencies.ParseAPI(requirement.API)})
	if !fact.API.Served || fact.API.Owner == "" {
		return fact.API.Served, nil, fact.Problem
	}
	owner, problem := d.named(fact.API.Owner)
	if owner == nil || problem != nil {
		return problem == nil, nil, problem
	}
	before, problem := d.installedRelease(owner)
	switch {
	case problem != nil, before == nil, owner.DeletionTimestamp != nil:
		return false, nil, problem
	case d.releases[owner.Name] != nil:
		return !before.meets(requirement), nil, nil // The step takes it away, unless it was no part of the release.
	default:
		return true, owner, nil
	}
}

// lookUp is named for a draft, which may have created members.
func (d *draft) lookUp(name string) (*member, *Problem) {
	if added := d.added[name]; added != nil {
		return added, nil
	}
	return d.named(name)
}

// membersOf returns the members that are to run a package, apart from one. An admin's own come first.
func (d *draft) membersOf(pkg string, except *member) (members []*member, _ *Problem) {
	all, problem := d.extensions()
	for _, ext := range all {
		if ext.Name == except.Name || ext.DeletionTimestamp != nil {
			continue
		}
		name, problem := d.packageOf(ext)
		if problem != nil {
			return nil, problem
		}
		if name == pkg {
			members = append(members, d.memberOf(ext))
		}
	}
	if added := d.added[pkg]; added != nil && added != except {
		members = append(members, added)
	}
	own := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return isGenerated(m.ClusterExtension) })
	generated := slices.DeleteFunc(members, func(m *member) bool { return !isGenerated(m.ClusterExtension) })
	return append(own, generated...), problem
}

// packageOf looks into the image of an extension that has not been installed yet. It returns "" if that fails.
func (c *chooser) packageOf(ext *v1.ClusterExtension) (string, *Problem) {
	if pkg := ext.PackageName(); pkg != "" {
		return pkg, nil
	}
	m := c.memberOf(ext)
	if running := m.running(); running != nil && running.Package != "" {
		return running.Package, nil
	}
	found, problem := c.release(m, release.Candidate{Bundle: wantedImage(m)})
	switch {
	case problem.isMomentary():
		return "", problem
	case problem != nil:
		return "", nil
	default:
		return found.Package, nil
	}
}

// packageFor returns the package that should meet a requirement. Of several that offer an API, olmx takes none.
func (d *draft) packageFor(m *member, next *Release, requirement v1.Requirement) (string, *Problem) {
	if requirement.Constraint != "" {
		return d.packageForConstraint(m, next, requirement)
	}
	if requirement.API == "" {
		return requirement.Package, nil
	}
	offering := slices.DeleteFunc(d.Catalogs.Providers(dependencies.ParseAPI(requirement.API)), func(pkg string) bool {
		return pkg == next.Package || len(d.Catalogs.Having(selectorOf(m.ClusterExtension), pkg)) == 0
	})
	// One that is wanted anyway settles the matter.
	for _, pkg := range offering {
		members, problem := d.membersOf(pkg, m)
		named := slices.ContainsFunc(next.Requires, func(other v1.Requirement) bool { return other.Package == pkg })
		if len(members) > 0 || named || problem != nil {
			return pkg, problem
		}
	}
	switch described := dependencies.DescribeRequirement(requirement); {
	case !m.Spec.InstallsDependencies():
		return "", notProvided
	case len(offering) == 1:
		return offering[0], nil
	case len(offering) == 0:
		return "", problemf(Unmet, "no selected catalog offers %s", described)
	default:
		return "", problemf(Unmet, "several packages offer %s; install the one that you want: %s",
			described, strings.Join(offering, ", "))
	}
}

// raise adds the steps that take a provider to a release which meets a requirement.
func (d *draft) raise(provider, dependent *member, requirement v1.Requirement) *Problem {
	from, problem := d.runs(provider)
	if problem != nil {
		return problem
	}
	if coming := d.advancing[provider.Name]; coming != nil {
		if from != nil && coming.meets(requirement) {
			return nil // The two go up together.
		}
		return problemf(Unmet, "%s and %s need each other; the annotation %s on one of them lets it go first",
			provider.Name, dependent.Name, v1.AnnotationIgnoreRequirements)
	}
	if provider.IsPaused() {
		return problemf(Unmet, "the ClusterExtension %s is paused", provider.Name)
	}
	if isGenerated(provider.ClusterExtension) {
		return d.raiseGenerated(provider, dependent, from, requirement)
	}
	// An admin's extension installs itself, and goes only where its own spec leads.
	if from != nil && dependent.History.Installed != nil {
		path := d.pathOf(provider, from)
		reached, problem := d.advanceAlong(provider, path, dependent.Name, func(next *Release) bool {
			return next.meets(requirement)
		})
		if reached || problem != nil {
			return problem
		}
	}
	if !dependent.Spec.InstallsDependencies() {
		return notProvided
	}
	return problemf(Unmet, "%s is the ClusterExtension %s's to provide, which olmx has not made and does not change",
		provider.PackageName(), provider.Name)
}

// pathOf returns the bundles that a member's own spec leads through.
func (d *draft) pathOf(m *member, from *Release) []release.Candidate {
	if m.Spec.Source.Image != nil {
		return []release.Candidate{{Bundle: wantedImage(m)}}
	}
	if m.Spec.Source.Helm != nil {
		if wanted, problem := d.wantedChart(m); problem == nil {
			return []release.Candidate{wanted}
		}
	}
	return d.onward(m, from.Bundle)
}

// describeLacking names a requirement, with what the cluster or the catalogs have in its place.
func (d *draft) describeLacking(requirement v1.Requirement) string {
	if requirement.Constraint != "" {
		return dependencies.DescribeRequirement(requirement)
	}
	if requirement.API != "" {
		line := dependencies.DescribeRequirement(requirement)
		if offering := d.Catalogs.Providers(dependencies.ParseAPI(requirement.API)); len(offering) > 0 {
			line += " (in the catalogs: " + strings.Join(offering, ", ") + ")"
		}
		return line
	}
	if err := semrange.Check(requirement.Version); err != nil {
		return fmt.Sprintf("the package %s, but %v", requirement.Package, err)
	}
	line := "the package " + dependencies.DescribeRequirement(requirement)
	versions := slices.Clone(d.ask(Need{Kind: NeedForeign, Package: requirement.Package}).ForeignVersions)
	providers, _ := d.membersOf(requirement.Package, d.self) // It has been asked before.
	for _, provider := range providers {
		if installed := provider.History.Installed; installed != nil {
			versions = append(versions, installed.Version)
		}
	}
	switch {
	case len(versions) > 0:
		return line + " (installed: " + strings.Join(versions, ", ") + ")"
	case d.Catalogs.Has(requirement.Package):
		return line + " (in the catalogs: " + requirement.Package + ")"
	default:
		return line
	}
}
