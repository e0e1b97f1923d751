package pins

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"

	"olmx.dev/olmx/internal/format/yamlfile"
)

// Write puts each outdated pin's Newest in its place, and changes no other byte. It needs all pins of the files, since
// one that stays may be an alias of one that moves. It writes no file unless all can be edited.
func Write(all []*Pin) error {
	replacements, err := replacementsOf(all)
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(replacements))
	edited := map[string][]byte{}
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		if edited[name], err = yamlfile.Replace(data, replacements[name]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, name := range names {
		if err := replaceFile(name, edited[name]); err != nil {
			return err
		}
	}
	return nil
}

// replacementsOf returns them by file, with links resolved: two names may lead to one file.
func replacementsOf(all []*Pin) (map[string][]yamlfile.Replacement, error) {
	type place struct {
		file         string
		line, column int
	}
	first := map[place]*Pin{}
	replacements := map[string][]yamlfile.Replacement{}
	for _, pin := range all {
		file, err := filepath.EvalSymlinks(pin.File)
		if err != nil {
			return nil, err
		}
		at := place{file, pin.Line, pin.column}
		if other := first[at]; other != nil {
			if other.wanted() != pin.wanted() {
				return nil, fmt.Errorf("%s:%d: %s and %s share this version through an alias; write one of them out",
					pin.File, pin.Line, other.Path, pin.Path)
			}
			continue
		}
		first[at] = pin
		if pin.IsOutdated() {
			replacements[file] = append(replacements[file], yamlfile.Replacement{
				Line: pin.Line, Column: pin.column, Old: strings.TrimSpace(pin.Version), New: strings.TrimSpace(pin.Newest),
			})
		}
	}
	return replacements, nil
}

// replaceFile never leaves a file half written. It keeps its mode.
func replaceFile(name string, data []byte) error {
	info, err := os.Stat(name)
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(name, data, info.Mode().Perm())
}
