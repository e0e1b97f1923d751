package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/rollout"
)

const (
	// frozenReason makes OLMv0 skip a CSV. The phase must stay Succeeded: any change of RBAC thaws a Failed one.
	frozenReason = v1alpha1.CSVReasonComponentFailedNoRetry
	// maxRounds bounds the steps towards the CSV's deletion, which are six unless OLMv0 undoes some.
	maxRounds = 50
)

// takeover is one operator on its way to olmx.
type takeover struct {
	*Migrator
	backup *Backup
	// csv is the backup's.
	csv *v1alpha1.ClusterServiceVersion
	// settled says that OLMv0 has had time to notice the last hand-over.
	settled bool
}

// Apply carries out a plan that is ready, or as much as is left of it. A plan that has gone out of date is left
// untouched, and is no longer Ready.
func (m *Migrator) Apply(ctx context.Context, plan *Plan) error {
	if plan.Moved {
		return nil
	}
	if !plan.Resumes {
		if err := m.recheck(ctx, plan); err != nil || !plan.Ready {
			return err
		}
	}
	t := &takeover{Migrator: m, backup: plan.Backup, csv: plan.csv}
	if m.Copy != nil {
		if err := m.Copy(t.backup); err != nil {
			return err
		}
	}
	if !plan.Resumes {
		t.reportf("saving a backup in the Secret %s/%s", t.Namespace, t.backup.secretName())
		if err := t.save(ctx, t.backup); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context) error{t.leaveOLMv0, t.install, t.cleanUp, t.finish} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *takeover) reportf(format string, args ...any) {
	t.Report(t.backup.Key(), fmt.Sprintf(format, args...))
}

// recheck renews a plan's backup. The admin may have taken a while to confirm, and an operator that has moved since
// may have taken an object that both ship.
func (m *Migrator) recheck(ctx context.Context, plan *Plan) error {
	inv, _, err := m.look(ctx)
	if err != nil {
		return err
	}
	sub := inv.subscriptions[plan.key]
	if sub == nil {
		plan.refusef("the Subscription has gone since it was checked")
		return nil
	}
	switch fresh := m.check(ctx, inv, sub, plan.Extension.Name); {
	case fresh.Err != nil:
		return fresh.Err
	case !fresh.Ready:
		plan.Problems, plan.Ready, plan.Backup = fresh.Problems, false, nil
	case !equality.Semantic.DeepEqual(fresh.Extension, plan.Extension):
		plan.refusef("its version or its config has changed since it was checked; run the command again")
	default:
		plan.Backup, plan.csv = fresh.Backup, fresh.csv
	}
	return nil
}

// leaveOLMv0 looks at the CSV anew before each step, since OLMv0 can thaw it at any time.
func (t *takeover) leaveOLMv0(ctx context.Context) error {
	for range maxRounds {
		csv, csvErr := t.read(ctx, t.backup.CSV.ref())
		sub, subErr := t.read(ctx, t.backup.Subscription.ref())
		if err := errors.Join(csvErr, subErr); err != nil {
			return err
		}
		if csv == nil && sub == nil {
			_, err := t.handOver(ctx, true)
			return err
		}
		if err := t.step(ctx, csv, sub); err != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return fmt.Errorf("something keeps undoing the takeover of %s: an OperatorGroup of the same name that has a ServiceAccount, "+
		"or a tool that creates the Subscription again", t.backup.CSV.ref())
}

func (t *takeover) step(ctx context.Context, csv, sub *object) error {
	if err := t.refuseUpgrade(ctx, sub); err != nil {
		return err
	}
	switch {
	case csv != nil && csv.DeletionTimestamp == nil && !isFrozen(csv):
		t.reportf("freezing the CSV %s", csv.Name)
		return t.freeze(ctx, csv.ref()) // First, or OLMv0 redeploys without the config.
	case sub != nil && sub.DeletionTimestamp == nil:
		t.reportf("deleting the Subscription")
		return t.removeAsRead(ctx, sub)
	case sub != nil:
		return t.awaitGone(ctx, sub)
	case csv.DeletionTimestamp != nil:
		return t.awaitGone(ctx, csv)
	}
	if wrote, err := t.handOver(ctx, false); err != nil {
		return err
	} else if wrote || !t.settled {
		// The CSV's finalizer deletes what OLMv0's cache still lists as the CSV's.
		t.settled = true
		return pause(ctx, t.Settle)
	}
	// The resource version makes either write fail if the CSV has thawed since it was read.
	if csv.get("spec.webhookdefinitions").Exists() {
		// With them, OLMv0 would switch the conversion of the CRDs off when the CSV goes.
		return t.Client.MergePatch(ctx, csv.ref(), tree{"metadata": tree{"resourceVersion": csv.ResourceVersion}, "spec": tree{"webhookdefinitions": nil}})
	}
	t.reportf("deleting the CSV")
	return t.removeAsRead(ctx, csv)
}

// removeAsRead deletes an object unless it has changed since it was read, and leaves what it owns.
func (t *takeover) removeAsRead(ctx context.Context, obj *object) error {
	return t.Client.Delete(ctx, obj.ref(), metav1.Preconditions{UID: &obj.UID, ResourceVersion: &obj.ResourceVersion}, metav1.DeletePropagationOrphan)
}

// refuseUpgrade stops a takeover when OLMv0 has begun an upgrade since the check. The new CSV would take the objects back.
func (t *takeover) refuseUpgrade(ctx context.Context, sub *object) error {
	const current = "status.currentCSV"
	var successor string
	if saved := t.backup.Subscription; sub != nil && sub.UID == saved.UID && sub.get(current).Str != saved.get(current).Str {
		successor = sub.get(current).Str
	}
	csvs, err := list[object](ctx, t.Client, csvKind, t.csv.Namespace, "!"+copiedFromLabel)
	for _, csv := range csvs {
		if csv.get("spec.replaces").Str == t.csv.Name {
			successor = csv.Name
		}
	}
	if successor != "" {
		return fmt.Errorf("OLMv0 has begun an upgrade to %s; let it finish that with olmx migrate rollback %s", successor, t.backup.Key())
	}
	return err
}

func isFrozen(csv *object) bool {
	return csv.get("status.reason").Str == string(frozenReason) && csv.get("status.phase").Str == string(v1alpha1.CSVPhaseSucceeded)
}

// freeze also sets the phase, which a thaw has turned to Pending.
func (m *Migrator) freeze(ctx context.Context, csv manifest.Ref) error {
	return m.Client.MergePatch(ctx, csv, tree{"status": tree{"phase": v1alpha1.CSVPhaseSucceeded, "reason": frozenReason}}, "status")
}

// handOver takes every object from the CSV, and gives it to the extension. It reports whether there was one to take.
func (t *takeover) handOver(ctx context.Context, csvGone bool) (wroteAny bool, _ error) {
	if !csvGone {
		if err := t.addNewcomers(ctx); err != nil {
			return false, err
		}
	}
	for _, saved := range t.backup.Objects {
		ref := saved.Object.ref()
		if !csvGone && slices.Contains(conditionRefs(keyOf(t.csv)), ref) {
			continue // OLMv0 takes these back at once, however frozen the CSV is.
		}
		keepTemplate, err := t.runsAsChecked(ctx, saved)
		if err != nil {
			return wroteAny, err
		}
		wrote, err := t.editMetadata(ctx, ref, func(meta *metav1.ObjectMeta) {
			disown(meta)
			if saved.Fate != released {
				addOwner(meta, t.backup.Extension.Name)
			}
			if mark := meta.Annotations[rollout.KeptTemplateAnnotation]; keepTemplate && mark == "" {
				metav1.SetMetaDataAnnotation(meta, rollout.KeptTemplateAnnotation, rollout.KeepTemplate)
			} else if !keepTemplate && mark == rollout.KeepTemplate {
				delete(meta.Annotations, rollout.KeptTemplateAnnotation)
			}
		})
		if err != nil {
			return wroteAny, err
		}
		if wrote && !wroteAny {
			t.reportf("handing the objects over")
		}
		wroteAny = wroteAny || wrote
	}
	return wroteAny, nil
}

// addNewcomers extends the backup by what OLMv0 has made since, as it does during a thaw.
func (t *takeover) addNewcomers(ctx context.Context) error {
	claimed, err := t.claimed(ctx, t.csv)
	if err != nil {
		return err
	}
	claimed = slices.DeleteFunc(claimed, func(obj *object) bool {
		return slices.ContainsFunc(claimants(obj), func(owner Key) bool { return owner.Name != t.csv.Name })
	})
	known := len(t.backup.Objects)
	if err := t.addBelongings(ctx, t.backup, t.csv, claimed); err != nil || len(t.backup.Objects) == known {
		return err
	}
	return t.save(ctx, t.backup)
}

// runsAsChecked reports whether an object is a Deployment whose template may be kept. One that a thawed OLMv0 has
// redeployed without the config may not.
func (t *takeover) runsAsChecked(ctx context.Context, saved belonging) (bool, error) {
	if saved.Fate != adopted || !saved.Object.ref().Is(manifest.Deployment) {
		return false, nil
	}
	var before, now appsv1.Deployment
	if found, err := t.Client.Get(ctx, saved.Object.ref(), &now); !found {
		return false, err
	}
	if err := saved.Object.into(&before); err != nil {
		return false, err
	}
	return equality.Semantic.DeepEqual(essence(&before.Spec, t.csv.Annotations).Template, essence(&now.Spec, t.csv.Annotations).Template), nil
}
