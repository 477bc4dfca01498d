package fs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (n node) writeAt(path string, offset int64, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_SYNC, 0)
	require.NoError(n, err)
	defer file.Close()
	_, err = file.WriteAt([]byte(text), offset)
	require.NoError(n, err)
}

func TestOneByteAnywhereKeepsADiskFromBeingFormatted(t *testing.T) {
	const size, offset = 2<<30 + 512, 1<<30 + 1<<20 + 77
	n := newNode(t)
	image := n.image()
	require.NoError(t, os.Truncate(image, size))
	device := n.attach(image)
	r := n.resource("ext4", "dev="+device)
	for _, at := range []int64{offset, size - 1} {
		n.writeAt(image, at, "x") // as another node would, past this one's cache
		_, err := driver{}.Provision(t.Context(), r, true)
		require.ErrorContains(t, err, "holds data")
		n.writeAt(image, at, "\x00")
	}

	require.True(t, n.provision(r, true))
	n.writeAt(device, offset, "x")
	require.NoError(t, driver{}.Unprovision(t.Context(), r, true))
	assert.True(t, n.provision(r, true), "unprovision leaves nothing")
}

func TestFurtherDevicesOfMkfsMustBeBlankToo(t *testing.T) {
	n := newNode(t)
	other := n.disk("ext4")
	for typeName, options := range map[string]string{"btrfs": "-f " + other, "xfs": "-f -l logdev=" + other + ",size=64m"} {
		_, err := driver{}.Provision(t.Context(), n.resource(typeName, "dev="+n.blankDisk(), "mkfs_opt="+options), true)
		require.ErrorContains(t, err, other+" holds data")
	}
	assert.Contains(t, n.run("blkid", "-p", other), "ext4")
}
