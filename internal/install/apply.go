package install

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"olmx.dev/olmx/internal/format/manifest"
)

const (
	fieldManager = "olmx-install"
	pollInterval = 50 * time.Millisecond
)

// Apply writes the objects in order, and returns once the CRDs among them are served.
func Apply(ctx context.Context, c client.Client, objects []manifest.Object) error {
	for _, obj := range objects {
		patch := client.RawPatch(types.ApplyPatchType, obj.JSON())
		if err := c.Patch(ctx, stub(obj.Ref), patch, client.FieldOwner(fieldManager), client.ForceOwnership); err != nil {
			return fmt.Errorf("apply %s: %w", obj.Ref, err)
		}
	}
	for _, obj := range objects {
		if !obj.Is(manifest.CRD) {
			continue
		}
		err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			live := stub(obj.Ref)
			err := c.Get(ctx, client.ObjectKeyFromObject(live), live)
			return established(live), err
		})
		if err != nil {
			return fmt.Errorf("wait for %s: %w", obj.Ref, err)
		}
	}
	return nil
}

func established(crd *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(crd.Object, "status", "conditions")
	for _, entry := range conditions {
		if condition, ok := entry.(map[string]any); ok && condition["type"] == "Established" {
			return condition["status"] == "True"
		}
	}
	return false
}

// stub returns an empty object that a client can address.
func stub(ref manifest.Ref) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(ref.GroupVersionKind())
	obj.SetNamespace(ref.Namespace)
	obj.SetName(ref.Name)
	return obj
}
