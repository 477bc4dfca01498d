package sync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	// bridgeArgument starts this program as rsync's remote shell.
	bridgeArgument = "--bridge"
	// grace lets rsync remove its temporary files.
	grace = time.Second
	// exitVanished is rsync's word for files that were deleted while it ran.
	exitVanished = 24
	maxComplaint = 300
)

// bridge joins standard input and output to the socket that rsync has passed on.
func bridge() {
	socket := os.NewFile(3, "channel")
	go func() {
		_, _ = io.Copy(socket, os.Stdin) // rsync notices a stream that breaks
		_ = unix.Shutdown(3, unix.SHUT_WR)
	}()
	_, _ = io.Copy(os.Stdout, socket)
}

// socketPair returns an end for this process, and one for a child.
func socketPair() (*net.UnixConn, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "channel"), os.NewFile(uintptr(pair[1]), "channel")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// complaint keeps the start of what a program prints, which is where rsync names the cause.
type complaint struct{ head bytes.Buffer }

func (c *complaint) Write(p []byte) (int, error) {
	c.head.Write(p[:min(len(p), maxComplaint-c.head.Len())])
	return len(p), nil
}

func (c *complaint) String() string { return strings.Join(strings.Fields(c.head.String()), " ") }

func command(ctx context.Context, name string, arguments ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, arguments...)
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + sdk.SystemPath}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, grace
	return cmd
}

// execute runs a command in the resource's group. It dies with the driver, as its stream does.
func execute(ctx context.Context, r sdk.Resource, cmd *exec.Cmd) error {
	name := cmd.Args[0] // a start may put a prelude in front
	var said complaint
	if cmd.Stderr == nil {
		cmd.Stderr = &said
	} else {
		cmd.Stderr = io.MultiWriter(&said, cmd.Stderr)
	}
	if err := groupOf(r).StartAttached(cmd); err != nil {
		return err
	}
	err := cmd.Wait()
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err == nil || exited && exit.ExitCode() == exitVanished:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%s on %s: %w%s", name, r.Node, err, strings.TrimSuffix(": "+said.String(), ": "))
}

// terminate empties and removes a group: TERM, then KILL.
func terminate(ctx context.Context, group procgroup.Group) error {
	timeout, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	_ = errors.Join(group.Signal(syscall.SIGTERM), group.WaitEmpty(timeout)) // SIGKILL follows
	return program.Clear(ctx, group)
}

// sweep is terminate for a call whose context may have ended.
func sweep(ctx context.Context, r sdk.Resource) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*grace)
	defer cancel()
	return terminate(ctx, groupOf(r))
}
