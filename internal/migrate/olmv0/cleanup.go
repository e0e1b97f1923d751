package olmv0

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/migrate/convert"
	"olmx.dev/olmx/internal/plan"
)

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
		if saved.Disposition == replaced {
			err = t.removeIf(ctx, saved.Object.ref(), func(obj *object) bool { return manifest.Owner(obj.Labels) == t.backup.Extension.Name })
		} else {
			_, err = t.Client.EditMetadata(ctx, saved.Object.ref(), t.dropBookkeeping)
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
	copies, err := kube.All[metav1.PartialObjectMetadata](ctx, t.Client, kube.Query{
		Resource:      v1alpha1.SchemeGroupVersion.WithResource("clusterserviceversions"),
		LabelSelector: manifest.OLMv0CopiedFromLabel + "=" + t.csv.Namespace, FieldSelector: "metadata.name=" + t.csv.Name,
	})
	if err != nil && !kube.IsAbsent(err) {
		return err
	}
	for _, copied := range copies {
		if err := t.Client.Delete(ctx, refTo(csvKind, convert.KeyOf(copied)), metav1.Preconditions{UID: &copied.UID}, metav1.DeletePropagationBackground); err != nil {
			return err
		}
	}
	return t.removeOperator(ctx)
}

// keepConditions carries over what the OperatorCondition said. An Upgradeable=False must hold before the pin is lifted.
func (t *takeover) keepConditions(ctx context.Context) error {
	for _, saved := range t.backup.Objects {
		ref := saved.Object.ref()
		if saved.Disposition != adopted || !ref.Is(manifest.OperatorCondition) {
			continue
		}
		now, err := t.read(ctx, ref)
		if now == nil {
			return err
		}
		lost := tree{}
		for _, list := range []string{"conditions", "overrides"} {
			if before := saved.Object.get("spec." + list); len(before.Array()) > 0 && len(now.get("spec."+list).Array()) == 0 {
				lost[list] = json.RawMessage(before.Raw)
			}
		}
		if len(lost) > 0 {
			return t.Client.MergePatchAs(ctx, plan.CarrierManager, ref, tree{"spec": lost})
		}
	}
	return nil
}

func (t *takeover) dropBookkeeping(meta *metav1.ObjectMeta) {
	maps.DeleteFunc(meta.Labels, func(key, _ string) bool {
		return slices.Contains(bookkeepingLabels, key) || slices.Contains(t.componentLabels(), key)
	})
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool {
		return key == convert.CAHashAnnotation || strings.HasPrefix(key, manifest.OLMv0AlongsidePrefix)
	})
}

// componentLabels are read rather than derived, since OLMv0 shortens long ones.
func (t *takeover) componentLabels() (keys []string) {
	for _, key := range slices.Sorted(maps.Keys(t.backup.Subscription.Labels)) {
		if strings.HasPrefix(key, manifest.OLMv0ComponentPrefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

// removeOperator deletes OLMv0's Operator object, which comes back for as long as anything has its label.
// The CRDs that the operator only requires have it too.
func (t *takeover) removeOperator(ctx context.Context) error {
	for _, label := range t.componentLabels() {
		crds, err := t.listMetadata(ctx, manifest.CRD.WithVersion("v1"), "", label)
		if err != nil {
			return err
		}
		refs := slices.Clone(t.backup.InstallPlans)
		for _, crd := range crds {
			refs = append(refs, crd.ref())
		}
		for _, ref := range refs {
			if _, err := t.Client.EditMetadata(ctx, ref, func(meta *metav1.ObjectMeta) { delete(meta.Labels, label) }); err != nil {
				return err
			}
		}
		operator, err := t.readMetadata(ctx, refTo(operatorKind, Key{Name: strings.TrimPrefix(label, manifest.OLMv0ComponentPrefix)}))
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
