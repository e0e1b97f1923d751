package rollout

import (
	"context"
	"encoding/json"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/apply"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/preflight"
	"olmx.dev/olmx/internal/render"
)

// Render renders a bundle with an extension's config, as this controller does.
func (e *Engine) Render(ext *v1.ClusterExtension, b *bundle.Bundle) (*render.Result, error) {
	return render.Render(b, e.renderInput(ext, ext.Spec.InlineConfig()))
}

func (e *Engine) renderInput(ext *v1.ClusterExtension, config []byte) render.Input {
	return render.Input{Name: ext.Name, Namespace: ext.Spec.Namespace, Config: config, SystemNamespace: e.Namespace, CertProvider: e.CertProvider}
}

// DryRun lets the API server judge a rendered extension as if nothing of it existed. It needs no olmx on the cluster.
func (e *Engine) DryRun(ctx context.Context, b *bundle.Bundle, input render.Input, rendered *render.Result) (warnings []string, _ error) {
	var plan apply.Plan
	for _, obj := range rendered.Objects {
		if served, err := e.Client.Serves(ctx, obj.GroupVersionKind()); err != nil {
			return nil, err
		} else if served && !obj.Is(manifest.CRD) {
			plan.Changes = append(plan.Changes, apply.Change{Action: apply.Create, Object: obj})
		}
	}
	return e.dryRun(b, input, rendered).Run(ctx, &plan)
}

func (e *Engine) dryRun(b *bundle.Bundle, input render.Input, rendered *render.Result) preflight.DryRun {
	return preflight.DryRun{
		Applier: e.Applier, Namespace: e.Namespace, Rendered: rendered,
		Unconfigured: func() ([]manifest.Object, error) { return unconfigured(b, input) },
	}
}

// unconfigured renders a bundle with only the keys that it may not do without.
func unconfigured(b *bundle.Bundle, input render.Input) (_ []manifest.Object, err error) {
	var watched struct {
		One     string   `json:"watchNamespace,omitempty"`
		Several []string `json:"watchNamespaces,omitempty"`
	}
	_ = json.Unmarshal(input.Config, &watched) // It has been validated, or is empty.
	if input.Config, err = json.Marshal(watched); err != nil {
		return nil, err
	}
	rendered, err := render.Render(b, input)
	if err != nil {
		return nil, err
	}
	return rendered.Objects, nil
}
