package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/content/image"
)

func newBundleCommand() *cobra.Command {
	push := newPushCommand((*image.Client).PushBundle, func(cmd *cobra.Command, dir fs.FS) error {
		b, err := bundle.Load(dir)
		if err == nil {
			printWarnings(cmd, b.Warnings...)
		}
		return err
	})
	push.Short = "Check a bundle directory, and push it as an image"
	push.Example = "  olmx bundle push ./bundle registry.example.com/hello-operator:1.0.0"
	return newGroup("bundle", "Work with bundle images", push)
}

func newCatalogCommand() *cobra.Command {
	push := newPushCommand((*image.Client).PushCatalog, func(cmd *cobra.Command, dir fs.FS) error {
		index, err := catalog.Load(cmd.Context(), dir, io.Discard)
		if err == nil && len(index.Problems) > 0 {
			return refuse(errors.New("the catalog has problems:\n" + strings.Join(index.Problems, "\n")))
		}
		return err
	})
	push.Short = "Check a catalog directory, and push it as an image"
	push.Example = "  olmx catalog push ./catalog registry.example.com/catalog:latest"
	return newGroup("catalog", "Build and push catalogs", newCatalogBuildCommand(), push)
}

func newPushCommand(push func(*image.Client, context.Context, fs.FS, string) (string, error), check func(*cobra.Command, fs.FS) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: "push DIR REF",
		Long: `Check a directory, push it as an image, and print the image by digest.

The same files always give the same digest. No container engine is needed.
Credentials are those of "docker login" or "podman login".`,
		Args: arguments("DIR", "REF"),
	}
	addRegistryFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, release, err := openDir(args[0])
		if err != nil {
			return err
		}
		defer release()
		if err := check(cmd, dir); err != nil {
			return err
		}
		images, err := imageClient(cmd)
		if err != nil {
			return err
		}
		pinned, err := push(images, cmd.Context(), dir, args[1])
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), pinned)
		return err
	}
	return cmd
}
