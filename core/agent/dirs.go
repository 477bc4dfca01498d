package agent

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/host/guard"
	"github.com/holdfast-ha/holdfast/core/host/machine"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

const (
	lockPoll = 10 * time.Millisecond
	// An agent that has been told to make way first publishes a long lease.
	makeWayTimeout = 30 * time.Second
	// It refuses while it is still joining.
	askAgain = time.Second
	// One that has just been killed takes a moment to let go.
	dyingTimeout = 200 * time.Millisecond
)

// lockStateDir keeps a second agent out. An agent that the guard revived is asked
// to make way, so that a service manager gets its own process back.
func lockStateDir(stateDir string, revived bool, log hclog.Logger) (unlock func(), err error) {
	file, err := os.OpenFile(filepath.Join(stateDir, "agent.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	var askedAt time.Time
	for giveUp := time.Now().Add(dyingTimeout); ; time.Sleep(lockPoll) {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if unix.FcntlFlock(file.Fd(), unix.F_SETLK, &lock) == nil {
			return func() { _ = file.Close() }, nil
		}
		if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil {
			return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
		}
		if holder := int(lock.Pid); !revived && time.Since(askedAt) > askAgain && lock.Type != unix.F_UNLCK && wasRevived(holder) {
			if askedAt.IsZero() {
				log.Info("taking over from the agent that the guard started", "pid", holder)
				giveUp = time.Now().Add(makeWayTimeout)
			}
			_, askedAt = syscall.Kill(holder, syscall.SIGUSR2), time.Now() // it may have ended
		}
		if time.Now().After(giveUp) {
			return nil, errors.Join(fmt.Errorf("another agent, process %d, is using %s", lock.Pid, stateDir), file.Close())
		}
	}
}

func wasRevived(pid int) bool {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // it may have ended
	return strings.Contains("\x00"+string(environment), "\x00"+guard.RevivedVariable+"=")
}

// runDir is where the agent, the guard and the drivers keep what lasts for one boot.
type runDir struct {
	// Boot is the kernel's id and a random part, since a node that has lost this
	// directory, and its copy, knows as little as one that has rebooted.
	Boot string `json:"boot"`
	// GroupRoot stays that of the first agent, wherever a later one is started.
	GroupRoot string `json:"group_root"`
	// V1Roots are its counterparts in the hierarchies of cgroup v1.
	V1Roots map[string]string `json:"v1_roots,omitempty"`
	// Path, Node and StateDir let the node's next agent find the directory, whatever has become of either.
	Path     string `json:"path,omitempty"`
	Node     string `json:"node,omitempty"`
	StateDir string `json:"state_dir,omitempty"`
	// Init tells one life of a container from the next, which the kernel's id does not.
	Init procgroup.Process `json:"init,omitzero"`

	path   string
	fresh  bool
	unlock func()
	reset  *port.Reset
}

func openRunDir(config Config) (run runDir, err error) {
	// However the state directory is spelled, it must find its guard again.
	var state unix.Stat_t
	if err := unix.Stat(config.StateDir, &state); err != nil {
		return run, fmt.Errorf("%s: %w", config.StateDir, err)
	}
	tag := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, state.Dev, state.Ino)))[:8]
	if run.path, err = chooseRunDir(config, tag); err != nil {
		return run, err
	}
	bootID, err := machine.BootID()
	if err != nil {
		return run, err
	}
	stateDir, err := filepath.EvalSymlinks(config.StateDir)
	if err != nil {
		return run, err
	}
	run.path = keepRunDir(config, run.path, stateDir, bootID, tag)
	marker := filepath.Join(run.path, guard.BootFile)
	text, err := os.ReadFile(marker)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return run, err
	}
	if json.Unmarshal(text, &run) != nil || !strings.HasPrefix(run.Boot, bootID) {
		if err := run.begin(config, bootID, tag); err != nil {
			return run, err
		}
	}
	// A copy of the state directory has a lock of its own.
	if run.unlock, err = lockStateDir(run.path, config.Revived, config.Log); err != nil {
		return run, err
	}
	run.Path, run.Node, run.StateDir = run.path, config.Node, stateDir
	run.Init, _ = procgroup.Identify(1) // if it is hidden, no copy is ever trusted
	if renewed, _ := json.Marshal(run); !bytes.Equal(renewed, text) {
		if err := renameio.WriteFile(marker, renewed, 0o600); err != nil && run.fresh {
			return run, err
		}
	}
	if err := tether.Available(); err != nil && !config.Witness {
		config.Log.Warn("the kernel cannot end programs with the lease here, so they fail over only with a watchdog or a fence device",
			"cause", err)
	}
	if !procgroup.Open(run.GroupRoot).IsCgroup() && !config.Witness {
		config.Log.Warn("no cgroup can be made here, so a program that detaches itself may escape a stop; run as root, or give --cgroup-root")
	}
	run.reset, err = machine.ReadReset(run.path)
	return run, err
}

// begin sets the directory up for a new boot.
func (run *runDir) begin(config Config, bootID, tag string) (err error) {
	// A directory that is not in memory still has the last boot's.
	groups := filepath.Join(config.StateDir, "groups") // without cgroups, these records are all that finds the programs
	_ = os.RemoveAll(guard.CopyDir(config.StateDir))   // a later write replaces it
	if err := errors.Join(os.RemoveAll(run.path), os.MkdirAll(run.path, 0o711)); err != nil {
		return err
	}
	first, _ := procgroup.Identify(1) // it tells one life of a container from the next
	run.Boot, run.fresh = fmt.Sprintf("%s-%d.%s", bootID, first.Started, strings.ToLower(rand.Text()[:8])), true
	if run.GroupRoot, err = procgroup.Root(config.CgroupRoot, "holdfast-"+tag, groups); err != nil {
		return fmt.Errorf("--cgroup-root: %w", err)
	}
	if run.V1Roots, err = procgroup.V1Roots(config.CgroupRoot, "holdfast-"+tag); err != nil {
		config.Log.Warn("cannot look for the controllers of cgroup v1", "error", err)
	}
	if err := machine.TakeReset(config.StateDir, run.path); err != nil {
		config.Log.Error("cannot read why this node was reset", "error", err)
	}
	return nil
}

// chooseRunDir gives each state directory one of its own, beneath --run-dir.
func chooseRunDir(config Config, tag string) (string, error) {
	if config.RunDir != "" {
		return filepath.Join(config.RunDir, tag), os.MkdirAll(config.RunDir, 0o755)
	}
	const system = "/run/holdfast"
	if os.MkdirAll(system, 0o755) == nil && unix.Access(system, unix.W_OK) == nil {
		return filepath.Join(system, tag), nil
	}
	return filepath.Join(config.StateDir, "run"), nil
}

// keepRunDir returns the directory of this boot's first agent, whatever the flags say now.
func keepRunDir(config Config, chosen, stateDir, bootID, tag string) string {
	pointer := filepath.Join(config.StateDir, "run-dir")
	text, _ := os.ReadFile(pointer)
	boot, pointed, _ := strings.Cut(string(text), " ")
	restoreRunDir(config, stateDir)
	kept := chosen
	if boot == bootID+"."+tag && unix.Access(pointed, unix.W_OK) == nil {
		kept = pointed
	} else if _, exists := readRunDir(chosen, bootID); !exists {
		// The state directory may have been moved, or replaced by a copy or a backup.
		entries, _ := os.ReadDir(filepath.Dir(chosen))
		candidates := []string{pointed}
		for _, entry := range entries {
			candidates = append(candidates, filepath.Join(filepath.Dir(chosen), entry.Name()))
		}
		for _, dir := range candidates {
			run, exists := readRunDir(dir, bootID)
			if exists && (run.StateDir == stateDir || dir == pointed && run.Node == config.Node || guard.Serves(dir, config.StateDir)) {
				kept = dir
				break
			}
		}
	}
	if filepath.Dir(kept) != filepath.Dir(chosen) {
		config.Log.Warn("another run directory takes effect only at the next boot", "in_use", kept)
	}
	if next := bootID + "." + tag + " " + kept; next != string(text) {
		_ = os.WriteFile(pointer, []byte(next), 0o600) // a full disk must not keep the agent from starting
	}
	return kept
}

// readRunDir reports whether a directory is a run directory of this boot.
func readRunDir(dir, bootID string) (run runDir, _ bool) {
	text, err := os.ReadFile(filepath.Join(dir, guard.BootFile))
	return run, filepath.IsAbs(dir) && err == nil && json.Unmarshal(text, &run) == nil && strings.HasPrefix(run.Boot, bootID)
}

// restoreRunDir puts back a run directory that was removed in this boot while no agent ran.
func restoreRunDir(config Config, stateDir string) {
	init, err := procgroup.Identify(1)
	copied, exists := readRunDir(guard.CopyDir(stateDir), "")
	if err != nil || !exists || copied.Init != init || copied.StateDir != stateDir && copied.Node != config.Node {
		return
	}
	if _, err := os.Lstat(filepath.Join(copied.Path, guard.BootFile)); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	config.Log.Warn("the run directory was removed: restoring it from its copy", "dir", copied.Path)
	if err := guard.Restore(copied.Path, stateDir); err != nil {
		config.Log.Error("cannot restore the run directory", "error", err)
	}
}
