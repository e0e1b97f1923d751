package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"olmx.dev/olmx/internal/format/manifest"
	"olmx.dev/olmx/internal/format/yamlfile"
)

// Load reads the bundle at the root of fsys. A refusal is a Faults.
func Load(fsys fs.FS) (*Bundle, error) { return loadWith(fsys, runtime.GOMAXPROCS(0)) }

// LoadSerially is Load with one file at a time. While it is parsed, a file takes ten times its size.
func LoadSerially(fsys fs.FS) (*Bundle, error) { return loadWith(fsys, 1) }

func loadWith(fsys fs.FS, workers int) (*Bundle, error) {
	l := &loader{fsys: fsys, budget: yamlfile.NewBudget(MaxBytes)}
	files, err := l.listManifests()
	if err != nil {
		return nil, err
	}
	b := &Bundle{}
	l.readAnnotations(b)
	found := l.readManifests(files, workers)
	// An unreadable file may hold the CSV or a CRD, so to call those missing would mislead.
	l.complete = found.complete

	csvFile := l.chooseCSV(b, found.csvs)
	stated := l.readRequirements(b)
	b.Objects = l.admit(found.objects, stated)
	if b.CSV != nil {
		l.checkCSV(b, csvFile)
	}
	if len(l.faults) > 0 {
		return nil, l.faults
	}
	b.Requirements = stated.without(b)
	slices.SortFunc(b.Objects, func(a, b manifest.Object) int { return a.Compare(b.Ref) })
	b.Warnings = l.warnings
	return b, nil
}

type loader struct {
	report
	fsys     fs.FS
	budget   *yamlfile.Budget
	complete bool
}

// place is a file and, if known, a line.
type place struct {
	file string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprintf("%s:%d", p.file, p.line)
}

// report gathers what is wrong, so that one run tells all of it.
type report struct {
	faults   Faults
	warnings []string
}

func (r *report) faultf(at place, format string, args ...any) {
	r.faults = append(r.faults, at.String()+": "+fmt.Sprintf(format, args...))
}

func (r *report) warnf(at place, format string, args ...any) {
	r.warnings = append(r.warnings, at.String()+": "+fmt.Sprintf(format, args...))
}

// misfits reports what did not fit a document's shape, and whether all of it could be mended.
func (r *report) misfits(file string, misfits []yamlfile.Misfit) bool {
	mended := true
	for _, m := range misfits {
		message := strings.TrimPrefix(m.Path+": "+m.Message, ": ")
		if m.Remedy == "" {
			r.faultf(place{file, m.Line}, "%s", message)
			mended = false
		} else {
			r.warnf(place{file, m.Line}, "%s (%s)", message, m.Remedy)
		}
	}
	return mended
}

// locate splits an error from reading a file into its place and its cause.
func locate(file string, err error) (place, string) {
	if syntax, ok := errors.AsType[*yamlfile.Error](err); ok {
		return place{file, syntax.Line}, syntax.Message
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	return place{file: file}, err.Error()
}
