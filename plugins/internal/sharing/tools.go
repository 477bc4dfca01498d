package sharing

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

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

// Run returns all that a program prints, whether it succeeds or not.
func Run(ctx context.Context, argv ...string) (string, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", argv[0], err, OneLine(string(output)))
	}
	return string(output), err
}

// OneLine makes the end of a program's output fit a message.
func OneLine(text string) string {
	const limit = 500
	text = strings.Join(strings.Fields(text), " ")
	return text[max(0, len(text)-limit):]
}

// NeedPrograms rules out a node that lacks any of these.
func NeedPrograms(v *sdk.Validation, names ...string) {
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			v.Errorf("", "this node lacks the program %s", name)
		}
	}
}

// Pause reports false if ctx ends first.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
