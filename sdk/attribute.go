package sdk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

var attributeName = lazyregexp.New(`^\w[\w.:@-]{0,127}$`)

// CheckAttributeName refuses a name that no node attribute can have.
func CheckAttributeName(name string) error {
	if !attributeName.MatchString(name) {
		return fmt.Errorf("%q is not the name of an attribute, which has letters, digits and any of _ . : @ -", name)
	}
	return nil
}

func (p Places) attributeFile(name string) (string, error) {
	if p.SharedRunDir == "" {
		return "", errors.New("a node has attributes only under an agent")
	}
	return filepath.Join(p.SharedRunDir, "attributes", name), CheckAttributeName(name)
}

// Attribute is empty for one that is not set.
func (p Places) Attribute(name string) (string, error) {
	file, err := p.attributeFile(name)
	if err != nil {
		return "", err
	}
	value, err := os.Readlink(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return value, err
}
