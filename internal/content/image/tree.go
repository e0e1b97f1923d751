package image

import (
	"archive/zip"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

const maxLinkHops = 40

// node is a directory, a symbolic link, or a file whose bytes are in the spool.
type node struct {
	children     map[string]*node
	link         string
	offset, size int64
}

func newDir() *node { return &node{children: map[string]*node{}} }

func (n *node) isDir() bool { return n.children != nil }

func split(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// find returns the node at a clean path, or nil. It follows no link.
func (n *node) find(name string) *node {
	for _, part := range split(name) {
		if n = n.children[part]; n == nil {
			return nil
		}
	}
	return n
}

// put places a node, and turns whatever is in its way into a directory.
func (n *node) put(name string, child *node) {
	dir, base := path.Split(name)
	for _, part := range split(dir) {
		if next := n.children[part]; next == nil || !next.isDir() {
			n.children[part] = newDir()
		}
		n = n.children[part]
	}
	n.children[base] = child
}

// follow returns the node that a path leads to through its links, and that node's own path.
func (f *flattener) follow(name string) (*node, string, error) {
	here, at, rest := f.root, "/", split(name)
	var link string
	for hops := 0; len(rest) > 0; {
		part := rest[0]
		rest = rest[1:]
		next := path.Join(at, part)
		if part == ".." && at == "/" || !f.scope.concerns(next) {
			return nil, "", invalidf("%s: the link to %q leads outside the %s", name[1:], link, f.spent.kind.name)
		}
		switch found := f.root.find(next); {
		case found == nil:
			return nil, "", invalidf("%s: the link to %q leads to nothing", name[1:], link)
		case found.link == "":
			here, at = found, next
		case hops == maxLinkHops:
			return nil, "", invalidf("%s: the link leads in a circle", name[1:])
		default:
			link, rest, hops = found.link, append(split(found.link), rest...), hops+1
			if path.IsAbs(link) {
				here, at = f.root, "/"
			}
		}
	}
	if !f.scope.holds(at) {
		return nil, "", invalidf("%s: the link to %q leads outside the %s", name[1:], link, f.spent.kind.name)
	}
	return here, at, nil
}

// writeArchive writes the content as a zip archive, with a copy in the place of each link.
func (f *flattener) writeArchive(out io.Writer) error {
	root := f.root.find(f.scope.root)
	if root == nil || !root.isDir() {
		return invalidf("the image has no directory %s, which it names as its %s", f.scope.root, f.spent.kind.name)
	}
	// Links multiply what they lead to, so the limits hold for the result too.
	w := &archiveWriter{flattener: f, zip: zip.NewWriter(out), written: budget{kind: f.spent.kind}, open: map[*node]bool{}}
	if err := w.writeDir(root, f.scope.root, "."); err != nil {
		return err
	}
	return w.zip.Close()
}

type archiveWriter struct {
	*flattener
	zip     *zip.Writer
	written budget
	// open holds the directories that are being written, to catch a link back into one.
	open map[*node]bool
}

// writeDir writes the directory that the image has at one path under another name.
func (w *archiveWriter) writeDir(dir *node, at, as string) error {
	if w.open[dir] {
		return invalidf("%s: the link leads in a circle", as)
	}
	w.open[dir] = true
	defer delete(w.open, dir)
	for _, base := range slices.Sorted(maps.Keys(dir.children)) {
		child, from, name := dir.children[base], path.Join(at, base), path.Join(as, base)
		if !fs.ValidPath(name) || strings.Contains(base, `\`) || len(name) > maxPathBytes {
			return invalidf("%q is not a usable file name", name)
		}
		var err error
		isLink := child.link != ""
		if isLink {
			if child, from, err = w.follow(from); err != nil {
				return err
			}
		}
		if isLink || !child.isDir() {
			if err := w.written.spend(name, child.size); err != nil {
				return err
			}
		}
		if child.isDir() {
			err = w.writeDir(child, from, name)
		} else {
			err = w.writeFile(child, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *archiveWriter) writeFile(file *node, name string) error {
	out, err := w.zip.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Store})
	if err != nil {
		return err
	}
	_, err = io.Copy(out, io.NewSectionReader(w.spool, file.offset, file.size))
	return err
}
