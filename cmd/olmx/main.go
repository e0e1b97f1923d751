// Command olmx renders, checks and installs Kubernetes operator bundles.
package main

import (
	"os"

	"olmx.dev/olmx/internal/cli"
)

func main() { os.Exit(cli.Main()) }
