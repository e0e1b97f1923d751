package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"olmx.dev/olmx/internal/format/yamlfile"
)

const (
	manifestsDir = "manifests"
	metadataDir  = "metadata"
)

type file struct {
	name string
	size int64
}

// listManifests returns the files of manifests/, once it knows that the bundle is within its limits.
func (l *loader) listManifests() ([]file, error) {
	if info, err := fs.Stat(l.fsys, manifestsDir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, Faults{"not a registry+v1 bundle: it has no manifests/ directory"}
	}
	var (
		files       []file
		count, size int64
	)
	for _, dir := range []string{manifestsDir, metadataDir} {
		entries, err := fs.ReadDir(l.fsys, dir)
		if err != nil && dir == manifestsDir {
			return nil, fmt.Errorf("read bundle: %w", err)
		}
		if count += int64(len(entries)); count > MaxFiles {
			return nil, Faults{fmt.Sprintf("more than the limit of %d files", MaxFiles)}
		}
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			info, err := fs.Stat(l.fsys, name)
			if err == nil {
				if size += info.Size(); size > MaxBytes {
					return nil, Faults{fmt.Sprintf("%s: the bundle is larger than the limit of %s", name, yamlfile.Size(MaxBytes))}
				}
			}
			switch {
			case dir != manifestsDir, strings.HasPrefix(entry.Name(), "."):
			case err != nil:
				files = append(files, file{name: name}) // Reading it reports why.
			case info.IsDir():
				l.warnf(place{file: name}, "skipped: directories under manifests/ are not read")
			default:
				files = append(files, file{name, info.Size()})
			}
		}
	}
	return files, nil
}

func (l *loader) parse(name string) ([]yamlfile.Document, error) {
	info, err := fs.Stat(l.fsys, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	data, err := fs.ReadFile(l.fsys, name)
	if err != nil {
		return nil, err
	}
	return yamlfile.Parse(data)
}

// readManifests decodes the files in parallel, and returns what they hold in the order of their names.
func (l *loader) readManifests(files []file, workers int) contents {
	// The largest go first, so that no core is left alone with one at the end.
	order := make([]int, len(files))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(files[b].size, files[a].size) })
	queue := make(chan int, len(files))
	for _, i := range order {
		queue <- i
	}
	close(queue)

	results := make([]contents, len(files))
	var reading sync.WaitGroup
	for range min(workers, len(files)) {
		reading.Go(func() {
			for i := range queue {
				results[i] = l.readManifest(files[i].name)
			}
		})
	}
	reading.Wait()

	all := contents{complete: true}
	for _, result := range results {
		l.faults = append(l.faults, result.faults...)
		l.warnings = append(l.warnings, result.warnings...)
		all.csvs = append(all.csvs, result.csvs...)
		all.objects = append(all.objects, result.objects...)
		all.complete = all.complete && len(result.faults) == 0
	}
	return all
}
