package fence

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/spec"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func needAgent(t *testing.T, name string) {
	if _, err := findProgram(name); err != nil {
		sandbox.Lack(t, name)
	}
}

// startController runs a simulated BMC on the sandbox's loopback. The file "power" is its chassis.
func (b *bench) startController() *exec.Cmd {
	b.write("power", "1\n")
	chassis := b.write("chassis", fmt.Sprintf(`#!/bin/sh
cd '%s'
case "$*" in
*"get power") echo "power:$(cat power)";;
*"set power "[01]) for state; do :; done; echo "$state" >power; echo "power $state" >>journal;;
esac
`, b.dir))
	lan := b.write("lan.conf", fmt.Sprintf(`name "n2"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 9623
  priv_limit admin
  allowed_auths_admin md5
  guid 0123456789abcdef0123456789abcdef
endlan
chassis_control "%s"
user 2 true "admin" "swordfish" admin 10 md5
`, chassis))
	emulation := b.write("sim.emu", "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n")
	controller := exec.CommandContext(b.t.Context(), sandbox.NeedProgram(b.t, "ipmi_sim"), "-n", "-c", lan, "-f", emulation, "-s", b.dir)
	require.NoError(b.t, controller.Start())
	b.t.Cleanup(func() { _ = controller.Wait() })
	require.Eventually(b.t, func() bool {
		sockets, _ := os.ReadFile("/proc/net/udp")
		return strings.Contains(string(sockets), fmt.Sprintf(":%04X", 9623))
	}, patience, tick)
	return controller
}

func TestIPMI(t *testing.T) {
	needAgent(t, "fence_ipmilan")
	b := newBench(t)
	controller := b.startController()
	device := spec.FenceDevice{
		Name: "fence#ipmi", Agent: "fence_ipmilan", Timeout: patience,
		Options: values{
			"ip": "127.0.0.1", "ipport": "9623", "username": "admin", "lanplus": "1", "cipher": "3", "power_wait": "0", "verbose": "1",
		},
		SecretFiles: values{"password": b.write("password", "marlinspike\n")},
	}
	fence := func() error { _, err := b.Fence(t.Context(), "n2", levels{{device}}); return err }

	assert.ErrorContains(t, fence(), "Unable to obtain correct plug status", "with the wrong password")
	assert.Error(t, b.Check(t.Context(), "n2", device))
	b.write("password", "swordfish\r\n")
	require.NoError(t, b.Check(t.Context(), "n2", device))
	assert.Empty(t, b.read("journal"))

	require.NoError(t, fence())
	assert.Equal(t, "0\n", b.read("power"))
	require.NoError(t, b.Check(t.Context(), "n2", device), "while the node is off")

	device.PowerOn = true
	require.NoError(t, fence(), "already off")
	b.await("log", "switched the node on again")
	assert.Equal(t, "power 0\npower 1\n", b.read("journal"))

	require.NoError(t, controller.Process.Kill())
	device.Timeout = time.Second
	assert.ErrorContains(t, fence(), "fence_ipmilan: timed out after 1s")
	assert.NotRegexp(t, "swordfish|marlinspike", b.read("log"))
}

func TestDummyAgent(t *testing.T) {
	needAgent(t, "fence_dummy")
	b := newBench(t)
	jammed := spec.FenceDevice{Name: "fence#jammed", Agent: "fence_dummy", Options: values{"type": "fail", "power_timeout": "1", "plug": "1"}}
	working := spec.FenceDevice{Name: "fence#working", Agent: "fence_dummy", Options: values{"status_file": b.write("power", "on")}}
	how, err := b.Fence(t.Context(), "n2", levels{{jammed}, {working}})
	require.NoError(t, err)
	assert.Equal(t, "fence#working", how)
	assert.Equal(t, "off", b.read("power"))
	assert.Contains(t, b.read("log"), "Timed out waiting to power OFF")
}
