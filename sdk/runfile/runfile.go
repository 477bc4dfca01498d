// Package runfile writes files that need not outlast the kernel, such as those of a run directory.
// It does not sync, which would slow a failover. For a file that must survive a crash, use renameio.
package runfile

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// Write replaces a file in one step, with mode 0600. Its directory must exist.
func Write(path string, content []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "draft")
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name())
	}
	return err
}

// WriteJSON is [Write] for a value. It makes the directory if need be, with mode 0700.
func WriteJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return Write(path, text)
}
