package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/profile"
	"olmx.dev/olmx/internal/rollout"
	"olmx.dev/olmx/internal/source"
)

type extensions struct {
	catalogs *catalog.Store

	mu     sync.Mutex // The ledger takes one call for each extension at a time.
	engine *rollout.Engine
}

func (e *extensions) ValidateCreate(ctx context.Context, ext *v1.ClusterExtension) (admission.Warnings, error) {
	return e.validate(ctx, ext, false)
}

func (e *extensions) ValidateUpdate(ctx context.Context, old, ext *v1.ClusterExtension) (admission.Warnings, error) {
	// A config that got in while the webhook was down must not lock the rest of the spec.
	if ext.DeletionTimestamp != nil ||
		bytes.Equal(old.Spec.InlineConfig(), ext.Spec.InlineConfig()) && equality.Semantic.DeepEqual(old.Spec.Source, ext.Spec.Source) {
		return nil, nil
	}
	return e.validate(ctx, ext, true)
}

func (*extensions) ValidateDelete(context.Context, *v1.ClusterExtension) (admission.Warnings, error) {
	return nil, nil
}

func (e *extensions) validate(ctx context.Context, ext *v1.ClusterExtension, mayHaveBundle bool) (warnings admission.Warnings, _ error) {
	if ext.Spec.ServiceAccount != nil {
		warnings = append(warnings, v1.ServiceAccountWarning)
	}
	if mayHaveBundle {
		if candidate, ok := e.bundleAtHand(ctx, ext); ok {
			rendered, err := e.engine.Render(ext, candidate.Bundle)
			if errors.Is(err, config.ErrInvalid) {
				return warnings, refusal("spec.config.inline does not fit "+candidate.Source.Name, err)
			}
			if err == nil {
				return append(warnings, rendered.ConfigWarnings.Lines()...), nil
			}
		}
	}
	return warnings, refusal("spec.config.inline is wrong", config.Check(ext.Spec.InlineConfig()))
}

var errNotAtHand = errors.New("admission never pulls")

// bundleAtHand returns the bundle that the controller will choose, if the ledger has it. A tag is taken not to have moved.
func (e *extensions) bundleAtHand(ctx context.Context, ext *v1.ClusterExtension) (rollout.Candidate, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.engine.Ledger.Forget(ext.Name) // The leader writes it, not this replica.
	e.engine.Ledger.Forget(ext.Name)

	past, err := e.engine.Past(ctx, ext)
	if err != nil {
		return rollout.Candidate{}, false
	}
	chooser := source.Chooser{Catalogs: e.catalogs, Ledger: e.engine.Ledger}
	choice, err := chooser.Choose(ctx, ext, past)
	if errors.Is(err, catalog.ErrUnavailable) || ext.Spec.Source.Image != nil && choice.Bundle.Digest == "" {
		choice.Bundle, _ = source.StandIn(ext, past, err)
	}
	candidate, err := chooser.Load(ctx, ext.Name, choice, func(string) (source.Pulled, error) { return source.Pulled{}, errNotAtHand })
	return candidate, err == nil
}

type sets struct{}

func (sets) ValidateCreate(_ context.Context, set *v1alpha1.ClusterExtensionSet) (admission.Warnings, error) {
	return nil, refusal("the spec is wrong", profile.Check(set))
}

func (s sets) ValidateUpdate(ctx context.Context, old, set *v1alpha1.ClusterExtensionSet) (admission.Warnings, error) {
	if set.DeletionTimestamp != nil || equality.Semantic.DeepEqual(old.Spec, set.Spec) {
		return nil, nil
	}
	return s.ValidateCreate(ctx, set)
}

func (sets) ValidateDelete(context.Context, *v1alpha1.ClusterExtensionSet) (admission.Warnings, error) {
	return nil, nil
}

// refusal returns nil without problems.
func refusal(title string, problems error) error {
	if problems == nil {
		return nil
	}
	return fmt.Errorf("%s:\n%s", title, message.Cut(problems.Error(), v1.MaxMessageBytes))
}
