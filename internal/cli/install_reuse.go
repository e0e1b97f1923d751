package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"olmx.dev/olmx/internal/install"
)

// passedFlags are the flags of install that become the controller's flags of the same name.
var passedFlags = []string{mirrorFlag, insecureFlag, redirectFlag, "cert-provider"}

// flagValue is one use of a flag of install.
type flagValue struct{ name, value string }

// key tells apart the values of a repeatable flag: a variable's name, a mirror's source, a controller's flag.
func (f flagValue) key() string {
	key, _, _ := strings.Cut(f.value, "=")
	return key
}

func (f flagValue) String() string {
	switch f.name {
	case "env":
		return "--env " + f.key() // A proxy's address may hold a password.
	case "network-policy":
		return "--" + f.name
	}
	return "--" + f.name + "=" + f.value
}

// flagsFor returns the flags that give these options, less those at their default.
func flagsFor(opts install.Options) []flagValue {
	flags := []flagValue{{"image", opts.Image}}
	if opts.Replicas != install.DefaultReplicas && opts.Replicas > 0 {
		flags = append(flags, flagValue{"replicas", strconv.Itoa(int(opts.Replicas))})
	}
	if !opts.MemoryLimit.IsZero() && !opts.MemoryLimit.Equal(install.DefaultMemoryLimit) {
		flags = append(flags, flagValue{"memory-limit", opts.MemoryLimit.String()})
	}
	if opts.NetworkPolicy {
		flags = append(flags, flagValue{"network-policy", "true"})
	}
	for _, name := range opts.ImagePullSecrets {
		flags = append(flags, flagValue{"image-pull-secret", name})
	}
	for _, variable := range opts.Env {
		flags = append(flags, flagValue{"env", variable.Name + "=" + variable.Value})
	}
	for _, arg := range opts.Args {
		flags = append(flags, flagForArg(arg))
	}
	return flags
}

func flagForArg(arg string) flagValue {
	for _, name := range passedFlags {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return flagValue{name, value}
		}
	}
	return flagValue{"controller-arg", arg}
}

// reuseInstalled gives each flag that the command line leaves out its installed value, if olmx is installed.
func (f *installFlags) reuseInstalled(cmd *cobra.Command) error {
	given := map[string]bool{}
	cmd.Flags().Visit(func(flag *pflag.Flag) { given[flag.Name] = true })
	for _, arg := range f.options.Args {
		given[flagForArg(arg).name] = true
	}
	return f.run(cmd, func(ctx context.Context, installer *install.Installer) error {
		installed, err := installer.Installed(ctx)
		if installed == nil {
			return err
		}
		for _, old := range flagsFor(*installed) {
			if given[old.name] {
				continue
			}
			if err := cmd.Flags().Set(old.name, old.value); err != nil {
				return fmt.Errorf("reuse the installed flags: %w", err)
			}
		}
		return nil
	})
}

// warnOfResets names the installed flags that get no new value, and so return to their default.
func warnOfResets(ctx context.Context, cmd *cobra.Command, installer *install.Installer) error {
	installed, err := installer.Installed(ctx)
	if installed == nil {
		return err
	}
	next := flagsFor(installer.Options)
	for _, old := range flagsFor(*installed) {
		_, repeatable := cmd.Flags().Lookup(old.name).Value.(pflag.SliceValue)
		replaces := func(f flagValue) bool { return f.name == old.name && (!repeatable || f.key() == old.key()) }
		switch {
		case slices.ContainsFunc(next, replaces):
		case !cmd.Flags().Changed(old.name):
			printWarnings(cmd, fmt.Sprintf("resetting %s, which is left out; --reuse-flags keeps it", old))
		case repeatable:
			printWarnings(cmd, fmt.Sprintf("resetting %s, since the values given for --%s replace all earlier ones", old, old.name))
		}
	}
	return nil
}
