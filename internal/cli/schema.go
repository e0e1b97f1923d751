package cli

import (
	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/render/config"
	"olmx.dev/olmx/schema"
)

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
