package connect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/chart"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/content/signature"
	"olmx.dev/olmx/internal/pipeline"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/expand"
)

// PullBundle takes an image, even where a directory has its name: a catalog's text is never a path.
func PullBundle(cmd *cobra.Command, ref string) (pipeline.Pulled, error) {
	images, err := ImageClient(cmd)
	if err != nil {
		return pipeline.Pulled{}, err
	}
	return pipeline.New(pipeline.Options{Cluster: pipeline.Offline()}).PullImage(cmd.Context(), images, "", ref)
}

const (
	caDirFlag    = "registry-ca-dir"
	MirrorFlag   = "registry-mirror"
	InsecureFlag = "insecure-registry"
	RedirectFlag = "allow-private-redirect"
)

// AddRegistryFlags adds the flags that imageClient reads.
func AddRegistryFlags(cmd *cobra.Command) {
	cmd.Flags().Var(&trustedKeys{}, verifyKeyFlag,
		"pull only bundles and catalogs that the public key in `FILE` has signed; repeatable, and any one suffices")
	cmd.Flags().String(trustedRootFlag, "",
		"the sigstore trusted root in `FILE`, to check identities (default: the cluster's)")
	AddPushFlags(cmd)
}

// AddPushFlags is addRegistryFlags for a command that pulls nothing.
func AddPushFlags(cmd *cobra.Command) {
	cmd.Flags().String(caDirFlag, "", "a directory of PEM certificates to trust for registries")
	AddRouteFlags(cmd)
}

func AddRouteFlags(cmd *cobra.Command) {
	cmd.Flags().StringArray(MirrorFlag, nil, "pull `FROM=TO` instead; repeatable, and the longest prefix wins")
	cmd.Flags().StringSlice(InsecureFlag, nil, "a registry `host` that may be reached by plain HTTP; repeatable")
	cmd.Flags().StringSlice(RedirectFlag, nil,
		"a registry `host` that may redirect downloads to a private address; repeatable")
}

// ImageClient returns a client with the user's credentials and cache.
func ImageClient(cmd *cobra.Command) (*image.Client, error) {
	opts, err := ImageOptions(cmd)
	if err != nil {
		return nil, err
	}
	return image.NewClient(opts), nil
}

func ImageOptions(cmd *cobra.Command) (image.Options, error) {
	// A command without these flags gets their defaults.
	opts := image.Options{Keychain: image.UserKeychain(), Progress: pullProgress(), Policy: KeysOf(cmd).PolicyFor}
	opts.Authority = func(ctx context.Context) (signature.Authority, error) { return authority(ctx, cmd) }
	applyPatience(cmd, &opts)
	opts.CADir, _ = cmd.Flags().GetString(caDirFlag)
	opts.Insecure, _ = cmd.Flags().GetStringSlice(InsecureFlag)
	opts.PrivateRedirects, _ = cmd.Flags().GetStringSlice(RedirectFlag)
	mirrors, _ := cmd.Flags().GetStringArray(MirrorFlag)
	var err error
	if opts.Mirrors, err = image.ParseMirrors(mirrors); err != nil {
		return opts, ui.Usagef("%w", err)
	}
	if opts.CADir != "" {
		if _, err := os.Stat(opts.CADir); err != nil {
			return opts, fmt.Errorf("--%s: %w", caDirFlag, err)
		}
	}
	// Without a usable cache, as in a container with a read-only home, nothing is kept.
	if dir, err := os.UserCacheDir(); err == nil {
		dir = filepath.Join(dir, "olmx", "images")
		if os.MkdirAll(dir, 0o700) == nil {
			opts.CacheDir = dir
		}
	}
	return opts, nil
}

// pullProgress shows a pull that takes a while, on a terminal only. It alone writes past the textWriter, and
// only numbers.
func pullProgress() func(ref string, done, total int64) {
	if !ui.StderrIsTerminal() {
		return nil
	}
	const clearLine, mib = "\x1b[K", 1 << 20
	next := time.Now().Add(time.Second / 2)
	return func(_ string, done, total int64) {
		switch {
		case done >= total:
			fmt.Fprint(os.Stderr, clearLine)
		case time.Now().After(next):
			next = time.Now().Add(time.Second / 10)
			fmt.Fprintf(os.Stderr, "%spulling: %.1f of %.1f MiB\r", clearLine, float64(done)/mib, float64(total)/mib)
		}
	}
}

// isDirectory reports whether a BUNDLE or a CATALOG argument names a directory, and not an image.
func isDirectory(arg string) bool {
	_, err := os.Stat(arg)
	return err == nil || !looksLikeImage(arg)
}

// named puts a name before the errors of use.
func named(name string, use func(fs.FS) error) func(fs.FS) error {
	return func(fsys fs.FS) error {
		if err := use(fsys); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

type pullFunc func(*image.Client, context.Context, string) (*image.Content, error)

// withCatalog calls use with a directory if there is one of that name, and otherwise with an image.
func withCatalog(cmd *cobra.Command, arg string, pull pullFunc, use func(fs.FS) error) error {
	if isDirectory(arg) {
		return WithDir(arg, named(arg, use))
	}
	images, err := ImageClient(cmd)
	if err != nil {
		return err
	}
	content, err := pull(images, cmd.Context(), arg)
	if errors.Is(err, image.ErrInvalid) {
		return ui.Refuse(err)
	}
	if err != nil {
		return err
	}
	defer content.Close()
	return named(arg, use)(content.FS)
}

// WithDir calls use with a directory out of which no link leads.
func WithDir(dir string, use func(fs.FS) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return use(root.FS())
}

// looksLikeImage keeps a mistyped directory from being sent to Docker Hub: an image has a host, a tag or a digest.
func looksLikeImage(arg string) bool {
	if filepath.IsAbs(arg) || strings.HasPrefix(arg, ".") {
		return false
	}
	host, _, hasPath := strings.Cut(arg, "/")
	if hasPath && host != "" {
		if _, err := os.Stat(host); err == nil {
			return strings.ContainsAny(arg, ":@")
		}
	}
	return strings.ContainsAny(arg, ":@") || hasPath && (host == "localhost" || strings.Contains(host, "."))
}

// LoadBundle reads a bundle from a directory if there is one of that name, and otherwise from an image.
// It reads a chart from a directory, an archive or a repository.
func LoadBundle(cmd *cobra.Command, arg string) (b render.Source, _ error) {
	if ref, isChart := chart.ParseRef(arg); isChart {
		return pullChart(cmd, ref)
	}
	if info, err := os.Stat(arg); err == nil && info.Mode().IsRegular() {
		if strings.HasSuffix(arg, "gz") {
			return readChartArchive(arg)
		}
		return nil, ui.Usagef("%s is a file, and no bundle or chart; a file of manifests goes after -f", arg)
	}
	if isDirectory(arg) {
		err := WithDir(arg, named(arg, func(fsys fs.FS) (err error) {
			b, err = expand.Load(fsys)
			return err
		}))
		return b, err
	}
	pulled, err := PullBundle(cmd, arg)
	if errors.Is(err, image.ErrInvalid) {
		return nil, ui.Refuse(err)
	}
	return pulled.Bundle, err
}

// RegistryOptions returns the options with which a pipeline without a cluster pulls bundles and checks signatures.
func RegistryOptions(cmd *cobra.Command, images *image.Client) pipeline.Options {
	puller := pipeline.New(pipeline.Options{Cluster: pipeline.Offline()})
	return pipeline.Options{
		Cluster: puller.Cluster,
		Verify:  VerifyForPreview(images),
		Pull: func(ctx context.Context, ext *v1.ClusterExtension, ref string) (pipeline.Pulled, error) {
			return puller.PullImage(ctx, images, ext.Name, ref)
		},
	}
}
