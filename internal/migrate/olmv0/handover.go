package olmv0

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/plan"
)

// maxRounds bounds the steps towards the CSV's deletion, which are six unless OLMv0 undoes some.
const maxRounds = 50

// handover is one operator on its way to olmx.
type handover struct {
	move
	// settled says that OLMv0 has had time to notice the last hand-over.
	settled bool
}

// Apply carries out a plan that is ready, or as much as is left of it. A plan that has gone out of date is left
// untouched, and is no longer Ready.
func (m *Migrator) Apply(ctx context.Context, plan *SubscriptionPlan) error {
	if plan.Moved {
		return nil
	}
	if !plan.Resumes {
		if err := m.recheck(ctx, plan); err != nil || !plan.Ready {
			return err
		}
	}
	decoded, err := m.moveOf(plan.Backup)
	if err != nil {
		return err
	}
	h := &handover{move: decoded}
	if m.Copy != nil {
		if err := m.Copy(h.backup); err != nil {
			return err
		}
	}
	if !plan.Resumes {
		h.reportf("saving a backup in the Secret %s/%s", h.Namespace, h.backup.secretName())
		if err := h.save(ctx, h.backup); err != nil {
			return err
		}
	}
	if err := runSteps(ctx, h.leaveOLMv0, h.install, h.cleanUp, h.finish); err != nil {
		return err
	}
	return m.snapshot.noteMoved(plan)
}

// recheck renews a plan's backup. The admin may have taken a while to confirm, and an operator that has moved since
// may have taken an object that both ship.
func (m *Migrator) recheck(ctx context.Context, plan *SubscriptionPlan) error {
	if err := m.refresh(ctx, plan); err != nil {
		return err
	}
	inv := m.snapshot.inv
	sub := inv.Subscriptions[plan.key]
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
func (h *handover) leaveOLMv0(ctx context.Context) error {
	for range maxRounds {
		csv, csvErr := readAs[v1alpha1.ClusterServiceVersion](ctx, h.Migrator, h.backup.CSV.ref())
		sub, subErr := readAs[convert.Subscription](ctx, h.Migrator, h.backup.Subscription.ref())
		err := errors.Join(csvErr, subErr)
		if err == nil && sub == nil {
			err = h.withdrawPendingPlans(ctx) // No earlier, or the next plan would have the operator too.
		}
		switch {
		case err != nil:
		case csv == nil && sub == nil:
			_, err := h.handOver(ctx, true)
			return err
		default:
			err = h.step(ctx, csv, sub)
		}
		if err != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return fmt.Errorf("something keeps undoing the takeover of %s: "+
		"an OperatorGroup of the same name that has a ServiceAccount, "+
		"or a tool that creates the Subscription again", h.backup.CSV.ref())
}

func (h *handover) step(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, sub *convert.Subscription) error {
	csvRef, subRef := h.backup.CSV.ref(), h.backup.Subscription.ref()
	if err := h.refuseUpgrade(ctx, sub); err != nil {
		return err
	}
	switch {
	case csv != nil && csv.DeletionTimestamp == nil && !isFrozen(csv):
		h.reportf("freezing the CSV %s", csv.Name)
		return h.freeze(ctx, csvRef) // First, or OLMv0 redeploys without the config.
	case sub != nil && sub.DeletionTimestamp == nil:
		h.reportf("deleting the Subscription")
		return h.removeAsRead(ctx, subRef, &sub.ObjectMeta)
	case sub != nil:
		return h.awaitGone(ctx, subRef, sub.UID)
	case csv.DeletionTimestamp != nil:
		return h.awaitGone(ctx, csvRef, csv.UID)
	}
	if wrote, err := h.handOver(ctx, false); err != nil {
		return err
	} else if wrote || !h.settled {
		// The CSV's finalizer deletes what OLMv0's cache still lists as the CSV's.
		h.settled = true
		return pause(ctx, h.Settle)
	}
	// The resource version makes either write fail if the CSV has thawed since it was read.
	if len(csv.Spec.WebhookDefinitions) > 0 {
		// With them, OLMv0 would switch the conversion of the CRDs off when the CSV goes.
		return h.Client.MergePatch(ctx, csvRef, tree{
			"metadata": tree{"resourceVersion": csv.ResourceVersion}, "spec": tree{"webhookdefinitions": nil},
		})
	}
	if err := h.backUpCondition(ctx); err != nil {
		return err
	}
	h.reportf("deleting the CSV")
	return h.removeAsRead(ctx, csvRef, &csv.ObjectMeta)
}

// backUpCondition saves what the OperatorCondition says last, before it goes with the CSV. The backup may be hours old.
func (h *handover) backUpCondition(ctx context.Context) error {
	now, err := h.read(ctx, refTo(conditionKind, convert.KeyOf(h.csv)))
	if now == nil {
		return err
	}
	for i, saved := range h.backup.Objects {
		if saved.Object.ref().ID() == now.ref().ID() && saved.Object.get("spec").Raw != now.get("spec").Raw {
			h.backup.Objects[i].Object = restorable(now)
			return h.save(ctx, h.backup)
		}
	}
	return nil
}

// removeAsRead deletes an object unless it has changed since it was read, and leaves what it owns.
func (h *handover) removeAsRead(ctx context.Context, ref manifest.Ref, obj *metav1.ObjectMeta) error {
	return h.Client.Delete(ctx, ref, metav1.Preconditions{UID: &obj.UID, ResourceVersion: &obj.ResourceVersion},
		metav1.DeletePropagationOrphan)
}

func isFrozen(csv *v1alpha1.ClusterServiceVersion) bool {
	return csv.Status.Reason == convert.FrozenReason && csv.Status.Phase == v1alpha1.CSVPhaseSucceeded
}

// freeze also sets the phase, which a thaw has turned to Pending.
func (m *Migrator) freeze(ctx context.Context, csv manifest.Ref) error {
	return m.Client.MergePatch(ctx, csv, tree{
		"status": tree{"phase": v1alpha1.CSVPhaseSucceeded, "reason": convert.FrozenReason},
	}, "status")
}

// handOver takes every object from the CSV, and gives it to the extension. It reports whether there was one to take.
func (h *handover) handOver(ctx context.Context, csvGone bool) (wroteAny bool, _ error) {
	if !csvGone {
		if err := h.backUpNewObjects(ctx); err != nil {
			return false, err
		}
	}
	for _, saved := range h.backup.Objects {
		ref := saved.Object.ref()
		if !csvGone && slices.Contains(conditionRefs(convert.KeyOf(h.csv)), ref) {
			continue // OLMv0 takes these back at once, however frozen the CSV is.
		}
		keepTemplate, err := h.runsAsChecked(ctx, saved)
		if err != nil {
			return wroteAny, err
		}
		wrote, err := h.Client.EditMetadata(ctx, ref, func(meta *metav1.ObjectMeta) {
			disown(meta)
			if saved.Disposition != released {
				meta.Labels = labels.Merge(meta.Labels, h.Client.Identity.OwnerLabels(h.backup.Extension.Name))
			}
			if mark := meta.Annotations[plan.KeptTemplateAnnotation]; keepTemplate && mark == "" {
				metav1.SetMetaDataAnnotation(meta, plan.KeptTemplateAnnotation, plan.KeepTemplate)
			} else if !keepTemplate && mark == plan.KeepTemplate {
				delete(meta.Annotations, plan.KeptTemplateAnnotation)
			}
		})
		if err != nil {
			return wroteAny, err
		}
		if wrote && !wroteAny {
			h.reportf("handing the objects over")
		}
		wroteAny = wroteAny || wrote
	}
	return wroteAny, nil
}

// backUpNewObjects extends the backup by what OLMv0 has made since, as it does during a thaw.
func (h *handover) backUpNewObjects(ctx context.Context) error {
	owned, err := h.labelledObjects(ctx, h.csv)
	if err != nil {
		return err
	}
	owned = slices.DeleteFunc(owned, func(obj *object) bool {
		return slices.ContainsFunc(owningCSVs(obj), func(owner Key) bool { return owner.Name != h.csv.Name })
	})
	known := len(h.backup.Objects)
	if err := h.addUnrendered(ctx, h.backup, h.csv, owned); err != nil || len(h.backup.Objects) == known {
		return err
	}
	return h.save(ctx, h.backup)
}

// runsAsChecked reports whether an object is a Deployment whose template may be kept. One that a thawed OLMv0 has
// redeployed without the config may not.
func (h *handover) runsAsChecked(ctx context.Context, saved savedObject) (bool, error) {
	if saved.Disposition != adopted || !saved.Object.ref().Is(manifest.Deployment) {
		return false, nil
	}
	var before, now appsv1.Deployment
	if found, err := h.Client.Get(ctx, saved.Object.ref(), &now); !found {
		return false, err
	}
	if err := saved.Object.into(&before); err != nil {
		return false, err
	}
	checked := convert.NormalizeDeployment(&before.Spec, h.csv.Annotations)
	runs := convert.NormalizeDeployment(&now.Spec, h.csv.Annotations)
	return equality.Semantic.DeepEqual(checked.Template, runs.Template), nil
}

// extension returns nil when the backup's ClusterExtension does not exist.
func (m *Migrator) extension(ctx context.Context, b *Backup) (*v1.ClusterExtension, error) {
	var ext v1.ClusterExtension
	if found, err := m.Client.Get(ctx, m.extensionRef(b), &ext); !found {
		return nil, err
	}
	filter := ext.Spec.Source.Catalog
	if ext.Spec.Namespace != b.Extension.Spec.Namespace ||
		filter != nil && filter.PackageName != b.Extension.Spec.Source.Catalog.PackageName {
		return nil, fmt.Errorf("the ClusterExtension %s is of another operator by now", ext.Name)
	}
	return &ext, nil
}

func (m *Migrator) createExtension(ctx context.Context, b *Backup, dryRun bool) error {
	ext := b.Extension.DeepCopy()
	ext.APIVersion = m.extensionRef(b).APIVersion
	body, err := json.Marshal(ext)
	if err == nil {
		_, err = m.Client.Create(ctx, m.extensionRef(b), body, dryRun)
	}
	return err
}

// install creates the extension, and waits until it can do without OLMv0's RBAC and webhook configurations.
func (h *handover) install(ctx context.Context) error {
	if ext, err := h.extension(ctx, h.backup); err != nil {
		return err
	} else if ext == nil {
		h.reportf("creating the ClusterExtension %s at %s", h.backup.Extension.Name, h.backup.pin())
		if err := h.createExtension(ctx, h.backup, false); err != nil {
			return err
		}
	}
	var reported string
	return await(ctx, func() (string, error) {
		what, err := h.waitingFor(ctx)
		if what != "" && what != reported {
			h.reportf("waiting for %s", what)
			reported = what
		}
		return what, err
	})
}

func (h *handover) waitingFor(ctx context.Context) (string, error) {
	ext, err := h.extension(ctx, h.backup)
	if ext == nil {
		return "", cmp.Or(err, fmt.Errorf("someone has deleted the %s", h.extensionRef(h.backup)))
	}
	ready := meta.FindStatusCondition(ext.Status.Conditions, v1.TypeReady)
	switch {
	case ready == nil || ext.Status.ObservedGeneration != ext.Generation:
		return "the controller to look at the ClusterExtension " + ext.Name, nil
	case ready.Status != metav1.ConditionTrue:
		return fmt.Sprintf("the ClusterExtension %s to be ready: %s: %s", ext.Name, ready.Reason, ready.Message), nil
	}
	return h.missing(ctx)
}

// missing names a role, a binding or a webhook configuration of the extension's that does not exist yet.
func (h *handover) missing(ctx context.Context) (string, error) {
	head, err := ledger.New(h.Client, h.Namespace).Head(ctx, h.backup.Extension.Name)
	if head == nil {
		return "the extension's ledger in the namespace " + h.Namespace, err
	}
	for _, obj := range head.Objects {
		if !isRBAC(obj.Ref) && !isWebhooks(obj.Ref) {
			continue
		}
		if current, err := h.readMetadata(ctx, obj.Ref); current == nil || current.DeletionTimestamp != nil {
			return obj.String(), err
		}
	}
	return "", nil
}

// finish lifts the pin, unless the admin has set another one meanwhile.
func (h *handover) finish(ctx context.Context) error {
	ext, err := h.extension(ctx, h.backup)
	if err != nil {
		return err
	}
	if !h.backup.StaysPinned && ext != nil && ext.Spec.Source.Catalog != nil &&
		ext.Spec.Source.Catalog.Version == h.backup.pin() {
		h.reportf("lifting the pin, since approval was Automatic")
		err := h.Client.MergePatch(ctx, h.extensionRef(h.backup), tree{
			"spec": tree{"source": tree{"catalog": tree{"version": nil}}},
		})
		if err != nil {
			return err
		}
		// So that the extension is not left with a status of its former spec.
		err = await(ctx, func() (string, error) {
			ext, err := h.extension(ctx, h.backup)
			if ext == nil || ext.Status.ObservedGeneration == ext.Generation {
				return "", err
			}
			return "the controller to look at the ClusterExtension " + ext.Name, nil
		})
		if err != nil {
			return err
		}
	}
	h.backup.Stage = moved
	return h.save(ctx, h.backup)
}
