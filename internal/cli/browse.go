package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/content/catalog"
)

type packageListing struct {
	Name           string   `json:"name"`
	Catalog        string   `json:"catalog"`
	Latest         string   `json:"latest"`
	DefaultChannel string   `json:"defaultChannel,omitempty"`
	Channels       []string `json:"channels"`
	Description    string   `json:"description,omitempty"`
	Deprecation    string   `json:"deprecation,omitempty"`
}

func newSearchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "search [WORD]",
		Short:   "List the packages whose name or description has a word",
		Example: "  olmx search postgres\n  olmx search --catalog ./catalog",
		Args:    arguments("[WORD]"),
	}
	var catalogs catalogFlags
	catalogs.add(cmd)
	output := outputFlag(cmd, "table", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources, err := catalogs.load(cmd)
		if err != nil {
			return err
		}
		word := strings.Join(args, "")
		found := search(sources, word)
		if *output == "json" {
			return printJSON(cmd.OutOrStdout(), found)
		}
		if len(found) == 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "no package matches %q\n", word)
			return nil
		}
		var rows [][]string
		for _, p := range found {
			description := p.Description
			if p.Deprecation != "" {
				description = "(deprecated) " + description
			}
			rows = append(rows, printable(p.Name, p.Latest, strings.Join(p.Channels, ","), p.Catalog, description))
		}
		return printTable(cmd.OutOrStdout(), []string{"PACKAGE", "LATEST", "CHANNELS", "CATALOG", "DESCRIPTION"}, rows)
	}
	return cmd
}

func search(sources []catalog.Source, word string) []packageListing {
	found := []packageListing{}
	for _, source := range sources {
		if source.Index == nil {
			continue
		}
		for _, p := range source.Index.Packages() {
			if p.Fault != "" || !strings.Contains(strings.ToLower(p.Name+"\n"+p.Summary), strings.ToLower(word)) {
				continue
			}
			listing := packageListing{
				Name: p.Name, Catalog: source.Name, Latest: p.Bundles[0].Version,
				DefaultChannel: p.DefaultChannel, Description: p.Summary, Deprecation: p.Deprecation,
			}
			for _, channel := range p.Channels {
				listing.Channels = append(listing.Channels, channel.Name)
			}
			found = append(found, listing)
		}
	}
	slices.SortStableFunc(found, func(a, b packageListing) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

type versionListing struct {
	Name        string   `json:"name"`
	Version     string   `json:"version"`
	Release     string   `json:"release,omitempty"`
	Channels    []string `json:"channels"`
	Image       string   `json:"image"`
	Catalog     string   `json:"catalog"`
	Deprecation string   `json:"deprecation,omitempty"`
}

func newVersionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "versions PACKAGE",
		Short:   "List a package's versions and their channels, the newest first",
		Example: "  olmx versions hello-operator\n  olmx versions hello-operator --catalog ./catalog -o json",
		Args:    arguments("PACKAGE"),
	}
	var catalogs catalogFlags
	catalogs.add(cmd)
	output := outputFlag(cmd, "table", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources, err := catalogs.load(cmd)
		if err != nil {
			return err
		}
		var found []versionListing
		var rows [][]string
		for _, source := range sources {
			p := source.Package(args[0])
			if p == nil {
				continue
			}
			if p.Fault != "" {
				return refuse(fmt.Errorf("package %s is broken in catalog %s: %s", p.Name, source.Name, p.Fault))
			}
			for _, b := range p.Bundles {
				channels := p.ChannelsOf(b)
				found = append(found, versionListing{b.Name, b.Version, b.Release, channels, b.Image, source.Name, b.Deprecation})
				rows = append(rows, printable(b.Version, b.Name, strings.Join(channels, ","), source.Name, b.Deprecation))
			}
		}
		if len(found) == 0 {
			return refuse(catalog.MissingPackage(sources, args[0]))
		}
		if *output == "json" {
			return printJSON(cmd.OutOrStdout(), found)
		}
		return printTable(cmd.OutOrStdout(), []string{"VERSION", "BUNDLE", "CHANNELS", "CATALOG", "DEPRECATED"}, rows)
	}
	return cmd
}

// printable keeps a catalog's text from breaking a table, or steering the terminal.
func printable(cells ...string) []string {
	for i, cell := range cells {
		cells[i] = strings.Join(strings.FieldsFunc(cell, unicode.IsControl), " ")
	}
	return cells
}
