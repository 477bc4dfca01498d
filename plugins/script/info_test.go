package script

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

// besideSystemd returns a driver that runs in systemd's pid namespace, as it does on a node.
func besideSystemd(t *testing.T) string {
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", "/run/systemd/private")
	require.NoError(t, err)
	defer conn.Close()
	socket, err := conn.(*net.UnixConn).File()
	require.NoError(t, err)
	defer socket.Close()
	manager, err := unix.GetsockoptUcred(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	wrapper := filepath.Join(t.TempDir(), "driver")
	script := fmt.Sprintf("#!/bin/sh\nexec nsenter --target %d --pid unshare --mount --mount-proc %s", manager.Pid, self)
	require.NoError(t, os.WriteFile(wrapper, []byte(script), 0o700))
	return wrapper
}

func TestASnapshotMayFreezeAUnitThatHasNoWatchdog(t *testing.T) {
	admin := bootSystemd(t)
	require.NoError(t, os.WriteFile("/run/units/watched.service", []byte("[Service]\nWatchdogSec=1h\nExecStart=/bin/sleep 600\n"), 0o644))
	require.NoError(t, admin.ReloadContext(t.Context()))
	groupOf := func(unit string) string {
		require.NoError(t, stage.Open(t, typeSystemd, "unit="+unit).Start())
		facts, err := conformance.Open(t, besideSystemd(t), stage.Sample(typeSystemd, "unit="+unit)).Info()
		require.NoError(t, err)
		return facts[sdk.InfoProcessGroup]
	}
	require.Empty(t, groupOf("watched"))
	group := procgroup.Open(groupOf("web"))
	require.Equal(t, "web.service", filepath.Base(group.Path()))
	pids, err := group.Pids()
	require.NoError(t, err)
	require.Len(t, pids, 1)
}
