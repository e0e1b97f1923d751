package cli

import (
	"io"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/chart"
)

func newRenderCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "render BUNDLE",
		Short: "Print the objects that a bundle becomes",
		Long:  "Print the objects that a bundle becomes. BUNDLE is a directory or an image reference. No cluster is needed.",
		Example: `  olmx render ./bundle -n operators --config config.yaml
  olmx render ./bundle -f extension.yaml -o chart --out ./chart`,
		Args: arguments("BUNDLE"),
	}
	var flags renderFlags
	flags.add(cmd)
	output := outputFlag(cmd, "yaml", "json", "chart")
	out := cmd.Flags().String("out", "", "directory to write the chart to")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (*output == "chart") != (*out != "") {
			return usagef("-o chart and --out DIR go together")
		}
		if err := flags.check(true); err != nil {
			return err
		}
		r, err := flags.render(cmd, args[0])
		if err != nil {
			return err
		}
		r.warnings().warn(cmd)
		for _, cert := range r.Certificates {
			printWarnings(cmd, "the Secret "+cert.Secret+" is left for the controller to issue; to do without it, use --cert-provider cert-manager")
		}
		if *output != "chart" {
			return printObjects(cmd.OutOrStdout(), *output, r.Objects)
		}
		files, err := chart.Files(r.input.Name, r.bundle, r.Objects)
		if err != nil {
			return err
		}
		return chart.Write(*out, files)
	}
	return cmd
}

func (f findings) warn(cmd *cobra.Command) {
	for _, warning := range f {
		printWarnings(cmd, warning.String())
	}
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
