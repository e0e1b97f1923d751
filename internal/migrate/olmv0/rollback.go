package olmv0

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/plan/live"
)

// blockingKubeVersion is a minKubeVersion that keeps OLMv0 from installing a new CSV in the moment before it is frozen.
const blockingKubeVersion = "999.0.0"

// rollback is one operator on its way back to OLMv0.
type rollback struct {
	move
	// confirmed says that OLMv0 has been seen to look after the CSV.
	confirmed bool
}

// Rollback carries out a plan of PlanRollback, from whatever point the takeover, or an earlier rollback, has reached.
//
// OLMv0 deletes what names a CSV that does not exist, installs anew for a Subscription without its CSV, and deploys a
// CSV without its Subscription's config. So the CSV comes first, and stays frozen until all else is back.
func (m *Migrator) Rollback(ctx context.Context, plan *SubscriptionPlan) error {
	if plan.Uninstalled {
		return nil
	}
	decoded, err := m.moveOf(plan.Backup)
	if err != nil {
		return err
	}
	r := &rollback{move: decoded}
	err = runSteps(ctx, r.leaveOLMX, r.restoreCSV, r.restoreObjects, r.retargetWebhooks, r.restoreSubscription,
		r.thaw, r.awaitSucceeded, r.restoreCopies, r.removeAdded)
	if err != nil {
		return err
	}
	plan.Unconfirmed = !r.confirmed
	if plan.Unconfirmed {
		r.backup.Stage = returned
		return r.save(ctx, r.backup)
	}
	return m.backups().Delete(ctx, r.backup.secretName())
}

// leaveOLMX removes the extension and nothing of its own. Its ledger goes with it, so the backup notes what that lists.
func (r *rollback) leaveOLMX(ctx context.Context) error {
	head, err := ledger.New(r.Client, r.Namespace).Head(ctx, r.backup.Extension.Name)
	if err != nil {
		return err
	}
	if head != nil {
		for _, ref := range head.Inventory() {
			if !r.backup.has(ref) && !slices.Contains(r.backup.Added, ref) {
				r.backup.Added = append(r.backup.Added, ref)
			}
		}
	}
	r.backup.Stage = returning
	if err := r.save(ctx, r.backup); err != nil {
		return err
	}
	ext, err := r.extension(ctx, r.backup)
	if ext == nil {
		return err
	}
	r.reportf("removing the ClusterExtension %s, and leaving its objects", ext.Name)
	ref := r.extensionRef(r.backup)
	if ext.Spec.DeletionPolicy != v1.DeletionPolicyOrphan {
		err := r.Client.MergePatch(ctx, ref, tree{"spec": tree{"deletionPolicy": v1.DeletionPolicyOrphan}})
		if err != nil {
			return err
		}
	}
	err = r.Client.Delete(ctx, ref, metav1.Preconditions{UID: &ext.UID}, metav1.DeletePropagationBackground)
	if err != nil {
		return err
	}
	return r.awaitGone(ctx, ref, ext.UID)
}

// readUnlessDeleting reads an object. One that is being deleted is waited for, and counts as absent.
func (r *rollback) readUnlessDeleting(ctx context.Context, ref manifest.Ref) (*object, error) {
	obj, err := r.read(ctx, ref)
	if obj == nil || obj.DeletionTimestamp == nil {
		return obj, err
	}
	return nil, r.awaitGone(ctx, ref, obj.UID)
}

func (r *rollback) restoreCSV(ctx context.Context) error {
	saved := r.backup.CSV
	current, err := r.readUnlessDeleting(ctx, saved.ref())
	if err != nil {
		return err
	}
	if current == nil {
		r.reportf("restoring the CSV %s", saved.Name)
		current = saved.with("spec.minKubeVersion", blockingKubeVersion)
		if err := r.create(ctx, current, false); err != nil {
			return err
		}
	}
	var csv v1alpha1.ClusterServiceVersion
	if err := current.into(&csv); err != nil {
		return err
	}
	spec := tree{}
	if csv.Spec.MinKubeVersion == blockingKubeVersion {
		spec["minKubeVersion"] = saved.get("spec.minKubeVersion").Value()
		// With the status come the dates of the certificates, without which OLMv0 would replace them.
		status := json.RawMessage(saved.with("status.reason", convert.FrozenReason).get("status").Raw)
		if err := r.Client.MergePatch(ctx, saved.ref(), tree{"status": status}, "status"); err != nil {
			return err
		}
	} else if !isFrozen(&csv) {
		if err := r.freeze(ctx, saved.ref()); err != nil {
			return err
		}
	}
	if len(r.csv.Spec.WebhookDefinitions) > 0 && len(csv.Spec.WebhookDefinitions) == 0 {
		spec["webhookdefinitions"] = json.RawMessage(saved.get("spec.webhookdefinitions").Raw)
	}
	if len(spec) == 0 {
		return nil
	}
	return r.Client.MergePatch(ctx, saved.ref(), tree{"spec": spec})
}

func (r *rollback) restoreSubscription(ctx context.Context) error {
	saved := r.backup.Subscription
	current, err := r.readUnlessDeleting(ctx, saved.ref())
	if err != nil || current != nil && current.UID == saved.UID {
		return err
	}
	if current == nil {
		r.reportf("restoring the Subscription")
		// A resolution that begins before the link takes it for a new install, and must not pick the channel's head.
		fresh := saved.with("spec.startingCSV", r.csv.Name)
		fresh.Annotations = maps.Clone(saved.Annotations)
		delete(fresh.Annotations, generatedByAnnotation)
		if err := r.create(ctx, fresh, false); err != nil {
			return err
		}
	}
	if err := r.linkSubscription(ctx); err != nil {
		return err
	}
	err = r.Client.MergePatch(ctx, saved.ref(), tree{
		"spec": tree{"startingCSV": saved.get("spec.startingCSV").Value()},
	})
	if err != nil {
		return err
	}
	return r.restoreInstallPlans(ctx)
}

// linkSubscription writes the status by which OLMv0 finds a CSV's config. A resolution that began before may overwrite
// it, so it has to stand for a while: a long one, once OLMv0 is seen to write.
func (r *rollback) linkSubscription(ctx context.Context) error {
	const whileOLMv0Writes = 5
	ref, name := r.backup.Subscription.ref(), r.backup.CSV.Name
	since := time.Now()
	return await(ctx, func() (string, error) {
		const what = "OLMv0 to leave the Subscription's installedCSV alone"
		current, err := readAs[convert.Subscription](ctx, r.Migrator, ref)
		if current == nil {
			return ref.String(), err
		}
		if current.Status.InstalledCSV == "" {
			since = time.Now()
			status := tree{
				"installedCSV": name, "currentCSV": name,
				"state": v1alpha1.SubscriptionStateAtLatest, "lastUpdated": metav1.Now(),
			}
			return what, r.Client.MergePatch(ctx, ref, tree{"status": status}, "status")
		}
		quiet := r.Settle
		if len(current.Status.Conditions) > 0 {
			quiet *= whileOLMv0Writes
		}
		if time.Since(since) < quiet {
			return what, nil
		}
		return "", nil
	})
}

// restoreInstallPlans gives the plans that are still there to the new Subscription.
func (r *rollback) restoreInstallPlans(ctx context.Context) error {
	sub, err := r.readMetadata(ctx, r.backup.Subscription.ref())
	if sub == nil {
		return err
	}
	owner := metav1.OwnerReference{APIVersion: sub.APIVersion, Kind: sub.Kind, Name: sub.Name, UID: sub.UID}
	for _, ref := range r.backup.InstallPlans {
		_, err := r.Client.EditMetadata(ctx, ref, func(meta *metav1.ObjectMeta) { setOwner(meta, owner) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rollback) thaw(ctx context.Context) error {
	r.reportf("thawing the CSV")
	reason := r.csv.Status.Reason
	if reason == convert.FrozenReason {
		reason = v1alpha1.CSVReasonInstallSuccessful
	}
	return r.Client.MergePatch(ctx, r.backup.CSV.ref(), tree{"status": tree{"reason": reason}}, "status")
}

// awaitSucceeded waits until the CSV has stayed Succeeded for a while. That status is the backup's own, so it counts
// only together with the finalizer that OLMv0 puts on a CSV when it first sees one.
func (r *rollback) awaitSucceeded(ctx context.Context) error {
	const steadyFor = 3
	since := time.Now()
	return await(ctx, func() (string, error) {
		csv, err := readAs[v1alpha1.ClusterServiceVersion](ctx, r.Migrator, r.backup.CSV.ref())
		if csv == nil {
			return "", cmp.Or(err, fmt.Errorf("someone has deleted the %s; the backup stays", r.backup.CSV.ref()))
		}
		if status := csv.Status; status.Phase != v1alpha1.CSVPhaseSucceeded {
			since = time.Now()
			return fmt.Sprintf("the CSV %s to succeed, and the backup stays; it is %s: %s: %s",
				csv.Name, status.Phase, status.Reason, status.Message), nil
		}
		steady := steadyFor * r.Settle
		r.confirmed = slices.Contains(csv.Finalizers, csvFinalizer)
		if !r.confirmed {
			steady = olmv0TimeoutFactor * DefaultSettle
		}
		if time.Since(since) < steady {
			return "OLMv0 to look at the CSV " + csv.Name, nil
		}
		return "", nil
	})
}

// restoreCopies gives the RBAC in each target namespace its owner back, the copy of the CSV there. OLMv0 sets that only
// on what it creates, and nothing else would ever delete them.
func (r *rollback) restoreCopies(ctx context.Context) error {
	for _, saved := range r.backup.Objects {
		obj := saved.Object
		if obj.Namespace == "" || obj.Namespace == r.csv.Namespace ||
			!slices.ContainsFunc(obj.OwnerReferences, isOLMv0) {
			continue
		}
		if err := r.ensureCopy(ctx, obj.Namespace); err != nil {
			return err
		}
		if err := r.restore(ctx, obj); err != nil {
			return err
		}
	}
	return nil
}

// ensureCopy makes the copy of the CSV if OLMv0 has not got round to it.
func (r *rollback) ensureCopy(ctx context.Context, namespace string) error {
	copied := *r.backup.CSV
	copied.Namespace, copied.OwnerReferences = namespace, nil
	copied.Labels = map[string]string{manifest.OLMv0CopiedFromLabel: r.csv.Namespace}
	copied.Annotations = maps.Clone(copied.Annotations)
	delete(copied.Annotations, manifest.OLMv0TargetsAnnotation)
	if err := r.create(ctx, &copied, false); err != nil && !apierrors.IsAlreadyExists(err) {
		return client.IgnoreNotFound(err) // The namespace has gone.
	}
	current, err := readAs[v1alpha1.ClusterServiceVersion](ctx, r.Migrator, copied.ref())
	if current == nil || current.Status.Reason != "" {
		return err
	}
	return r.Client.MergePatch(ctx, copied.ref(), tree{
		"status": tree{"phase": v1alpha1.CSVPhaseSucceeded, "reason": v1alpha1.CSVReasonCopied},
	}, "status")
}

// removeAdded deletes what olmx made beside OLMv0's objects, but never a CRD, which holds data.
func (r *rollback) removeAdded(ctx context.Context) error {
	name := r.backup.Extension.Name
	for _, ref := range r.backup.Added {
		if ref.Is(manifest.CRD) || r.backup.has(ref) {
			continue
		}
		err := r.removeIf(ctx, ref, func(obj *object) bool {
			return len(owningCSVs(obj)) == 0 &&
				(r.Client.Identity.ExtensionOf(obj.Labels) == name ||
					strings.HasPrefix(obj.Annotations[live.FormerOwnerAnnotation], name+"/"))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
