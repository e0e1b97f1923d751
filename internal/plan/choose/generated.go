package choose

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/plan/dependencies"
	"olmx.dev/olmx/internal/plan/live"
)

func isGenerated(ext *v1.ClusterExtension) bool {
	return ext.Labels[v1.DependencyLabel] == "true" && ext.Spec.Source.Catalog != nil
}

// RequiredBy returns the dependents that a generated extension is kept for.
func RequiredBy(ext *v1.ClusterExtension) []string {
	if !isGenerated(ext) {
		return nil
	}
	return strings.FieldsFunc(ext.Annotations[v1.AnnotationRequiredBy], func(r rune) bool { return r == ',' })
}

func setRequiredBy(ext *v1.ClusterExtension, names []string) {
	metav1.SetMetaDataAnnotation(&ext.ObjectMeta, v1.AnnotationRequiredBy, strings.Join(names, ","))
}

// generate returns the extension that provides a package for a dependent.
func generate(pkg string, dependent *v1.ClusterExtension) *v1.ClusterExtension {
	ext := &v1.ClusterExtension{
		TypeMeta:   metav1.TypeMeta{APIVersion: dependent.APIVersion, Kind: dependent.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: pkg, Labels: map[string]string{v1.DependencyLabel: "true"}},
		Spec: v1.ClusterExtensionSpec{
			Namespace: dependent.Spec.Namespace, DeletionPolicy: v1.DeletionPolicyKeepData,
			Install: &v1.ClusterExtensionInstallConfig{Dependencies: v1.DependenciesInstall},
			Source: v1.SourceConfig{SourceType: v1.SourceTypeCatalog, Catalog: &v1.CatalogFilter{
				PackageName: pkg, UpgradeConstraintPolicy: v1.UpgradeConstraintPolicyCatalogProvided,
			}},
		},
	}
	setRequiredBy(ext, []string{dependent.Name})
	inherit(ext, inheritanceOf(dependent))
	return ext
}

// handOver makes a generated extension the admin's own.
func handOver(ext *v1.ClusterExtension) {
	delete(ext.Labels, v1.DependencyLabel)
	delete(ext.Annotations, v1.AnnotationRequiredBy)
}

// maintainGenerated brings a generated subject up to date with its dependents. It reports false if that is to
// delete it.
func (c *chooser) maintainGenerated() (stays bool) {
	before := c.self.ClusterExtension
	if !isGenerated(before) {
		return true
	}
	after := before.DeepCopy()
	if isDeclared(before) {
		handOver(after)
		delete(after.Annotations, v1.AnnotationInherited)
	} else if needed, known := c.updateFromDependents(after); known && !needed {
		if before.Spec.DeletionPolicy != v1.DeletionPolicyDelete {
			c.decision.Edits = append(c.decision.Edits, Edit{Before: before})
			return false
		}
		after.Spec.DeletionPolicy = v1.DeletionPolicyKeepData // Nobody has asked for this deletion, so the data stays.
	}
	if !equality.Semantic.DeepEqual(before, after) {
		c.decision.Edits = append(c.decision.Edits, Edit{before, after})
		c.self.ClusterExtension = after
		c.decision.Notes = c.self.notes()
	}
	return true
}

// isDeclared reports whether someone has applied a manifest of their own for a generated extension. Such a manifest
// names the package and lacks the label, where one from a backup has both.
func isDeclared(ext *v1.ClusterExtension) bool {
	if applied := gjson.Parse(ext.Annotations[corev1.LastAppliedConfigAnnotation]); applied.Get("spec.source").Exists() {
		return !applied.Get("metadata.labels").Map()[v1.DependencyLabel].Exists()
	}
	return slices.ContainsFunc(ext.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.FieldsV1 == nil || entry.Operation != metav1.ManagedFieldsOperationApply {
			return false
		}
		fields := live.Fields(entry.FieldsV1.GetRawString())
		return fields.Has("spec", "source", "catalog", "packageName") && !fields.Has("metadata", "labels", v1.DependencyLabel)
	})
}

// updateFromDependents lists the subject's dependents on ext, and gives it what it inherits from the first.
func (c *chooser) updateFromDependents(ext *v1.ClusterExtension) (needed, known bool) {
	names, problem := c.dependentNames()
	if problem != nil {
		return false, false
	}
	if _, hasRecord := ext.Annotations[v1.AnnotationInherited]; !hasRecord && len(RequiredBy(ext)) > 0 {
		// Without the record, these are the pin and the policy that olmx once wrote itself.
		inherit(ext, inheritance{Selector: ext.Spec.Source.Catalog.Selector})
		ext.Spec.Source.Catalog.Version, ext.Spec.Upgrade = "", nil
	}
	if before := RequiredBy(ext); len(before) > 0 && !slices.Contains(names, before[0]) {
		c.putLikeFirst(names, inheritedBy(ext))
	}
	setRequiredBy(ext, names)
	if len(names) > 0 {
		first, _ := c.named(names[0])
		if first != nil && first.Spec.InstallsDependencies() && first.DeletionTimestamp == nil {
			inherit(ext, inheritanceOf(first.ClusterExtension))
		}
	}
	move := c.moveOf(ext.Name)
	movesForAnother := move != nil && move.Leader != ext.Name
	needed = movesForAnother || c.isNeeded(names, map[string]bool{ext.Name: true})
	return needed && !c.makesWay(), true
}

// putLikeFirst chooses the successor of a first dependent. One that passes on the same config restarts no pod.
func (c *chooser) putLikeFirst(names []string, inherited inheritance) {
	for i, name := range names {
		dependent, _ := c.named(name)
		if dependent != nil && sameConfig(inheritanceOf(dependent.ClusterExtension).Config, inherited.Config) {
			names[0], names[i] = names[i], names[0]
			return
		}
	}
}

// dependentNames drops a dependent only on evidence. One that is missing may be about to come back from a backup, and
// one that is removed takes itself off the list.
func (c *chooser) dependentNames() (names []string, _ *Problem) {
	running := c.self.running()
	if running == nil {
		return c.withoutFinished(RequiredBy(c.self.ClusterExtension), nil)
	}
	offered := &Release{}
	offered.Bundle = *running
	if running.Digest != "" {
		var problem *Problem
		offered, problem = c.release(c.self, offered.Candidate)
		if problem != nil {
			return nil, problem
		}
	}
	names, problem := c.withoutFinished(RequiredBy(c.self.ClusterExtension), offered)
	if problem != nil {
		return nil, problem
	}
	dependences, problem := c.newDraft().dependentsOf(c.self, offered)
	for _, dep := range dependences {
		isLeaving := dep.dependent != nil && dep.dependent.DeletionTimestamp != nil
		if !isLeaving && !slices.Contains(names, dep.name) {
			names = append(names, dep.name)
		}
	}
	return names, problem
}

// withoutFinished leaves out the dependents whose healthy release needs nothing of the subject.
func (c *chooser) withoutFinished(names []string, offered *Release) (kept []string, _ *Problem) {
	concerns := c.concerning(c.self, offered)
	for _, name := range names {
		dependent, problem := c.named(name)
		if problem != nil {
			return nil, problem
		}
		settled := dependent != nil && dependent.History.Head != nil && dependent.History.Head.WasHealthy() &&
			c.moveOf(name) == nil
		if !settled || slices.ContainsFunc(dependent.History.InstalledRequires, concerns) {
			kept = append(kept, name)
		}
	}
	return kept, nil
}

// concerning returns the test of whether a requirement is a reason to keep a generated provider.
func (c *chooser) concerning(provider *member, offered *Release) func(v1.Requirement) bool {
	pkg := provider.PackageName()
	return func(r v1.Requirement) bool {
		return r.Package == pkg || r.Constraint != "" && (offered.meets(r) || !c.Catalogs.Has(pkg)) ||
			r.API != "" && (offered.meets(r) || slices.Contains(c.Catalogs.Providers(dependencies.ParseAPI(r.API)), pkg))
	}
}

// isNeeded reports whether the names lead to an extension that is there for its own sake. A cycle alone keeps nothing.
func (c *chooser) isNeeded(names []string, visited map[string]bool) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		if visited[name] {
			return false
		}
		visited[name] = true
		dependent, _ := c.named(name)
		// One that is on its way out still needs it until it has gone.
		return dependent == nil || !isGenerated(dependent.ClusterExtension) || dependent.DeletionTimestamp != nil ||
			c.isNeeded(RequiredBy(dependent.ClusterExtension), visited)
	})
}

// yieldPeriod is how long after its install a generated extension makes way for an admin's own. After that it holds
// production data, and the newcomer is told of the conflict.
const yieldPeriod = 10 * time.Minute

// makesWay reports whether a generated subject is new, and an admin's extension waits to install its package at a
// release that suits its dependents.
func (c *chooser) makesWay() bool {
	head := c.self.History.Head
	isRecent := head == nil && c.self.History.Installed == nil ||
		head != nil && head.Previous == nil && c.Now.Sub(head.Created) < yieldPeriod
	if !isRecent || !isGenerated(c.self.ClusterExtension) {
		return false
	}
	d := c.newDraft()
	others, _ := d.membersOf(c.self.PackageName(), c.self)
	if len(others) == 0 || isGenerated(others[0].ClusterExtension) || others[0].IsPaused() || others[0].running() != nil {
		return false
	}
	wanted, problem := c.wanted(others[0], nil)
	if problem != nil {
		return false
	}
	offered, problem := c.release(others[0], wanted.Candidate)
	if problem != nil {
		return false
	}
	installed, _ := c.installedRelease(c.self)
	dependences, problem := d.dependentsOf(c.self, installed)
	return problem == nil && !slices.ContainsFunc(dependences, func(dep dependence) bool {
		return !offered.meets(dep.Requirement)
	})
}

// waitForReplaced returns the wait for a generated extension that will make way for the subject, or nil. Until that has
// gone it owns the objects, which blocks the subject only for a moment.
func (c *chooser) waitForReplaced(pkg string) *Problem {
	if c.self.running() != nil {
		return nil
	}
	others, _ := c.newDraft().membersOf(pkg, c.self)
	if len(others) != 1 || others[0].IsPaused() {
		return nil
	}
	other := *c
	other.self = others[0]
	makesWay := other.makesWay()
	c.decision.Needs = other.decision.Needs
	if !makesWay {
		return nil
	}
	return waiting("olmx first removes the dependency %s, which it has just installed, and keeps its data",
		other.self.Name)
}

func toJSON(value any) []byte {
	data, _ := json.Marshal(value) // They are API types and decoded JSON.
	return data
}
