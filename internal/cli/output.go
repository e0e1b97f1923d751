package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.allowed, value) {
		return fmt.Errorf("must be one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = value
	return nil
}

// choiceFlag adds a flag whose default is the first of the allowed words.
func choiceFlag(cmd *cobra.Command, name, shorthand, usage string, allowed ...string) *string {
	c := &choice{value: allowed[0], allowed: allowed}
	cmd.Flags().VarP(c, name, shorthand, usage+": "+strings.Join(allowed, ", "))
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return &c.value
}

// outputFlag adds -o. The first format is the default.
func outputFlag(cmd *cobra.Command, formats ...string) *string {
	return choiceFlag(cmd, "output", "o", "output format", formats...)
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func printTable(w io.Writer, header []string, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		fmt.Fprintln(table, strings.Join(oneLine(row...), "\t"))
	}
	return table.Flush()
}

func printWarnings(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
}

// oneLine keeps a text from breaking a table, or passing for a line of olmx's own.
func oneLine(cells ...string) []string {
	for i, cell := range cells {
		cells[i] = strings.Join(strings.FieldsFunc(cell, unicode.IsControl), " ")
	}
	return cells
}

// printLine prints what may hold a tenant's text.
func printLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, oneLine(fmt.Sprintf(format, args...))[0])
}

// printObjects prints a stream of YAML documents, or for "json" one List.
func printObjects(w io.Writer, format string, objects []manifest.Object) error {
	if format == "json" {
		return printJSON(w, struct {
			APIVersion string            `json:"apiVersion"`
			Kind       string            `json:"kind"`
			Items      []manifest.Object `json:"items"`
		}{"v1", "List", append([]manifest.Object{}, objects...)})
	}
	// Writing a CRD as YAML takes as long as reading it did.
	docs := make([][]byte, len(objects))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, obj := range objects {
		group.Go(func() (err error) {
			docs[i], err = yamlfile.FromJSON(obj.JSON())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, doc := range docs {
		if _, err := w.Write(append([]byte("---\n"), doc...)); err != nil {
			return err
		}
	}
	return nil
}

// printTyped is printObjects for typed objects.
func printTyped[T any](w io.Writer, format string, typed []T) (err error) {
	objects := make([]manifest.Object, len(typed))
	for i, one := range typed {
		if objects[i], err = manifest.From(one); err != nil {
			return err
		}
	}
	return printObjects(w, format, objects)
}
