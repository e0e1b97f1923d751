package image

import (
	"fmt"
	"path"
	"strings"
	"time"
)

// CatalogLabel is the image label that names a catalog's root directory.
const CatalogLabel = "operators.operatorframework.io.index.configs.v1"

// kind says which part of an image is wanted, and how large it may be.
type kind struct {
	name string
	// rootLabel names the label that holds the content's root directory. Without one, that is the image's root.
	rootLabel string
	// dirs are the directories to keep, below the root. None means all.
	dirs []string

	maxBytes int64
	maxFiles int
	// maxImageBytes bounds what is decompressed only to be skipped, such as an operating system.
	maxImageBytes int64
	timeout       time.Duration
}

var (
	bundleKind = kind{
		name: "bundle", dirs: []string{"manifests", "metadata"},
		maxBytes: 64 << 20, maxFiles: 5000, maxImageBytes: 1 << 30, timeout: 5 * time.Minute,
	}
	catalogKind = kind{
		name: "catalog", rootLabel: CatalogLabel,
		maxBytes: 4 << 30, maxFiles: 200_000, maxImageBytes: 32 << 30, timeout: time.Hour,
	}
)

// scope is the part of one image that is unpacked. Its paths are absolute and clean.
type scope struct {
	root string
	dirs []string
}

func (k kind) scope(root string) scope {
	s := scope{root: path.Join("/", root)}
	for _, dir := range k.dirs {
		s.dirs = append(s.dirs, path.Join(s.root, dir))
	}
	if s.dirs == nil {
		s.dirs = []string{s.root}
	}
	return s
}

// holds reports whether name is part of the content.
func (s scope) holds(name string) bool {
	for _, dir := range s.dirs {
		if within(name, dir) {
			return true
		}
	}
	return false
}

// concerns reports whether name is part of the content, or a directory above it.
func (s scope) concerns(name string) bool { return s.holds(name) || within(s.root, name) }

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}

// budget counts files and bytes against a kind's limits.
type budget struct {
	kind  kind
	files int
	bytes int64
}

func (b *budget) spend(name string, size int64) error {
	if b.files++; b.files > b.kind.maxFiles {
		return invalidf("%s: the %s has more than %d files, the limit", name, b.kind.name, b.kind.maxFiles)
	}
	if size > b.kind.maxBytes-b.bytes {
		return invalidf("%s: the %s unpacks to more than %s, the limit", name, b.kind.name, byteSize(b.kind.maxBytes))
	}
	b.bytes += size
	return nil
}

func byteSize(n int64) string {
	if n >= 1<<30 {
		return fmt.Sprintf("%d GiB", n>>30)
	}
	return fmt.Sprintf("%d MiB", n>>20)
}
