package cli

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/image"
	"olmx.dev/olmx/internal/render"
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

// loadBundle reads a bundle from a directory or an image.
func loadBundle(cmd *cobra.Command, arg string) (b *bundle.Bundle, _ error) {
	err := withContent(cmd, arg, (*image.Client).PullBundle, func(fsys fs.FS) (err error) {
		b, err = bundle.Load(fsys)
		return err
	})
	return b, err
}

// renderFlags are the input that render and validate share.
type renderFlags struct {
	name, namespace, systemNamespace string
	configFile, extensionFile        string
	certProvider                     *string
}

func (f *renderFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.namespace, "namespace", "n", "", "namespace to install into")
	flags.StringVar(&f.name, "name", "", "name of the extension (default: the package's)")
	flags.StringVar(&f.configFile, "config", "", "file with an inline config, or - for standard input")
	flags.StringVarP(&f.extensionFile, "filename", "f", "", "file with a ClusterExtension, or - for standard input")
	flags.StringVar(&f.systemNamespace, "system-namespace", render.DefaultSystemNamespace, "namespace of olmx itself, which webhooks on pods leave alone")
	f.certProvider = choiceFlag(cmd, "cert-provider", "", "who issues webhooks' certificates", string(render.CertProviderOLMX), string(render.CertProviderCertManager))
	addRegistryFlags(cmd)
}

func (f *renderFlags) check(hasBundle bool) error {
	switch {
	case f.configFile != "" && f.extensionFile != "":
		return usagef("give --config or -f, not both: a ClusterExtension holds its config")
	case hasBundle && f.namespace == "" && f.extensionFile == "":
		return usagef("a namespace is required: give -n, or a ClusterExtension with -f")
	case f.namespace != "" && checkNamespace(f.namespace) != "":
		return usagef("-n: %s", checkNamespace(f.namespace))
	case checkNamespace(f.systemNamespace) != "":
		return usagef("--system-namespace: %s", checkNamespace(f.systemNamespace))
	case f.name != "" && checkName(f.name) != "":
		return usagef("--name: %s", checkName(f.name))
	}
	return nil
}

// rendering is a rendered bundle, with what it was rendered from.
type rendering struct {
	*render.Result
	bundle *bundle.Bundle
	input  render.Input
	source source
}

// warnings returns the bundle's and the config's.
func (r *rendering) warnings() findings {
	var found findings
	for _, warning := range r.bundle.Warnings {
		found = append(found, finding{Message: warning})
	}
	return append(found, r.source.locate(r.ConfigWarnings)...)
}

// render renders a bundle as the flags say. Problems in the user's files come as findings.
func (f *renderFlags) render(cmd *cobra.Command, bundleArg string) (*rendering, error) {
	b, err := loadBundle(cmd, bundleArg)
	if err != nil {
		return nil, err
	}
	r := &rendering{bundle: b, input: render.Input{
		Name: cmp.Or(f.name, b.Package), Namespace: f.namespace, SystemNamespace: f.systemNamespace, CertProvider: render.CertProvider(*f.certProvider),
	}}
	var found findings
	switch {
	case f.extensionFile != "":
		ext, err := f.chooseExtension(cmd, b)
		if err != nil {
			return nil, err
		}
		r.input.Name, r.input.Namespace, r.input.Config = ext.Name, ext.Spec.Namespace, ext.Spec.InlineConfig()
		r.source, found = ext.source, ext.problems
	case checkName(r.input.Name) != "":
		return nil, usagef("give --name, since the package's will not do: %s", checkName(r.input.Name))
	case f.configFile != "":
		if r.source, err = readConfig(cmd, f.configFile); err != nil {
			return nil, err
		}
		r.input.Config = r.source.doc.JSON
	}
	r.Result, err = render.Render(b, r.input)
	problems, ok := errors.AsType[findings](r.source.explain(err))
	if found = append(found, problems...); len(found) > 0 && (ok || err == nil) {
		return nil, found
	}
	return r, err
}

// readConfig reads a file that holds one inline config, or nothing.
func readConfig(cmd *cobra.Command, name string) (source, error) {
	file, err := readInput(cmd, name)
	switch {
	case err != nil:
		return source{}, err
	case len(file.docs) == 0:
		printWarnings(cmd, file.name+" is empty, so no config applies")
		return source{file: file.name}, nil
	case len(file.ofKind("ClusterExtension")) > 0:
		return source{}, findings{{File: file.name, Message: "this is a whole ClusterExtension; give it with -f"}}
	case len(file.docs) > 1:
		return source{}, findings{{File: file.name, Line: file.docs[1].Line(""), Message: "a second document; a config is one"}}
	}
	return source{file: file.name, doc: file.docs[0]}, nil
}

func (f *renderFlags) chooseExtension(cmd *cobra.Command, b *bundle.Bundle) (extensionFile, error) {
	file, err := readInput(cmd, f.extensionFile)
	if err != nil {
		return extensionFile{}, err
	}
	all := file.extensions()
	if len(all) == 0 {
		return extensionFile{}, findings{{File: file.name, Message: "holds no ClusterExtension; give an inline config with --config"}}
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(ext extensionFile) bool {
		if catalog := ext.Spec.Source.Catalog; f.name == "" {
			return len(all) > 1 && catalog != nil && catalog.PackageName != b.Package
		}
		return ext.Name != f.name
	})
	switch {
	case len(chosen) == 0 && f.name != "":
		return extensionFile{}, usagef("%s holds no ClusterExtension named %s", file.name, f.name)
	case len(chosen) != 1:
		return extensionFile{}, usagef("%s holds %d ClusterExtensions; choose one with --name", file.name, len(all))
	case f.namespace != "" && f.namespace != chosen[0].Spec.Namespace:
		return extensionFile{}, usagef("-n is %s, but %s has the namespace %q", f.namespace, file.name, chosen[0].Spec.Namespace)
	}
	return chosen[0], nil
}
