package plan

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/plan/certs"
	"olmx.dev/olmx/internal/plan/live"
	"olmx.dev/olmx/internal/plan/openshift"
)

// Snapshot is all that a plan knows of the cluster. It holds metadata, and whole objects only where a decision needs
// them: otherwise a restart would read everything that olmx has installed.
type Snapshot struct {
	Identity manifest.Identity
	// APIs has those of the needed kinds that the cluster serves, and says whether each is namespaced.
	APIs    map[schema.GroupVersionKind]bool
	Objects map[manifest.ID]*live.Object
	// Verified has the objects whose values olmx has written or compared since they last changed.
	Verified map[manifest.ID]bool
	// Claimed has the disputed objects that the extension in their labels has a claim to.
	Claimed map[manifest.ID]bool
	// Serving has the Services of the install namespace that have a pod behind them. It is nil unless they were read.
	Serving map[string]bool
	// Migrated says that olmx's own namespace has the backup of this extension's migration.
	Migrated bool
	// HelmReleases are those of Reads.HelmReleases that Helm has a record of.
	HelmReleases []HelmRelease
	// Resources are by the name of their CRD, and Dependents by the UID of their workload or ControllerRevision.
	Resources  map[string]Resources
	Dependents map[types.UID][]manifest.Ref

	HashKey   []byte
	Authority *certs.Authority

	ServerVersion string
	OpenShift     openshift.Cluster
	Nodes         int32
}

// Resources sums up the resources of a CRD.
type Resources struct {
	// Exist says that deleting the CRD could delete data. When that cannot be known, it could.
	Exist bool
	// Err says why they cannot be listed.
	Err error
	// Finalizing lists those that are being deleted and have finalizers, and Undeleted says that others exist.
	// Both are read only for a removal.
	Finalizing []Finalizing
	Undeleted  bool
}

// Finalizing is a resource whose deletion waits.
type Finalizing struct {
	manifest.Ref
	Finalizers []string
}

// Get returns nil for an object that does not exist, or was not needed.
func (s *Snapshot) Get(ref manifest.Ref) *live.Object { return s.Objects[s.scoped(ref).ID()] }

// All returns the objects in a stable order.
func (s *Snapshot) All() []*live.Object {
	return slices.SortedFunc(maps.Values(s.Objects), func(a, b *live.Object) int { return a.Compare(b.Ref) })
}

// Put stores what was read for ref, which may be nil.
func (s *Snapshot) Put(ref manifest.Ref, obj *live.Object) {
	delete(s.Objects, s.scoped(ref).ID())
	if obj != nil {
		s.Objects[obj.ID()] = obj
	}
}

// scoped drops the namespace that render gives to a kind whose scope only the cluster knows.
func (s *Snapshot) scoped(ref manifest.Ref) manifest.Ref {
	if namespaced, served := s.APIs[ref.GroupVersionKind()]; served && !namespaced {
		ref.Namespace = ""
	}
	return ref
}

// Reads lists what must be read into a Snapshot.
type Reads struct {
	// Metadata may come from a watch. Objects are read whole, from the server itself.
	Metadata, Objects []manifest.Ref
	// Stale objects are read whole too, in whichever version of their API is served by now.
	Stale []manifest.Ref
	// Resources names CRDs among Objects and Stale. Finalizers asks for all of their resources to be looked at.
	Resources  []manifest.Ref
	Finalizers bool
	// Disputed objects have another extension's labels.
	Disputed   []*live.Object
	Dependents []*live.Object
	// PodsOf asks for the pods without a controller that were made from ControllerRevisions.
	PodsOf       []*live.Object
	HelmReleases []types.NamespacedName
	// ExtensionCRD asks for the definition of ClusterExtension, whose deletion means that olmx is being removed.
	ExtensionCRD bool
	// Keys asks for the hash key, and Authority for the extension's CAs.
	Keys, Authority bool
	// Webhooks asks for the extension's webhook configurations, under whatever names a migration has handed them over.
	Webhooks bool
	// Endpoints asks for Snapshot.Serving, and Migration for Snapshot.Migrated.
	Endpoints, Migration            bool
	Nodes, ServerVersion, OpenShift bool
}

// Needs returns what to read first.
func Needs(d *Desired) Reads {
	rev := d.Revision
	reads := Reads{
		Keys: d.Direction != Remove, Authority: len(rev.Certificates) > 0, ServerVersion: d.MinKubeVersion != "",
	}
	// What may be deleted is never judged from a cache.
	reads.Stale, reads.Finalizers = d.stale(), d.Direction == Remove
	reads.Resources = filter(reads.Stale, func(ref manifest.Ref) bool { return ref.Is(manifest.CRD) })
	reads.Metadata = append(d.refs(), manifest.NamespaceRef(d.Revision.Namespace))
	reads.ExtensionCRD = d.Direction == Remove
	reads.OpenShift = rev.MaxOpenShiftVersion != ""
	return reads
}

// Details returns what else to read, given the first answers. While all is in sync that is next to nothing.
func Details(d *Desired, seen *Snapshot, now time.Time) (reads Reads, _ error) {
	p, err := newPlanner(d, seen, now)
	if err != nil {
		return reads, err
	}
	reads.Objects = slices.Concat(p.Referenced, d.LabelledNamespace())
	reads.Webhooks = p.Authority != nil && p.Authority.Changed || len(p.managed) > 0 && d.Direction != Repair
	reads.HelmReleases = p.helmReleasesNamed()
	for _, obj := range p.objects {
		current := seen.Get(obj.Ref)
		mayKeepTemplate := d.History.Head == nil && current != nil && obj.Is(manifest.Deployment)
		reads.Migration = reads.Migration || mayKeepTemplate
		reads.Nodes = reads.Nodes || obj.Is(manifest.DaemonSet) && len(p.localServices(obj)) > 0
		switch {
		case current == nil && obj.Is(manifest.OperatorCondition):
			reads.Objects = append(reads.Objects, operatorConditionCRD, manifest.NamespaceRef(obj.Namespace))
		case current == nil && obj.Namespace != "" && obj.Namespace != d.Revision.Namespace:
			reads.Metadata = union(reads.Metadata, []manifest.Ref{manifest.NamespaceRef(obj.Namespace)})
		case current == nil:
		case mayKeepTemplate, current.Deleting, obj.Is(manifest.OperatorCondition), p.callsManaged(obj),
			!p.isUpToDate(obj, current),
			obj.IsWorkload() && (len(p.Referenced) > 0 || reads.Webhooks): // Its annotations are not known yet.
			reads.Objects = append(reads.Objects, obj.Ref, olmv0Owner(current))
			if obj.Is(manifest.CRD) {
				reads.Resources = append(reads.Resources, obj.Ref)
				reads.Finalizers = reads.Finalizers || current.Deleting
			}
			if selectorChanged(obj, current) {
				reads.Dependents = append(reads.Dependents, current)
			}
		}
	}
	if terminating := p.terminatingNamespace(); terminating != nil {
		reads.Objects = append(reads.Objects, terminating.Ref)
	}
	reads.PodsOf = filter(p.owned(d.stale()), isOrphanedRevision)
	reads.Disputed = filter(seen.All(), p.isDisputed)
	p.needCallers(&reads)
	p.needChartObjects(&reads)
	reads.Objects = filter(union(nil, reads.Objects), func(ref manifest.Ref) bool {
		current := seen.Get(ref)
		return ref.Name != "" && (current == nil || current.JSON == nil)
	})
	return reads, nil
}

// needCallers asks for what tells whether the API server calls pods that are not there.
func (p *planner) needCallers(reads *Reads) {
	down, terminating := p.mayBeDown(), p.terminatingNamespace() != nil
	head := p.History.Head
	// After a rollout that did not end, the pods may be of any release.
	unsure := (head == nil || !head.WasHealthy()) && slices.ContainsFunc(reads.Objects, manifest.Ref.IsWorkload)
	for _, current := range p.owned(p.History.Inventory) {
		obj, _ := p.Revision.Object(current.Ref)
		// A CRD is large, and its conversion matters only while the namespace is being deleted.
		converts := terminating && obj.Is(manifest.CRD) && obj.Get("spec.conversion.webhook").Exists()
		calls := converts || isWebhookConfiguration(current.Ref) || current.Is(manifest.APIService)
		if calls && (down || unsure || current.Exempted || p.isDropped(current.Ref)) {
			reads.Objects, reads.Endpoints = append(reads.Objects, current.Ref), true
		}
	}
}

// refs names the revision's objects and its serving Secrets.
func (d *Desired) refs() []manifest.Ref {
	rev := *d.Revision
	rev.Stale = nil
	return rev.Inventory()
}

// stale returns what earlier revisions may have left and this one lacks, each once.
func (d *Desired) stale() []manifest.Ref {
	listed := map[manifest.ID]bool{}
	isFirst := func(ref manifest.Ref) bool {
		defer func() { listed[ref.ID()] = true }()
		return !listed[ref.ID()]
	}
	filter(d.refs(), isFirst)
	return filter(d.History.Inventory, isFirst)
}
