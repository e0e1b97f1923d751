package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"olmx.dev/olmx/internal/format/yamlfile"
	"olmx.dev/olmx/internal/render/config"
)

// maxFileBytes bounds a file that a user names. It leaves room for a stream of many manifests.
const maxFileBytes = 16 << 20

// inputFile is a user's file, or standard input.
type inputFile struct {
	name string
	docs []yamlfile.Document
}

// readInput reads the named YAML or JSON file, or standard input for "-". A fault in its text is a refusal.
func readInput(cmd *cobra.Command, name string) (*inputFile, error) {
	source := cmd.InOrStdin()
	if name == "-" {
		name = "stdin"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	docs, err := yamlfile.Read(data, maxFileBytes)
	if err == nil {
		return &inputFile{name, docs}, nil
	}
	causes := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		causes = joined.Unwrap()
	}
	var found findings
	for _, cause := range causes {
		if fault, ok := errors.AsType[*yamlfile.Error](cause); ok {
			found = append(found, finding{File: name, Line: fault.Line, Message: fault.Message})
		}
	}
	return nil, refuse(found)
}

// finding is a problem or a warning, with as much of its place as is known.
type finding struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
}

// String has the form that editors know from compilers: "config.yaml:4: path: message".
func (f finding) String() string {
	text := config.Problem{Path: f.Path, Message: f.Message}.String()
	switch {
	case f.Line > 0:
		return fmt.Sprintf("%s:%d: %s", f.File, f.Line, text)
	case f.File != "":
		return f.File + ": " + text
	}
	return text
}

// findings is an error of one line for each.
type findings []finding

func (f findings) Error() string {
	var lines []string
	for _, one := range f {
		lines = append(lines, one.String())
	}
	return strings.Join(lines, "\n")
}

// sorted returns the findings by file and line, each once.
func (f findings) sorted() findings {
	return slices.Compact(slices.SortedFunc(slices.Values(f), func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Message, b.Message))
	}))
}

// err returns nil without findings.
func (f findings) err() error {
	if len(f) == 0 {
		return nil
	}
	return f.sorted()
}

// source is where in a user's file something was written.
type source struct {
	file string
	doc  yamlfile.Document
	// prefix is its path in the document.
	prefix string
	// origin is set for a module of a set. It turns a path in the module's ClusterExtension into one in the document.
	origin func(path string) string
}

// locate gives problems their file and their lines, and puts them in that order.
func (s source) locate(problems config.Problems) findings {
	var found findings
	for _, p := range problems {
		whole := yamlfile.Join(s.prefix, yamlfile.Split(p.Path)...)
		if s.origin != nil {
			whole = s.origin(whole)
			p.Path = whole
		}
		found = append(found, finding{File: s.file, Line: s.doc.Line(whole), Path: p.Path, Message: p.Message})
	}
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Compare(a.Line, b.Line) })
	return found
}

// whole returns the source of the object that s lies in.
func (s source) whole() source {
	s.prefix = ""
	return s
}

// explain returns a config's problems as findings, and any other error as it is.
func (s source) explain(err error) error {
	if problems, ok := errors.AsType[config.Problems](err); ok {
		return s.locate(problems)
	}
	return err
}

// objects returns the file's objects, those in a List included.
func (f *inputFile) objects() []source {
	var sources []source
	for _, doc := range f.docs {
		for _, item := range append([]yamlfile.Document{doc}, doc.Items("items")...) {
			sources = append(sources, source{file: f.name, doc: item})
		}
	}
	return sources
}

// manifestsIn returns the YAML and JSON files below a directory, and any other name as it is. Hidden directories, such
// as .git, are left out.
func manifestsIn(name string) (paths []string, _ error) {
	if info, err := os.Stat(name); name == "-" || err != nil || !info.IsDir() {
		return []string{name}, nil //nolint:nilerr // Opening it gives the better message.
	}
	err := fs.WalkDir(os.DirFS(name), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			// A link counts as what it leads to.
			if info, err := os.Stat(filepath.Join(name, path)); err != nil || info.Mode().IsRegular() {
				paths = append(paths, filepath.Join(name, path))
			}
		}
		return nil
	})
	return paths, err
}
