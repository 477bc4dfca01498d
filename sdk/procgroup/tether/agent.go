package tether

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Connection is an agent's. It is for one goroutine at a time.
type Connection struct {
	// Pid is the tether's.
	Pid     int
	conn    *net.UnixConn
	timeout time.Duration
}

// Connect finds the tether or starts it. The first [Connection.Tell] must be of the whole lease.
// If one is expected, it gets time to notice that its socket has been removed.
func Connect(socket string, expected bool, timeout time.Duration) (*Connection, error) {
	conn, err := dial(socket)
	for began := time.Now(); expected && errors.Is(err, unix.ENOENT) && time.Since(began) < sweepPeriod*3/2; conn, err = dial(socket) {
		time.Sleep(10 * time.Millisecond)
	}
	if err == nil {
		pid, err := peerOf(conn)
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return &Connection{pid, conn, timeout}, nil
	}
	return launch(socket, timeout, func(cmd *exec.Cmd) error {
		cmd.Stderr = os.Stderr
		return cmd.Start()
	})
}

// launch starts a tether, which listens nowhere if socket is empty.
func launch(socket string, timeout time.Duration, start func(*exec.Cmd) error) (*Connection, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), name)
	defer theirs.Close()
	conn, err := connOf(os.NewFile(uintptr(pair[0]), name))
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name, socket}, Env: []string{"GOMAXPROCS=1", "GOGC=25"}, Dir: "/",
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := start(cmd); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go cmd.Wait() //nolint:errcheck // only reaps
	return &Connection{cmd.Process.Pid, conn, timeout}, nil
}

func (c *Connection) ask(r request) (reply, error) {
	answer, err := exchange(c.conn, r, time.Now().Add(c.timeout))
	if err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer, err
}

// Tell returns once the kernel has the deadline. After an error the connection is of no use.
func (c *Connection) Tell(lease Lease) error {
	_, err := c.ask(request{Lease: &lease})
	return err
}

// Unfiltered lists the covered groups in which nothing was started through the tether.
func (c *Connection) Unfiltered() ([]string, error) {
	answer, err := c.ask(request{ListUnfiltered: true})
	return answer.Unfiltered, err
}

// Close leaves the tether to end at its deadline, or as soon as it holds nothing.
func (c *Connection) Close() error { return c.conn.Close() }
