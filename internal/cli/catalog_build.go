package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
)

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
		Args:    arguments("DIR..."),
	}
	repository := cmd.Flags().String("repository", "", "the registry and path under which the bundle images are kept")
	out := cmd.Flags().String("out", "", "the directory to write the catalog to")
	push := cmd.Flags().Bool("push", false, "also push the bundle images")
	addRegistryFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *repository == "" || *out == "" {
			return usagef("--repository and --out are required")
		}
		dirs, err := findBundleDirs(args)
		if err != nil {
			return err
		}
		bundles, err := loadBundleDirs(dirs)
		if err != nil {
			return err
		}
		for _, b := range bundles {
			ref := catalog.ImageOf(*repository, b)
			if err := image.CheckReference(ref); err != nil {
				return usagef("--repository gives %s, which is %v", ref, err)
			}
		}
		built, err := catalog.Build(bundles, *repository)
		if err != nil {
			return err
		}
		printWarnings(cmd, built.Warnings...)
		// The images go first, so that no catalog is left that names one that is missing.
		if *push {
			if err := pushBundles(cmd, dirs, bundles, *repository); err != nil {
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
			return nil, refuse(fmt.Errorf("%s holds no bundle: no directory there has a manifests directory", root))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs), nil
}

func loadBundleDirs(dirs []string) ([]*bundle.Bundle, error) {
	bundles, errs := make([]*bundle.Bundle, len(dirs)), make([]error, len(dirs))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, dir := range dirs {
		group.Go(func() error {
			fsys, release, err := openDir(dir)
			if err != nil {
				return err
			}
			defer release()
			if bundles[i], err = bundle.Load(fsys); err != nil {
				errs[i] = fmt.Errorf("%s: %w", dir, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return bundles, errors.Join(errs...)
}

func pushBundles(cmd *cobra.Command, dirs []string, bundles []*bundle.Bundle, repository string) error {
	images, err := imageClient(cmd)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(cmd.Context())
	group.SetLimit(4)
	for i, dir := range dirs {
		group.Go(func() error {
			fsys, release, err := openDir(dir)
			if err != nil {
				return err
			}
			defer release()
			_, err = images.PushBundle(ctx, fsys, catalog.ImageOf(repository, bundles[i]))
			return err
		})
	}
	return group.Wait()
}

// replaceFile never leaves a file half written.
func replaceFile(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	draft := name + ".new"
	defer os.Remove(draft)
	if err := os.WriteFile(draft, data, 0o644); err != nil {
		return err
	}
	return os.Rename(draft, name)
}
