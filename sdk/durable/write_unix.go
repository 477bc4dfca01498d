//go:build unix

package durable

import (
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteFile replaces a file whole, for its owner alone. It returns once both the text and the name are on the disk.
func WriteFile(path string, text []byte) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return SyncDir(dir)
}
