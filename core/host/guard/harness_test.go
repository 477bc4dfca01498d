package guard

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// roleVariable makes the test binary a guard or an agent, in the directory that it is given.
const roleVariable = "GUARD_TEST_ROLE"

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "guard":
		err = Run(configIn(os.Args[1]).Dirs, hclog.New(&hclog.LoggerOptions{Level: hclog.Error}))
	case "agent":
		err = playAgent(os.Args[1])
	default:
		sandbox.Main(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func playAgent(dir string) error {
	client, _, err := Connect(configIn(dir))
	if err != nil {
		return err
	}
	defer client.Part(Leaving)
	if err := runfile.Write(filepath.Join(dir, "agent"), fmt.Append(nil, os.Getpid(), " ", os.Getenv(RevivedVariable))); err != nil {
		return err
	}
	time.Sleep(time.Hour)
	return nil
}

func configIn(dir string) Config {
	role := func(name string) Command {
		return Command{Path: "/proc/self/exe", Args: []string{name, dir}, Env: []string{roleVariable + "=" + name}}
	}
	return Config{
		Dirs:  Dirs{Run: dir + "/run", SharedRun: dir + "/shared", State: dir},
		Guard: role("guard"), Agent: role("agent"), Lease: 3 * time.Second, Log: hclog.NewNullLogger(),
	}
}

// host is one node's directories and network interface.
type host struct {
	*testing.T
	config Config
	files  files
	link   netlink.Link
	groups string
}

var serial atomic.Int32

func newHost(t *testing.T) *host {
	dir, err := os.MkdirTemp("/run", "") //nolint:usetesting // a test's own is too long for a socket
	require.NoError(t, err)
	name := fmt.Sprint("eth", serial.Add(1))
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name, Flags: net.FlagUp, TxQLen: -1}, PeerName: name + "peer"}
	require.NoError(t, netlink.LinkAdd(link))
	h := &host{T: t, config: configIn(dir), link: link, groups: sandbox.GroupRoot(t, sandbox.WeakGroup)}
	h.files = filesIn(h.config.Dirs.Run)
	t.Cleanup((&Client{files: h.files}).killGuard)
	return h
}

func (h *host) connect() (*Client, Inheritance) {
	h.Helper()
	client, inherited, err := Connect(h.config)
	require.NoError(h, err)
	// Collected as garbage, it would hang up like an agent that has crashed.
	h.Cleanup(client.killGuard)
	return client, inherited
}

// leased returns a client whose guard has a deadline that no test reaches.
func (h *host) leased() *Client {
	h.Helper()
	client, _ := h.connect()
	h.extend(client, time.Hour)
	return client
}

func (h *host) extend(client *Client, by time.Duration) boottime.Time {
	h.Helper()
	deadline := boottime.Now().Add(by)
	_, err := client.Extend(deadline)
	require.NoError(h, err)
	return deadline
}

func (h *host) wait(what string, condition func() bool) {
	h.Helper()
	require.Eventually(h, condition, 20*time.Second, 2*time.Millisecond, what)
}

// guard is the process that holds the lock, or the zero value.
func (h *host) guard() procgroup.Process {
	file, err := h.files.openDeadline()
	if err != nil {
		return procgroup.Process{}
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return procgroup.Process{}
	}
	process, _ := procgroup.Identify(int(lock.Pid))
	return process
}

func alive(process procgroup.Process) bool {
	running, _ := process.Alive()
	return running
}

func (h *host) awaitEnd(what string, process procgroup.Process) {
	h.Helper()
	h.wait(what+" ends", func() bool { return !alive(process) })
}

func (h *host) kill(process procgroup.Process) {
	h.Helper()
	require.NoError(h, process.Signal(syscall.SIGKILL))
	h.awaitEnd("the killed process", process)
}

func (h *host) identify(cmd *exec.Cmd) procgroup.Process {
	process, err := procgroup.Identify(cmd.Process.Pid)
	require.NoError(h, err)
	go func() { _ = cmd.Wait() }()
	return process
}

// driver starts an idle process that leads a group.
func (h *host) driver(client *Client) procgroup.Process {
	cmd := exec.CommandContext(h.Context(), "sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(h, cmd.Start())
	driver := h.identify(cmd)
	require.NoError(h, client.AddDriver(driver))
	return driver
}

// awaitAgent returns the revived agent that follows another.
func (h *host) awaitAgent(after procgroup.Process) (agent procgroup.Process) {
	h.Helper()
	h.wait("an agent is revived", func() bool {
		text, _ := os.ReadFile(filepath.Join(h.config.Dirs.State, "agent"))
		number, revived, _ := strings.Cut(string(text), " ")
		pid, _ := strconv.Atoi(number)
		agent, _ = procgroup.Identify(pid)
		return revived == "1" && agent != after && alive(agent)
	})
	h.Cleanup(func() {
		(&Client{files: h.files}).killGuard()
		h.kill(agent)
	})
	return agent
}

// service is an address and a program.
type service struct {
	host    *host
	path    spec.Path
	address netip.Addr
	record  *port.Record
	program procgroup.Process
}

// run records a service and starts it.
func (h *host) run(client *Client, path spec.Path) *service {
	h.Helper()
	s := &service{host: h, path: path, address: netip.AddrFrom4([4]byte{192, 0, 2, byte(serial.Add(1))})}
	s.record = &port.Record{Armed: true, Token: 7, Cuts: []sdk.Cut{{Address: s.address}, {ProcessGroup: filepath.Join(h.groups, path.Flat())}}}
	require.NoError(h, client.Record(path, s.record))
	s.start()
	return s
}

func (s *service) start() {
	h := s.host
	h.Helper()
	marker := address.Marker{
		Owner: address.Owner{Service: string(s.path), Resource: "ip#1"}, Prefix: netip.PrefixFrom(s.address, 32),
		Link: h.link.Attrs().Name, LinkIndex: h.link.Attrs().Index,
	}
	// Only a cut can remove it within a test's time.
	require.NoError(h, address.Raise(h.Context(), h.config.Dirs.SharedRun, marker, boottime.Now().Add(time.Minute), false))
	cmd := exec.CommandContext(h.Context(), "sleep", "600")
	for attempt := 0; ; attempt++ { // without a lease, a cut may catch it as it starts
		err := procgroup.Open(s.record.Cuts[1].ProcessGroup).Start(cmd)
		if err == nil {
			break
		}
		require.Less(h, attempt, 100, err)
		cmd = exec.CommandContext(h.Context(), "sleep", "600")
	}
	s.program = h.identify(cmd)
}

// lifetime is that of the address, or 0 if it is gone.
func (s *service) lifetime() time.Duration {
	listed, err := netlink.AddrList(s.host.link, netlink.FAMILY_V4)
	if err != nil {
		return s.lifetime() // another test has changed its own addresses meanwhile
	}
	if i := slices.IndexFunc(listed, func(a netlink.Addr) bool { return a.IP.Equal(s.address.AsSlice()) }); i >= 0 {
		return time.Duration(max(listed[i].ValidLft, 1)) * time.Second
	}
	return 0
}

func (s *service) up() bool { return s.lifetime() > 0 && alive(s.program) }

func (s *service) awaitCut() {
	s.host.Helper()
	s.host.wait(string(s.path)+" is cut", func() bool { return s.lifetime() == 0 && !alive(s.program) })
}
