package olmv0

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/migrate/takeover/report"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/release"
)

// checker checks one Subscription of which nothing has moved yet.
type checker struct {
	*convert.Conversion
	m   *Migrator
	inv *convert.Inventory
	sub *convert.Subscription
	csv *v1alpha1.ClusterServiceVersion

	bundle      *bundle.Bundle
	source      release.Bundle
	staysPinned bool
	backup      *Backup
	effects     report.Effects
}

// check checks a Subscription. A name, if given, is the one that an earlier check has promised to the extension.
func (m *Migrator) check(
	ctx context.Context, inv *convert.Inventory, sub *convert.Subscription, name string,
) *SubscriptionPlan {
	c := &checker{Conversion: m.Subscription(inv, sub), m: m, inv: inv, sub: sub}
	c.Name = cmp.Or(name, c.Name)
	if sub.Status.InstalledCSV != "" {
		c.csv = inv.CSVOf(sub)
	}
	c.staysPinned = inv.ManualIn(sub.Namespace) != ""
	result := &SubscriptionPlan{
		Subscription: convert.KeyOf(sub).String(), key: convert.KeyOf(sub), csv: c.csv,
		pkg: sub.Spec.Package, manual: sub.IsManual(),
	}

	result.Err = c.checkState(ctx)
	for _, step := range []func(context.Context) error{c.findBundle, c.carryEdits, c.makeBackup, c.rehearse} {
		if result.Err == nil && len(c.Problems) == 0 {
			result.Err = step(ctx)
		}
	}
	if result.Err != nil && plan.IsRefusal(result.Err) {
		c.Problems, result.Err = append(c.Problems, strings.Split(result.Err.Error(), "\n")...), nil
	} else if result.Err != nil {
		c.Problemf("it could not be checked: %v", result.Err)
	}
	result.Findings = c.Findings
	if len(c.Problems) == 0 {
		result.Ready, result.Backup, result.Extension, result.Effects = true, c.backup, c.backup.Extension, c.effects
	}
	return result
}

// checkState finds what OLMv0's own objects say against a move.
func (c *checker) checkState(ctx context.Context) error {
	if c.csv == nil {
		c.Problemf("it has installed no CSV, so there is nothing to take over; " +
			"olmx migrate convert gives its ClusterExtension")
		return nil
	}
	c.CheckInstalled(c.inv, c.sub, c.csv)
	if grants := c.m.snapshot.groupGrants[c.sub.Namespace]; len(grants) > 0 {
		c.Notef("OLMv0 will take its APIs out of the OperatorGroup's roles; "+
			"grant them another way to the subjects of %s", strings.Join(grants, ", "))
	}
	return c.checkUpgrade(ctx)
}

// checkUpgrade lets only an upgrade pass that waits for approval, and so has changed nothing.
func (c *checker) checkUpgrade(ctx context.Context) error {
	status := c.sub.Status
	if status.CurrentCSV == "" || status.CurrentCSV == status.InstalledCSV {
		return nil
	}
	if waits, err := c.m.awaitsApproval(ctx, c.sub); err != nil {
		return err
	} else if waits {
		c.staysPinned = true
		c.Notef("the upgrade to %s waits for approval, and is dropped with its InstallPlan; "+
			"raise the version after the move", status.CurrentCSV)
		return nil
	}
	c.Problemf("an upgrade to %s is in flight; let it finish", status.CurrentCSV)
	return nil
}

// findBundle pins the extension to the installed version, and pulls that.
func (c *checker) findBundle(ctx context.Context) (err error) {
	found := c.m.Pin(c.inv, c.sub, c.Conversion)
	if found == nil {
		return nil
	}
	c.source = release.Bundle{
		Package: c.sub.Spec.Package, Name: found.Name, Version: found.Version,
		Release: found.Release, Image: found.Image,
	}
	if c.bundle, err = c.m.Pull(ctx, found.Image); err != nil {
		return fmt.Errorf("pull the bundle: %w", err)
	}
	c.RefuseEdits(c.csv, c.bundle.CSV)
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

// makeBackup saves what the extension adopts, and whatever else OLMv0 holds for the operator.
func (c *checker) makeBackup(ctx context.Context) error {
	b := &Backup{Format: backupFormat, Stage: moving, StaysPinned: c.staysPinned}
	c.backup = b
	var subErr, csvErr error
	b.Subscription, subErr = c.m.read(ctx, refTo(subscriptionKind, c.Subscription))
	b.CSV, csvErr = c.m.read(ctx, refTo(csvKind, convert.KeyOf(c.csv)))
	if err := errors.Join(subErr, csvErr); err != nil {
		return err
	}
	if b.Subscription == nil || b.CSV == nil {
		return errors.New("the Subscription or its CSV has just gone")
	}
	if err := c.backUpRendered(ctx); err != nil {
		return err
	}
	b.Extension = c.Extension()

	owned, ownedErr := c.m.ownedObjects(ctx, c.csv)
	unlabelled, unlabelledErr := c.m.unlabelledObjects(ctx, c.csv)
	plans, plansErr := c.m.installPlansOf(ctx, c.sub)
	if err := errors.Join(ownedErr, unlabelledErr, plansErr); err != nil {
		return err
	}
	b.InstallPlans = plans
	// What another operator owns too stays with that one: deleting the CSV takes only this one's reference away.
	others := slices.DeleteFunc(slices.Concat(owned, unlabelled), func(obj *object) bool {
		return len(c.coOwners(obj)) > 0
	})
	if err := c.m.addUnrendered(ctx, b, c.csv, others); err != nil {
		return err
	}
	if err := c.m.backups().Check(b.encoded()); err != nil {
		c.Problemf("%v", err)
	}
	return nil
}

func (c *checker) backUpRendered(ctx context.Context) error {
	rendered, err := c.render(c.bundle)
	if err != nil {
		return err
	}
	objects := rendered.Objects
	for _, cert := range rendered.Certificates {
		objects = append(objects, manifest.Object{
			Ref: refTo(manifest.Secret.WithVersion("v1"), Key{Namespace: c.sub.Namespace, Name: cert.Secret}),
		})
	}
	for _, obj := range objects {
		live, err := c.m.read(ctx, obj.Ref)
		switch {
		case err != nil:
			return err
		case live == nil:
			c.backup.Added = append(c.backup.Added, obj.Ref)
		case c.m.Client.Identity.ExtensionOf(live.Labels) != "" &&
			c.m.Client.Identity.ExtensionOf(live.Labels) != c.Name:
			// The rehearsal tells whether the two extensions can share it.
		case len(c.coOwners(live)) > 0:
			c.Problemf("%s also belongs to the CSV %s", obj.Ref, c.coOwners(live)[0])
		default:
			c.backup.Objects = append(c.backup.Objects, savedObject{Disposition: adopted, Object: restorable(live)})
			if obj.Is(manifest.Secret, manifest.ConfigMap) {
				c.KeepChangedData(obj, live.raw)
			}
		}
	}
	return nil
}

// coOwners returns the other CSVs that own an object.
func (c *checker) coOwners(obj *object) []Key {
	return slices.DeleteFunc(owningCSVs(obj), func(key Key) bool {
		return key == convert.KeyOf(c.csv) || c.inv.CSVs[key] == nil
	})
}
