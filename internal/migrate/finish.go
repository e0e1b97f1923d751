package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/release"
)

// extension returns nil when the backup's ClusterExtension does not exist.
func (m *Migrator) extension(ctx context.Context, b *Backup) (*v1.ClusterExtension, error) {
	var ext v1.ClusterExtension
	if found, err := m.Client.Get(ctx, b.extensionRef(), &ext); !found {
		return nil, err
	}
	filter := ext.Spec.Source.Catalog
	if ext.Spec.Namespace != b.Extension.Spec.Namespace || filter != nil && filter.PackageName != b.Extension.Spec.Source.Catalog.PackageName {
		return nil, fmt.Errorf("the ClusterExtension %s is of another operator by now", ext.Name)
	}
	return &ext, nil
}

func (m *Migrator) createExtension(ctx context.Context, b *Backup, dryRun bool) error {
	body, err := json.Marshal(b.Extension)
	if err == nil {
		_, err = m.Client.Create(ctx, b.extensionRef(), body, dryRun)
	}
	return err
}

// install creates the extension, and waits until it can do without OLMv0's RBAC and webhook configurations.
func (t *takeover) install(ctx context.Context) error {
	if ext, err := t.extension(ctx, t.backup); err != nil {
		return err
	} else if ext == nil {
		t.reportf("creating the ClusterExtension %s at %s", t.backup.Extension.Name, t.backup.pin())
		if err := t.createExtension(ctx, t.backup, false); err != nil {
			return err
		}
	}
	var told string
	return await(ctx, func() (string, error) {
		what, err := t.unready(ctx)
		if what != "" && what != told {
			t.reportf("waiting for %s", what)
			told = what
		}
		return what, err
	})
}

func (t *takeover) unready(ctx context.Context) (string, error) {
	ext, err := t.extension(ctx, t.backup)
	if ext == nil {
		return "", cmp.Or(err, fmt.Errorf("someone has deleted the %s", t.backup.extensionRef()))
	}
	ready := meta.FindStatusCondition(ext.Status.Conditions, v1.TypeReady)
	switch {
	case ready == nil || ext.Status.ObservedGeneration != ext.Generation:
		return "the controller to look at the ClusterExtension " + ext.Name, nil
	case ready.Status != metav1.ConditionTrue:
		return fmt.Sprintf("the ClusterExtension %s to be ready: %s: %s", ext.Name, ready.Reason, ready.Message), nil
	}
	return t.missing(ctx)
}

// missing names a role, a binding or a webhook configuration of the extension's that does not stand.
func (t *takeover) missing(ctx context.Context) (string, error) {
	head, err := release.NewLedger(t.Client, t.Namespace).Head(ctx, t.backup.Extension.Name)
	if head == nil {
		return "the extension's ledger in the namespace " + t.Namespace, err
	}
	for _, obj := range head.Objects {
		if !isRBAC(obj.Ref) && !isWebhooks(obj.Ref) {
			continue
		}
		if current, err := t.peek(ctx, obj.Ref); current == nil || current.DeletionTimestamp != nil {
			return obj.String(), err
		}
	}
	return "", nil
}

// cleanUp removes what is left of OLMv0. The OperatorGroup and the CatalogSource are the admin's, and stay.
func (t *takeover) cleanUp(ctx context.Context) error {
	t.reportf("removing what OLMv0 has left")
	if err := t.keepConditions(ctx); err != nil {
		return err
	}
	// The API server takes a moment to heed a new binding or webhook configuration.
	if err := pause(ctx, t.Settle); err != nil {
		return err
	}
	for _, saved := range t.backup.Objects {
		var err error
		if saved.Fate == replaced {
			err = t.removeIf(ctx, saved.Object.ref(), func(obj *object) bool { return manifest.Owner(obj.Labels) == t.backup.Extension.Name })
		} else {
			_, err = t.editMetadata(ctx, saved.Object.ref(), t.dropBookkeeping)
		}
		if err != nil {
			return err
		}
	}
	for _, ref := range t.backup.InstallPlans {
		// One plan may serve several Subscriptions.
		if err := t.removeIf(ctx, ref, func(plan *object) bool { return len(plan.OwnerReferences) == 0 }); err != nil {
			return err
		}
	}
	copies, err := t.peekAll(ctx, csvKind, "", copiedFromLabel+"="+t.csv.Namespace)
	if err != nil {
		return err
	}
	for _, copied := range copies {
		if copied.Name != t.csv.Name {
			continue
		}
		if err := t.remove(ctx, copied, metav1.DeletePropagationBackground); err != nil {
			return err
		}
	}
	return t.removeOperator(ctx)
}

func (m *Migrator) removeIf(ctx context.Context, ref manifest.Ref, should func(*object) bool) error {
	obj, err := m.peek(ctx, ref)
	if obj == nil || !should(obj) {
		return err
	}
	return m.remove(ctx, obj, metav1.DeletePropagationBackground)
}

// keepConditions carries over what the OperatorCondition said. An Upgradeable=False must hold before the pin is lifted.
func (t *takeover) keepConditions(ctx context.Context) error {
	for _, saved := range t.backup.Objects {
		ref := saved.Object.ref()
		if saved.Fate != adopted || !ref.Is(manifest.OperatorCondition) {
			continue
		}
		var before, now operatorCondition
		if err := saved.Object.into(&before); err != nil {
			return err
		}
		if found, err := t.Client.Get(ctx, ref, &now); !found {
			return err
		}
		var lost conditions
		if len(now.Spec.Conditions) == 0 {
			lost.Conditions = before.Spec.Conditions
		}
		if len(now.Spec.Overrides) == 0 {
			lost.Overrides = before.Spec.Overrides
		}
		if !lost.isEmpty() {
			return t.Client.MergePatchAs(ctx, keeper, ref, tree{"spec": lost})
		}
	}
	return nil
}

// keeper is the field manager of what olmx carries over but does not render, and so must not own.
const keeper = "olmx-migrate"

func (t *takeover) dropBookkeeping(meta *metav1.ObjectMeta) {
	maps.DeleteFunc(meta.Labels, func(key, _ string) bool {
		return slices.Contains(bookkeepingLabels, key) || slices.Contains(t.componentLabels(), key)
	})
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool { return key == caHashAnnotation || strings.HasPrefix(key, alongsidePrefix) })
}

// componentLabels are read rather than derived, since OLMv0 shortens long ones.
func (t *takeover) componentLabels() (labels []string) {
	for _, key := range slices.Sorted(maps.Keys(t.backup.Subscription.Labels)) {
		if strings.HasPrefix(key, componentPrefix) {
			labels = append(labels, key)
		}
	}
	return labels
}

// removeOperator deletes OLMv0's Operator object, which comes back for as long as anything has its label.
// The CRDs that the operator only requires have it too.
func (t *takeover) removeOperator(ctx context.Context) error {
	for _, label := range t.componentLabels() {
		crds, err := t.peekAll(ctx, manifest.CRD.WithVersion("v1"), "", label)
		if err != nil {
			return err
		}
		refs := slices.Clone(t.backup.InstallPlans)
		for _, crd := range crds {
			refs = append(refs, crd.ref())
		}
		for _, ref := range refs {
			if _, err := t.editMetadata(ctx, ref, func(meta *metav1.ObjectMeta) { delete(meta.Labels, label) }); err != nil {
				return err
			}
		}
		operator, err := t.peek(ctx, refTo(operatorKind, Key{Name: strings.TrimPrefix(label, componentPrefix)}))
		if err != nil {
			return err
		}
		if operator == nil {
			continue
		}
		if err := pause(ctx, t.Settle); err != nil {
			return err
		}
		if err := t.remove(ctx, operator, metav1.DeletePropagationBackground); err != nil {
			return err
		}
	}
	return nil
}

// finish lifts the pin, unless the admin has set another one meanwhile.
func (t *takeover) finish(ctx context.Context) error {
	ext, err := t.extension(ctx, t.backup)
	if err != nil {
		return err
	}
	if !t.backup.StaysPinned && ext != nil && ext.Spec.Source.Catalog != nil && ext.Spec.Source.Catalog.Version == t.backup.pin() {
		t.reportf("lifting the pin, since approval was Automatic")
		if err := t.Client.MergePatch(ctx, t.backup.extensionRef(), tree{"spec": tree{"source": tree{"catalog": tree{"version": nil}}}}); err != nil {
			return err
		}
		// So that the extension is not left with a status of its former spec.
		err := await(ctx, func() (string, error) {
			ext, err := t.extension(ctx, t.backup)
			if ext == nil || ext.Status.ObservedGeneration == ext.Generation {
				return "", err
			}
			return "the controller to look at the ClusterExtension " + ext.Name, nil
		})
		if err != nil {
			return err
		}
	}
	t.backup.Stage = moved
	return t.save(ctx, t.backup)
}
