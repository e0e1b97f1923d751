package cli

import (
	"errors"
	"fmt"
	"os"

	"olmx.dev/olmx/internal/migrate"
)

// appendBackup keeps what the file has, which may be the only other copy of an earlier run's backups.
func appendBackup(name string, b *migrate.Backup) error {
	if info, err := os.Stat(name); err == nil && info.Size() > 0 {
		if _, err := readBackups(name); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(b.Encode(file), file.Sync(), file.Close())
}

func readBackups(name string) (map[migrate.Key]*migrate.Backup, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	backups, err := migrate.ReadBackups(file)
	if err != nil {
		return nil, refuse(fmt.Errorf("%s: %w", name, err))
	}
	return backups, nil
}
