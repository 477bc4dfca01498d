package container

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestDevicesThatAContainerCanWriteToAreStated(t *testing.T) {
	r := sdk.Resource{Keywords: map[string]string{
		"devices":       "/dev/sdb /dev/sdc:/dev/data:rw /dev/sda:/dev/sda:r",
		"run_args":      "--device=/dev/sdd --init --device /dev/sde:/dev/log",
		"volume_mounts": "/dev/sdf:/data /etc/hosts:/etc/hosts /dev/sdg:/seen:ro",
	}}
	assert.Equal(t, []string{"/dev/sdb", "/dev/sdc", "/dev/sdd", "/dev/sde", "/dev/sdf"}, writableDevices(r))
}
