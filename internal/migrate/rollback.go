package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
	"olmx.dev/olmx/internal/release"
)

// unmeetable is a minKubeVersion that keeps OLMv0 from installing a new CSV in the moment before it is frozen.
const unmeetable = "999.0.0"

// PlanRollback judges the return of the named Subscriptions, or without names of all that have a backup, and orders them.
// Those of fromFile stand in for backups that the cluster has lost. It writes nothing.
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
		names = sortedKeys(all)
	}
	var plans []*Plan
	for _, key := range names {
		plan := all[key]
		if plan == nil {
			plans = append(plans, unknown(key, "backup", sortedKeys(all)))
			continue
		}
		if err := m.checkReturn(ctx, plan); err != nil {
			plan.Err = err
			plan.refusef("it could not be checked: %v", err)
		}
		for _, other := range sortedKeys(all) {
			switch provider := all[other]; {
			case !dependsOn(plan.csv, provider.csv, provider.pkg):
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

func (m *Migrator) checkReturn(ctx context.Context, plan *Plan) error {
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
	head, err := release.NewLedger(m.Client, m.Namespace).Head(ctx, ext.Name)
	if head != nil && head.Bundle.Name != b.CSV.Name {
		plan.refusef("olmx has gone on to %s, and the backup is of %s; go back first with olmx rollback %s", head.Bundle.Name, b.CSV.Name, ext.Name)
	}
	return err
}

// comeback is one operator on its way back to OLMv0.
type comeback struct {
	*Migrator
	backup *Backup
}

// Rollback carries out a plan of PlanRollback, from whatever point the takeover, or an earlier rollback, has reached.
//
// OLMv0 deletes what names a CSV that does not exist, installs anew for a Subscription without its CSV, and deploys a
// CSV without its Subscription's config. So the CSV comes first, and stays frozen until all else is back.
func (m *Migrator) Rollback(ctx context.Context, plan *Plan) error {
	c := &comeback{Migrator: m, backup: plan.Backup}
	for _, step := range []func(context.Context) error{
		c.leaveOLMX, c.restoreCSV, c.restoreObjects, c.restoreSubscription, c.thaw, c.removeAdded,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	secret := refTo(manifest.Secret.WithVersion("v1"), Key{Namespace: m.Namespace, Name: c.backup.secretName()})
	return m.Client.Delete(ctx, secret, metav1.Preconditions{}, metav1.DeletePropagationBackground)
}

func (c *comeback) reportf(format string, args ...any) {
	c.Report(c.backup.Key(), fmt.Sprintf(format, args...))
}

// leaveOLMX removes the extension and nothing of its own. Its ledger goes with it, so the backup notes what that lists.
func (c *comeback) leaveOLMX(ctx context.Context) error {
	head, err := release.NewLedger(c.Client, c.Namespace).Head(ctx, c.backup.Extension.Name)
	if err != nil {
		return err
	}
	if head != nil {
		for _, ref := range head.Inventory() {
			if !c.backup.has(ref) && !slices.Contains(c.backup.Added, ref) {
				c.backup.Added = append(c.backup.Added, ref)
			}
		}
	}
	c.backup.Stage = returning
	if err := c.save(ctx, c.backup); err != nil {
		return err
	}
	ext, err := c.extension(ctx, c.backup)
	if ext == nil {
		return err
	}
	c.reportf("removing the ClusterExtension %s, and leaving its objects", ext.Name)
	ref := c.backup.extensionRef()
	if ext.Spec.DeletionPolicy != v1.DeletionPolicyOrphan {
		if err := c.Client.MergePatch(ctx, ref, tree{"spec": tree{"deletionPolicy": v1.DeletionPolicyOrphan}}); err != nil {
			return err
		}
	}
	leaving := &object{PartialObjectMetadata: metav1.PartialObjectMetadata{TypeMeta: ext.TypeMeta, ObjectMeta: ext.ObjectMeta}}
	if err := c.remove(ctx, leaving, metav1.DeletePropagationBackground); err != nil {
		return err
	}
	return c.awaitGone(ctx, leaving)
}

// lasting reads an object. One that is being deleted is waited for, and counts as absent.
func (c *comeback) lasting(ctx context.Context, ref manifest.Ref) (*object, error) {
	obj, err := c.read(ctx, ref)
	if obj == nil || obj.DeletionTimestamp == nil {
		return obj, err
	}
	return nil, c.awaitGone(ctx, obj)
}

func (c *comeback) restoreCSV(ctx context.Context) error {
	saved := c.backup.CSV
	current, err := c.lasting(ctx, saved.ref())
	if err != nil {
		return err
	}
	if current == nil {
		c.reportf("restoring the CSV %s", saved.Name)
		current = saved.with("spec.minKubeVersion", unmeetable)
		if err := c.create(ctx, current); err != nil {
			return err
		}
	}
	spec := tree{}
	if current.get("spec.minKubeVersion").Str == unmeetable {
		spec["minKubeVersion"] = saved.get("spec.minKubeVersion").Value()
		// With the status come the dates of the certificates, without which OLMv0 would replace them.
		status := saved.with("status.reason", frozenReason).fields["status"]
		if err := c.Client.MergePatch(ctx, saved.ref(), tree{"status": status}, "status"); err != nil {
			return err
		}
	} else if !isFrozen(current) {
		if err := c.freeze(ctx, saved.ref()); err != nil {
			return err
		}
	}
	if webhooks := saved.get("spec.webhookdefinitions"); webhooks.Exists() && !current.get("spec.webhookdefinitions").Exists() {
		spec["webhookdefinitions"] = json.RawMessage(webhooks.Raw)
	}
	if len(spec) == 0 {
		return nil
	}
	return c.Client.MergePatch(ctx, saved.ref(), tree{"spec": spec})
}

func (c *comeback) restoreSubscription(ctx context.Context) error {
	saved := c.backup.Subscription
	current, err := c.lasting(ctx, saved.ref())
	if err != nil || current != nil && current.UID == saved.UID {
		return err
	}
	if current == nil {
		c.reportf("restoring the Subscription")
		fresh := *saved
		fresh.Annotations = maps.Clone(saved.Annotations)
		delete(fresh.Annotations, "olm.generated-by") // OLMv0 resolves nothing while the InstallPlan named there is missing.
		if err := c.create(ctx, &fresh); err != nil {
			return err
		}
	}
	if err := c.linkSubscription(ctx); err != nil {
		return err
	}
	return c.restoreInstallPlans(ctx)
}

// linkSubscription writes the status by which OLMv0 finds a CSV's config. A resolution that began before may overwrite
// it, so it has to stand for a while: a long one, once OLMv0 is seen to write.
func (c *comeback) linkSubscription(ctx context.Context) error {
	const whileOLMv0Writes = 5
	ref, name := c.backup.Subscription.ref(), c.backup.CSV.Name
	since := time.Now()
	return await(ctx, func() (string, error) {
		const what = "OLMv0 to leave the Subscription's installedCSV alone"
		current, err := c.read(ctx, ref)
		if current == nil {
			return ref.String(), err
		}
		if current.get("status.installedCSV").Str == "" {
			since = time.Now()
			status := tree{"installedCSV": name, "currentCSV": name, "state": v1alpha1.SubscriptionStateAtLatest, "lastUpdated": metav1.Now()}
			return what, c.Client.MergePatch(ctx, ref, tree{"status": status}, "status")
		}
		quiet := c.Settle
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
func (c *comeback) restoreInstallPlans(ctx context.Context) error {
	sub, err := c.peek(ctx, c.backup.Subscription.ref())
	if sub == nil {
		return err
	}
	owner := metav1.OwnerReference{APIVersion: sub.APIVersion, Kind: sub.Kind, Name: sub.Name, UID: sub.UID}
	for _, ref := range c.backup.InstallPlans {
		if _, err := c.editMetadata(ctx, ref, func(meta *metav1.ObjectMeta) { setOwner(meta, owner) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *comeback) thaw(ctx context.Context) error {
	c.reportf("thawing the CSV")
	reason := c.backup.CSV.get("status.reason").Str
	if reason == string(frozenReason) {
		reason = string(v1alpha1.CSVReasonInstallSuccessful)
	}
	return c.Client.MergePatch(ctx, c.backup.CSV.ref(), tree{"status": tree{"reason": reason}}, "status")
}

// removeAdded deletes what olmx made beside OLMv0's objects, but never a CRD, which holds data.
func (c *comeback) removeAdded(ctx context.Context) error {
	name := c.backup.Extension.Name
	for _, ref := range c.backup.Added {
		if ref.Is(manifest.CRD) || c.backup.has(ref) {
			continue
		}
		err := c.removeIf(ctx, ref, func(obj *object) bool {
			return len(claimants(obj)) == 0 &&
				(manifest.Owner(obj.Labels) == name || strings.HasPrefix(obj.Annotations[live.FormerOwnerAnnotation], name+"/"))
		})
		if err != nil {
			return err
		}
	}
	return nil
}
