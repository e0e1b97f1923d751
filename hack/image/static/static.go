// Package static makes images of static binaries, with no container engine and no base image.
// The same binary gives the same digest.
package static

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"io"
	"testing/fstest"

	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	roots "golang.org/x/crypto/x509roots/fallback/bundle"
)

// Where an image has its CA roots, and the licences of what is compiled into it.
const (
	RootsPath   = "etc/ssl/certs/ca-certificates.crt"
	NoticesPath = "licenses/THIRD_PARTY_NOTICES.txt"
)

// user is a number, since the kubelet can check runAsNonRoot only against one.
const user = "65532:65532"

// Program is a Linux binary.
type Program struct {
	Name, Architecture string
	Binary             []byte
	// Args follow the binary in the image's entrypoint.
	Args []string
	// Helpers are further binaries beside it, by name.
	Helpers map[string][]byte
	// Notices, if any, are put at NoticesPath.
	Notices []byte
}

// Image returns an image that runs the program, and adds only the CA roots. The level is one of gzip's.
func (p Program) Image(level int) (ociv1.Image, error) {
	var archive bytes.Buffer
	archive.Grow(len(p.Binary) + 1<<20)
	files := tar.NewWriter(&archive)
	content := fstest.MapFS{RootsPath: {Mode: 0o644, Data: trustedRoots()}, p.Name: {Mode: 0o755, Data: p.Binary}}
	for name, binary := range p.Helpers {
		content[name] = &fstest.MapFile{Mode: 0o755, Data: binary}
	}
	if p.Notices != nil {
		content[NoticesPath] = &fstest.MapFile{Mode: 0o644, Data: p.Notices}
	}
	if err := files.AddFS(content); err != nil {
		return nil, err
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressionLevel(level))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &ociv1.ConfigFile{
		OS: "linux", Architecture: p.Architecture, RootFS: ociv1.RootFS{Type: "layers"},
		Config: ociv1.Config{
			Entrypoint: append([]string{"/" + p.Name}, p.Args...),
			User:       user,
			Labels:     map[string]string{"org.opencontainers.image.title": p.Name},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// trustedRoots returns Mozilla's roots as go.mod pins them, less those it trusts only in part, which PEM cannot say.
func trustedRoots() []byte {
	var all bytes.Buffer
	for root := range roots.Roots() {
		if root.Constraint == nil {
			all.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}))
		}
	}
	return all.Bytes()
}
