package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

const resultFile = "last-run.json"

// result is how the latest run on this node ended. Until the keeper knows, it
// says what holds if the keeper is killed.
type result struct {
	Began time.Time `json:"began"`
	State sdk.State `json:"state"`
	// Outcome continues "the command".
	Outcome string `json:"outcome"`
	// zero is set for exit status 0, whatever retcodes makes of it.
	zero bool
}

func (last result) succeeded() bool { return last.State == sdk.Up || last.State == sdk.NotApplicable }

// save keeps a copy for after a reboot, though a full disk must not keep a task from running.
func (last result) save(ctx context.Context, r sdk.Resource) error {
	text, err := json.Marshal(last)
	if err != nil {
		return err
	}
	write := func(dir string) error {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		return renameio.WriteFile(filepath.Join(dir, resultFile), text, 0o600, renameio.WithTempDir(dir))
	}
	if err := write(r.Places.RunDir); err != nil {
		return err
	}
	if err := write(r.Places.StateDir); err != nil {
		sdk.Logger(ctx).Warn("the task's result will not outlast a reboot", "error", err)
	}
	return nil
}

// readResult returns the zero value for a task that has never run here.
func readResult(r sdk.Resource) (last result, _ error) {
	for _, dir := range []string{r.Places.RunDir, r.Places.StateDir} {
		text, err := os.ReadFile(filepath.Join(dir, resultFile))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = json.Unmarshal(text, &last)
		}
		if err != nil {
			return last, fmt.Errorf("reading the last result in %s: %w", dir, err)
		}
		break
	}
	return last, nil
}
