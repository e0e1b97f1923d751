package extension

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/release"
	"olmx.dev/olmx/internal/rollout"
	"olmx.dev/olmx/internal/source"
)

// sync moves an extension towards its spec.
func (r *reconciler) sync(ctx context.Context, ext *v1.ClusterExtension) outcome {
	for {
		past, err := r.engine.Past(ctx, ext)
		if err != nil {
			return outcome{err: err}
		}
		result := r.step(ctx, ext, past)
		// A healthy bundle opens the next edge of an upgrade, and the extension is not Ready between two of them.
		upgraded := result.healthy() && (past.Installed == nil || past.Installed.Name != result.head.Bundle.Name)
		if !upgraded || ext.Spec.Source.Catalog == nil {
			return result
		}
	}
}

func (r *reconciler) step(ctx context.Context, ext *v1.ClusterExtension, past rollout.Past) outcome {
	next, result := r.decide(ctx, ext, past)
	result.head = past.Head
	if next == nil && past.Head != nil {
		// Whatever was refused, what runs is still repaired.
		if next, result.err = r.engine.Resume(ctx, ext, past.Head); result.err != nil {
			return result
		}
	}
	r.waker.await(ext.Name, next, result.refusal)
	if next == nil {
		return result
	}

	progress, err := r.engine.Advance(ctx, next)
	if result.err = err; next.Revision.Number == 0 {
		result.current = false
		return result
	}
	if result.refusal == nil {
		r.pulls.forget(ext.Name) // The ledger has the bundle now.
	}
	r.reportRepairs(ext, progress.Repaired)
	result.head, result.renewAt, result.expiry = next.Revision, next.RenewAt, next.Expiry
	result.since = r.waitingSince(ext, next.Revision)
	result.waiting = r.explain(ctx, progress.Waiting, result.since)
	warnings, err := r.engine.Warnings(ctx, next)
	result.warnings, result.err = append(result.warnings, warnings...), errors.Join(result.err, err)
	return result
}

// waitingSince returns when a rollout began, or when the pods of a finished one stopped being ready.
func (r *reconciler) waitingSince(ext *v1.ClusterExtension, head *release.Revision) time.Time {
	if !head.WasHealthy() {
		return head.Created
	}
	if reconciling := meta.FindStatusCondition(ext.Status.Conditions, v1.TypeReconciling); reconciling != nil {
		return reconciling.LastTransitionTime.Time
	}
	if stalled := meta.FindStatusCondition(ext.Status.Conditions, v1.TypeStalled); stalled != nil && stalled.Reason == v1.ReasonProgressDeadlineExceeded {
		return stalled.LastTransitionTime.Add(-ext.Spec.ProgressDeadline())
	}
	return r.clock.Now()
}

// explain asks the cluster why waits last. If it does not say, the plain reason is still true.
func (r *reconciler) explain(ctx context.Context, waiting []apply.Wait, since time.Time) []apply.Wait {
	waited := r.clock.Since(since)
	for i, wait := range waiting {
		// An API server that is slow to establish CRDs is not helped by reading them back.
		if waited < settling || wait.Is(manifest.CRD) && waited < 5*settling {
			continue
		}
		var err error
		if waiting[i], err = r.engine.Applier.Explain(ctx, wait); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Cannot tell why a rollout waits", "object", wait.Ref.String())
		}
	}
	return waiting
}

// observe looks at a paused extension without writing.
func (r *reconciler) observe(ctx context.Context, ext *v1.ClusterExtension) outcome {
	past, err := r.engine.Past(ctx, ext)
	result := outcome{paused: true, head: past.Head, err: err, warnings: ext.Status.Warnings, since: r.clock.Now().Add(-resync)}
	if past.Head == nil {
		return result
	}
	standIn, ok := source.StandIn(ext, past, nil)
	result.current = ok && r.isHead(ext, past.Head, standIn)
	resumed, err := r.engine.Resume(ctx, ext, past.Head)
	if result.err = err; err == nil {
		result.waiting = resumed.Plan.Pending()
	}
	return result
}

func (r *reconciler) remove(ctx context.Context, ext *v1.ClusterExtension) outcome {
	result := outcome{removing: true, since: ext.DeletionTimestamp.Time}
	if isPaused(ext) {
		// A pause must not keep olmx itself from being removed.
		if leaving, err := r.engine.Uninstalling(ctx); !leaving {
			result.paused, result.err = true, err
			return result
		}
	}
	progress, err := r.engine.Remove(ctx, ext)
	result.waiting, result.err = progress.Waiting, err
	if result.removed() {
		r.reportKept(ext, progress.Kept)
	}
	return result
}
