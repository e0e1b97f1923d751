package cli

import (
	"errors"
	"fmt"
	"os"

	"olmx.dev/olmx/internal/migrate/olmv0"
)

// appendBackup keeps what the file has, which may be the only other copy of an earlier run's backups.
func appendBackup(name string, b *olmv0.Backup) error {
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

func readBackups(name string) (map[olmv0.Key]*olmv0.Backup, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	backups, err := olmv0.ReadBackups(file)
	if err != nil {
		return nil, refuse(fmt.Errorf("%s: %w", name, err))
	}
	return backups, nil
}
