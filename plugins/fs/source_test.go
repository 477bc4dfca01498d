package fs

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

func mountWith(fsType, dev, options string) mount {
	return mountOf(sdk.Resource{Type: fsType, Keywords: map[string]string{"mnt": "/srv", "dev": dev, "mnt_opt": options}})
}

func TestAServerIsAwayWhileItsPortDoesNotAnswer(t *testing.T) {
	server, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(server.Addr().String())
	m := mountWith("nfs", "127.0.0.1:/data", "port="+port)
	assert.Empty(t, m.absence(t.Context()))
	require.NoError(t, server.Close())
	assert.Equal(t, "the server 127.0.0.1 does not answer on port "+port, m.absence(t.Context()))
}

func TestAServerIsAskedOnlyWhereTheMountWouldGo(t *testing.T) {
	for _, c := range []struct {
		m     mount
		host  string
		ports []string
	}{
		{mountWith("nfs", "[fd00::1]:/a", ""), "fd00::1", []string{"2049"}},
		{mountWith("auto", "nas:/a", "vers=3"), "nas", []string{"2049", "111"}},
		{mountWith("nfs", "nas:/a", "proto=rdma"), "", nil},
		{mountWith("cifs", "//nas/a", "ip=192.0.2.1"), "192.0.2.1", []string{"445", "139"}},
		{mountWith("glusterfs", "nas:/a", "port=1"), "", nil},
	} {
		host, ports := c.m.server()
		assert.Equal(t, c.host, host)
		assert.Equal(t, c.ports, ports)
	}
}

func TestAMissingDeviceIsTheNodesConditionButAnUnknownTagIsNot(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "disk")
	assert.Equal(t, missing+": this node has no such device", mountWith("ext4", missing, "").absence(t.Context()))
	assert.Empty(t, mountWith("ext4", "LABEL=holdfast-none", "").absence(t.Context()))
}

func TestADiskIsOfflineWhenTheKernelSaysSo(t *testing.T) {
	disk := t.TempDir()
	require.NoError(t, os.MkdirAll(disk+"/device", 0o700))
	require.NoError(t, os.MkdirAll(disk+"/sda1", 0o700))
	require.NoError(t, os.WriteFile(disk+"/sda1/partition", nil, 0o600))
	for state, offline := range map[string]bool{"running\n": false, "transport-offline\n": true} {
		require.NoError(t, os.WriteFile(disk+"/device/state", []byte(state), 0o600))
		assert.Equal(t, offline, pathsOffline(disk))
		assert.Equal(t, offline, pathsOffline(disk+"/sda1"))
	}
}
