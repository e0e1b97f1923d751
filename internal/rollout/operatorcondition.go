package rollout

import (
	"context"
	"slices"

	operatorcrds "github.com/operator-framework/api/crds"

	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/cluster/kube"
	"olmx.dev/olmx/internal/crd"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/live"
)

// awaitOperatorConditions installs OLMv0's OperatorCondition CRD if the plan needs it, and returns the wait for it.
// The CRD belongs to no extension, and is never removed.
func (e *Engine) awaitOperatorConditions(ctx context.Context, plan *apply.Plan) ([]apply.Wait, error) {
	if !slices.ContainsFunc(plan.Skipped, func(ref manifest.Ref) bool { return ref.Is(manifest.OperatorCondition) }) {
		return nil, nil
	}
	definition, err := manifest.From(operatorcrds.OperatorCondition())
	if err != nil {
		return nil, err
	}
	definition.Ref = crd.Ref(definition.Name)
	existing, err := live.Direct{Client: e.Client}.Get(ctx, definition.Ref)
	if existing == nil && err == nil {
		_, err = e.Client.Apply(ctx, definition, kube.ApplyOptions{MetadataOnly: true})
	}
	return []apply.Wait{{Ref: definition.Ref, Reason: "it does not serve v2 yet"}}, err
}
