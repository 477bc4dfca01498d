package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/api/access"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// listen replaces an earlier run's socket. The agent's lock on the state directory
// shows that nobody serves it.
func listen(stateDir string) (listener net.Listener, err error) {
	config := net.ListenConfig{Control: restrictToOwner}
	err = client.InDirectory(stateDir, func(dir string) error {
		if err := os.Remove(dir + client.SocketName); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		listener, err = config.Listen(context.Background(), "unix", dir+client.SocketName)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("listening on %s/%s: %w", stateDir, client.SocketName, err)
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false) // the short path will mean something else by then
	return listener, nil
}

// restrictToOwner sets the mode that bind gives the file, so it is never open to others.
func restrictToOwner(_, _ string, raw syscall.RawConn) error {
	var callErr error
	err := raw.Control(func(fd uintptr) { callErr = unix.Fchmod(int(fd), 0o600) })
	return errors.Join(err, callErr)
}

// openToGroups lets everyone reach the socket, once there is a role to be had.
// Nobody can list the directory, and its other files keep their own modes.
func openToGroups(stateDir string, groups access.Groups) (open bool, _ error) {
	if !groups.Exist() {
		return false, nil
	}
	dir, err := os.Stat(stateDir)
	if err != nil {
		return false, err
	}
	return true, errors.Join(os.Chmod(stateDir, dir.Mode()|0o011), os.Chmod(filepath.Join(stateDir, client.SocketName), 0o666))
}

// awaitGroups is for groups that come later, as from an LDAP server that is away at the boot.
func (a *api) awaitGroups() {
	for pause := time.Second; sleep.For(a.serving, pause) == nil; pause = min(2*pause, time.Minute) {
		if open, err := openToGroups(a.StateDir, a.Groups); open && err == nil {
			return
		}
	}
}
