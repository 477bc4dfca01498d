// Package program runs a user's commands for a driver, as the resource's
// [Keywords] say, in process groups that can be killed whole.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

// Command is one command of a resource. Errors name its program but never its
// arguments or variables.
type Command struct {
	Resource sdk.Resource
	Argv     []string
	// Env adds NAME=value variables, which win over the resource's.
	Env []string
	// Timeout, unless zero, limits Run, Capture and [Child.Wait].
	Timeout time.Duration
	// Untethered is [procgroup.Group.Untethered] for Spawn.
	Untethered bool
	// Promotable is [procgroup.Group.Promotable] for Spawn.
	Promotable bool
	// Relays, if set, is the resource whose output a spawned command passes on, as a container engine does.
	// [LastOutput] then masks that one's secrets.
	Relays *sdk.Resource
	// Joins is set for a spawned command that joins a running program, whose secrets [LastOutput] then still goes by.
	Joins bool
}

// TimeoutError is the end of a command that overran its Timeout. It is no
// [context.DeadlineExceeded], which would reach the agent without its text.
type TimeoutError time.Duration

func (e TimeoutError) Error() string { return "timed out after " + time.Duration(e).String() }

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, timeout, TimeoutError(timeout))
}

// Exit is how a command ended.
type Exit syscall.WaitStatus

// Code is the exit status, or -1 after a signal.
func (e Exit) Code() int { return syscall.WaitStatus(e).ExitStatus() }

func (e Exit) String() string {
	if status := syscall.WaitStatus(e); status.Signaled() {
		return "was killed by " + cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
	}
	return fmt.Sprintf("exited with status %d", e.Code())
}

func (c Command) prepare() (*exec.Cmd, prelude.Steps, error) {
	var found faults
	steps := readSteps(c.Resource, &found)
	var who account
	if c.Resource.Container == "" {
		who = findAccount(c.Resource, &found)
	} else {
		way, err := findEntrance(c.Resource)
		if err != nil {
			return nil, steps, err
		}
		who, steps.Inside = way.account(c.Resource, &found), way.target()
	}
	cmd := &exec.Cmd{
		Args:        c.Argv,
		Dir:         workDir(c.Resource),
		Env:         append(environment(c.Resource, who, &found), c.Env...),
		SysProcAttr: &syscall.SysProcAttr{Credential: who.credential},
	}
	if len(found) > 0 {
		return nil, steps, found[0]
	}
	if len(c.Argv) == 0 {
		return nil, steps, errors.New("the command is empty")
	}
	if steps.Inside != nil {
		cmd.Path = c.Argv[0]
		return cmd, steps, nil
	}
	var err error
	cmd.Args = locateValues(c.Resource, c.Argv)
	cmd.Path, err = locate(c.Argv[0], cmd.Dir, cmd.Env)
	return cmd, steps, err
}

func workDir(r sdk.Resource) string { return cmp.Or(r.String("cwd"), "/") }

// candidates lists where a program may be, by the command's PATH and not the driver's.
func candidates(name, dir string, variables []string) []string {
	paths := []string{name}
	if !strings.Contains(name, "/") {
		search := sdk.SystemPath
		for _, variable := range variables {
			if value, ok := strings.CutPrefix(variable, "PATH="); ok {
				search = value
			}
		}
		paths = filepath.SplitList(search)
		for i := range paths {
			paths[i] = filepath.Join(paths[i], name)
		}
	}
	for i, path := range paths {
		if !filepath.IsAbs(path) {
			paths[i] = filepath.Join(dir, path)
		}
	}
	return paths
}

func locate(name, dir string, variables []string) (string, error) {
	for _, path := range candidates(name, dir, variables) {
		if strings.Contains(name, "/") || executable(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on the PATH: %w", name, fs.ErrNotExist)
}

func executable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// Child is a command that [Command.Spawn] started.
type Child struct {
	Process procgroup.Process
	// Done is closed when the command has ended, and Exit is set.
	Done <-chan struct{}
	Exit Exit

	group   procgroup.Group
	timeout time.Duration
}

// Spawn starts the command in the resource's process group, with its output in
// the resource's log. It and whatever it starts outlive the driver.
func (c Command) Spawn(ctx context.Context) (*Child, error) {
	cmd, steps, err := c.prepare()
	if err != nil {
		return nil, err
	}
	log, err := openLog(ctx, c.Resource, cmd.SysProcAttr.Credential)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if !c.Joins {
		markOutput(*cmp.Or(c.Relays, &c.Resource))
	}
	cmd.Stdout, cmd.Stderr = log, log
	group := procgroup.Open(c.Resource.Places.ProcessGroup)
	if c.Untethered {
		group = group.Untethered()
	}
	if c.Promotable {
		group = group.Promotable()
	}
	steps.Writes = readCaps(ctx, c.Resource)
	if steps.Umask == nil && steps.Limits == nil && steps.Writes == nil && steps.Inside == nil && !c.Resource.Has("cwd") {
		err = group.Start(cmd) // spares a failover the prelude's milliseconds
	} else {
		err = prelude.Start(ctx, cmd, steps, func() error { return group.Start(cmd) })
	}
	if err != nil {
		return nil, err
	}
	return follow(cmd, group, c.Timeout)
}

// follow reaps a started command when it ends.
func follow(cmd *exec.Cmd, group procgroup.Group, timeout time.Duration) (*Child, error) {
	process, err := procgroup.Identify(cmd.Process.Pid)
	done := make(chan struct{})
	child := &Child{Process: process, Done: done, group: group, timeout: timeout}
	if err != nil {
		_ = cmd.Process.Kill()
	}
	go func() {
		defer close(done)
		_ = process.Wait(context.Background()) // cmd.Wait would hold a thread meanwhile
		child.Exit = Exit(unix.SIGKILL)
		if _ = cmd.Wait(); cmd.ProcessState != nil {
			child.Exit = Exit(cmd.ProcessState.Sys().(syscall.WaitStatus))
		}
	}()
	return child, err
}

// Wait waits for the command itself, and leaves its daemons running. If time
// runs out, it kills the whole group. If ctx is cancelled, it kills nothing.
func (c *Child) Wait(ctx context.Context) (Exit, error) {
	ctx, cancel := withTimeout(ctx, c.timeout)
	defer cancel()
	select {
	case <-c.Done:
		return c.Exit, nil
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		if err := c.group.Kill(); err != nil {
			return 0, fmt.Errorf("%w, and killing it failed: %w", context.Cause(ctx), err)
		}
	}
	return 0, context.Cause(ctx)
}
