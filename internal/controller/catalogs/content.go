package catalogs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
)

// content is one loaded catalog image. It never changes.
type content struct {
	// ref is the image by digest.
	ref, digest string
	index       *catalog.Index
	packages    int
	loaded      time.Time
	// all holds the entries as JSON Lines. It has no name on the disk, so a crash leaves nothing behind, and the
	// garbage collector closes it once the last download of it has ended.
	all  *os.File
	size int64
}

// rejection is an image that will never load, so that polls need not pull it again.
type rejection struct {
	ref string
	error
}

func (r *rejection) Unwrap() error { return r.error }

func isInvalid(err error) bool {
	return errors.Is(err, image.ErrInvalid) || errors.Is(err, catalog.ErrInvalid)
}

// load returns the content that ref names now, which may be the one that is held already.
func (r *Reconciler) load(ctx context.Context, ref string, held *content, rejected *rejection) (*content, error) {
	pinned, err := r.Images.Resolve(ctx, ref)
	switch {
	case err != nil:
		return nil, err
	case held != nil && held.ref == pinned:
		return held, nil
	case rejected != nil && rejected.ref == pinned:
		return nil, rejected
	}
	// Parsing makes far more garbage than the index that remains.
	defer debug.FreeOSMemory()
	loaded, err := r.unpack(ctx, pinned)
	if isInvalid(err) {
		return nil, &rejection{pinned, err}
	}
	return loaded, err
}

func (r *Reconciler) unpack(ctx context.Context, pinned string) (_ *content, err error) {
	pulled, err := r.Images.PullCatalog(ctx, pinned)
	if err != nil {
		return nil, err
	}
	defer pulled.Close()

	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return nil, err
	}
	all, err := os.CreateTemp(r.Dir, "catalog-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			all.Close()
		}
	}()
	if err := os.Remove(all.Name()); err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(all, 256<<10)
	index, err := catalog.Load(ctx, pulled.FS, out)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", pinned, err)
	}
	if err := out.Flush(); err != nil {
		return nil, err
	}
	info, err := all.Stat()
	if err != nil {
		return nil, err
	}
	return &content{
		ref: pinned, digest: pulled.Digest, index: index, packages: len(index.Packages()),
		loaded: time.Now().Truncate(time.Second), all: all, size: info.Size(),
	}, nil
}
