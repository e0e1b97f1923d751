// Package apply brings the cluster to a set of objects: it plans, writes in order, waits for health, prunes and removes.
//
// Nothing here remembers where it was. Each call looks at the cluster and takes the next steps that are safe, so a
// call that was cut short is finished by the next one.
package apply

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// Applier plans and applies on one cluster.
type Applier struct {
	Client *kube.Client
	Reader live.Reader
}

// Owner is the extension on whose behalf objects are written.
type Owner struct {
	Extension, Package string
}

// Target is what an extension should have on the cluster.
type Target struct {
	Owner
	Namespace string
	Objects   []manifest.Object
	// Inventory is what the ledger lists so far. Whatever of it is not among Objects gets pruned.
	Inventory []manifest.Ref
	// FixedReplicas names the Deployments whose replicas are not left to whoever scaled them.
	FixedReplicas []string
	// Adopt allows taking over objects that no other installer of operators owns.
	Adopt bool
	// Settled says that these objects have been healthy before, so this is a repair and not a rollout.
	Settled bool
	// SecretKey keys the stamps of Secrets, which would otherwise give short values away.
	SecretKey []byte
}

// Action is what one object needs.
type Action string

// The actions of a plan.
const (
	Keep    Action = "keep"
	Create  Action = "create"
	Update  Action = "update"
	Adopt   Action = "adopt"
	Replace Action = "replace" // a workload whose selector has changed
	Share   Action = "share"   // a ClusterRole that another extension has installed already
	Await   Action = "await"   // being deleted, and made anew once it is gone
)

// Change is the plan for one object.
type Change struct {
	Action Action
	// Object is exactly what is sent to the server.
	Object manifest.Object
	// Interim, if set, stands in for Object until the workloads are ready, so that the old pods keep working.
	Interim *manifest.Object
	// Live is nil for an object that does not exist.
	Live *live.Object
	// Exclusive says that a workload cannot run beside the one that it replaces.
	Exclusive bool
}

// Plan is the difference between a Target and the cluster. Diff prints it, and Apply carries it out.
type Plan struct {
	Target
	Changes []Change
	// Stale objects are pruned once the workloads are ready. Rivals are those of them that must go first.
	Stale, Rivals []*live.Object
	// Leftovers is what a replacement will orphan. The ledger must list it before the plan is applied.
	Leftovers []manifest.Ref
	// Skipped objects are of an API that the cluster does not serve.
	Skipped []manifest.Ref
	// Conflicts are objects that belong to someone else. Apply leaves them alone.
	Conflicts Conflicts
	Warnings  []string
}

// Plan compares target with the cluster. It writes nothing.
func (a *Applier) Plan(ctx context.Context, target Target) (*Plan, error) {
	changes, errs := inParallel(target.Objects, func(obj manifest.Object) (Change, error) {
		return a.planObject(ctx, &target, obj)
	})
	plan := &Plan{Target: target}
	for i, err := range errs {
		var conflict Conflict
		switch {
		case err == nil:
			plan.Changes = append(plan.Changes, changes[i])
		case errors.Is(err, kube.ErrNotServed):
			plan.Skipped = append(plan.Skipped, target.Objects[i].Ref)
		case errors.As(err, &conflict):
			plan.Conflicts = append(plan.Conflicts, conflict)
		default:
			return nil, err
		}
	}
	var err error
	if plan.Stale, err = a.findOwned(ctx, target.Owner, Missing(target.Inventory, target.Objects)); err != nil {
		return nil, err
	}
	if err := a.planSuccession(ctx, plan); err != nil {
		return nil, err
	}
	return plan, nil
}

func (a *Applier) planObject(ctx context.Context, target *Target, obj manifest.Object) (Change, error) {
	resource, err := a.Client.Resource(ctx, obj.GroupVersionKind())
	if err != nil {
		return Change{}, err
	}
	listed := slices.Contains(target.Inventory, obj.Ref)
	if !resource.Namespaced {
		obj.Namespace = ""
	}
	change := Change{Object: target.stamp(obj)}
	if change.Live, err = a.Reader.Get(ctx, obj.Ref); err != nil {
		return Change{}, err
	}
	if change.Action, err = a.claim(ctx, target, obj, change.Live, listed); err != nil {
		return Change{}, err
	}
	switch change.Action {
	case Keep, Share, Await:
		return change, nil
	case Update, Adopt:
		if change.Object, err = a.yieldFields(ctx, target, change); err != nil {
			return Change{}, err
		}
		if change.Action == Update && inSync(change.Object, change.Live) {
			change.Action = Keep
			return change, nil
		}
		if selectorChanged(change) {
			change.Action = Replace
		}
	}
	if !target.Settled {
		change.Interim, err = a.interim(ctx, target, change)
	}
	return change, err
}

// stamp records a hash of obj in obj, so that a later plan can tell whether this is what was applied last.
func (t *Target) stamp(obj manifest.Object) manifest.Object {
	hash := sha256.New()
	if obj.Is(manifest.Secret) {
		hash = hmac.New(sha256.New, t.SecretKey)
	}
	head := obj
	head.Body = nil // Spares a copy of it.
	hash.Write(head.JSON())
	hash.Write(obj.Body)
	return obj.WithAnnotations(map[string]string{live.StampAnnotation: hex.EncodeToString(hash.Sum(nil)[:16])})
}

func inSync(stamped manifest.Object, current *live.Object) bool {
	return current != nil && current.Stamp == stamped.Annotations[live.StampAnnotation] && current.Fields.Cover(stamped)
}

func selectorChanged(change Change) bool {
	if !change.Object.IsWorkload() {
		return false
	}
	desired, err := readWorkload(change.Object)
	return err == nil && !equality.Semantic.DeepEqual(desired.Spec.Selector, change.Live.Workload.Selector)
}

// Writes reports whether the change sends its object to the server.
func (c Change) Writes() bool { return c.Action != Keep && c.Action != Share && c.Action != Await }

// Pending lists the workloads that are absent, out of date or not ready.
func (p *Plan) Pending() (waiting []Wait) {
	for _, change := range p.stage(workloads) {
		switch {
		case change.Action != Keep:
			waiting = append(waiting, Wait{Ref: change.Object.Ref, Reason: "not as it was applied"})
		case change.Live.Workload.Waiting != "":
			waiting = append(waiting, Wait{Ref: change.Object.Ref, Reason: change.Live.Workload.Waiting, Workload: change.Live})
		}
	}
	return waiting
}

// Missing returns the refs that name none of the objects, each once.
func Missing(refs []manifest.Ref, objects []manifest.Object) []manifest.Ref {
	seen := make(map[manifest.ID]bool, len(objects))
	for _, obj := range objects {
		seen[obj.ID()] = true
	}
	var missing []manifest.Ref
	for _, ref := range refs {
		if !seen[ref.ID()] {
			seen[ref.ID()] = true
			missing = append(missing, ref)
		}
	}
	return missing
}
