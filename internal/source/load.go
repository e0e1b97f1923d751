package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/rollout"
)

// Pulled is a bundle, and the image that it came from.
type Pulled struct {
	Bundle      *bundle.Bundle
	Ref, Digest string
}

// PullFunc gets a bundle from a registry.
type PullFunc func(ref string) (Pulled, error)

// parsing lets one bundle be parsed at a time, which is what bounds the controller's peak memory.
var parsing sync.Mutex

// Pull gets a bundle from a registry, and checks it.
func Pull(ctx context.Context, images *image.Client, ref string) (Pulled, error) {
	return pull(ctx, images, ref, func(string) *bundle.Bundle { return nil })
}

// Pull spares the parsing when a tag still leads to a bundle that the extension's ledger has.
func (c Chooser) Pull(ctx context.Context, images *image.Client, extension, ref string) (Pulled, error) {
	return pull(ctx, images, ref, func(digest string) *bundle.Bundle {
		if !c.Ledger.HasBundle(ctx, extension, digest) {
			return nil
		}
		stored, _ := c.stored(ctx, extension, digest) // If that fails, the image has the same.
		return stored
	})
}

func pull(ctx context.Context, images *image.Client, ref string, known func(digest string) *bundle.Bundle) (_ Pulled, err error) {
	content, err := images.PullBundle(ctx, ref)
	if err != nil {
		return Pulled{}, err
	}
	defer func() { err = errors.Join(err, content.Close()) }()
	loaded := known(content.Digest)
	if loaded == nil {
		parsing.Lock()
		defer parsing.Unlock()
		if loaded, err = bundle.LoadSerially(content.FS); err != nil {
			return Pulled{}, fmt.Errorf("%s: %w", ref, err)
		}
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
