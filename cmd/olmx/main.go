// Command olmx renders, checks and installs Kubernetes operator bundles.
package main

import (
	"os"

	"olmx.dev/olmx/internal/cli"
	_ "olmx.dev/olmx/internal/cli/heapfloor"
)

func main() { os.Exit(cli.Main()) }
