package userfiles

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

const symlinkMode = "120000"

// ReadRevision is Read for the files as a Git revision has them. One that it lacks is left out.
func ReadRevision(ctx context.Context, revision string, names []string) (*Manifests, error) {
	temporary, err := os.MkdirTemp("", "olmx-base-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(temporary)
	var copies []string
	for i, name := range names {
		dir := filepath.Join(temporary, strconv.Itoa(i))
		if err := checkOut(ctx, revision, name, dir); err != nil {
			return nil, err
		}
		copies = append(copies, dir)
	}
	in, err := Read(ctx, nil, copies)
	if err != nil {
		return nil, err
	}
	for i, problem := range in.Problems {
		in.Problems[i].File = revision + ":" + filepath.Base(problem.File)
	}
	return in, nil
}

func checkOut(ctx context.Context, revision, name, target string) error {
	dir, path := filepath.Dir(name), filepath.Base(name)
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		dir, path = name, "."
	}
	git := func(stdin string, args ...string) ([]byte, error) {
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, "git", append([]string{"--literal-pathspecs"}, args...)...)
		cmd.Dir, cmd.Stdin, cmd.Stderr = dir, strings.NewReader(stdin), &stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("read %s at %s: %s", name, revision, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
		}
		return out, nil
	}
	listing, err := git("", "ls-tree", "-r", "-z", "--end-of-options", revision, path)
	if err != nil {
		return err
	}
	if err := os.Mkdir(target, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(target)
	if err != nil {
		return err
	}
	defer root.Close()
	for line := range strings.SplitSeq(string(listing), "\x00") {
		// An entry is MODE TYPE OBJECT, a tab, and the path.
		entry, file, _ := strings.Cut(line, "\t")
		fields := strings.Fields(entry)
		if len(fields) != 3 || fields[1] != "blob" || path == "." && !hasManifestExtension(file) {
			continue
		}
		object := fields[2]
		if fields[0] == symlinkMode {
			found, err := git(revision+":./"+file+"\n", "cat-file", "--batch-check=%(objecttype) %(objectname)",
				"--follow-symlinks")
			if err != nil {
				return err
			}
			var isFile bool
			object, isFile = strings.CutPrefix(strings.TrimSpace(string(found)), "blob ")
			if !isFile {
				return fmt.Errorf("read %s at %s: the link %s leads to no file of the repository", name, revision, file)
			}
		}
		if !hasManifestExtension(file) {
			file += ".yaml"
		}
		data, err := git("", "cat-file", "blob", object)
		if err == nil {
			err = errors.Join(root.MkdirAll(filepath.Dir(file), 0o700), root.WriteFile(file, data, 0o600))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
