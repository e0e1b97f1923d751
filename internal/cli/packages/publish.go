package packages

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"olmx.dev/olmx/internal/cli/connect"
	"olmx.dev/olmx/internal/cli/ui"
	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/render"
	"olmx.dev/olmx/internal/render/expand"
)

func NewBundleCommand() *cobra.Command {
	push := newPushCommand((*image.Client).PushBundle, func(cmd *cobra.Command, dir fs.FS) error {
		b, err := bundle.Load(dir)
		if err != nil {
			return err
		}
		ui.PrintWarnings(cmd, b.Warnings...)
		return render.CheckSettings(expand.FromBundle(b))
	})
	push.Short = "Check a bundle directory, and push it as an image"
	push.Example = "  olmx bundle push ./bundle registry.example.com/hello-operator:1.0.0"
	return ui.NewGroup("bundle", "Work with bundle images", push)
}

func NewCatalogCommand() *cobra.Command {
	push := newPushCommand((*image.Client).PushCatalog, func(cmd *cobra.Command, dir fs.FS) error {
		index, err := catalog.Load(cmd.Context(), dir, io.Discard)
		if err == nil && len(index.Problems) > 0 {
			return ui.Refuse(errors.New("the catalog has problems:\n" + strings.Join(index.Problems, "\n")))
		}
		return err
	})
	push.Short = "Check a catalog directory, and push it as an image"
	push.Example = "  olmx catalog push ./catalog registry.example.com/catalog:latest"
	return ui.NewGroup("catalog", "Build and push catalogs", newCatalogBuildCommand(), push)
}

func newPushCommand(
	push func(*image.Client, context.Context, fs.FS, string) (string, error), check func(*cobra.Command, fs.FS) error,
) *cobra.Command {
	cmd := &cobra.Command{
		Use: "push DIR REF",
		Long: `Check a directory, push it as an image, and print the image by digest.

The same files always give the same digest. No container engine is needed.
Credentials are those of "docker login" or "podman login".`,
		Args: ui.Arguments("DIR", "REF"),
	}
	connect.AddPushFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return connect.WithDir(args[0], func(dir fs.FS) error {
			if err := check(cmd, dir); err != nil {
				return err
			}
			images, err := connect.ImageClient(cmd)
			if err != nil {
				return err
			}
			pinned, err := push(images, cmd.Context(), dir, args[1])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), pinned)
			return err
		})
	}
	return cmd
}

func newCatalogBuildCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "build DIR... --repository REPO --out DIR",
		Short: "Write a catalog from bundle directories",
		Long: `Write a catalog from bundle directories, or from directories that hold them.

Channels and upgrade edges are the bundles' own. A bundle that no edge links to
the one before it replaces that one. Each package is written to
OUT/PACKAGE/catalog.yaml, and other files there are left alone.
The images are named REPO/PACKAGE:VERSION.`,
		Example: "  olmx catalog build ./bundles --repository registry.example.com/operators --out ./catalog --push",
		Args:    ui.Arguments("DIR..."),
	}
	repository := cmd.Flags().String("repository", "", "the registry and path under which the bundle images are kept")
	out := cmd.Flags().String("out", "", "the directory to write the catalog to")
	push := cmd.Flags().Bool("push", false, "also push the bundle images")
	pin := cmd.Flags().Bool("pin-digests", false,
		"with --push, name the bundles by digest, so that a signature of the catalog vouches for them")
	connect.AddPushFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *repository == "" || *out == "" {
			return ui.Usagef("--repository and --out are required")
		}
		if *pin && !*push {
			return ui.Usagef("--pin-digests needs --push")
		}
		dirs, err := findBundleDirs(args)
		if err != nil {
			return err
		}
		bundles, err := loadBundleDirs(cmd, dirs)
		if err != nil {
			return err
		}
		for _, b := range bundles {
			ref := catalog.ImageOf(*repository, b)
			if err := image.CheckReference(ref); err != nil {
				return ui.Usagef("--repository gives %s, which is %v", ref, err)
			}
		}
		built, err := catalog.Build(bundles, *repository)
		if err != nil {
			return err
		}
		ui.PrintWarnings(cmd, built.Warnings...)
		// The images go first, so that no catalog is left that names one that is missing.
		if *push {
			pinned, err := pushBundles(cmd, dirs, bundles, *repository)
			if err == nil && *pin {
				built, err = catalog.BuildWith(bundles, func(b *bundle.Bundle) string { return pinned[slices.Index(bundles, b)] })
			}
			if err != nil {
				return err
			}
		}
		for _, name := range slices.Sorted(maps.Keys(built.Files)) {
			file := filepath.Join(*out, filepath.FromSlash(name))
			if err := replaceFile(file, built.Files[name]); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), file)
		}
		return nil
	}
	return cmd
}

// findBundleDirs returns the directories, at or below the roots, that have a manifests directory.
func findBundleDirs(roots []string) ([]string, error) {
	var dirs []string
	for _, root := range roots {
		if _, err := os.Stat(root); err != nil {
			return nil, err
		}
		before := len(dirs)
		err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return err
			}
			dir := filepath.Join(root, name)
			if info, err := os.Stat(filepath.Join(dir, "manifests")); err == nil && info.IsDir() {
				dirs = append(dirs, dir)
				return fs.SkipDir
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", root, err)
		}
		if len(dirs) == before {
			return nil, ui.Refuse(fmt.Errorf("%s holds no bundle: no directory there has a manifests directory", root))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs), nil
}

func loadBundleDir(cmd *cobra.Command, dir string) (*bundle.Bundle, error) {
	source, err := connect.LoadBundle(cmd, dir)
	if err != nil {
		return nil, err
	}
	return expand.AsBundle(source)
}

// loadBundleDirs reports every bundle that is broken.
func loadBundleDirs(cmd *cobra.Command, dirs []string) ([]*bundle.Bundle, error) {
	bundles, errs := make([]*bundle.Bundle, len(dirs)), make([]error, len(dirs))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, dir := range dirs {
		group.Go(func() error {
			bundles[i], errs[i] = loadBundleDir(cmd, dir)
			if errs[i] != nil {
				return nil
			}
			if err := render.CheckSettings(expand.FromBundle(bundles[i])); err != nil {
				errs[i] = fmt.Errorf("%s: %w", dir, err)
			}
			return nil
		})
	}
	_ = group.Wait() // The errors are in errs.
	return bundles, errors.Join(errs...)
}

// pushBundles returns the images by digest.
func pushBundles(cmd *cobra.Command, dirs []string, bundles []*bundle.Bundle, repository string) ([]string, error) {
	images, err := connect.ImageClient(cmd)
	if err != nil {
		return nil, err
	}
	pinned := make([]string, len(dirs))
	group, ctx := errgroup.WithContext(cmd.Context())
	group.SetLimit(4)
	for i, dir := range dirs {
		group.Go(func() error {
			return connect.WithDir(dir, func(fsys fs.FS) (err error) {
				pinned[i], err = images.PushBundle(ctx, fsys, catalog.ImageOf(repository, bundles[i]))
				return err
			})
		})
	}
	return pinned, group.Wait()
}

// replaceFile never leaves a file half written.
func replaceFile(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return atomicwriter.WriteFile(name, data, 0o644)
}
