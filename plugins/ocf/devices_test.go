package ocf

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestDevicesThatAgentsUse(t *testing.T) {
	conf := filepath.Join(t.TempDir(), "mdadm.conf")
	require.NoError(t, os.WriteFile(conf, []byte(`ARRAY /dev/md1 devices=/dev/sda
ARRAY /dev/md0 metadata=1.2
   UUID=0b5c3f0e:51a84d0c:9c5e7a1f:2d3e4b6a
`), 0o600))
	for _, c := range []struct {
		agent string
		given parameters
		want  []string
	}{
		{"Filesystem", parameters{"device": "/srv/link", "fstype": "ext4"}, []string{"/srv/link"}},
		{"Filesystem", parameters{"device": "-L data", "fstype": "ext4"}, []string{"LABEL=data"}},
		{"Filesystem", parameters{"device": "/etc/motd", "fstype": "none"}, nil},
		{"Filesystem", parameters{"device": "//server/share", "fstype": "cifs"}, nil},
		{"Filesystem", parameters{"device": "/dev/sdb", "fstype": "gfs2"}, nil},
		{"Raid1", parameters{"raiddev": "/dev/md0", "raidconf": conf}, []string{"/dev/md0", "UUID=0b5c3f0e-51a8-4d0c-9c5e-7a1f2d3e4b6a"}},
		{"mdraid", parameters{"md_dev": "/dev/md1", "mdadm_conf": conf}, []string{"/dev/md1"}},
		{"iSCSILogicalUnit", parameters{"path": "/dev/sdb"}, []string{"/dev/sdb"}},
		{"ZFS", parameters{"pool": "tank"}, []string{"LABEL=tank"}},
	} {
		var v sdk.Validation
		addClaims(&v, agent{name: c.agent}, c.given, true)
		assert.Equal(t, c.want, v.Devices, "%+v", c)
	}
}
