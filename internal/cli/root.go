// Package cli holds the commands of olmx. Each checks its flags, calls the library and prints.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/content/bundle"
	"olmx.dev/olmx/internal/content/catalog"
	"olmx.dev/olmx/internal/format/message"
	"olmx.dev/olmx/internal/install/version"
)

// Main runs the process's command line, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends a command that does not heed the first.
	context.AfterFunc(ctx, stop)

	root := newRootCommand()
	root.SetOut(textWriter{os.Stdout})
	root.SetErr(textWriter{os.Stderr})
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
		Version:       version.Get().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	root.AddCommand(
		newAddCommand(),
		newPlanCommand(),
		newApproveCommand(),
		newUpgradeCommand(),
		newRemoveCommand(),
		newDescribeCommand(),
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
		newImagesCommand(),
		newMirrorCommand(),
		newMigrateCommand(),
		newInstallCommand(),
		newUninstallCommand(),
		newVersionCommand(),
	)
	return root
}

const (
	exitRefused = 1
	exitFailed  = 2
)

// errReported ends a command with exit code 1 after it has said why.
var errReported = errors.New("refused")

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// refuse marks an error as the input's fault, for exit code 1. Unmarked errors exit with 2.
func refuse(err error) error { return refusal{err} }

type usageError struct{ error }

// usagef returns an error that is followed by a pointer to the command's help.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// reportError prints err, and returns the exit code for it.
func reportError(cmd *cobra.Command, err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return exitRefused
	}
	if found, ok := errors.AsType[findings](err); ok {
		fmt.Fprintln(cmd.ErrOrStderr(), found)
		return exitRefused
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "error:", strings.TrimSpace(err.Error()))
	if errors.As(err, &usageError{}) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Run \"%s --help\" for usage.\n", cmd.CommandPath())
	}
	if errors.As(err, &refusal{}) || errors.Is(err, bundle.ErrInvalid) || errors.Is(err, catalog.ErrInvalid) || isUntrusted(err) {
		return exitRefused
	}
	return exitFailed
}

// arguments accepts the named arguments. Those in [brackets] are optional, and one with "..." repeats.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return usagef("%s is required", strings.TrimSuffix(names[len(args)], "..."))
		}
		if len(args) > len(names) && !strings.Contains(strings.Join(names, " "), "...") {
			return usagef("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// newGroup returns a command that only holds others. Cobra alone would answer a misspelt one with help, and exit 0.
func newGroup(name, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   name,
		Short: short,
		RunE: func(_ *cobra.Command, args []string) error {
			var names []string
			for _, command := range commands {
				names = append(names, command.Name())
			}
			if len(args) == 0 {
				return usagef("a command is required: %s", strings.Join(names, ", "))
			}
			return usagef("unknown command %q%s", args[0], message.Hint(args[0], names))
		},
	}
	group.AddCommand(commands...)
	return group
}
