package server

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// acceptPause is the wait after an error such as a lack of file descriptors.
const acceptPause = 100 * time.Millisecond

// caller is the process at the other end of the socket, or the holder of a token.
type caller struct {
	access.Caller
	user *account
	// token is nil on the socket. valid ends with it.
	token *cluster.APIToken
	valid context.Context
}

func (caller) AuthType() string { return "SO_PEERCRED" }

// account is what all processes of one Unix user and role share, or all holders of one token.
type account struct {
	connections     atomic.Int64
	reads, commands *quota
	// bytes lets in one request of the largest size a second.
	bytes *rate.Limiter
}

func newAccount(role access.Role) *account {
	size := limitsOf(role).requestBytes
	return &account{reads: newQuota(role), commands: newQuota(role), bytes: rate.NewLimiter(rate.Limit(size), size)}
}

// accept has the kernel say who is calling, and hands each connection to the listener of that role.
func accept(socket net.Listener, identify func(uid uint32, gids []uint32) access.Caller, listeners map[access.Role]*roleListener) {
	type userKey struct {
		uid  uint32
		role access.Role
	}
	var users sync.Map
	for {
		conn, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		go func() { // a look-up of the user may be slow
			uid, gids, err := credentialsOf(conn)
			if err != nil {
				_ = conn.Close()
				return
			}
			from := caller{Caller: identify(uid, gids), valid: context.Background()}
			known, _ := users.LoadOrStore(userKey{uid, from.Role}, newAccount(from.Role))
			from.user = known.(*account)
			identified := &connection{Conn: conn, caller: from}
			if from.user.connections.Add(1) > maxConnections && from.Role != access.Root || !listeners[from.Role].offer(identified) {
				_ = identified.Close()
			}
		}()
	}
}

// connection counts towards its user's limit until it is closed.
type connection struct {
	net.Conn
	caller caller
	closed sync.Once
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), c.caller.user.bytes.Burst())])
	time.Sleep(c.caller.user.bytes.ReserveN(time.Now(), n).Delay())
	return n, err
}

func (c *connection) Close() error {
	c.closed.Do(func() { c.caller.user.connections.Add(-1) })
	return c.Conn.Close()
}

// socketCredentials tell gRPC whose a connection is.
type socketCredentials struct {
	credentials.TransportCredentials
}

func (socketCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return conn, conn.(*connection).caller, nil
}

// roleListener yields the connections of one role. Each role has a gRPC server of its
// own, since only a whole server can be given a limit on the size of requests.
type roleListener struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func (l *roleListener) offer(conn net.Conn) bool {
	select {
	case l.conns <- conn:
		return true
	case <-l.closed:
		return false
	}
}

func (l *roleListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *roleListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *roleListener) Addr() net.Addr { return l.address }

// credentialsOf are the user and the groups with which a process connected.
func credentialsOf(conn net.Conn) (uid uint32, gids []uint32, err error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, nil, err
	}
	var process *unix.Ucred
	var credErr, groupsErr error
	err = raw.Control(func(fd uintptr) {
		process, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		gids, groupsErr = peerGroups(fd)
	})
	if err = errors.Join(err, credErr, groupsErr); err != nil {
		return 0, nil, err
	}
	return process.Uid, append(gids, process.Gid), nil
}

// peerGroups are the supplementary groups with which the caller connected.
func peerGroups(fd uintptr) ([]uint32, error) {
	const gidSize = 4
	for size := uint32(64 * gidSize); ; {
		gids := make([]uint32, size/gidSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&gids[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return gids[:size/gidSize], nil
		case unix.ERANGE: // size is now what it takes
		default:
			return nil, errno
		}
	}
}
