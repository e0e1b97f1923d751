package olmv0

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/cluster/ledger"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/live"
)

// blockingKubeVersion is a minKubeVersion that keeps OLMv0 from installing a new CSV in the moment before it is frozen.
const blockingKubeVersion = "999.0.0"

// PlanRollback judges the return of the named Subscriptions, or without names of all that have a backup, and orders
// them. Those of fromFile stand in for backups that the cluster has lost. It writes nothing.
func (m *Migrator) PlanRollback(ctx context.Context, names []Key, fromFile map[Key]*Backup) ([]*Plan, error) {
	stored, err := m.Backups(ctx)
	if err != nil {
		return nil, err
	}
	backups := map[Key]*Backup{}
	maps.Copy(backups, fromFile)
	maps.Copy(backups, stored)
	all := map[Key]*Plan{}
	for key, b := range backups {
		if all[key], err = planOf(b); err != nil {
			return nil, err
		}
	}
	if len(names) == 0 {
		names = convert.SortedKeys(all)
	}
	var plans []*Plan
	for _, key := range names {
		plan := all[key]
		if plan == nil {
			plans = append(plans, unknown(key, "backup", convert.SortedKeys(all)))
			continue
		}
		if err := m.checkRollback(ctx, plan); err != nil {
			plan.Err = err
			plan.refusef("it could not be checked: %v", err)
		}
		for _, other := range convert.SortedKeys(all) {
			switch provider := all[other]; {
			case !convert.DependsOn(plan.csv, provider.csv, provider.pkg):
			case slices.Contains(names, other):
				plan.After = append(plan.After, provider)
			default:
				plan.refusef("it depends on %s, which OLMv0 would install a second time; roll the two back together", other)
			}
		}
		plans = append(plans, plan)
	}
	return inOrder(plans, "is needed by it"), nil
}

func (m *Migrator) checkRollback(ctx context.Context, plan *Plan) error {
	b := plan.Backup
	sub, err := m.read(ctx, b.Subscription.ref())
	if err != nil {
		return err
	}
	if sub != nil {
		if installed := sub.get("status.installedCSV").Str; installed != "" && installed != b.CSV.Name {
			plan.refusef("the Subscription exists, and has installed %s; the backup is of %s", installed, b.CSV.Name)
		}
	}
	ext, err := m.extension(ctx, b)
	if ext == nil {
		return err
	}
	head, err := ledger.New(m.Client, m.Namespace).Head(ctx, ext.Name)
	if head != nil && head.Bundle.Name != b.CSV.Name {
		plan.refusef("olmx has gone on to %s, and the backup is of %s; go back first with olmx rollback %s", head.Bundle.Name, b.CSV.Name, ext.Name)
	}
	return err
}

// rollback is one operator on its way back to OLMv0.
type rollback struct{ move }

// Rollback carries out a plan of PlanRollback, from whatever point the takeover, or an earlier rollback, has reached.
//
// OLMv0 deletes what names a CSV that does not exist, installs anew for a Subscription without its CSV, and deploys a
// CSV without its Subscription's config. So the CSV comes first, and stays frozen until all else is back.
func (m *Migrator) Rollback(ctx context.Context, plan *Plan) error {
	r := &rollback{move{m, plan.Backup}}
	if err := runSteps(ctx, r.leaveOLMX, r.restoreCSV, r.restoreObjects, r.restoreSubscription, r.thaw, r.removeAdded); err != nil {
		return err
	}
	secret := refTo(manifest.Secret.WithVersion("v1"), Key{Namespace: m.Namespace, Name: r.backup.secretName()})
	return m.Client.Delete(ctx, secret, metav1.Preconditions{}, metav1.DeletePropagationBackground)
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
	ref := r.backup.extensionRef()
	if ext.Spec.DeletionPolicy != v1.DeletionPolicyOrphan {
		if err := r.Client.MergePatch(ctx, ref, tree{"spec": tree{"deletionPolicy": v1.DeletionPolicyOrphan}}); err != nil {
			return err
		}
	}
	leaving := &object{PartialObjectMetadata: metav1.PartialObjectMetadata{TypeMeta: ext.TypeMeta, ObjectMeta: ext.ObjectMeta}}
	if err := r.remove(ctx, leaving, metav1.DeletePropagationBackground); err != nil {
		return err
	}
	return r.awaitGone(ctx, leaving)
}

// readUnlessDeleting reads an object. One that is being deleted is waited for, and counts as absent.
func (r *rollback) readUnlessDeleting(ctx context.Context, ref manifest.Ref) (*object, error) {
	obj, err := r.read(ctx, ref)
	if obj == nil || obj.DeletionTimestamp == nil {
		return obj, err
	}
	return nil, r.awaitGone(ctx, obj)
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
		if err := r.create(ctx, current); err != nil {
			return err
		}
	}
	spec := tree{}
	if current.get("spec.minKubeVersion").Str == blockingKubeVersion {
		spec["minKubeVersion"] = saved.get("spec.minKubeVersion").Value()
		// With the status come the dates of the certificates, without which OLMv0 would replace them.
		status := json.RawMessage(saved.with("status.reason", convert.FrozenReason).get("status").Raw)
		if err := r.Client.MergePatch(ctx, saved.ref(), tree{"status": status}, "status"); err != nil {
			return err
		}
	} else if !isFrozen(current) {
		if err := r.freeze(ctx, saved.ref()); err != nil {
			return err
		}
	}
	if webhooks := saved.get("spec.webhookdefinitions"); webhooks.Exists() && !current.get("spec.webhookdefinitions").Exists() {
		spec["webhookdefinitions"] = json.RawMessage(webhooks.Raw)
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
		fresh := *saved
		fresh.Annotations = maps.Clone(saved.Annotations)
		delete(fresh.Annotations, "olm.generated-by") // OLMv0 resolves nothing while the InstallPlan named there is missing.
		if err := r.create(ctx, &fresh); err != nil {
			return err
		}
	}
	if err := r.linkSubscription(ctx); err != nil {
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
		current, err := r.read(ctx, ref)
		if current == nil {
			return ref.String(), err
		}
		if current.get("status.installedCSV").Str == "" {
			since = time.Now()
			status := tree{"installedCSV": name, "currentCSV": name, "state": v1alpha1.SubscriptionStateAtLatest, "lastUpdated": metav1.Now()}
			return what, r.Client.MergePatch(ctx, ref, tree{"status": status}, "status")
		}
		quiet := r.Settle
		if current.get("status.conditions").Exists() {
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
		if _, err := r.editMetadata(ctx, ref, func(meta *metav1.ObjectMeta) { setOwner(meta, owner) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *rollback) thaw(ctx context.Context) error {
	r.reportf("thawing the CSV")
	reason := r.backup.CSV.get("status.reason").Str
	if reason == string(convert.FrozenReason) {
		reason = string(v1alpha1.CSVReasonInstallSuccessful)
	}
	return r.Client.MergePatch(ctx, r.backup.CSV.ref(), tree{"status": tree{"reason": reason}}, "status")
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
				(manifest.Owner(obj.Labels) == name || strings.HasPrefix(obj.Annotations[live.FormerOwnerAnnotation], name+"/"))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// olmManager is the field manager of OLMv0's own writes.
const olmManager = "olm"

func (r *rollback) restoreObjects(ctx context.Context) error {
	r.reportf("handing the objects back")
	for _, owners := range []bool{true, false} { // An OperatorCondition owns its RBAC, so it goes first.
		for _, saved := range r.backup.Objects {
			if saved.Object.ref().Is(manifest.OperatorCondition) != owners {
				continue
			}
			if err := r.restore(ctx, saved.Object); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rollback) restore(ctx context.Context, saved *object) error {
	owners, err := r.presentOwners(ctx, saved)
	if err != nil {
		return err
	}
	current, err := r.readUnlessDeleting(ctx, saved.ref())
	if err != nil {
		return err
	}
	if current == nil {
		if saved.ref().Is(manifest.CRD, manifest.ConfigMap, manifest.Secret) && !isServingSecret(saved) {
			r.reportf("%s is gone, and the backup does not hold its content", saved.ref())
			return nil
		}
		fresh := *saved
		if saved.ref().Is(manifest.Service) && saved.get("spec.clusterIP").Str != "None" {
			fresh = *saved.with("spec.clusterIP", nil).with("spec.clusterIPs", nil) // Another Service may have the address by now.
		}
		fresh.OwnerReferences = owners
		// OLMv0 makes the OperatorCondition and its RBAC by itself.
		if err := r.create(ctx, &fresh); !apierrors.IsAlreadyExists(err) {
			return err
		}
	} else if err := r.restoreContent(ctx, saved, current); err != nil {
		return err
	}
	_, err = r.editMetadata(ctx, saved.ref(), func(meta *metav1.ObjectMeta) {
		restoreMetadata(meta, saved)
		for _, owner := range owners {
			setOwner(meta, owner)
		}
	})
	return err
}

// presentOwners returns an object's owner references, with the UIDs that OLMv0's objects have now.
// One to a copy of the CSV that is not back yet is left out: the garbage collector would act on it.
func (r *rollback) presentOwners(ctx context.Context, saved *object) (owners []metav1.OwnerReference, _ error) {
	for _, owner := range saved.OwnerReferences {
		if isOLMv0(owner) {
			present, err := r.readMetadata(ctx, manifest.Ref{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: saved.Namespace, Name: owner.Name})
			if err != nil {
				return nil, err
			}
			if present == nil {
				continue
			}
			owner.UID = present.UID
		}
		owners = append(owners, owner)
	}
	return owners, nil
}

func setOwner(meta *metav1.ObjectMeta, owner metav1.OwnerReference) {
	i := slices.IndexFunc(meta.OwnerReferences, func(old metav1.OwnerReference) bool { return old.Kind == owner.Kind && old.Name == owner.Name })
	if i < 0 {
		meta.OwnerReferences = append(meta.OwnerReferences, owner)
	} else {
		meta.OwnerReferences[i].UID = owner.UID
	}
}

// restoreContent undoes what olmx may have changed and OLMv0 would not notice: it compares only its hash of a
// Deployment, and reuses a serving Secret as it finds it.
func (r *rollback) restoreContent(ctx context.Context, saved, current *object) error {
	var path string
	switch ref := saved.ref(); {
	case ref.Is(manifest.Deployment, manifest.APIService):
		path = "spec"
	case ref.Is(manifest.CRD):
		path = "spec.conversion"
	case isServingSecret(saved):
		path = "data"
	}
	// Until olmx has applied an object, whatever differs is someone else's doing.
	if path == "" || !saved.get(path).Exists() || current.Annotations[live.StampAnnotation] == "" {
		return nil
	}
	patch, err := jsonpatch.CreateMergePatch([]byte(current.get(path).Raw), []byte(saved.get(path).Raw))
	if err != nil {
		return fmt.Errorf("compare %s with its backup: %w", saved.ref(), err)
	}
	if string(patch) == "{}" {
		return nil
	}
	body := tree{path: json.RawMessage(patch)}
	if saved.ref().Is(manifest.CRD) {
		body = tree{"spec": tree{"conversion": json.RawMessage(patch)}}
	}
	return r.Client.MergePatchAs(ctx, olmManager, saved.ref(), body)
}

// restoreMetadata removes olmx's labels and annotations, and brings back the saved ones that are missing.
func restoreMetadata(meta *metav1.ObjectMeta, saved *object) {
	if slices.ContainsFunc(meta.ManagedFields, live.IsOwnEntry) {
		// With olmx's entry left in place, a second takeover would not move the fields again.
		meta.ManagedFields = slices.DeleteFunc(slices.Clone(saved.ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == kube.FieldManager
		})
		if len(meta.ManagedFields) == 0 {
			meta.ManagedFields = []metav1.ManagedFieldsEntry{{}} // An empty list would mean no change.
		}
	}
	maps.DeleteFunc(meta.Labels, func(key, _ string) bool { return key == manifest.OwnerKindLabel || key == manifest.OwnerNameLabel })
	for _, key := range []string{live.StampAnnotation, live.FormerOwnerAnnotation, plan.KeptTemplateAnnotation, plan.OperatorGroupAnnotation} {
		delete(meta.Annotations, key)
	}
	meta.Labels, meta.Annotations = labels.Merge(saved.Labels, meta.Labels), labels.Merge(saved.Annotations, meta.Annotations)
}
