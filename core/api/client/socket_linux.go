package client

import (
	"context"
	"io/fs"
	"math"
	"net"
	"strconv"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// InDirectory gives f a short path to a directory, since a socket's may have only 107 bytes.
func InDirectory(dir string, f func(short string) error) error {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	return f("/proc/self/fd/" + strconv.Itoa(fd) + "/")
}

// Dial connects to the agent of a state directory. Its error is the system's, so
// that a missing agent can be told from a lack of permission.
func Dial(ctx context.Context, stateDir string) (*grpc.ClientConn, error) {
	dial := func(ctx context.Context, _ string) (conn net.Conn, err error) {
		err = InDirectory(stateDir, func(dir string) error {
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
