// Package preflight finds, before the first write, what would make a rollout fail or lose data. It writes nothing.
package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	operatorsv2 "github.com/operator-framework/api/pkg/operators/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/format/manifest"
)

// WatchedNamespaces checks that the namespaces beside the install namespace exist. Those are not olmx's to create.
func WatchedNamespaces(ctx context.Context, client *kube.Client, plan *apply.Plan) error {
	namespaces := map[string]bool{}
	for _, change := range plan.Changes {
		if namespace := change.Object.Namespace; change.Action == apply.Create && namespace != "" && namespace != plan.Namespace {
			namespaces[namespace] = true
		}
	}
	var missing []string
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		if exists, err := namespaceExists(ctx, client, namespace); err != nil {
			return err
		} else if !exists {
			missing = append(missing, namespace)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the watched namespace %s does not exist; olmx goes on once it does", strings.Join(missing, ", "))
	}
	return nil
}

func namespaceExists(ctx context.Context, client *kube.Client, name string) (bool, error) {
	return client.Get(ctx, manifest.Ref{APIVersion: "v1", Kind: "Namespace", Name: name}, &metav1.PartialObjectMetadata{})
}

// Upgradeable blocks while an operator says, in its OperatorCondition, that it must not be upgraded.
func Upgradeable(ctx context.Context, client *kube.Client, ref manifest.Ref) error {
	var condition operatorsv2.OperatorCondition
	if found, err := client.Get(ctx, ref, &condition); !found {
		return err
	}
	// The admin's override comes first.
	said := meta.FindStatusCondition(slices.Concat(condition.Spec.Overrides, condition.Spec.Conditions), operatorsv2.Upgradeable)
	if said == nil || said.Status != metav1.ConditionFalse {
		return nil
	}
	return apply.Blocked("the operator holds upgrades back (%s: %s); an entry in spec.overrides of %s overrules it",
		said.Reason, said.Message, ref)
}
