package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

type versionInfo struct {
	Version string `json:"version"`
	// Kubernetes is the version of k8s.io/api that the config schema describes.
	Kubernetes string `json:"kubernetesAPI"`
	Go         string `json:"go"`
}

func buildVersion() versionInfo {
	info := versionInfo{Version: "(devel)", Go: runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		if build.Main.Version != "" {
			info.Version = build.Main.Version
		}
		for _, dep := range build.Deps {
			if dep.Path == "k8s.io/api" {
				info.Kubernetes = dep.Version
			}
		}
	}
	return info
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version of olmx", Args: arguments()}
	output := outputFlag(cmd, "text", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		info := buildVersion()
		if *output == "json" {
			return printJSON(cmd.OutOrStdout(), info)
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "olmx %s (k8s.io/api %s, %s)\n", info.Version, info.Kubernetes, info.Go)
		return err
	}
	return cmd
}
