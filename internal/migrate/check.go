package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/release"
)

// checker judges one Subscription of which nothing has moved yet.
type checker struct {
	*Conversion
	m   *Migrator
	inv *Inventory
	sub *subscription
	csv *v1alpha1.ClusterServiceVersion

	bundle      *bundle.Bundle
	source      release.Bundle
	staysPinned bool
	backup      *Backup
	changes     []Change
}

// check judges a Subscription. A name, if given, is the one that an earlier check has promised to the extension.
func (m *Migrator) check(ctx context.Context, inv *Inventory, sub *subscription, name string) *Plan {
	c := &checker{Conversion: m.convert(inv, sub), m: m, inv: inv, sub: sub}
	c.name = cmp.Or(name, c.name)
	if sub.Status.InstalledCSV != "" {
		c.csv = inv.csvOf(sub)
	}
	c.staysPinned = inv.manualIn(sub.Namespace) != ""
	plan := &Plan{Subscription: keyOf(sub).String(), key: keyOf(sub), csv: c.csv, pkg: sub.Spec.Package, manual: sub.isManual()}

	plan.Err = c.checkState(ctx)
	for _, step := range []func(context.Context) error{c.findBundle, c.carryEdits, c.survey, c.rehearse} {
		if plan.Err == nil && len(c.Problems) == 0 {
			plan.Err = step(ctx)
		}
	}
	if plan.Err != nil && isRefusal(plan.Err) {
		c.Problems, plan.Err = append(c.Problems, strings.Split(plan.Err.Error(), "\n")...), nil
	} else if plan.Err != nil {
		c.problemf("it could not be checked: %v", plan.Err)
	}
	if plan.Findings = c.Findings; len(c.Problems) == 0 {
		plan.Ready, plan.Backup, plan.Extension, plan.Changes = true, c.backup, c.backup.Extension, c.changes
	}
	return plan
}

// checkState finds what OLMv0's own objects say against a move.
func (c *checker) checkState(ctx context.Context) error {
	if c.csv == nil {
		c.problemf("it has installed no CSV, so there is nothing to take over; olmx migrate convert gives its ClusterExtension")
		return nil
	}
	switch status := c.csv.Status; {
	case c.csv.DeletionTimestamp != nil || c.sub.DeletionTimestamp != nil:
		c.problemf("it is being deleted, or its CSV is")
	case status.Phase != v1alpha1.CSVPhaseSucceeded:
		c.problemf("the CSV %s is %q, not Succeeded: %s", c.csv.Name, status.Phase, status.Message)
	case status.Reason == frozenReason:
		c.notef("an earlier run has frozen the CSV, so OLMv0 neither repairs nor upgrades it until apply or rollback has finished")
	}
	for _, name := range slices.Sorted(maps.Keys(c.inv.extensions)) {
		if c.inv.extensions[name] == (Key{Namespace: c.sub.Namespace, Name: c.sub.Spec.Package}) || name == c.name {
			c.problemf("the ClusterExtension %s exists already, and would seize the operator halfway; "+
				"if it is for this operator, set its deletionPolicy to Orphan and delete it", name)
		}
	}
	for _, key := range sortedKeys(c.inv.csvs) {
		other := c.inv.csvs[key]
		if other == c.csv {
			continue
		}
		if other.Namespace == c.csv.Namespace && other.Spec.Replaces == c.csv.Name {
			c.problemf("an upgrade is in flight: the CSV %s replaces it", other.Name)
		} else if shared := sharedCRDs(c.csv, other); len(shared) > 0 {
			c.problemf("it shares CRDs with the CSV %s, and in olmx a CRD has one owner: %s", key, strings.Join(shared, ", "))
		}
	}
	c.noteRivals()
	return c.checkUpgrade(ctx)
}

func sharedCRDs(a, b *v1alpha1.ClusterServiceVersion) (names []string) {
	for _, crd := range a.Spec.CustomResourceDefinitions.Owned {
		if b.OwnsCRD(crd.Name) && !slices.Contains(names, crd.Name) {
			names = append(names, crd.Name)
		}
	}
	return names
}

// noteRivals warns of what may work against the takeover.
func (c *checker) noteRivals() {
	for _, key := range sortedKeys(c.inv.groups) {
		if key.Name == c.csv.Annotations["olm.operatorGroup"] && c.inv.groups[key].Spec.ServiceAccountName != "" {
			c.notef("the OperatorGroup %s has a ServiceAccount, so OLMv0 may thaw the CSV at any time; "+
				"olmx freezes it again, but the pods may restart", key)
		}
	}
	isManaged := len(c.sub.OwnerReferences) > 0 || c.sub.Annotations["argocd.argoproj.io/tracking-id"] != ""
	for _, label := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "kustomize.toolkit.fluxcd.io/name"} {
		isManaged = isManaged || c.sub.Labels[label] != ""
	}
	if isManaged {
		c.notef("a tool seems to manage the Subscription; suspend that first, or it will create the Subscription again")
	}
}

// checkUpgrade lets only an upgrade pass that waits for approval, and so has changed nothing.
func (c *checker) checkUpgrade(ctx context.Context) error {
	status := c.sub.Status
	if status.CurrentCSV == "" || status.CurrentCSV == status.InstalledCSV {
		return nil
	}
	if name := status.InstallPlanRef.Name; name != "" {
		plan, err := c.m.read(ctx, refTo(installPlanKind, Key{Namespace: c.sub.Namespace, Name: name}))
		if err != nil {
			return err
		}
		if plan != nil && !plan.get("spec.approved").Bool() && plan.get("status.phase").Str == string(v1alpha1.InstallPlanPhaseRequiresApproval) {
			c.staysPinned = true
			c.notef("the upgrade to %s waits for approval, and is dropped; raise the version after the move", status.CurrentCSV)
			return nil
		}
	}
	c.problemf("an upgrade to %s is in flight; let it finish", status.CurrentCSV)
	return nil
}

// findBundle pins the extension to the installed version, and pulls that.
func (c *checker) findBundle(ctx context.Context) error {
	version := c.m.versionOf(c.inv, c.sub, c.csv.Name)
	offering := c.m.offering(c.inv, c.sub)
	if len(offering) == 0 {
		c.problemf("no ClusterCatalog has the package %s; olmx migrate convert --catalogs-only prints the catalogs to create", c.sub.Spec.Package)
		return nil
	}
	found, err := catalog.NewStore(offering...).Resolve(catalog.Request{Package: c.sub.Spec.Package, Channels: c.filter.Channels, Version: version})
	if err != nil {
		c.problemf("no ClusterCatalog has the installed version, %s: %v", version, err)
		return nil
	}
	if found.Name != c.csv.Name {
		c.problemf("the version %s is %s in the ClusterCatalog %s, but %s is installed", version, found.Name, found.Catalog, c.csv.Name)
		return nil
	}
	if named := c.inv.catalogName(c.sub.source()); found.Catalog != named {
		c.notef("no ClusterCatalog named %s has the package, so it comes from %s", named, found.Catalog)
	}
	c.filter.Version, c.filter.Selector = version, catalogSelector(found.Catalog)
	c.source = release.Bundle{Package: c.sub.Spec.Package, Name: found.Name, Version: found.Version, Release: found.Release, Image: found.Image}
	if c.bundle, err = c.m.Pull(ctx, found.Image); err != nil {
		return fmt.Errorf("pull the bundle: %w", err)
	}
	c.refuseEdits()
	return nil
}

func (c *checker) carryEdits(ctx context.Context) error {
	for _, d := range c.bundle.Deployments() {
		if err := c.carryDeployment(ctx, d.Name); err != nil {
			return err
		}
	}
	return nil
}

// survey makes the backup: of what the extension adopts, and of whatever else OLMv0 holds for the operator.
func (c *checker) survey(ctx context.Context) error {
	b := &Backup{Format: backupFormat, Stage: moving, StaysPinned: c.staysPinned}
	c.backup = b
	var subErr, csvErr error
	b.Subscription, subErr = c.m.read(ctx, refTo(subscriptionKind, c.Subscription))
	b.CSV, csvErr = c.m.read(ctx, refTo(csvKind, keyOf(c.csv)))
	if err := errors.Join(subErr, csvErr); err != nil {
		return err
	}
	if b.Subscription == nil || b.CSV == nil {
		return errors.New("the Subscription or its CSV has just gone")
	}
	if err := c.surveyRendered(ctx); err != nil {
		return err
	}
	b.Extension = c.Extension()

	claimed, claimedErr := c.m.claimed(ctx, c.csv)
	implied, impliedErr := c.m.implied(ctx, c.csv)
	plans, plansErr := c.m.peekAll(ctx, installPlanKind, c.sub.Namespace, "")
	if err := errors.Join(claimedErr, impliedErr, plansErr); err != nil {
		return err
	}
	for _, plan := range plans {
		for _, owner := range plan.OwnerReferences {
			if owner.UID == c.sub.UID {
				b.InstallPlans = append(b.InstallPlans, plan.ref())
			}
		}
	}
	// What another operator owns too stays with that one: deleting the CSV takes only this one's reference away.
	others := slices.DeleteFunc(slices.Concat(claimed, implied), func(obj *object) bool { return len(c.coOwners(obj)) > 0 })
	if err := c.m.addBelongings(ctx, b, c.csv, others); err != nil {
		return err
	}
	if _, err := b.secret(); err != nil {
		c.problemf("%v", err)
	}
	return nil
}

func (c *checker) surveyRendered(ctx context.Context) error {
	rendered, err := c.render(c.bundle)
	if err != nil {
		return err
	}
	objects := rendered.Objects
	for _, cert := range rendered.Certificates {
		objects = append(objects, manifest.Object{Ref: refTo(manifest.Secret.WithVersion("v1"), Key{Namespace: c.sub.Namespace, Name: cert.Secret})})
	}
	for _, obj := range objects {
		live, err := c.m.read(ctx, obj.Ref)
		switch {
		case err != nil:
			return err
		case live == nil:
			c.backup.Added = append(c.backup.Added, obj.Ref)
		case manifest.Owner(live.Labels) != "" && manifest.Owner(live.Labels) != c.name:
			// The rehearsal tells whether the two extensions can share it.
		case len(c.coOwners(live)) > 0:
			c.problemf("%s also belongs to the CSV %s", obj.Ref, c.coOwners(live)[0])
		default:
			c.backup.Objects = append(c.backup.Objects, belonging{Fate: adopted, Object: restorable(live)})
			if obj.Is(manifest.Secret, manifest.ConfigMap) {
				c.spareData(obj, live)
			}
		}
	}
	return nil
}

// coOwners returns the other CSVs that own an object.
func (c *checker) coOwners(obj *object) []Key {
	return slices.DeleteFunc(claimants(obj), func(key Key) bool { return key == keyOf(c.csv) || c.inv.csvs[key] == nil })
}
