// Package durable writes what has to outlast a power loss.
package durable

import (
	"errors"
	"os"
)

// SyncDir puts the names in a directory on the disk.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
