package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/content/signature"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/plan/release"
)

// admit lets a bundle pass only if its policy does, whether it is to come from a registry, the cache or the ledger.
// It records the verdict in the bundle, and pins it to the digest that was signed.
func (p *Pipeline) admit(ctx context.Context, ext *v1.ClusterExtension, b release.Bundle) (release.Bundle, error) {
	policy, b, err := plan.Trust(ext, b, p.Catalogs)
	if err != nil || signature.Accepts(policy, b.Signer) {
		return b, err
	}
	if b.Digest != "" {
		revisions, _ := p.Ledger.Revisions(ctx, ext.Name) // Without them, the registry is asked.
		if b.Signer = plan.RecordedSigner(policy, b.Digest, revisions); b.Signer != "" {
			return b, nil
		}
	}
	ref := cmp.Or(b.Pinned, b.Image)
	if p.Verify == nil {
		return b, fmt.Errorf("the signature of %s has not been checked yet", ref)
	}
	verdict, err := p.Verify(ctx, ext, ref, policy)
	if errors.Is(err, signature.ErrUntrusted) || errors.Is(err, image.ErrInvalid) {
		return b, plan.Blocked("%w", err)
	} else if err != nil {
		return b, err
	}
	b.Pinned, b.Signer = verdict.Pinned, verdict.Signer
	return b, nil
}
