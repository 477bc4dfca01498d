package sdk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// SetAttribute publishes a fact about the node, until the next reboot. An empty value removes it.
// A probe of type attribute passes while the value is true or a number above 0.
func (p Places) SetAttribute(name, value string) error {
	file, err := p.attributeFile(name)
	if err != nil {
		return err
	}
	if value == "" {
		if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return renameio.Symlink(value, file)
}
