// Package image pulls, caches and pushes the OCI images of bundles and catalogs.
package image

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"golang.org/x/sync/singleflight"
)

// ErrInvalid matches what no retry can mend: a bad reference, an image over a limit, a path that leads outside.
var ErrInvalid = errors.New("invalid image")

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

func invalidf(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }

// Options configure a Client. The zero value pulls anonymously and keeps nothing.
type Options struct {
	// CacheDir keeps what was pulled, by digest. Processes may share it, and it may be deleted at any time.
	CacheDir string
	// CacheBytes bounds the cache, and defaults to 2 GiB. The newest entry stays whatever its size.
	CacheBytes int64
	// CADir holds PEM certificates to trust beside the system's. It is read again when it changes.
	CADir string
	// Mirrors redirect pulls.
	Mirrors []Mirror
	// Insecure names the hosts, with or without a port, that may be reached by plain HTTP. Loopback always may.
	Insecure []string
	// Keychain is asked for credentials at each pull or push.
	Keychain authn.Keychain
	// StallTimeout is how long a request may go without a byte moving, and defaults to 20 seconds.
	StallTimeout time.Duration
	// RetryDelay is the first pause after a 429 or a 5xx, and defaults to 250 ms. Each further one is twice as long.
	RetryDelay time.Duration
	// Progress, if set, is told how many of a download's compressed bytes have arrived.
	Progress func(ref string, done, total int64)
	// Downloaded, if set, is told of each attempt to fetch a "bundle" or a "catalog" that the cache lacked.
	Downloaded func(kind string, took time.Duration, err error)
}

// Client talks to registries. It is safe for concurrent use.
type Client struct {
	opts      Options
	transport *registryTransport
	downloads singleflight.Group
}

// NewClient returns a client with the given options.
func NewClient(opts Options) *Client {
	opts.CacheBytes = cmp.Or(opts.CacheBytes, 2<<30)
	opts.StallTimeout = cmp.Or(opts.StallTimeout, 20*time.Second)
	opts.RetryDelay = cmp.Or(opts.RetryDelay, 250*time.Millisecond)
	if opts.Keychain == nil {
		opts.Keychain = Keychain{}
	}
	return &Client{opts: opts, transport: &registryTransport{opts: opts}}
}

// Content is an unpacked bundle or catalog. It stays readable until Close, whatever happens to the cache.
type Content struct {
	// FS holds only directories and regular files: links are resolved.
	FS fs.FS
	// Ref is the image by digest, under the name that was asked for, even when a mirror served it.
	Ref string
	// Digest is of the manifest or index that the reference named.
	Digest string

	archive *zip.ReadCloser
	scratch string
}

// Close releases the content.
func (c *Content) Close() error { return errors.Join(c.archive.Close(), os.RemoveAll(c.scratch)) }

// PullBundle returns the manifests and metadata directories of a bundle image.
// A reference by digest needs no registry once it is cached.
func (c *Client) PullBundle(ctx context.Context, ref string) (*Content, error) {
	return c.pull(ctx, ref, bundleKind)
}

// PullCatalog returns the directory that a catalog image names as its root.
func (c *Client) PullCatalog(ctx context.Context, ref string) (*Content, error) {
	return c.pull(ctx, ref, catalogKind)
}

// Resolve returns ref by digest. It asks the registry only about a tag.
func (c *Client) Resolve(ctx context.Context, ref string) (string, error) {
	src, err := c.source(ctx, ref)
	if err != nil {
		return "", fmt.Errorf("pull %s: %w", ref, err)
	}
	return src.pinned(), nil
}

func (c *Client) pull(ctx context.Context, ref string, k kind) (_ *Content, err error) {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	content := &Content{}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(content.scratch)
			err = fmt.Errorf("pull %s: %w", ref, err)
		}
	}()
	src, err := c.source(ctx, ref)
	if err != nil {
		return nil, err
	}
	store := cache{dir: c.opts.CacheDir, limit: c.opts.CacheBytes}
	if store.dir == "" {
		if store.dir, err = os.MkdirTemp("", "olmx-image-"); err != nil {
			return nil, err
		}
		content.scratch = store.dir
	}
	if content.archive, err = c.openOrDownload(ctx, store, src, k); err != nil {
		return nil, err
	}
	content.FS, content.Ref, content.Digest = content.archive, src.pinned(), src.digest.String()
	return content, nil
}

func (c *Client) openOrDownload(ctx context.Context, store cache, src *source, k kind) (*zip.ReadCloser, error) {
	entry := store.path(k.name, src.digest)
	// More than one turn is needed when the entry is evicted at once, or the caller who was downloading it gave up.
	const turns = 3
	for turn := 0; ; turn++ {
		archive, err := store.open(entry)
		if err == nil || turn == turns {
			return archive, err
		}
		done := c.downloads.DoChan(entry, func() (any, error) {
			began := time.Now()
			err := store.fill(entry, func(out, spool *os.File) error { return src.download(ctx, k, out, spool) })
			if c.opts.Downloaded != nil {
				c.opts.Downloaded(k.name, time.Since(began), err)
			}
			return nil, err
		})
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case result := <-done:
			if result.Err != nil && !errors.Is(result.Err, context.Canceled) {
				return nil, explain(result.Err, src.repository)
			}
		}
	}
}
