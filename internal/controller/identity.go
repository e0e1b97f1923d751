package controller

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// claimIdentity returns the name under which this process stands for election.
//
// The name is kept in the cache directory, which outlives a container, so a leader that crashed takes its own lease
// back at once. The file is locked until release, since two live processes of one name would both lead.
func claimIdentity(cacheDir string) (identity string, release func(), err error) {
	host, err := os.Hostname()
	if err != nil {
		return "", nil, err
	}
	file, err := os.OpenFile(filepath.Join(cacheDir, "identity"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return "", nil, fmt.Errorf("--cache-dir: %w", err)
	}
	release = func() { file.Close() }
	suffix := rand.Text()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		kept, err := io.ReadAll(file)
		if len(kept) > 0 {
			suffix = string(kept)
		} else if _, writeErr := file.WriteString(suffix); errors.Join(err, writeErr) != nil {
			release()
			return "", nil, fmt.Errorf("--cache-dir: %w", errors.Join(err, writeErr))
		}
	}
	return host + "_" + suffix, release, nil
}
