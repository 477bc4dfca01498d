package lab

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

const bmcFirstPort = 9600

// BMC is OpenIPMI's ipmi_sim, wired to a node's power.
type BMC struct {
	IP, Port, Username, Password string
	// PasswordFile holds Password.
	PasswordFile string

	node *Node
	dir  string
	stop func()
}

func newBMC(n *Node) *BMC {
	l := n.lab
	l.t.Helper()
	name := filepath.Join(n.label, "bmc")
	b := &BMC{
		IP: managementNet.ip(bmcHost), Port: strconv.Itoa(bmcFirstPort + n.host), Username: "admin", Password: "lab-secret",
		node: n, dir: filepath.Join(l.Dir, name),
	}
	b.PasswordFile = l.WriteFile(name+"/password", b.Password)
	l.must(os.Chmod(b.PasswordFile, 0o600))
	// ipmi_sim calls it with "get power" or "set power 0|1".
	chassis := l.WriteFile(name+"/chassis", `
		cd "$(dirname "$0")"
		case "$1 $2" in
		"get power") cat power ;;
		"set power") echo "$3" >request; read -r _ <reply ;;
		esac`)
	l.WriteFile(name+"/lan.conf", fmt.Sprintf(`
		name "bmc"
		set_working_mc 0x20
		startlan 1
		  addr %s %s
		  priv_limit admin
		  allowed_auths_admin md5
		  guid %x
		endlan
		chassis_control "/bin/sh %s"
		user 2 true %q %q admin 10 md5`, b.IP, b.Port, n.id[:], chassis, b.Username, b.Password))
	l.WriteFile(name+"/sim.emu", `
		mc_setbmc 0x20
		mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
		mc_enable 0x20`)
	l.must(b.showPower(false))
	requests, replies := b.openPipe("request"), b.openPipe("reply")
	served := make(chan struct{})
	go func() {
		defer close(served)
		b.serve(requests, replies)
	}()
	l.t.Cleanup(func() {
		b.Stop()
		_ = requests.Close()
		<-served
		_ = replies.Close()
	})
	b.Start()
	return b
}

func (b *BMC) openPipe(name string) *os.File {
	path := filepath.Join(b.dir, name)
	b.node.lab.must(unix.Mkfifo(path, 0o600))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	b.node.lab.must(err)
	return pipe
}

func (b *BMC) serve(requests, replies *os.File) {
	for lines := bufio.NewScanner(requests); lines.Scan(); fmt.Fprintln(replies) {
		var err error
		if lines.Text() == "0" {
			err = b.node.powerOff()
		} else {
			err = b.node.powerOn(b.node.startDaemons)
		}
		if err != nil {
			b.node.lab.t.Errorf("the BMC of %s: %v", b.node, err)
		}
	}
}

// showPower sets what the BMC reports, if there is one.
func (b *BMC) showPower(on bool) error {
	if b == nil {
		return nil
	}
	state := "power:0\n"
	if on {
		state = "power:1\n"
	}
	return renameio.WriteFile(filepath.Join(b.dir, "power"), []byte(state), 0o644, renameio.WithTempDir(b.dir))
}

// Params are fence_ipmilan's parameters for this BMC, less the password. They
// leave out its usual wait after each change of power.
func (b *BMC) Params() map[string]string {
	return map[string]string{"ip": b.IP, "ipport": b.Port, "username": b.Username, "lanplus": "1", "cipher": "3", "power_wait": "0"}
}

// Start brings a stopped BMC back, and returns once it listens.
func (b *BMC) Start() {
	l := b.node.lab
	l.t.Helper()
	if b.stop != nil {
		return
	}
	cmd := exec.CommandContext(context.Background(), "ipmi_sim", "-n", "-c", "lan.conf", "-f", "sim.emu", "-s", ".")
	cmd.Dir, cmd.SysProcAttr = b.dir, &syscall.SysProcAttr{Setsid: true}
	ended := make(chan struct{})
	spawn := func(cmd *exec.Cmd) error { return within(l.network.fabric, cmd.Start) }
	l.must(startLogged(cmd, spawn, b.node.logPath("ipmi_sim"), func() { close(ended) }))
	b.stop = func() {
		_ = cmd.Process.Kill()
		<-ended
	}
	l.WaitOK("the BMC of "+b.node.label, func() error {
		sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/udp", cmd.Process.Pid))
		if !strings.Contains(string(sockets), fmt.Sprintf(":%04X ", bmcFirstPort+b.node.host)) {
			return fmt.Errorf("it does not listen\n%s", b.node.LogOf("ipmi_sim"))
		}
		return nil
	})
}

// Stop kills the BMC. The node's power stays as it is.
func (b *BMC) Stop() {
	if b.stop != nil {
		b.stop()
		b.stop = nil
	}
}

// FenceConfig is a cluster.conf that fences each node through its BMC. The lines
// are added to its one section, [fence#ipmi].
func (l *Lab) FenceConfig(lines ...string) string {
	lines = append([]string{"[fence#ipmi]", "agent = fence_ipmilan"}, lines...)
	for _, n := range l.nodesWhere(func(n *Node) bool { return n.BMC != nil }) {
		lines = append(lines, fmt.Sprintf("password_file@%s = %s", n.Name, n.BMC.PasswordFile))
		params := n.BMC.Params()
		for _, name := range slices.Sorted(maps.Keys(params)) {
			lines = append(lines, fmt.Sprintf("option.%s@%s = %s", name, n.Name, params[name]))
		}
	}
	return strings.Join(lines, "\n") + "\n"
}
