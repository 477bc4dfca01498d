package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

var errSuperseded = errors.New("another guard is running")

// lock takes the file of the deadline, which only one guard can.
func (g *guard) lock() error {
	file, err := g.files.openDeadline()
	if err != nil {
		return err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return errors.Join(fmt.Errorf("%w: %w", errSuperseded, err), file.Close())
	}
	if g.deadlineFile.File != nil {
		_ = g.deadlineFile.Close()
	}
	g.deadlineFile = file
	return nil
}

// listen is for the holder of the lock.
func (g *guard) listen() error {
	_ = os.Remove(g.files.socket()) // a forerunner's
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: g.files.socket()})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // by then the path may be a successor's
	if g.listener != nil {
		_ = g.listener.Close()
	}
	g.listener = listener
	go accept(listener, g.messages)
	return nil
}

// mend makes the guard's own files anew if they have been removed or replaced by
// copies, so that the next agent finds it. It reports whether another guard was first.
func (g *guard) mend() (superseded bool) {
	_, unreachable := os.Lstat(g.files.socket())
	replaced := g.files.replaced(g.deadlineFile)
	if !replaced && unreachable == nil {
		return false
	}
	if _, err := os.Stat(g.dirs.State); err != nil && filepath.Dir(g.dirs.Run) == g.dirs.State {
		return false // a directory made now would be in the way of whoever is moving that one
	}
	g.mended = true
	err := makeRunDir(g.dirs.Run)
	if err == nil && replaced {
		err = g.lock()
	}
	if err == nil {
		err = errors.Join(g.deadlineFile.write(g.deadline), g.listen(), g.noteWatchdog())
	}
	return errors.Is(err, errSuperseded) // any other failure is met again at the next turn
}

func (g *guard) noteWatchdog() error {
	if !g.bound {
		return nil
	}
	text, _ := json.Marshal(g.wanted)
	return runfile.Write(g.files.path("watchdog"), text)
}

// cutForgotten ends the services whose records were lost, and which an agent will therefore never stop.
func (g *guard) cutForgotten(known map[spec.Path][]sdk.Cut) {
	forgotten := targets{sharedRunDir: g.sharedRunDir, items: maps.Clone(g.items)}
	maps.DeleteFunc(forgotten.items, func(service spec.Path, _ []sdk.Cut) bool {
		_, kept := known[service]
		return kept || !g.mended
	})
	if g.mended = false; len(forgotten.items) == 0 {
		return
	}
	g.log.Warn("the new agent has no record of some services: cutting them", "services", slices.Sorted(maps.Keys(forgotten.items)))
	if err := forgotten.cut(); err != nil {
		g.log.Error("a cut has failed", "error", oneLine(err))
	}
}
