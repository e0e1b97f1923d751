package image

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConcurrentPullsShareOneDownload(t *testing.T) {
	r := newRegistry(t)
	pinned := r.pushBundle(t, "app:1", "shared")
	client := NewClient(Options{CacheDir: t.TempDir()})
	var pulls sync.WaitGroup
	for range 16 {
		pulls.Go(func() {
			text, err := pullText(t, client, r.host+"/app:1")
			assert.NoError(t, err)
			assert.Equal(t, "shared", text)
		})
	}
	pulls.Wait()
	assert.EqualValues(t, 1, r.blobReads.Load())

	r.Close()
	requirePull(t, client, pinned, "shared")
}

func TestCacheIsSafeToDeleteOrDamage(t *testing.T) {
	r := newRegistry(t)
	pinned, dir := r.pushBundle(t, "app:1", "precious"), filepath.Join(t.TempDir(), "cache")
	client := NewClient(Options{CacheDir: dir})
	open, err := client.PullBundle(t.Context(), pinned)
	require.NoError(t, err)
	defer open.Close()

	require.NoError(t, os.RemoveAll(dir))
	data, err := fs.ReadFile(open.FS, "manifests/csv.yaml")
	require.NoError(t, err)
	assert.Equal(t, "precious", string(data))
	requirePull(t, client, pinned, "precious")

	entries, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	data, err = os.ReadFile(entries[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(entries[0], bytes.Replace(data, []byte("precious"), []byte("damaged!"), 1), 0o600))
	requirePull(t, client, pinned, "precious")
}

func TestCacheIsBounded(t *testing.T) {
	r, dir := newRegistry(t), t.TempDir()
	client := NewClient(Options{CacheDir: dir, CacheBytes: 25_000})
	for _, letter := range []string{"a", "b", "c", "d"} {
		text := strings.Repeat(letter, 10_000)
		requirePull(t, client, r.pushBundle(t, "app:1", text), text)
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 2)
}
