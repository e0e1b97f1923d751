package limits

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"log"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
)

func gzipped(t testing.TB, data []byte) []byte {
	var out bytes.Buffer
	writer := gzip.NewWriter(&out)
	_, err := writer.Write(data)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return out.Bytes()
}

func TestImages(t *testing.T) {
	olmx := newCLI(t)
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	ref := server.Listener.Addr().String() + "/bundle:latest"

	olmx.accepts("bundle", "push", bundle(t, 67, configMaps(1000*1000)), ref)
	olmx.accepts(validate(ref)...)

	// Gzip streams may be joined, so a layer of 32 GiB costs no more to make than one of 16 MiB.
	zeros := gzipped(t, make([]byte, 16*mib))
	for cause, entry := range map[string]tar.Header{
		"unpacks to more than 64 MiB":          {Name: "manifests/endless", Size: 32 << 30},
		"the layers unpack to more than 1 GiB": {Name: "not/wanted", Size: 32 << 30},
		`"../../outside" leads outside`:        {Name: "../../outside"},
		`"/outside" leads outside`:             {Name: "manifests/link", Typeflag: tar.TypeSymlink, Linkname: "/outside"},
	} {
		var header bytes.Buffer
		require.NoError(t, tar.NewWriter(&header).WriteHeader(&entry))
		layer := slices.Concat(gzipped(t, header.Bytes()), bytes.Repeat(zeros, 1+int(entry.Size/(16*mib))))
		image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer, types.DockerLayer))
		require.NoError(t, err)
		tag, err := name.NewTag(ref)
		require.NoError(t, err)
		require.NoError(t, remote.Write(tag, image))
		olmx.refuses(cause, validate(ref)...)
	}
}
