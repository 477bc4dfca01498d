package managed

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// hangUp ends all of a Consul's connections to and from servers. Consul checks a
// certificate only when a connection begins, and those that it still trusts are
// back at once.
func hangUp(pid int) error {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		fd, err := unix.PidfdGetfd(process, number, 0)
		if errors.Is(err, unix.EBADF) {
			continue // it was closed meanwhile
		} else if err != nil {
			return os.NewSyscallError("pidfd_getfd", err)
		}
		local, _ := unix.Getsockname(fd)
		if remote, err := unix.Getpeername(fd); err == nil && (portOf(local) == serverPort || portOf(remote) == serverPort) {
			_ = unix.Shutdown(fd, unix.SHUT_RDWR) // it fails only if the other end was first
		}
		_ = unix.Close(fd)
	}
	return nil
}

func portOf(address unix.Sockaddr) int {
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return address.Port
	case *unix.SockaddrInet6:
		return address.Port
	}
	return 0
}
