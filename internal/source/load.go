package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"olmx.dev/olmx/internal/bundle"
	"olmx.dev/olmx/internal/image"
	"olmx.dev/olmx/internal/rollout"
)

// Pulled is a bundle, and the image that it came from.
type Pulled struct {
	Bundle      *bundle.Bundle
	Ref, Digest string
}

// PullFunc gets a bundle from a registry.
type PullFunc func(ref string) (Pulled, error)

// parsing bounds how many bundles are parsed at once: a parse takes many times a bundle's size, and uses all cores.
var parsing = make(chan struct{}, 2)

// Pull gets a bundle from a registry, and checks it.
func Pull(ctx context.Context, images *image.Client, ref string) (_ Pulled, err error) {
	content, err := images.PullBundle(ctx, ref)
	if err != nil {
		return Pulled{}, err
	}
	defer func() { err = errors.Join(err, content.Close()) }()
	parsing <- struct{}{}
	defer func() { <-parsing }()
	loaded, err := bundle.Load(content.FS)
	if err != nil {
		return Pulled{}, fmt.Errorf("%s: %w", ref, err)
	}
	return Pulled{Bundle: loaded, Ref: content.Ref, Digest: content.Digest}, nil
}

// Load gets a chosen bundle from the ledger, or else through pull.
func (c Chooser) Load(ctx context.Context, extension string, choice Choice, pull PullFunc) (rollout.Candidate, error) {
	source := choice.Bundle
	loaded, err := c.stored(ctx, extension, source.Digest)
	if err != nil {
		return rollout.Candidate{}, err
	}
	if loaded == nil {
		pulled, err := pull(cmp.Or(source.Pinned, source.Image))
		if err != nil {
			return rollout.Candidate{}, err
		}
		loaded, source.Pinned, source.Digest = pulled.Bundle, pulled.Ref, pulled.Digest
	}
	if source.Name == "" { // No catalog has named it.
		source.Package, source.Name, source.Version, source.Release = loaded.Package, loaded.Name, loaded.Version, loaded.Release
	}
	return rollout.Candidate{Bundle: loaded, Source: source, Requires: choice.Requires}, nil
}

func (c Chooser) stored(ctx context.Context, extension, digest string) (*bundle.Bundle, error) {
	if digest == "" {
		return nil, nil
	}
	data, err := c.Ledger.Bundle(ctx, extension, digest)
	if data == nil {
		return nil, err
	}
	return bundle.Decode(data)
}
