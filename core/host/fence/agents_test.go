package fence

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func needAgent(t *testing.T, name string) {
	if _, err := findProgram(name); err != nil {
		sandbox.Lack(t, name)
	}
}

// spy returns a program that adds its command line to the file "argv", and becomes the tool.
func (b *bench) spy(tool string) string {
	return b.write(tool, fmt.Sprintf("#!/bin/sh\necho \"$*\" >>'%s/argv'\nexec %s \"$@\"\n", b.dir, sandbox.NeedProgram(b.t, tool)))
}

func (b *bench) power(device spec.FenceDevice) cluster.Power {
	b.t.Helper()
	power, err := b.Check(b.t.Context(), "n2", device)
	require.NoError(b.t, err)
	return power
}

func (b *bench) awaitUDP(port int) {
	require.Eventually(b.t, func() bool {
		sockets, _ := os.ReadFile("/proc/net/udp")
		return strings.Contains(string(sockets), fmt.Sprintf(":%04X", port))
	}, timeout, tick)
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
	b.awaitUDP(9623)
	return controller
}

func TestIPMI(t *testing.T) {
	needAgent(t, "fence_ipmilan")
	b := newBench(t)
	controller := b.startController()
	device := spec.FenceDevice{
		Name: "fence#ipmi", Agent: "fence_ipmilan", Timeout: timeout,
		Options: values{
			"ip": "127.0.0.1", "ipport": "9623", "username": "admin", "lanplus": "1", "cipher": "3", "power_wait": "0", "verbose": "1",
			"ipmitool_path": b.spy("ipmitool"),
		},
		SecretFiles: values{"password": b.write("password", "marlinspike\n")},
	}
	fence := func() error { _, err := b.Fence(t.Context(), "n2", levels{{device}}); return err }

	assert.ErrorContains(t, fence(), "Unable to obtain correct plug status", "with the wrong password")
	assert.Error(t, b.check(device))
	b.write("password", "swordfish\r\n")
	assert.Equal(t, cluster.PowerOn, b.power(device))
	assert.Empty(t, b.read("journal"))

	require.NoError(t, fence())
	assert.Equal(t, "0\n", b.read("power"))
	assert.Equal(t, cluster.PowerOff, b.power(device))

	scripted := device
	scripted.SecretFiles, scripted.Options = nil, maps.Clone(device.Options)
	scripted.Options["passwd_script"] = "cat " + b.dir + "/password"
	assert.Equal(t, cluster.PowerOff, b.power(scripted))

	keyed := device
	keyed.SecretFiles = values{"passwd": b.dir + "/password", "hexadecimal_kg": b.write("kg", "0x6261727261637564610000")}
	assert.Error(t, b.check(keyed), "the controller has no such key")
	assert.Contains(t, b.read("argv"), " -K ")

	for _, command := range []string{
		b.dir + "/ipmitool -I lanplus -C 3 -H 127.0.0.1 -p 9623 -U admin -P 'sword'fish chassis power status",
		"fence_ipmilan --ipmitool-path=" + b.dir + "/ipmitool --lanplus -C 3 -a 127.0.0.1 -u 9623 -l admin " +
			`-p "$(cat ` + b.dir + `/password)"` + " -o off && true",
	} {
		require.NoError(t, b.stonith(command))
	}

	device.PowerOn = true
	require.NoError(t, fence(), "already off")
	b.await("log", "switched the node on again")
	assert.Equal(t, "power 0\npower 1\n", b.read("journal"))

	require.NoError(t, controller.Process.Kill())
	device.Timeout = time.Second
	assert.ErrorContains(t, fence(), "fence_ipmilan: timed out after 1s")
	assert.NotRegexp(t, "swordfish|marlinspike", b.read("log"))
	assert.Contains(t, b.read("argv"), "chassis power off")
	assert.NotRegexp(t, "swordfish|marlinspike|62617272", b.read("argv"))
}

// stonith fences by a command as a stored cluster.conf may have it.
func (b *bench) stonith(command string) error {
	argv, err := keyword.ParseCommand(command)
	require.NoError(b.t, err)
	device := spec.FenceDevice{Name: "stonith#n2", Command: argv}
	_, err = b.Fence(b.t.Context(), "n2", levels{{device}})
	assert.Equal(b.t, err == nil, b.check(device) == nil, "its test")
	return err
}

func TestAStonithCommandKeepsItsPasswordOffCommandLinesOrIsNotRun(t *testing.T) {
	b := newBench(t)
	logins := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		logins <- password
	}))
	defer server.Close()
	curl := b.spy("curl") + " -f " + server.URL
	require.NoError(t, b.stonith(curl+` -u 'admin:sword "fish' && `+curl+" --user admin:marlin; cat /proc/$$/cmdline >>"+b.dir+"/argv"))
	assert.Equal(t, []string{`sword "fish`, "marlin"}, []string{<-logins, <-logins})

	assert.ErrorContains(t, b.stonith("env "+curl+" -u admin:swordfish"), "it is not run")
	assert.ErrorContains(t, b.stonith(curl+" -H 'X-Auth-Token: swordfish'"), "it is not run")
	assert.Empty(t, logins)

	t.Log("nor does the shell show what it passes on privately")
	require.NoError(t, b.stonith("echo user=admin:marlin | "+curl+" --config - && cat /proc/$$/cmdline >>"+b.dir+"/argv"))
	assert.Equal(t, "marlin", <-logins)
	assert.NotRegexp(t, "fish|marlin", b.read("argv")+b.read("log"))
}

// VMware's toolkit is not free, so a script stands in for the agent's helper.
func TestVMwaresHelperGetsItsPasswordPrivately(t *testing.T) {
	needAgent(t, "fence_vmware")
	b := newBench(t)
	helper := b.write("helper",
		"#!/bin/sh\necho \"$*\" >>"+b.dir+"/argv\n[ \"$VI_PASSWORD\" = swordfish ] && echo n2:vmx:poweredOn:connected\n")
	device := spec.FenceDevice{
		Name: "fence#vm", Agent: "fence_vmware", Options: values{"ip": "127.0.0.1", "username": "admin", "plug": "n2", "exec": helper},
		SecretFiles: values{"password": b.write("password", "swordfish")},
	}
	assert.Equal(t, cluster.PowerOn, b.power(device))
	device.Options["vmware_type"] = "server2"
	assert.ErrorContains(t, b.check(device), "process list")
	assert.NotContains(t, b.read("argv"), "swordfish")
}

func TestTheStockDummyAgentCanFenceAndFail(t *testing.T) {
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

func TestSNMPSecretsStayOffCommandLines(t *testing.T) {
	needAgent(t, "fence_ifmib")
	b := newBench(t)
	config := b.write("snmpd.conf", `rocommunity swordfish 127.0.0.1
createUser admin SHA "marlin \"spike" AES barracuda
rouser admin priv
`)
	server := exec.CommandContext(t.Context(), sandbox.NeedProgram(t, "snmpd"),
		"-f", "-C", "-c", config, "-Lf", b.dir+"/snmpd.log", "udp:127.0.0.1:9161")
	server.Env = []string{"SNMP_PERSISTENT_DIR=" + b.dir + "/state", "MIBS="}
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	b.awaitUDP(9161)
	require.NoError(t, b.stonith(b.spy("snmpget")+" -v2c -c swordfish -t 30 127.0.0.1:9161 .1.3.6.1.2.1.1.3.0"))
	port := func(options, files values) spec.FenceDevice {
		maps.Copy(options, values{"ip": "127.0.0.1", "ipport": "9161", "plug": "lo"})
		options["snmpget_path"], options["snmpwalk_path"] = b.spy("snmpget"), b.spy("snmpwalk")
		return spec.FenceDevice{Name: "fence#port", Agent: "fence_ifmib", Fabric: true, Options: options, SecretFiles: files}
	}

	assert.Equal(t, cluster.PowerOn, b.power(port(values{}, values{"community": b.write("community", "swordfish")})))
	assert.Equal(t, cluster.PowerOn, b.power(port(values{"community": "swordfish"}, nil)), "as a stored cluster.conf may have it")
	assert.Equal(t, cluster.PowerOn, b.power(port(
		values{"snmp_version": "3", "username": "admin", "snmp_auth_prot": "SHA", "snmp_priv_prot": "AES"},
		values{"password": b.write("password", `marlin "spike`), "snmp_priv_passwd": b.write("privacy", "barracuda")})))
	assert.Contains(t, b.read("argv"), "-u admin")
	assert.NotRegexp(t, "swordfish|marlin|barracuda", b.read("argv"))
}

func TestAgentsAreKnownByTheirMetadataUnderAnyName(t *testing.T) {
	for agent, want := range map[string]string{
		"fence_scsi": "register its key", "fence_mpath": "register its key", "fence_brocade": "set fabric = true",
	} {
		needAgent(t, agent)
		b := newBench(t)
		wrapper := fmt.Sprintf("#!/bin/sh\ngrep -qx action=metadata && exec %s -o metadata\n", agent)
		device := spec.FenceDevice{Name: "fence#a", Agent: b.write("wrapper", wrapper)}
		_, err := b.Fence(t.Context(), "n2", levels{{device}})
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, b.check(device), want)
	}
}
