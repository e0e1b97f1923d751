package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// Progress is how far a call has come.
type Progress struct {
	// Waiting lists what must happen before the next steps. It is empty when the work is done.
	Waiting []Wait
	// Repaired lists what this call has restored after someone deleted or edited it.
	Repaired []manifest.Ref
	// Kept lists the CRDs that stay because they have resources.
	Kept []manifest.Ref
}

// Wait is one thing that olmx waits for.
type Wait struct {
	manifest.Ref
	Reason string
	// Workload is set when the wait is for its pods.
	Workload *live.Object
}

func (w Wait) String() string { return w.Ref.String() + ": " + w.Reason }

// run is one pass over a plan.
type run struct {
	*Applier
	owner     Owner
	repairing bool

	mu sync.Mutex
	Progress
}

func (r *run) wait(wait Wait) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Waiting = append(r.Waiting, wait)
}

func (r *run) note(list *[]manifest.Ref, ref manifest.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, ref)
}

// steps runs each step in turn, until one fails or has to wait.
func (r *run) steps(steps ...func() error) (err error) {
	for _, step := range steps {
		if err = step(); err != nil || len(r.Waiting) > 0 {
			break
		}
	}
	return err
}

// progress has a stable order, so that a status made from it does not churn.
func (r *run) progress() Progress {
	slices.SortFunc(r.Waiting, func(a, b Wait) int { return a.Compare(b.Ref) })
	slices.SortFunc(r.Repaired, manifest.Ref.Compare)
	slices.SortFunc(r.Kept, manifest.Ref.Compare)
	return r.Progress
}

// Apply carries out as much of plan as is safe now.
func (a *Applier) Apply(ctx context.Context, plan *Plan) (Progress, error) {
	if len(plan.Conflicts) > 0 && !plan.Settled {
		return Progress{}, plan.Conflicts.Err() // Another extension has won a race since the preflight.
	}
	r := &run{Applier: a, owner: plan.Owner, repairing: plan.Settled}
	if err := a.ensureNamespace(ctx, plan); err != nil {
		return Progress{}, err
	}
	var err error
	if plan.Settled {
		err = r.repair(ctx, plan)
	} else {
		err = r.rollOut(ctx, plan)
	}
	return r.progress(), errors.Join(err, plan.Conflicts.Err())
}

func (r *run) rollOut(ctx context.Context, plan *Plan) error {
	return r.steps(
		// First, since the new pods will not convert a kind that has left their bundle.
		func() error { return r.disarm(ctx, plan.Stale) },
		func() error { return r.writeAll(ctx, plan.stage(definitions)) },
		func() error { return r.awaitServed(ctx, plan.stage(definitions)) },
		func() error { return r.writeAll(ctx, asInterim(plan.stage(support))) },
		func() error { return r.makeWay(ctx, plan) },
		func() error { return r.writeAll(ctx, plan.stage(workloads)) },
		func() error { return r.endInterim(ctx, plan) },
		func() error { return r.writeAll(ctx, plan.stage(interceptors)) },
		func() error { return r.prune(ctx, plan.Stale) },
		// Last, so that no budget ever selects the pods of a DaemonSet that is on its way out.
		func() error { return r.writeAll(ctx, plan.stage(budgets)) },
	)
}

// repair mends all that it can: one object that cannot be written must not keep the pods down.
func (r *run) repair(ctx context.Context, plan *Plan) error {
	var errs []error
	for _, stage := range []stage{definitions, support, workloads, budgets} {
		errs = append(errs, r.writeAll(ctx, plan.stage(stage)))
	}
	// A webhook that has gone stays away until its pods are back. One that stands keeps getting its caBundle.
	podsReady := len(r.Waiting) == 0 && errors.Join(errs...) == nil
	errs = append(errs, r.writeAll(ctx, filter(plan.stage(interceptors), func(c Change) bool { return podsReady || c.Live != nil })))
	if podsReady {
		errs = append(errs, r.prune(ctx, plan.Stale))
	}
	return errors.Join(errs...)
}

// stage is a group of objects that are written together.
type stage int

const (
	definitions  stage = iota // CRDs go first: an operator that starts without its APIs crashes.
	support                   // Accounts, RBAC, config and Services.
	workloads                 // Their stage ends when their pods are ready.
	interceptors              // Webhooks, policies and APIServices, which could block their own pods.
	budgets
)

func stageOf(ref manifest.Ref) stage {
	switch {
	case ref.Is(manifest.CRD):
		return definitions
	case ref.IsWorkload():
		return workloads
	case ref.Is(manifest.APIService) || ref.GroupKind().Group == manifest.AdmissionGroup:
		return interceptors
	case ref.Is(manifest.DisruptionBudget):
		return budgets
	default:
		return support
	}
}

func (p *Plan) stage(s stage) []Change {
	return filter(p.Changes, func(c Change) bool { return stageOf(c.Object.Ref) == s })
}

func asInterim(changes []Change) []Change {
	for i, change := range changes {
		if change.Interim == nil {
			continue
		}
		changes[i].Object = *change.Interim
		if inSync(*change.Interim, change.Live) {
			changes[i].Action = Keep
		}
	}
	return changes
}

// endInterim writes the final form of each object that had a stand-in.
func (r *run) endInterim(ctx context.Context, plan *Plan) error {
	return forEach(filter(plan.Changes, func(c Change) bool { return c.Interim != nil }), func(change Change) (err error) {
		// This very pass may have created or replaced it.
		if change.Live, err = r.direct().Get(ctx, change.Object.Ref); err == nil {
			_, err = r.send(ctx, change.Object, change.Live)
		}
		return err
	})
}

// ensureNamespace creates the install namespace. It gets no owner labels: olmx never deletes it.
func (a *Applier) ensureNamespace(ctx context.Context, plan *Plan) error {
	if !slices.ContainsFunc(plan.Changes, func(c Change) bool { return c.Action == Create }) {
		return nil
	}
	namespaces := a.Client.Typed.CoreV1().Namespaces()
	_, err := namespaces.Get(ctx, plan.Namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: plan.Namespace}}
		_, err = namespaces.Create(ctx, namespace, metav1.CreateOptions{FieldManager: kube.FieldManager})
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create the namespace %s: %w", plan.Namespace, err)
	}
	return nil
}

// awaitServed asks discovery whether the CRDs are established, which is far cheaper than reading them back.
func (r *run) awaitServed(ctx context.Context, crds []Change) error {
	for _, change := range crds {
		obj := change.Object
		gvk := schema.GroupVersionKind{
			Group: obj.Get("spec.group").Str, Version: obj.Get("spec.versions.#(served==true).name").Str, Kind: obj.Get("spec.names.kind").Str,
		}
		if gvk.Version == "" {
			continue
		}
		resource, err := r.Client.Resource(ctx, gvk)
		if err != nil && !errors.Is(err, kube.ErrNotServed) {
			return err
		}
		if resource.GroupResource().String() != obj.Name {
			r.wait(Wait{Ref: obj.Ref, Reason: "not established yet"})
			return nil
		}
	}
	return nil
}

// Explain adds to a wait what the cluster has to say about it.
func (a *Applier) Explain(ctx context.Context, wait Wait) (Wait, error) {
	var (
		cause string
		err   error
	)
	switch {
	case wait.Workload != nil:
		cause, err = live.Explain(ctx, a.Client, wait.Workload)
	case wait.Is(manifest.CRD):
		var definition *crd.Definition
		if definition, err = crd.Get(ctx, a.Client, wait.Name); definition != nil {
			cause = definition.NameConflict()
		}
	}
	if cause != "" {
		wait.Reason = cause
	}
	return wait, err
}
