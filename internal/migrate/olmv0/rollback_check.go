package olmv0

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/plan/release"
)

// PlanRollback checks the return of the named Subscriptions, or without names of all that have a backup, and orders
// them. Those of fromFile stand in for backups that the cluster has lost. It writes nothing.
func (m *Migrator) PlanRollback(
	ctx context.Context, names []Key, fromFile map[Key]*Backup,
) ([]*SubscriptionPlan, error) {
	stored, err := m.Backups(ctx)
	if err != nil {
		return nil, err
	}
	backups := map[Key]*Backup{}
	maps.Copy(backups, fromFile)
	maps.Copy(backups, stored)
	all := map[Key]*SubscriptionPlan{}
	for key, b := range backups {
		if all[key], err = planOf(b); err != nil {
			return nil, err
		}
	}
	var plans []*SubscriptionPlan
	if len(names) == 0 {
		for _, key := range convert.SortedKeys(all) {
			plan := all[key]
			if plan.Uninstalled, err = m.isUninstalled(ctx, plan.Backup); err != nil {
				return nil, err
			}
			if plan.Uninstalled {
				plans = append(plans, plan)
				delete(all, key)
			}
		}
		names = convert.SortedKeys(all)
	}
	providers := convert.SortedKeys(all)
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
		for _, other := range providers {
			switch provider := all[other]; {
			case !convert.DependsOn(plan.csv, provider.csv, provider.pkg):
			case slices.Contains(names, other):
				plan.After = append(plan.After, provider)
			default:
				plan.refusef("it depends on %s, which OLMv0 would install a second time; roll the two back together",
					other)
			}
		}
		plans = append(plans, plan)
	}
	return inOrder(plans, "is needed by it"), nil
}

// isUninstalled reports whether an operator has been removed since its backup, or is being removed. One that has only
// lost its extension, as to "olmx uninstall", still has its Deployments.
func (m *Migrator) isUninstalled(ctx context.Context, b *Backup) (bool, error) {
	if b.Stage == returning {
		return false, nil
	}
	var ext v1.ClusterExtension
	found, err := m.Client.Get(ctx, m.extensionRef(b), &ext)
	if err != nil {
		return false, err
	}
	if found && ext.Spec.Namespace == b.Extension.Spec.Namespace {
		return ext.DeletionTimestamp != nil && ext.Spec.DeletionPolicy != v1.DeletionPolicyOrphan, nil
	}
	refs := []manifest.Ref{b.CSV.ref()}
	for _, saved := range b.Objects {
		if saved.Object.ref().IsWorkload() {
			refs = append(refs, saved.Object.ref())
		}
	}
	for _, ref := range refs {
		current, err := m.readMetadata(ctx, ref)
		if err != nil || current != nil && current.DeletionTimestamp == nil {
			return false, err
		}
	}
	return true, nil
}

// checkRollback finds what would leave the operator with no installer, before the first write.
func (m *Migrator) checkRollback(ctx context.Context, plan *SubscriptionPlan) error {
	needed := []schema.GroupVersionKind{subscriptionKind, csvKind, operatorGroupKind, installPlanKind, conditionKind}
	for _, kind := range needed {
		if served, err := m.Client.Serves(ctx, kind); !served {
			if err == nil {
				plan.refusef("the cluster does not serve OLMv0's %s; install OLMv0 again first", kind.Kind)
			}
			return err
		}
	}
	err := errors.Join(
		m.checkVersions(ctx, plan), m.checkOLMv0Runs(ctx, plan), m.checkGroup(ctx, plan), m.checkCRDs(ctx, plan),
	)
	if err != nil || !plan.Ready {
		return err
	}
	for _, obj := range []*object{plan.Backup.CSV, plan.Backup.Subscription} {
		if err := m.create(ctx, obj, true); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}

func (m *Migrator) checkOLMv0Runs(ctx context.Context, plan *SubscriptionPlan) error {
	found, err := kube.AllOfKind[appsv1.Deployment](ctx, m.Client, manifest.Deployment.WithVersion("v1"), "",
		"app=olm-operator")
	if len(found) > 0 &&
		!slices.ContainsFunc(found, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas > 0 }) {
		plan.refusef("OLMv0 does not run: its Deployment %s has no available pod", convert.KeyOf(found[0]))
	}
	return err
}

// checkCRDs refuses where the CSV would stay Pending. A backup holds no schema, and an uninstall may take the CRDs
// along.
func (m *Migrator) checkCRDs(ctx context.Context, plan *SubscriptionPlan) error {
	var gone []string
	for _, crd := range plan.csv.GetAllCRDDescriptions() {
		if current, err := m.readMetadata(ctx, refTo(manifest.CRD.WithVersion("v1"), Key{Name: crd.Name})); err != nil {
			return err
		} else if current == nil || current.DeletionTimestamp != nil {
			gone = append(gone, crd.Name)
		}
	}
	if len(gone) > 0 {
		plan.refusef("CRDs that the CSV needs are gone: %s; "+
			"apply them again, or if the operator was uninstalled, delete the Secret %s/%s",
			strings.Join(gone, ", "), m.Namespace, plan.Backup.secretName())
	}
	return nil
}

// checkGroup refuses where OLMv0 would fail the CSV, or deploy it for other namespaces.
func (m *Migrator) checkGroup(ctx context.Context, plan *SubscriptionPlan) error {
	groups, err := kube.AllOfKind[operatorsv1.OperatorGroup](ctx, m.Client, operatorGroupKind, plan.key.Namespace, "")
	if err != nil {
		return err
	}
	served := plan.csv.Annotations[manifest.OLMv0TargetsAnnotation]
	if len(groups) != 1 {
		plan.refusef("the namespace %s has %d OperatorGroups, and OLMv0 needs exactly one, for %s",
			plan.key.Namespace, len(groups), cmp.Or(served, "all namespaces"))
		return nil
	}
	targets := convert.TargetsOf(groups[0])
	modes, err := v1alpha1.NewInstallModeSet(plan.csv.Spec.InstallModes)
	if err == nil {
		err = modes.Supports(plan.key.Namespace, targets)
	}
	if err != nil {
		plan.refusef("OLMv0 would fail the CSV under the OperatorGroup %s: %v", groups[0].Name, err)
	} else if !slices.Equal(targets, slices.Sorted(strings.SplitSeq(served, ","))) {
		plan.Notef("the OperatorGroup %s has other namespaces than at the move, so OLMv0 will restart the pods",
			groups[0].Name)
	} else if former := plan.csv.Annotations[manifest.OLMv0GroupAnnotation]; groups[0].Name != former {
		plan.Notef("the OperatorGroup %s was named %s at the move, so OLMv0 will restart the pods",
			groups[0].Name, former)
	}
	return nil
}

func (m *Migrator) checkVersions(ctx context.Context, plan *SubscriptionPlan) error {
	b, name := plan.Backup, plan.csv.Name
	sub, err := readAs[convert.Subscription](ctx, m, b.Subscription.ref())
	if err != nil {
		return err
	}
	if sub != nil && sub.Status.InstalledCSV != "" && sub.Status.InstalledCSV != name {
		plan.refusef("the Subscription exists, and has installed %s; the backup is of %s",
			sub.Status.InstalledCSV, name)
	}
	if _, err := m.extension(ctx, b); err != nil {
		return err
	}
	running, err := m.runningBundle(ctx, b)
	if running != "" && running != name {
		plan.refusef("olmx has gone on to %s, and the backup is of %s; go back first with olmx rollback %s",
			running, name, b.Extension.Name)
	}
	return err
}

// runningBundle names the bundle that olmx installed last, or is empty. An orphaned operator has no ledger, but still
// has its marker.
func (m *Migrator) runningBundle(ctx context.Context, b *Backup) (string, error) {
	stages := pipeline.New(pipeline.Options{Client: m.Client, Namespace: m.Namespace})
	head, err := stages.Ledger.Head(ctx, b.Extension.Name)
	if err != nil {
		return "", err
	}
	if head != nil {
		return head.Bundle.Name, nil
	}
	anchors, err := stages.Observer.Anchors(ctx, b.Extension.Spec.Namespace)
	for _, anchor := range anchors {
		marker, ok := release.DecodeMarker(anchor.Marker)
		if ok && marker.Extension == b.Extension.Name {
			return marker.Bundle.Name, nil
		}
	}
	return "", err
}
