package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// SocketName is the socket's name in the state directory.
const SocketName = "agent.sock"

// inDirectory gives f a short path to a directory, since a socket's may have only 107 bytes.
func inDirectory(dir string, f func(short string) error) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	return f("/proc/self/fd/" + strconv.Itoa(fd) + "/")
}

// listen replaces an earlier run's socket. The agent's lock on the state directory
// shows that nobody serves it.
func listen(stateDir string) (listener net.Listener, err error) {
	config := net.ListenConfig{Control: restrictToOwner}
	err = inDirectory(stateDir, func(dir string) error {
		if err := os.Remove(dir + SocketName); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		listener, err = config.Listen(context.Background(), "unix", dir+SocketName)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listening on %s/%s: %w", stateDir, SocketName, err)
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false) // the short path will mean something else by then
	return listener, nil
}

// Dial connects to the agent of a state directory. Its error is the system's, so
// that a missing agent can be told from a lack of permission.
func Dial(ctx context.Context, stateDir string) (*grpc.ClientConn, error) {
	dial := func(ctx context.Context, _ string) (conn net.Conn, err error) {
		err = inDirectory(stateDir, func(dir string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", dir+SocketName)
			return err
		})
		return conn, err
	}
	trial, err := dial(ctx, "")
	if err != nil {
		return nil, err
	}
	trial.Close()
	return grpc.NewClient("passthrough:///agent", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

// restrictToOwner sets the mode that bind gives the file, so it is never open to others.
func restrictToOwner(_, _ string, raw syscall.RawConn) error {
	var callErr error
	err := raw.Control(func(fd uintptr) { callErr = unix.Fchmod(int(fd), 0o600) })
	return errors.Join(err, callErr)
}
