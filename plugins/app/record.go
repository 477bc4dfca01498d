package app

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// phase is how far holdfast has got with starting an app.
type phase string

const (
	phaseNone     phase = ""
	phaseStarting phase = "starting"
	phaseFailed   phase = "failed"
	phaseStarted  phase = "started"
)

// record is what a later driver needs to know. It is written before anything starts.
type record struct {
	Phase phase `json:"phase"`
	// Main is the process of the start command.
	Main procgroup.Process `json:"main,omitzero"`
	// Daemon says that a forking app's start command left processes in the group.
	Daemon bool `json:"daemon,omitempty"`
}

func recordPath(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "app.json") }

func (rec record) save(r sdk.Resource) error { return runfile.WriteJSON(recordPath(r), rec) }

func forget(r sdk.Resource) error {
	if err := os.Remove(recordPath(r)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return delegate.ForgetDaemons(r)
}

// sighting is what the disk and the kernel say of an app.
type sighting struct {
	record
	group     procgroup.Group
	pids      []int
	mainAlive bool
	// unrecorded marks an app of holdfast's whose record has been lost.
	unrecorded bool
}

func (s sighting) ours() bool { return s.Phase != phaseNone }

// look lists no more than the main process of a simple app that runs, since that alone decides.
func look(r sdk.Resource) (sighting, error) {
	s := sighting{group: procgroup.Open(r.Places.ProcessGroup)}
	content, err := os.ReadFile(recordPath(r))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	if err == nil && json.Unmarshal(content, &s.record) != nil {
		s.record = record{Phase: phaseStarting} // torn, but proof of a start all the same
	}
	if alive, _ := s.Main.Alive(); alive && r.Type == typeSimple {
		s.pids, s.mainAlive = []int{s.Main.Pid}, true
		return s, nil
	}
	if r.Type == typeSimple {
		s.group = s.group.Settled() // most likely nothing is left, and the tether is then asked only once
	}
	if s.pids, err = s.group.Pids(); err != nil {
		return s, fmt.Errorf("listing the app's processes: %w", err)
	}
	// Nobody else starts anything in the group.
	if s.unrecorded = !s.ours() && (len(s.pids) > 0 || r.Started); s.unrecorded {
		s.record = record{Phase: phaseStarted, Daemon: len(s.pids) > 0}
	}
	if s.Main.Pid == 0 && r.Type == typeSimple {
		s.Main = oldestLeader(s.pids)
	}
	if s.Main.Pid != 0 {
		s.mainAlive, err = s.Main.Alive()
	}
	return s, err
}

// restoreRecord keeps what the group shows now, so that a later exit is known as one.
func (a *app) restoreRecord(r sdk.Resource) {
	if !a.turn.TryAcquire(1) {
		return
	}
	defer a.turn.Release(1)
	if s, err := look(r); err == nil && s.unrecorded && s.Daemon {
		_ = s.save(r) // the next check tries again
	}
}

// oldestLeader finds the main process if a driver died before it recorded it.
func oldestLeader(pids []int) procgroup.Process {
	var oldest procgroup.Process
	for _, pid := range pids {
		session, _ := unix.Getsid(pid)
		if process, err := procgroup.Identify(pid); err == nil && session == pid && (oldest.Pid == 0 || process.Started < oldest.Started) {
			oldest = process
		}
	}
	return oldest
}
