package admission

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/live"
)

// teardownPatience stays under the webhook's timeout.
const teardownPatience = 25 * time.Second

// teardown delays the deletion of the controller's own objects while the ClusterExtension CRD is being deleted, and
// then allows it. "kubectl delete -f" sends all of its requests at once, and a controller that lost its rights at that
// moment would leave its finalizers, and so the CRD, hanging.
type teardown struct{ client *kube.Client }

func (t teardown) Handle(ctx context.Context, _ admission.Request) admission.Response {
	// However the wait ends, the answer is yes.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, teardownPatience, true, func(ctx context.Context) (bool, error) {
		definition, err := live.Direct{Client: t.client}.Get(ctx, crd.Ref(v1.ClusterExtensionCRD))
		return definition == nil || !definition.Deleting, err
	})
	return admission.Allowed("")
}
