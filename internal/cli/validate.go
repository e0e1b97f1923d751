package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/plan"
	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/schema"
)

// verdict is what validate prints as JSON.
type verdict struct {
	Valid    bool     `json:"valid"`
	Problems findings `json:"problems"`
	Warnings findings `json:"warnings"`
}

func newValidateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate [BUNDLE]",
		Short: "Check a config, and print only what is wrong",
		Long:  "Check a config or a ClusterExtension against a bundle. Without BUNDLE, check what needs none.",
		Example: `  olmx validate ./bundle -n operators --config config.yaml
  olmx validate -f extension.yaml`,
		Args: arguments("[BUNDLE]"),
	}
	var flags renderFlags
	flags.add(cmd)
	var cluster clusterFlags
	cluster.add(cmd)
	server := cmd.Flags().Bool("server", false, "let the cluster's API server judge the workloads too, with a dry run")
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flags.check(len(args) > 0); err != nil {
			return err
		}
		if len(args) == 0 && *server {
			return usagef("--server needs BUNDLE")
		}
		if len(args) == 0 {
			warnings, err := validateWithoutBundle(cmd, &flags)
			return printVerdict(cmd, *output, warnings, err)
		}
		r, err := flags.render(cmd, args[0])
		if err != nil {
			return printVerdict(cmd, *output, nil, err)
		}
		warnings := r.warnings()
		if *server {
			var fromServer findings
			fromServer, err = validateOnServer(cmd, cluster, r)
			warnings = append(warnings, fromServer...)
		}
		return printVerdict(cmd, *output, warnings, err)
	}
	return cmd
}

func validateOnServer(cmd *cobra.Command, cluster clusterFlags, r *rendering) (warnings findings, _ error) {
	engine, err := (&engineFlags{clusterFlags: cluster, namespace: r.input.SystemNamespace}).engine()
	if err != nil {
		return nil, err
	}
	fromServer, err := engine.Verifier.DryRun(cmd.Context(), r.bundle, r.input, r.Result)
	for _, warning := range fromServer {
		warnings = append(warnings, finding{Message: warning})
	}
	if errors.Is(err, plan.ErrBlocked) {
		return warnings, findings{{Message: err.Error()}}
	}
	return warnings, r.source.explain(err)
}

// validateWithoutBundle checks all that the user's file holds, without a bundle. Problems come as findings.
func validateWithoutBundle(cmd *cobra.Command, flags *renderFlags) (warnings findings, err error) {
	var problems findings
	check := func(s source, inline []byte) {
		_, report := config.Parse(inline, nil, "")
		problems = append(problems, s.locate(report.Problems())...)
		warnings = append(warnings, s.locate(report.Warnings())...)
	}
	switch {
	case flags.configFile != "":
		s, err := readConfig(cmd, flags.configFile)
		if err != nil {
			return nil, err
		}
		check(s, s.doc.JSON)
	case flags.extensionFile != "":
		file, err := readInput(cmd, flags.extensionFile)
		if err != nil {
			return nil, err
		}
		extensions, sets := file.extensions(), file.sets()
		if len(extensions)+len(sets) == 0 {
			return nil, findings{{File: file.name, Message: "holds no ClusterExtension or ClusterExtensionSet; give an inline config with --config"}}
		}
		for _, ext := range extensions {
			problems = append(problems, ext.problems...)
			check(ext.source, ext.Spec.InlineConfig())
		}
		for _, set := range sets {
			problems = append(problems, set.problems...)
		}
	default:
		return nil, usagef("nothing to validate: give BUNDLE, --config or -f")
	}
	if len(problems) > 0 {
		return warnings, problems
	}
	return warnings, nil
}

func printVerdict(cmd *cobra.Command, format string, warnings findings, err error) error {
	if format != "json" {
		warnings.warn(cmd)
		return err
	}
	v := verdict{Valid: err == nil, Problems: findings{}, Warnings: append(findings{}, warnings...)}
	if found, ok := errors.AsType[findings](err); ok {
		v.Problems = found
	} else if faults, ok := errors.AsType[bundle.Faults](err); ok {
		for _, fault := range faults {
			v.Problems = append(v.Problems, finding{Message: "invalid bundle: " + fault})
		}
	} else if err != nil {
		return err
	}
	if err := printJSON(cmd.OutOrStdout(), v); err != nil || v.Valid {
		return err
	}
	return errReported
}

func newSchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "schema [BUNDLE]",
		Short:   "Print the JSON Schema of the inline config",
		Long:    "Print the JSON Schema of the inline config, for an editor. With BUNDLE it knows the install modes, Deployments and containers.",
		Example: "  olmx schema ./bundle -n operators > config.schema.json",
		Args:    arguments("[BUNDLE]"),
	}
	namespace := cmd.Flags().StringP("namespace", "n", "", "namespace to install into")
	outputFlag(cmd, "json")
	addRegistryFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return printJSON(cmd.OutOrStdout(), schema.Config())
		}
		if reason := checkNamespace(*namespace); *namespace != "" && reason != "" {
			return usagef("-n: %s", reason)
		}
		b, err := loadBundle(cmd, args[0])
		if err != nil {
			return err
		}
		return printJSON(cmd.OutOrStdout(), config.Schema(b, *namespace))
	}
	return cmd
}
