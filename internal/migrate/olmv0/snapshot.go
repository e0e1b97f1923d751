package olmv0

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
)

// snapshot is what a run knows of all operators. It is read once for the check and once after the admin's answer. From
// then on only an operator's own objects are read again, or moving all of them would take quadratic time.
type snapshot struct {
	inv       *convert.Inventory
	confirmed bool
	// aggregated holds OLMv0's roles for an API, by the name of its CRD or APIService.
	aggregated map[string][]*object
	// groupGrants holds the bindings to the roles of an OperatorGroup, by the group's namespace.
	groupGrants map[string][]string
	// owned holds, for each namespace that was asked about, its objects by the kind and the name of their owners.
	owned map[string]map[owner][]*object
}

type owner struct{ kind, name string }

// Inventory reads OLMv0's objects and the ClusterExtensions from the cluster.
func (m *Migrator) Inventory(ctx context.Context) (*convert.Inventory, error) {
	inv := convert.NewInventory()
	kinds := []schema.GroupVersionKind{
		subscriptionKind, operatorGroupKind, catalogSourceKind, csvKind, conditionKind,
		m.Client.Identity.Extension("").GroupVersionKind(),
	}
	for _, kind := range kinds {
		if err := m.addAll(ctx, inv, kind, ""); err != nil {
			return nil, err
		}
	}
	return inv, nil
}

func (m *Migrator) addAll(
	ctx context.Context, inv *convert.Inventory, kind schema.GroupVersionKind, namespace string,
) error {
	var selector string
	if kind == csvKind {
		selector = "!" + manifest.OLMv0CopiedFromLabel // There is a copy in every namespace that an operator serves.
	}
	items, err := kube.AllOfKind[json.RawMessage](ctx, m.Client, kind, namespace, selector)
	for _, item := range items {
		err = errors.Join(err, add(inv, *item))
	}
	return err
}

func add(inv *convert.Inventory, data []byte) error {
	if found := inv.Add(data, convert.Origin{}); len(found.Problems) > 0 {
		return errors.New(found.Problems[0])
	}
	return nil
}

// readSnapshot also returns the backups, which remember the Manual Subscriptions that have moved.
func (m *Migrator) readSnapshot(ctx context.Context) (map[Key]*Backup, error) {
	inv, err := m.Inventory(ctx)
	if err != nil {
		return nil, err
	}
	backups, err := m.Backups(ctx)
	if err != nil {
		return nil, err
	}
	for _, key := range convert.SortedKeys(backups) {
		var sub convert.Subscription
		if err := backups[key].Subscription.into(&sub); err != nil {
			return nil, err
		}
		if sub.Spec != nil && sub.IsManual() && inv.Subscriptions[key] == nil {
			inv.Manual[key.Namespace] = key.Name
		}
	}
	roles, err := m.listMetadata(ctx, manifest.ClusterRole.WithVersion("v1"), "", "")
	if err != nil {
		return nil, err
	}
	grants, err := m.groupGrants(ctx, roles)
	if err != nil {
		return nil, err
	}
	m.snapshot = &snapshot{
		inv: inv, groupGrants: grants, aggregated: map[string][]*object{}, owned: map[string]map[owner][]*object{},
	}
	for _, role := range roles {
		for _, api := range role.OwnerReferences {
			if isAggregated(role) {
				m.snapshot.aggregated[api.Name] = append(m.snapshot.aggregated[api.Name], role)
			}
		}
	}
	return backups, nil
}

// groupGrants finds who holds rights through an OperatorGroup, which a moved operator no longer feeds.
func (m *Migrator) groupGrants(ctx context.Context, roles []*object) (map[string][]string, error) {
	namespaces, grants := map[manifest.ID]string{}, map[string][]string{}
	for _, role := range roles {
		if role.Labels[manifest.OLMv0OwnerKindLabel] == operatorGroupKind.Kind {
			namespaces[role.ref().ID()] = role.Labels[manifest.OLMv0OwnerNamespaceLabel]
		}
	}
	for _, kind := range []schema.GroupKind{manifest.ClusterRoleBinding, manifest.RoleBinding} {
		bindings, err := kube.AllOfKind[object](ctx, m.Client, kind.WithVersion("v1"), "", "")
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			if namespace := namespaces[roleOf(binding)]; namespace != "" {
				grants[namespace] = append(grants[namespace],
					refTo(kind.WithVersion("v1"), convert.KeyOf(binding)).String())
			}
		}
	}
	return grants, nil
}

// refresh brings the snapshot up to date for one operator.
func (m *Migrator) refresh(ctx context.Context, plan *SubscriptionPlan) error {
	if !m.snapshot.confirmed {
		_, err := m.readSnapshot(ctx)
		m.snapshot.confirmed = err == nil
		return err
	}
	inv, csv := m.snapshot.inv, convert.KeyOf(plan.csv)
	inv.Forget(plan.key, csv)
	refs := []manifest.Ref{
		refTo(subscriptionKind, plan.key), refTo(csvKind, csv), refTo(conditionKind, csv), m.extensionRef(plan.Backup),
	}
	for _, ref := range refs {
		obj, err := m.read(ctx, ref)
		if obj != nil {
			err = add(inv, obj.raw)
		}
		if err != nil {
			return err
		}
	}
	inv.ForgetGroups(plan.key.Namespace)
	return m.addAll(ctx, inv, operatorGroupKind, plan.key.Namespace)
}

// noteMoved records in the snapshot what a takeover has done.
func (s *snapshot) noteMoved(plan *SubscriptionPlan) error {
	if s.inv.Forget(plan.key, convert.KeyOf(plan.csv)); plan.manual {
		s.inv.Manual[plan.key.Namespace] = plan.key.Name
	}
	data, err := json.Marshal(plan.Extension)
	return errors.Join(err, add(s.inv, data))
}

// ownedBy returns what had an owner reference to one of OLMv0's objects when its namespace was first asked about.
func (m *Migrator) ownedBy(ctx context.Context, kind string, key Key) ([]*object, error) {
	if m.snapshot.owned[key.Namespace] == nil {
		index := map[owner][]*object{}
		kinds := []schema.GroupVersionKind{installPlanKind}
		for _, local := range localKinds {
			kinds = append(kinds, local.WithVersion("v1"))
		}
		for _, kind := range kinds {
			objects, err := m.listMetadata(ctx, kind, key.Namespace, "")
			if err != nil {
				return nil, err
			}
			for _, obj := range objects {
				for _, ref := range obj.OwnerReferences {
					index[owner{ref.Kind, ref.Name}] = append(index[owner{ref.Kind, ref.Name}], obj)
				}
			}
		}
		m.snapshot.owned[key.Namespace] = index
	}
	return m.snapshot.owned[key.Namespace][owner{kind, key.Name}], nil
}

// successor names a CSV of the snapshot that replaces this one, or returns "".
func (s *snapshot) successor(csv *v1alpha1.ClusterServiceVersion) string {
	for key, other := range s.inv.CSVs {
		if key.Namespace == csv.Namespace && other.Spec.Replaces == csv.Name {
			return key.Name
		}
	}
	return ""
}
