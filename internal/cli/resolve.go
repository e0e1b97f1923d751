package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/content/catalog"
)

type resolvedBundle struct {
	Name             string `json:"name"`
	Version          string `json:"version"`
	Release          string `json:"release,omitempty"`
	Image            string `json:"image"`
	Catalog          string `json:"catalog"`
	UpgradeAvailable string `json:"upgradeAvailable,omitempty"`
}

func newResolveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resolve PACKAGE",
		Short: "Print the bundle that a ClusterExtension would install, or upgrade to",
		Example: `  olmx resolve hello-operator --catalog ./catalog --channel stable --version 1.x
  olmx resolve hello-operator --catalog registry.example.com/catalog:latest --from 1.0.0 -o json`,
		Args: arguments("PACKAGE"),
	}
	var (
		catalogs catalogFlags
		request  catalog.Request
	)
	catalogs.add(cmd)
	cmd.Flags().StringSliceVar(&request.Channels, "channel", nil, "a channel to look in; repeatable (default: all)")
	cmd.Flags().StringVar(&request.Version, "version", "", "a version, or a range such as 1.2.x")
	cmd.Flags().BoolVar(&request.SelfCertified, "self-certified", false, "with --from, allow any step")
	from := cmd.Flags().String("from", "", "the installed `version`, to print the next step of an upgrade")
	output := outputFlag(cmd, "table", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Package = args[0]
		sources, err := catalogs.load(cmd)
		if err != nil {
			return err
		}
		if version := strings.TrimPrefix(*from, "v"); version != "" {
			request.Installed = installedAt(sources, request.Package, version)
		}
		found, err := catalog.NewStore(sources...).Resolve(request)
		if err != nil {
			return refuse(err)
		}
		for _, message := range []string{found.Deprecations.Package, found.Deprecations.Channel, found.Deprecations.Bundle} {
			if message != "" {
				printWarnings(cmd, "deprecated: "+message)
			}
		}
		if *output == "json" {
			return printJSON(cmd.OutOrStdout(), resolvedBundle{found.Name, found.Version, found.Release, found.Image, found.Catalog, found.UpgradeAvailable})
		}
		if request.Installed != nil && request.Installed.Name == found.Name {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s stays: no upgrade follows it\n", found.Name)
		}
		return printTable(cmd.OutOrStdout(), []string{"NAME", "VERSION", "IMAGE"}, [][]string{{found.Name, found.Version, found.Image}})
	}
	return cmd
}

// installedAt names the bundle of a version as a catalog does, or else as most do.
func installedAt(sources []catalog.Source, name, version string) *catalog.Installed {
	for _, source := range sources {
		if p := source.Package(name); p != nil {
			// Of several releases of one version, the newest.
			if i := slices.IndexFunc(p.Bundles, func(b *catalog.Bundle) bool { return b.Version == version }); i >= 0 {
				return &catalog.Installed{Name: p.Bundles[i].Name, Version: version, Release: p.Bundles[i].Release}
			}
		}
	}
	return &catalog.Installed{Name: name + ".v" + version, Version: version}
}
