package managed

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

const (
	reloadTimeout = 10 * time.Second
	// stopTimeout is short, as Raft outlasts a kill, and a Consul that is still starting ignores SIGTERM.
	stopTimeout = 2 * time.Second
	// reviewInterval is how often the certificate is looked at.
	reviewInterval = time.Hour
	shortestPause  = 100 * time.Millisecond
	longestPause   = 10 * time.Second
)

// Binary finds consul beside this program, or on PATH.
func Binary() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "consul")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("consul")
	if err != nil {
		return "", errors.New("there is no consul program on PATH or beside holdfast; " +
			"install Consul 1.7 or later, and leave its own service disabled")
	}
	return path, nil
}

// running is the Consul process and what it was given. It is kept in a file, by
// which the next agent adopts the process.
type running struct {
	Process procgroup.Process `json:"process"`
	// Fixed sums up what only a restart can change, and Loaded what a reload can.
	Fixed   string   `json:"fixed"`
	Loaded  string   `json:"loaded"`
	Trusted []string `json:"trusted"`
	// Release is the process's, which has to read the files at a reload even if another is installed by then.
	Release release `json:"release"`
}

func digest(parts ...[]byte) string { return fmt.Sprintf("%x", sha256.Sum256(bytes.Join(parts, nil))) }

func (k *Keeper) path(name string) string { return filepath.Join(k.dir, name) }

// supervise keeps a Consul running that matches the Consul membership. It leaves it running when ctx ends.
func (k *Keeper) supervise(ctx context.Context) {
	var current running
	if text, err := os.ReadFile(k.path(processFile)); err == nil {
		_ = json.Unmarshal(text, &current) // a damaged file names no process
	}
	for pause := shortestPause; ctx.Err() == nil; {
		began, membership := time.Now(), k.Membership()
		err := k.converge(ctx, &current, membership, dataDir)
		if err == nil {
			k.applied.Store(membership.Serial)
			err = k.awaitChange(ctx, &current)
		}
		if k.complain("cannot keep Consul running", err); err == nil || time.Since(began) > longestPause {
			pause = shortestPause
		}
		if err == nil {
			continue
		}
		if pause > shortestPause { // one that has ended just once may have been killed
			k.failure.Store(failureOf(err))
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		case order := <-k.orders:
			order(ctx, &current)
			pause = shortestPause
		case <-ctx.Done():
		}
	}
}

// order returns once the supervisor has done something. It then runs Consul as the Consul membership says.
func (k *Keeper) order(ctx context.Context, do func(context.Context, *running) error) error {
	result := make(chan error, 1)
	select {
	case k.orders <- func(ctx context.Context, current *running) { result <- do(ctx, current) }:
		return <-result
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitChange returns an error if Consul ends.
func (k *Keeper) awaitChange(ctx context.Context, current *running) error {
	waiting, cancel := context.WithTimeout(ctx, reviewInterval)
	defer cancel()
	defer time.AfterFunc(longestPause, func() { k.failure.Store(nil) }).Stop()
	ended, process := make(chan error, 1), current.Process
	go func() { ended <- process.Wait(waiting) }()
	select {
	case <-k.amended:
	case order := <-k.orders:
		order(ctx, current)
	case err := <-ended:
		if waiting.Err() == nil {
			return cmp.Or[error](err, k.lastWords())
		}
	}
	return nil
}

// converge runs Consul on a data directory. On any but its own it is a client.
func (k *Keeper) converge(ctx context.Context, current *running, membership Membership, data string) error {
	wanted, files, err := k.describe(membership, data, current.Release)
	if err != nil {
		return err
	}
	alive, _ := current.Process.Alive()
	wanted.Process = current.Process
	switch {
	case !alive || current.Fixed != wanted.Fixed || k.displaced(current.Process):
		if wanted, files, err = k.describe(membership, data, installedRelease(ctx, current.Release)); err != nil {
			return err
		}
		if err := k.stop(ctx, current.Process, alive); err != nil {
			return err
		}
		// Only now, or a Consul that was still starting might run as a client beside a server's Raft state.
		if err := k.prepareRaft(membership); err != nil {
			return err
		}
		if err := k.writeFiles(files); err != nil {
			return err
		}
		if wanted.Process, err = k.start(); err != nil {
			return err
		}
	case current.Loaded == wanted.Loaded:
		return k.writeFiles(files)
	default:
		if err := k.writeFiles(files); err != nil {
			return err
		}
		if err := k.reload(ctx, membership); err != nil {
			return err
		}
		if slices.ContainsFunc(current.Trusted, func(key string) bool { return !slices.Contains(wanted.Trusted, key) }) {
			k.complain("a revoked node keeps its open connections to Consul until the secrets are replaced", hangUp(current.Process.Pid))
		}
	}
	*current = wanted
	text, _ := json.Marshal(wanted)
	k.complain("the next agent will not find Consul's process", renameio.WriteFile(k.path(processFile), text, 0o600))
	return nil
}

// displaced reports whether the directory has been replaced under Consul, which then writes where nothing will read.
func (k *Keeper) displaced(process procgroup.Process) bool {
	used, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", process.Pid))
	present, missing := os.Stat(k.dir)
	return err == nil && missing == nil && !os.SameFile(used, present)
}

// writeFiles touches only what differs, so that a full disk does not keep Consul from being adopted.
func (k *Keeper) writeFiles(files map[string][]byte) error {
	for name, text := range files {
		if old, _ := os.ReadFile(k.path(name)); !bytes.Equal(old, text) {
			if err := renameio.WriteFile(k.path(name), text, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

// describe works out the process that a Consul membership calls for, and its files.
func (k *Keeper) describe(membership Membership, data string, program release) (wanted running, files map[string][]byte, err error) {
	self, _ := membership.party(k.public)
	self.Address, self.Server = k.Listen, self.Server && data == dataDir
	_, err = os.Stat(k.path(foundingFile))
	config, configErr := consulConfig(membership, self, data, err == nil, program)
	trusted := slices.DeleteFunc(slices.Clone(membership.Nodes), func(p Party) bool { return p.ShutOut && p.Key != self.Key })
	roots, rootsErr := trust(k.Key, trusted)
	pair, _ := os.ReadFile(k.path(identityFile))
	pair, pairErr := identity(k.Key, pair, time.Now())
	if err := errors.Join(configErr, rootsErr, pairErr); err != nil {
		return wanted, nil, err
	}
	files = map[string][]byte{configFile: config, trustFile: roots, identityFile: pair, tokenFile: []byte(membership.Token + "\n")}
	wanted.Fixed = digest(fmt.Append(nil, self.Server, self.Address.Addr(), membership.Gossip, membership.Token))
	if data != dataDir {
		wanted.Fixed += data
	}
	wanted.Loaded, wanted.Release = digest(roots, pair), program
	for _, party := range trusted {
		wanted.Trusted = append(wanted.Trusted, party.Key)
	}
	return wanted, files, nil
}

func (k *Keeper) start() (procgroup.Process, error) {
	binary, err := Binary()
	if err != nil {
		return procgroup.Process{}, err
	}
	if err := os.Remove(k.path(lastSeenFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return procgroup.Process{}, err
	}
	stderr, err := os.Create(k.path(errorsFile))
	if err != nil {
		return procgroup.Process{}, err
	}
	defer stderr.Close()
	cmd := &exec.Cmd{
		Path: binary, Args: []string{binary, "agent", "-config-file", k.path(configFile)}, Dir: k.dir,
		Env: []string{"PATH=" + os.Getenv("PATH")}, Stderr: stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return procgroup.Process{}, err
	}
	k.Log.Info("started Consul", "pid", cmd.Process.Pid)
	process, err := procgroup.Identify(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }() // the supervisor sees it end
	return process, err
}

func (k *Keeper) stop(ctx context.Context, process procgroup.Process, alive bool) error {
	if !alive {
		return nil
	}
	k.Log.Info("restarting Consul, for a repair or as its role, address, secrets or directory have changed")
	defer time.AfterFunc(stopTimeout, func() { _ = process.Signal(syscall.SIGKILL) }).Stop()
	if err := errors.Join(process.Signal(syscall.SIGTERM), process.Wait(ctx)); err != nil {
		return err
	}
	// It is still this process's child if the agent has executed itself again.
	_, _ = syscall.Wait4(process.Pid, nil, syscall.WNOHANG, nil)
	return nil
}
