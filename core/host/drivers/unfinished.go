package drivers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/core/host/machine"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// unfinishedRun is on file from a run's first trigger until its last. Only the last
// undoes what the first has mounted or started, so a stop runs it if the run did not.
type unfinishedRun struct {
	// Boot keeps the triggers from running after a restart has undone everything.
	Boot string `json:"boot"`
	// Hooks are those that the run began with, whatever the file has said since.
	Hooks spec.Hooks `json:"hooks"`
}

// unfinishedFiles are two, as the state disk may be full and the run directory removed.
func (s subject) unfinishedFiles() []string {
	if s.host.config.RunDir == "" {
		return nil
	}
	name := filepath.Join("unfinished", spec.Path(s.resource.Service).Flat()+"@"+s.resource.ID)
	return []string{beneath(s.host.config.RunDir, name), beneath(s.host.config.StateDir, name)}
}

// beginRun returns what to call if the run has left nothing to undo.
func (s subject) beginRun() (finish func(), err error) {
	hooks := s.hooks[spec.ActionRun]
	if !hooks.Surrounds() {
		return func() {}, nil
	}
	boot, err := machine.BootID()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(unfinishedRun{Boot: boot, Hooks: hooks})
	if err != nil {
		return nil, err
	}
	var failures []error
	files := s.unfinishedFiles()
	for _, file := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, text, 0o600)); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 && len(failures) == len(files) {
		return nil, fmt.Errorf("recording the run: %w", errors.Join(failures...))
	}
	return s.forgetRun, nil
}

func (s subject) forgetRun() {
	for _, file := range s.unfinishedFiles() {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.log().Warn("the record of a run cannot be removed", "error", err)
		}
	}
}

// unfinished returns the hooks of a run of this boot that did not get through them.
func (s subject) unfinished() (hooks spec.Hooks, found bool) {
	for _, file := range s.unfinishedFiles() {
		var run unfinishedRun
		if text, err := os.ReadFile(file); err != nil || json.Unmarshal(text, &run) != nil {
			continue
		}
		if boot, err := machine.BootID(); err != nil || run.Boot == boot {
			return run.Hooks, true
		}
	}
	return hooks, false
}

// finishRun fires the triggers that a run still owes. Like those of a stop, they need no lease.
func (s subject) finishRun(ctx context.Context, forgotten bool) error {
	hooks, found := s.unfinished()
	if !found && forgotten {
		hooks = s.hooks[spec.ActionRun]
		found = hooks.Surrounds()
	}
	if found {
		if err := s.firePost(ctx, spec.ActionRun, hooks, nil); err != nil {
			return err
		}
	}
	s.forgetRun()
	return nil
}
