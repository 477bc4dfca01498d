package sharing

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Write replaces a file in one step.
func Write(file, text string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, []byte(text), 0o644, renameio.WithTempDir(filepath.Dir(file)))
}

// NeedPrograms rules out a node that lacks any of these.
func NeedPrograms(v *sdk.Validation, names ...string) {
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			v.Errorf("", "this node lacks the program %s", name)
		}
	}
}
