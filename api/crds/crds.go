// Package crds embeds the CustomResourceDefinitions of olmx's APIs, which "make generate" writes.
package crds

import "embed"

// FS holds one YAML file for each CRD.
//
//go:embed *.yaml
var FS embed.FS
