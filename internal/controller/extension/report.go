package extension

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/apply"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/plan"
)

// maxEventBytes is the API server's limit on an event's note.
const maxEventBytes = 1024

// report writes the status, if it has changed, and tells of what is new in it.
func (r *reconciler) report(ctx context.Context, ext *v1.ClusterExtension, result outcome) error {
	pulling := errors.Is(result.Refusal, plan.ErrPulling) && r.pulls.isQuick(ext.Name)
	if pulling && ext.Status.ObservedGeneration != ext.Generation {
		return nil // The old observedGeneration says that work is under way, and most pulls end within moments.
	}
	before := ext.DeepCopy()
	if status := statusOf(ext, result, r.clock.Now()); !pulling && !errors.Is(result.Choice.Unresolved, catalog.ErrLoading) || addsToStatus(ext, status, result) {
		ext.Status = status
	}
	recordMetrics(ext, ptr.Deref(result.Plan, plan.Plan{}).Expiry)
	if equality.Semantic.DeepEqual(before.Status, ext.Status) {
		return nil
	}
	if err := r.client.Status().Patch(ctx, ext, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("write the status: %w", err)
	}
	r.written.note(ext)

	if was, is := before.Status.PendingUpgrade, ext.Status.PendingUpgrade; is != nil && (was == nil || was.Version != is.Version || was.Reason != is.Reason) {
		r.event(ext, corev1.EventTypeNormal, "UpgradePending", "the upgrade to "+is.Version+" is held: "+is.Message)
	}
	was, is := meta.FindStatusCondition(before.Status.Conditions, v1.TypeProgressing), meta.FindStatusCondition(ext.Status.Conditions, v1.TypeProgressing)
	if is == nil {
		return nil
	}
	ctrl.LoggerFrom(ctx).Info("Status changed", "reason", is.Reason, "message", is.Message)
	switch {
	case ext.Status.Install != nil && (before.Status.Install == nil || before.Status.Install.Revision != ext.Status.Install.Revision || before.Status.Install.Bundle != ext.Status.Install.Bundle):
		r.event(ext, corev1.EventTypeNormal, "Installed", fmt.Sprintf("revision %d, %s, is healthy", ext.Status.Install.Revision, ext.Status.Install.Bundle.Name))
	case is.Reason == v1.ReasonRollingOut, is.Reason == v1.ReasonSucceeded, is.Reason == v1.ReasonOutsideWindow:
	case was == nil || was.Reason != is.Reason || was.ObservedGeneration != is.ObservedGeneration:
		r.event(ext, corev1.EventTypeWarning, is.Reason, is.Message)
	}
	return nil
}

// addsToStatus reports whether an outcome that lacks its catalogs or its bundle knows more than the status does. If it does
// not, a refusal that will be found again in a moment is left standing, so that a restart writes nothing.
func addsToStatus(ext *v1.ClusterExtension, status v1.ClusterExtensionStatus, result outcome) bool {
	last := meta.FindStatusCondition(ext.Status.Conditions, v1.TypeProgressing)
	return last == nil || ext.Status.ObservedGeneration != ext.Generation || !equality.Semantic.DeepEqual(ext.Status.Install, status.Install) ||
		(result.head != nil && !result.healthy()) ||
		slices.Contains([]string{v1.ReasonRollingOut, v1.ReasonProgressDeadlineExceeded, v1.ReasonPaused}, last.Reason)
}

func (r *reconciler) reportWrites(ext *v1.ClusterExtension, applied apply.Result) {
	if len(applied.Repaired) > 0 {
		r.event(ext, corev1.EventTypeNormal, "Repaired", "restored:\n"+lines(applied.Repaired))
	}
	for _, event := range applied.Events {
		r.event(ext, corev1.EventTypeWarning, event.Reason, event.Note)
	}
}

func (r *reconciler) reportRetained(ext *v1.ClusterExtension, retained []manifest.Ref) {
	if len(retained) > 0 {
		r.event(ext, corev1.EventTypeNormal, "DataKept", "these hold data, and stay for the next install:\n"+lines(retained))
	}
}

func (r *reconciler) event(ext *v1.ClusterExtension, kind, reason, note string) {
	r.events.Eventf(ext, nil, kind, reason, "Reconcile", "%s", message.Cut(note, maxEventBytes))
}

func lines(refs []manifest.Ref) string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = ref.String()
	}
	return strings.Join(names, "\n")
}
