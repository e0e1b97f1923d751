package choose

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/release"
	"olmx.dev/olmx/internal/render/config"
)

// olmx chooses the version of a dependency that it has generated. The choice lives in the move and in the ledger.

const (
	// creationDelay lets an admin's own extension arrive, when it is applied together with its dependent.
	creationDelay = 3 * time.Second
	// restoreDelay lets a dependency come back from a backup before it is made again from the ledger.
	restoreDelay = 30 * time.Second
)

// create adds a new dependency, and its steps.
func (d *draft) create(pkg string, dependent *member, requirement v1.Requirement) *Problem {
	taken, problem := d.named(pkg)
	switch {
	case problem != nil:
		return problem
	case taken != nil && taken.DeletionTimestamp != nil:
		return problemf(Unmet, "the ClusterExtension %s is being removed", pkg)
	case taken != nil || len(validation.IsDNS1123Label(strings.ReplaceAll(pkg, ".", "-"))) > 0:
		return problemf(Unmet, "the name %s is taken or too long for a ClusterExtension; install that package under another",
			pkg)
	}
	ext := generate(pkg, dependent.ClusterExtension)
	if dependent.isNew {
		// That one may never be created, and could then never give up its claim.
		setRequiredBy(ext, RequiredBy(dependent.ClusterExtension))
	}
	trace, problem := d.traceOf(pkg)
	if problem != nil {
		return problem
	}
	if trace != nil {
		ext.Spec.Namespace = trace.Namespace // Its history is found there.
	}
	history := d.ask(Need{Kind: NeedHistory, Extension: ext})
	provider := &member{ClusterExtension: ext, History: history.History, problem: history.Problem, isNew: true}
	if trace != nil {
		if problem := cmp.Or(provider.problem, provider.restore(trace)); problem != nil {
			return problem
		}
	}
	d.setDefaults(provider)
	d.added[pkg] = provider
	from, problem := d.runs(provider)
	switch {
	case problem != nil:
		return problem
	case from.meets(requirement):
		return d.advance(provider, from, dependent.Name)
	default:
		return d.raiseGenerated(provider, dependent, from, requirement)
	}
}

// traceOf returns what is left of an extension of a package that does not exist, or nil.
func (c *chooser) traceOf(pkg string) (*release.Trace, *Problem) {
	fact := c.ask(Need{Kind: NeedTraces})
	for _, trace := range fact.Traces {
		if trace.Bundle.Package != pkg {
			continue
		}
		if m, problem := c.named(trace.Extension); m == nil {
			// A dependent that was removed meanwhile could not take itself off the list.
			trace.Notes.RequiredBy = slices.DeleteFunc(slices.Clone(trace.Notes.RequiredBy), func(name string) bool {
				return !slices.ContainsFunc(fact.Traces, func(other release.Trace) bool { return other.Extension == name })
			})
			return &trace, problem
		}
	}
	return nil, fact.Problem
}

// restore gives a dependency the config that its operator runs with. Where that cannot be done
// exactly, it has to come back from the backup.
func (m *member) restore(trace *release.Trace) *Problem {
	onlyInBackup := func(what string) *Problem {
		return problemf(Unmet, "the dependency %s is missing, and only its backup has %s; olmx waits for it to come back",
			m.Name, what)
	}
	switch {
	case !trace.Notes.Generated || trace.Extension != m.Name:
		return problemf(Unmet, "%s is installed by the ClusterExtension %s, which is missing; olmx waits for it to come back",
			m.Name, trace.Extension)
	case trace.Notes.Edited:
		return onlyInBackup("what you had set on it")
	case trace.KnowsConfig:
		setConfig(m.ClusterExtension, trace.Config)
		inheritAsBefore(m.ClusterExtension, trace.Notes)
	case trace.Notes.ConfigHash != config.Hash(m.InlineConfig()):
		return onlyInBackup("the config that it runs with")
	}
	// Another spec would count as a request to try again, and the same one would bring back a config that has failed.
	if len(m.failures()) < len(trace.Notes.Failures) || m.configWasTakenBack() {
		return onlyInBackup("the spec under which its upgrade failed")
	}
	return nil
}

// raiseGenerated adds the steps to the best version of a dependency that meets a requirement.
func (d *draft) raiseGenerated(provider, dependent *member, from *Release, requirement v1.Requirement) *Problem {
	pkg := provider.PackageName()
	if d.isPicked(provider) {
		d.learn(pkg, requirement)
	}
	required := append([]v1.Requirement{requirement}, d.learned[pkg]...)
	// It stays within what the others need, if it can. If it cannot, they may follow.
	others, problem := d.dependentsOf(provider, from)
	if problem != nil {
		return problem
	}
	preferred := d.foreseen(pkg)
	for _, other := range others {
		if other.name != dependent.Name {
			preferred = append(preferred, other.Requirement)
		}
	}
	version, problem := d.pick(provider, bundleOf(from), slices.Concat(required, preferred))
	if version == "" && problem == nil {
		version, problem = d.pick(provider, bundleOf(from), required)
	}
	if problem != nil {
		return problem
	}
	if written := provider.Spec.Source.Catalog.Version; version == "" && written != "" {
		return problemf(Unmet, "%s has spec.source.catalog.version %q, and no such version that it can reach fits %s",
			provider.Name, written, dependencies.DescribeAll(required))
	}
	if version == "" {
		return problemf(Unmet, "no version of %s that the selected catalogs offer, and that it can reach, fits %s",
			pkg, dependencies.DescribeAll(required))
	}
	pinned := unbound(provider)
	pinned.Spec.Source.Catalog.Version = version
	first, problem := d.wanted(pinned, bundleOf(from))
	if problem != nil {
		return problem.of(provider.Name)
	}
	if provider.isNew {
		next, problem := d.release(provider, first.Candidate)
		if problem != nil {
			return problem.of(provider.Name)
		}
		if next.OwnNamespaceOnly {
			watchOwnNamespace(provider.ClusterExtension)
		}
	}
	path := append([]release.Candidate{first.Candidate}, d.onward(pinned, first.Bundle)...)
	_, problem = d.advanceAlong(provider, path, dependent.Name, func(*Release) bool { return false })
	if reached := d.releases[provider.Name]; problem == nil && !reached.meets(requirement) {
		return problemf(Unmet, "%s is not what the catalog says: it lacks %s",
			path[len(path)-1].Name, dependencies.DescribeRequirement(requirement))
	}
	return problem
}

func bundleOf(r *Release) *release.Bundle {
	if r == nil {
		return nil
	}
	return &r.Bundle
}

// foreseen returns what the catalogs say that extensions which are not installed yet will require of a package,
// directly or through others. No edge leads down from a version that was picked too high.
func (d *draft) foreseen(pkg string) (requirements []v1.Requirement) {
	all, _ := d.extensions() // It has been asked before.
	var queue []catalog.Request
	for _, ext := range all {
		if ext.Status.Install == nil && ext.DeletionTimestamp == nil && ext.Spec.Source.Catalog != nil &&
			ext.Spec.InstallsDependencies() && !isGenerated(ext) {
			if request, err := Request(ext, nil); err == nil {
				queue = append(queue, request)
			}
		}
	}
	visited := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		found, err := d.Catalogs.Resolve(queue[0])
		if err != nil {
			continue
		}
		for _, required := range found.RequiredPackages {
			if required.Name == pkg {
				requirements = append(requirements, v1.Requirement{Package: pkg, Version: required.Range})
			} else if !visited[required.Name] {
				visited[required.Name] = true
				queue = append(queue, d.likelyRequest(queue[0].Selector, v1.Requirement{
					Package: required.Name, Version: required.Range,
				}))
			}
		}
	}
	return requirements
}

// likelyRequest asks for the version that pick would give a new dependency with one requirement. What a release that is
// never installed requires must not count.
func (d *draft) likelyRequest(selector labels.Selector, requirement v1.Requirement) catalog.Request {
	request := catalog.Request{Package: requirement.Package, Selector: selector}
	for _, source := range d.Catalogs.Having(selector, request.Package) {
		p := source.Package(request.Package)
		fitting := slices.DeleteFunc(slices.Clone(p.Bundles), func(b *catalog.Bundle) bool {
			return !offerOf(p.Name, b).Meets(requirement)
		})
		if len(fitting) > 0 {
			best := slices.MinFunc(fitting, func(a, b *catalog.Bundle) int { return preference(p, a) - preference(p, b) })
			request.Version, _, _ = strings.Cut(best.Version, "+")
			break
		}
	}
	return request
}

// versionForDependents returns the range that a dependency follows by itself: as far as all of its dependents allow.
func (c *chooser) versionForDependents(m *member, from *release.Bundle) (string, *Problem) {
	if from == nil {
		return "", waiting("its dependent chooses its version: %s", m.Annotations[v1.AnnotationRequiredBy])
	}
	installed, problem := c.installedRelease(m)
	if problem != nil {
		return "", problem
	}
	dependences, problem := c.newDraft().dependentsOf(m, installed)
	if problem != nil {
		return "", problem
	}
	var required []v1.Requirement
	for _, dep := range dependences {
		required = append(required, dep.Requirement)
	}
	version, problem := c.pick(m, from, required)
	if written := m.Spec.Source.Catalog.Version; version == "" && written != "" {
		return written, problem
	}
	if version == "" {
		version, _, _ = strings.Cut(from.Version, "+")
	}
	return version, problem
}

// pick returns the best version of a dependency that its spec allows, that meets all requirements and that it can
// reach, or "". As with OLMv0, the default channel comes first.
func (c *chooser) pick(m *member, from *release.Bundle, requirements []v1.Requirement) (string, *Problem) {
	request, err := Request(m.ClusterExtension, from)
	if err != nil {
		return "", &Problem{Unavailable, err}
	}
	if !c.Catalogs.IsLoaded(request.Selector) {
		return "", problemf(Loading, "waiting for the catalogs to load: %w", catalog.ErrLoading)
	}
	for _, source := range c.Catalogs.Having(request.Selector, request.Package) {
		p := source.Package(request.Package)
		fitting := slices.DeleteFunc(slices.Clone(p.Bundles), func(b *catalog.Bundle) bool {
			lacks := func(r v1.Requirement) bool { return !offerOf(p.Name, b).Meets(r) }
			return !m.allows(release.Bundle{Package: p.Name, Version: b.Version}) || slices.ContainsFunc(requirements, lacks)
		})
		slices.SortStableFunc(fitting, func(a, b *catalog.Bundle) int { return preference(p, a) - preference(p, b) })
		for _, b := range fitting {
			request.Version, _, _ = strings.Cut(b.Version, "+")
			if _, err := c.Catalogs.Resolve(request); err == nil {
				return request.Version, nil
			}
		}
	}
	return "", nil
}

// preference is lowest for the bundles that are picked first.
func preference(p *catalog.Package, b *catalog.Bundle) int {
	switch {
	case b.Deprecation != "":
		return 2
	case !slices.Contains(p.ChannelsOf(b), p.DefaultChannel):
		return 1
	default:
		return 0
	}
}

func selectorOf(ext *v1.ClusterExtension) labels.Selector {
	filter := ext.Spec.Source.Catalog
	if filter == nil || filter.Selector == nil {
		return labels.Everything()
	}
	selector, err := metav1.LabelSelectorAsSelector(filter.Selector)
	if err != nil {
		return labels.Nothing() // Its own status says why.
	}
	return selector
}
