// Package catalogs holds the project's sample bundles, which the demo, the docs and the tests use.
// Their images are hack/sample-operator, which the sandbox's real node serves under their names.
package catalogs

import (
	"embed"
	"io/fs"
	"path"
)

// Bundles has a directory bundles/PACKAGE/VERSION for each sample.
//
//go:embed bundles
var Bundles embed.FS

// Bundle returns the files of one sample. For one that does not exist, they are none.
func Bundle(pkg, version string) fs.FS {
	sub, err := fs.Sub(Bundles, path.Join("bundles", pkg, version))
	if err != nil {
		return embed.FS{}
	}
	return sub
}
