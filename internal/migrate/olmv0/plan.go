package olmv0

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/migrate/takeover/report"
)

// SubscriptionPlan is the report on one Subscription.
type SubscriptionPlan struct {
	Subscription string `json:"subscription"`
	Ready        bool   `json:"ready"`
	// Resumes says that an earlier run has begun, and Moved that one has finished.
	Resumes bool `json:"resumes,omitempty"`
	Moved   bool `json:"moved,omitempty"`
	report.Findings
	Extension *v1.ClusterExtension `json:"extension,omitempty"`
	report.Effects

	// Backup is set when the plan is ready.
	Backup *Backup `json:"-"`
	// After holds the plans that must have been carried out before this one is.
	After []*SubscriptionPlan `json:"-"`
	// Unconfirmed says, after a rollback, that no OLMv0 has looked at the CSV, so that the backup stays.
	Unconfirmed bool `json:"-"`
	// Uninstalled says that a rollback of all operators passes over this one, since it has been removed.
	Uninstalled bool `json:"-"`
	// Err is set when it could not be checked, because the cluster or a registry failed.
	Err error `json:"-"`

	key    Key
	pkg    string
	csv    *v1alpha1.ClusterServiceVersion
	manual bool
}

func (p *SubscriptionPlan) refusef(format string, args ...any) {
	p.Problemf(format, args...)
	p.Ready, p.Backup = false, nil
}

// Check checks the named Subscriptions, or without names all, and returns them in the order in which they must move.
// It writes nothing.
func (m *Migrator) Check(ctx context.Context, names []Key) ([]*SubscriptionPlan, error) {
	backups, err := m.readSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(backups, func(_ Key, b *Backup) bool { return b.Stage == returned })
	inv, open := m.snapshot.inv, map[Key]bool{}
	for key := range inv.Subscriptions {
		open[key] = true
	}
	for key, b := range backups {
		if b.Stage != moved {
			open[key] = true
		}
	}
	if len(names) == 0 {
		names = convert.SortedKeys(open)
	}
	plans := map[Key]*SubscriptionPlan{}
	for _, key := range names {
		if plans[key], err = m.plan(ctx, inv, key, backups[key]); err != nil {
			return nil, err
		}
		if plans[key] == nil {
			plans[key] = unknown(key, "Subscription (a Helm release needs --from helm)", convert.SortedKeys(open))
		}
	}
	return orderTakeovers(inv, plans), ctx.Err()
}

func (m *Migrator) plan(ctx context.Context, inv *convert.Inventory, key Key, b *Backup) (*SubscriptionPlan, error) {
	sub := inv.Subscriptions[key]
	switch {
	case b == nil && sub == nil:
		return nil, nil
	case b == nil, b.Stage == moved && sub != nil,
		// Only the freeze can have happened, and the backup may be old by now.
		b.Stage == moving && sub != nil && sub.UID == b.Subscription.UID && sub.DeletionTimestamp == nil:
		return m.check(ctx, inv, sub, ""), nil
	}
	plan, err := planOf(b)
	if err == nil && b.Stage == returning {
		plan.refusef("a rollback was interrupted; finish it with olmx migrate rollback %s", key)
	}
	return plan, err
}

func planOf(b *Backup) (*SubscriptionPlan, error) {
	plan := &SubscriptionPlan{
		Subscription: b.Key().String(), Ready: true, Resumes: b.Stage == moving,
		Moved: b.Stage == moved, Extension: b.Extension, Backup: b,
		key: b.Key(), pkg: b.Extension.Spec.Source.Catalog.PackageName, csv: &v1alpha1.ClusterServiceVersion{},
	}
	return plan, b.CSV.into(plan.csv)
}

func unknown(key Key, what string, known []Key) *SubscriptionPlan {
	var names []string
	for _, other := range known {
		names = append(names, other.String())
	}
	plan := &SubscriptionPlan{Subscription: key.String(), key: key}
	plan.refusef("there is no such %s%s", what, message.Hint(key.String(), names))
	return plan
}

// orderTakeovers puts each operator before those that it depends on, and refuses those that OLMv0 would install again.
func orderTakeovers(inv *convert.Inventory, plans map[Key]*SubscriptionPlan) []*SubscriptionPlan {
	byCSV := map[Key]*SubscriptionPlan{}
	for _, plan := range plans {
		if plan.csv != nil {
			byCSV[convert.KeyOf(plan.csv)] = plan
		}
	}
	dependents := convert.KeysWhere(inv.CSVs, func(_ Key, csv *v1alpha1.ClusterServiceVersion) bool {
		return convert.HasRequirements(csv)
	})
	for _, plan := range byCSV {
		for _, key := range dependents {
			switch dependent := byCSV[key]; {
			case !convert.DependsOn(inv.CSVs[key], plan.csv, plan.pkg):
			case dependent != nil:
				plan.After = append(plan.After, dependent)
			case !plan.Resumes && !plan.Moved:
				plan.refusef("the CSV %s depends on it, so OLMv0 would install it again; move the two together", key)
			}
		}
	}
	// Once a Manual Subscription is gone, OLMv0 upgrades the others of its namespace.
	ordered := inOrder(slices.SortedFunc(maps.Values(plans), func(a, b *SubscriptionPlan) int {
		return cmp.Compare(fmt.Sprint(a.manual, a.key), fmt.Sprint(b.manual, b.key))
	}), "depends on it")
	staying := convert.KeysWhere(inv.Subscriptions, func(key Key, sub *convert.Subscription) bool {
		return !sub.IsManual() && (plans[key] == nil || !plans[key].Ready)
	})
	for _, plan := range ordered {
		for _, key := range staying {
			if plan.manual && plan.Ready && key.Namespace == plan.key.Namespace {
				plan.Notef("its Manual approval also holds back %s, which OLMv0 will upgrade from then on; "+
					"make that one Manual first", key)
			}
		}
	}
	return ordered
}

// inOrder puts each plan behind those of its After, and refuses it when one of them is refused, or waits for it in
// turn.
func inOrder(plans []*SubscriptionPlan, relation string) (ordered []*SubscriptionPlan) {
	done := map[*SubscriptionPlan]bool{}
	var visit func(*SubscriptionPlan)
	visit = func(plan *SubscriptionPlan) {
		if _, seen := done[plan]; seen {
			return
		}
		done[plan] = false
		for _, first := range plan.After {
			visit(first)
			switch {
			case !plan.Ready:
			case !done[first]:
				plan.refusef("it and %s depend on each other, so neither can go first", first.Subscription)
			case !first.Ready:
				plan.refusef("%s %s, and cannot go first", first.Subscription, relation)
			}
		}
		done[plan], ordered = true, append(ordered, plan)
	}
	for _, plan := range plans {
		visit(plan)
	}
	return ordered
}
