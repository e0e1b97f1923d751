package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/registry"
	ociv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
)

// testRegistry is a real registry. Content is pushed to host, and pulled from there or through a front.
type testRegistry struct {
	*httptest.Server
	host      string
	handler   http.Handler
	blobReads atomic.Int32
}

func newRegistry(t *testing.T) *testRegistry {
	r := &testRegistry{}
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if isBlobRead(request) {
			r.blobReads.Add(1)
		}
		inner.ServeHTTP(w, request)
	})
	r.Server = httptest.NewServer(r.handler)
	t.Cleanup(r.Close)
	r.host = r.Listener.Addr().String()
	return r
}

func isBlobRead(request *http.Request) bool {
	return request.Method == http.MethodGet && strings.Contains(request.URL.Path, "/blobs/")
}

// front returns the host of a server that passes on the requests that intercept does not answer.
func (r *testRegistry) front(t *testing.T, intercept func(http.ResponseWriter, *http.Request) (answered bool)) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !intercept(w, request) {
			r.handler.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func bundleOf(text string) fstest.MapFS {
	return fstest.MapFS{
		"manifests/csv.yaml":        {Data: []byte(text)},
		"metadata/annotations.yaml": {Data: []byte("annotations: {example.com/number: 4.10}")},
	}
}

func (r *testRegistry) pushBundle(t *testing.T, name, text string) (pinned string) {
	pinned, err := NewClient(Options{}).PushBundle(t.Context(), bundleOf(text), r.host+"/"+name)
	require.NoError(t, err)
	return pinned
}

func (r *testRegistry) push(t *testing.T, artifact Artifact) (pinned string) {
	pinned, err := NewClient(Options{}).Push(t.Context(), artifact, r.host+"/made:latest")
	require.NoError(t, err)
	return pinned
}

// tarOf takes entries of the forms "name=content", "name->symlink", "name=>hardlink" and "directory/".
func tarOf(t testing.TB, entries ...string) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, entry := range entries {
		header, content := &tar.Header{Name: entry, Typeflag: tar.TypeDir}, ""
		if name, target, ok := strings.Cut(entry, "->"); ok {
			header = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
		} else if name, target, ok := strings.Cut(entry, "=>"); ok {
			header = &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
		} else if name, text, ok := strings.Cut(entry, "="); ok {
			header, content = &tar.Header{Name: name, Size: int64(len(text))}, text
		}
		require.NoError(t, archive.WriteHeader(header))
		_, err := archive.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return out.Bytes()
}

func imageOf(t *testing.T, layers ...[]byte) ociv1.Image {
	image := empty.Image
	for _, layer := range layers {
		var err error
		image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.DockerLayer))
		require.NoError(t, err)
	}
	return image
}

// listing returns each file as "name=content".
func listing(t testing.TB, fsys fs.FS) (files []string) {
	require.NoError(t, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(fsys, name)
		files = append(files, fmt.Sprintf("%s=%s", name, data))
		return err
	}))
	return files
}

// pullText returns the text that pushBundle was given.
func pullText(t *testing.T, client *Client, ref string) (string, error) {
	content, err := client.PullBundle(t.Context(), ref)
	if err != nil {
		return "", err
	}
	defer content.Close()
	data, err := fs.ReadFile(content.FS, "manifests/csv.yaml")
	return string(data), err
}

func requirePull(t *testing.T, client *Client, ref, want string) {
	t.Helper()
	got, err := pullText(t, client, ref)
	require.NoError(t, err)
	require.Equal(t, want, got)
}
