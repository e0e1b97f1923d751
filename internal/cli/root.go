// Package cli holds the commands of olmx. Each checks its flags, calls the library and prints.
package cli

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// Main runs the process's command line, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends a command that does not heed the first.
	context.AfterFunc(ctx, stop)

	root := newRootCommand()
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl olmx"}
	}
	cmd, err := root.ExecuteContextC(ctx)
	return reportError(cmd, err)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "olmx",
		Short: "Render, check and install Kubernetes operator bundles",
		Long: `Render, check and install Kubernetes operator bundles.

Exit codes: 0 fine; 1 the input was refused, or diff found a difference;
2 wrong usage, or olmx could not do its work.`,
		Version:       buildVersion().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.AddCommand(
		newDiffCommand(),
		newStatusCommand(),
		newHistoryCommand(),
		newRollbackCommand(),
		newRenderCommand(),
		newValidateCommand(),
		newSchemaCommand(),
		newSetCommand(),
		newResolveCommand(),
		newSearchCommand(),
		newVersionsCommand(),
		newBundleCommand(),
		newCatalogCommand(),
		newMigrateCommand(),
		newInstallCommand(),
		newUninstallCommand(),
		newVersionCommand(),
	)
	return root
}
