package cli

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"

	v1 "olmx.dev/olmx/api/v1"
	"olmx.dev/olmx/internal/render/profile"
)

func newSetCommand() *cobra.Command {
	return newGroup("set", "Look at a ClusterExtensionSet without a cluster", newSetRenderCommand(), newSetMatrixCommand())
}

// setFlag adds -f, and returns a function that reads the valid sets from those files.
func setFlag(cmd *cobra.Command) func() (*inputs, error) {
	names := filesFlag(cmd, "ClusterExtensionSets")
	return func() (*inputs, error) {
		if len(*names) == 0 {
			return nil, usagef("-f FILE is required")
		}
		in, err := readInputs(cmd, *names)
		if err != nil {
			return nil, err
		}
		in.require(len(in.sets), "holds no ClusterExtensionSet")
		return in, in.problems.err()
	}
}

func newSetRenderCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "render -f FILE", Short: "Print the ClusterExtensions of one profile", Args: arguments()}
	readSets := setFlag(cmd)
	chosen := cmd.Flags().String("profile", "", "profile to render (default: the set's own)")
	output := outputFlag(cmd, "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		in, err := readSets()
		if err == nil {
			err = in.checkProfile(*chosen)
		}
		if err != nil {
			return err
		}
		var extensions []*v1.ClusterExtension
		for _, set := range in.sets {
			for _, module := range set.modules(set.choose(*chosen)) {
				extensions = append(extensions, module.ClusterExtension)
			}
		}
		return printTyped(cmd.OutOrStdout(), *output, extensions)
	}
	return cmd
}

func newSetMatrixCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "matrix -f FILE", Short: "Print which modules each profile runs", Args: arguments()}
	readSets := setFlag(cmd)
	output := outputFlag(cmd, "table", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		in, err := readSets()
		if err != nil {
			return err
		}
		matrix := map[string]map[string]bool{}
		var profiles []string
		for _, set := range in.sets {
			for name := range set.Spec.Profiles {
				profiles = append(profiles, name)
				running := profile.Modules(&set.Spec, name)
				for module := range set.Spec.Modules {
					if matrix[module] == nil {
						matrix[module] = map[string]bool{}
					}
					matrix[module][name] = matrix[module][name] || slices.Contains(running, module)
				}
			}
		}
		profiles = slices.Compact(slices.Sorted(slices.Values(profiles)))
		var rows [][]string
		for _, module := range slices.Sorted(maps.Keys(matrix)) {
			row := []string{module}
			for _, name := range profiles {
				cell := "-"
				if matrix[module][name] {
					cell = "yes"
				}
				row = append(row, cell)
			}
			rows = append(rows, row)
		}
		if *output == "json" {
			return printJSON(cmd.OutOrStdout(), matrix)
		}
		return printTable(cmd.OutOrStdout(), append([]string{"MODULE"}, profiles...), rows)
	}
	return cmd
}
