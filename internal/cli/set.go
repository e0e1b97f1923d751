package cli

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/api/v1alpha1"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/internal/render/profile"
)

// setFile is a ClusterExtensionSet from a user's file.
type setFile struct {
	*v1alpha1.ClusterExtensionSet
	source
	problems findings
}

// sets returns the file's ClusterExtensionSets, checked, and passes over other objects.
func (f *inputFile) sets() []setFile {
	var all []setFile
	for _, s := range f.ofKind("ClusterExtensionSet") {
		set, problems := decodeStrictly[v1alpha1.ClusterExtensionSet](s, v1alpha1.GroupVersion.String())
		if len(problems) == 0 {
			for name, module := range set.Spec.Modules {
				problems = append(problems, checkSpec(yamlfile.Key("spec.modules", name), &module)...)
			}
		}
		if reason := checkName(set.Name); reason != "" {
			problems = append(problems, config.Problem{Path: "metadata.name", Message: reason})
		}
		inSet, _ := errors.AsType[config.Problems](profile.Check(set))
		all = append(all, setFile{set, s, s.locate(append(problems, inSet...).Sorted())})
	}
	return all
}

func newSetCommand() *cobra.Command {
	return newGroup("set", "Look at a ClusterExtensionSet without a cluster", newSetRenderCommand(), newSetMatrixCommand())
}

// setFlag adds -f, and returns a function that reads the one valid set from that file.
func setFlag(cmd *cobra.Command) func() (setFile, error) {
	name := cmd.Flags().StringP("filename", "f", "", "file with a ClusterExtensionSet, or - for standard input")
	return func() (setFile, error) {
		if *name == "" {
			return setFile{}, usagef("-f FILE is required")
		}
		file, err := readInput(cmd, *name)
		if err != nil {
			return setFile{}, err
		}
		switch sets := file.sets(); {
		case len(sets) != 1:
			return setFile{}, findings{{File: file.name, Message: "must hold exactly one ClusterExtensionSet"}}
		case len(sets[0].problems) > 0:
			return setFile{}, sets[0].problems
		default:
			return sets[0], nil
		}
	}
}

func newSetRenderCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "render -f FILE", Short: "Print the ClusterExtensions of one profile", Args: arguments()}
	readSet := setFlag(cmd)
	chosen := cmd.Flags().String("profile", "", "profile to render (default: the set's own)")
	output := outputFlag(cmd, "yaml", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, err := readSet()
		if err != nil {
			return err
		}
		extensions, err := profile.Extensions(set.ClusterExtensionSet, cmp.Or(*chosen, set.Spec.Profile))
		if err != nil {
			return refuse(err)
		}
		return printTyped(cmd.OutOrStdout(), *output, extensions)
	}
	return cmd
}

func newSetMatrixCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "matrix -f FILE", Short: "Print which modules each profile runs", Args: arguments()}
	readSet := setFlag(cmd)
	output := outputFlag(cmd, "table", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		set, err := readSet()
		if err != nil {
			return err
		}
		profiles := slices.Sorted(maps.Keys(set.Spec.Profiles))
		matrix := map[string]map[string]bool{}
		var rows [][]string
		for _, module := range slices.Sorted(maps.Keys(set.Spec.Modules)) {
			matrix[module] = map[string]bool{}
			row := []string{module}
			for _, name := range profiles {
				cell := "-"
				if matrix[module][name] = slices.Contains(profile.Modules(&set.Spec, name), module); matrix[module][name] {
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
