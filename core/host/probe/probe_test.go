package probe

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	// ample is the timeout of runs that end by themselves, and brief that of those which hang.
	ample = time.Minute
	brief = 200 * time.Millisecond
)

func TestMain(m *testing.M) {
	Child()
	sandbox.Main(m)
}

func newRunner(t *testing.T) *Runner {
	r := NewRunner("n1", t.TempDir(), t.TempDir())
	t.Cleanup(r.Close)
	return r
}

func try(t *testing.T, kind spec.ProbeType, timeout time.Duration, targets ...string) error {
	return newRunner(t).Run(t.Context(), spec.Probe{Name: "p", Type: kind, Timeout: timeout, Targets: targets, VerifyTLS: true})
}

func shell(script string, timeout time.Duration) spec.Probe {
	return spec.Probe{Name: "p", Type: spec.ProbeExec, Timeout: timeout, Command: []string{"sh", "-c", script}}
}

func TestExecPassesWithStatusZeroAndElseGivesTheLastLine(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "secret")
	r := newRunner(t)
	assert.NoError(t, r.Run(t.Context(), shell(`test "$HOLDFAST_NODE$CONSUL_HTTP_TOKEN" = n1`, ample)))
	assert.EqualError(t, r.Run(t.Context(), shell("echo first; echo no route >&2; exit 3", ample)), "sh exited with status 3: no route")
	assert.EqualError(t, r.Run(t.Context(), shell("echo redis://:hunter2@db; exit 1", ample)), "sh exited with status 1: redis://:***@db")
	missing := spec.Probe{Name: "p", Type: spec.ProbeExec, Timeout: ample, Command: []string{"/no/such"}}
	assert.ErrorContains(t, r.Run(t.Context(), missing), "/no/such")
}

func TestExecThatHangsFailsAndItsProcessesAreEnded(t *testing.T) {
	r, file := newRunner(t), filepath.Join(t.TempDir(), "pid")
	var text []byte
	for timeout := brief; len(text) == 0; timeout *= 2 { // a busy machine may not get as far as the file
		err := r.Run(t.Context(), shell("trap '' TERM; sleep 1000 & echo $! >"+file+"; wait", timeout))
		require.EqualError(t, err, "timed out after "+timeout.String())
		text, _ = os.ReadFile(file)
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	assert.Eventually(t, func() bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) }, ample, time.Millisecond)
}

func TestAttributePassesWhileItIsTrueOrAboveZero(t *testing.T) {
	r := newRunner(t)
	check := func(value string) error {
		require.NoError(t, sdk.Places{SharedRunDir: r.sharedRunDir}.SetAttribute("pingd", value))
		return r.Run(t.Context(), spec.Probe{Type: spec.ProbeAttribute, Targets: []string{"pingd"}})
	}
	assert.NoError(t, check("1000"))
	assert.NoError(t, check("true"))
	assert.EqualError(t, check("0"), `the attribute pingd is "0"`)
	assert.EqualError(t, check(""), "the attribute pingd is not set")
	assert.Error(t, sdk.Places{SharedRunDir: r.sharedRunDir}.SetAttribute("../pingd", "1"))
}

// cable returns the two ends of a new link, both up.
func cable(t *testing.T, name string) (near, far netlink.Link) {
	near = &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: name}, PeerName: name + "far"}
	require.NoError(t, netlink.LinkAdd(near))
	t.Cleanup(func() { assert.NoError(t, netlink.LinkDel(near)) })
	far, err := netlink.LinkByName(name + "far")
	require.NoError(t, err)
	require.NoError(t, errors.Join(netlink.LinkSetUp(near), netlink.LinkSetUp(far)))
	return near, far
}

func TestLinkFollowsTheCarrier(t *testing.T) {
	near, far := cable(t, "up0")
	assert.NoError(t, try(t, spec.ProbeLink, ample, "up0"))
	require.NoError(t, netlink.LinkSetDown(far))
	assert.EqualError(t, try(t, spec.ProbeLink, ample, "up0"), "up0: no carrier")
	assert.NoError(t, try(t, spec.ProbeLink, ample, "up0", "lo"))
	require.NoError(t, netlink.LinkSetDown(near))
	assert.EqualError(t, try(t, spec.ProbeLink, ample, "up0", "up9"), "up0: the interface is set down; up9: there is no such interface")
}

func TestPingPassesIfOneHostAnswers(t *testing.T) {
	near, _ := cable(t, "ping0")
	address, err := netlink.ParseAddr("192.0.2.1/24")
	require.NoError(t, err)
	require.NoError(t, netlink.AddrAdd(near, address))
	assert.NoError(t, try(t, spec.ProbePing, ample, "::1"))
	assert.NoError(t, try(t, spec.ProbePing, ample, "192.0.2.2", "192.0.2.1"))
	assert.EqualError(t, try(t, spec.ProbePing, brief, "192.0.2.2"), "192.0.2.2: no answer within 200ms")
	assert.EqualError(t, try(t, spec.ProbePing, ample, "198.51.100.1"), "198.51.100.1: network is unreachable")

	// The kernel still shows each request to the probe's own socket.
	const ignore = "/proc/sys/net/ipv4/icmp_echo_ignore_all"
	require.NoError(t, os.WriteFile(ignore, []byte("1"), 0o644))
	defer func() { assert.NoError(t, os.WriteFile(ignore, []byte("0"), 0o644)) }()
	assert.Error(t, try(t, spec.ProbePing, brief, "192.0.2.1"))
}

func TestTCPNeedsAListener(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	assert.NoError(t, try(t, spec.ProbeTCP, ample, address))
	require.NoError(t, listener.Close())
	assert.EqualError(t, try(t, spec.ProbeTCP, ample, address), address+": connection refused")
}

func TestHTTPGoesByTheStatus(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/sick", http.StatusFound)
		case "/sick":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/hang":
			<-r.Context().Done()
		}
	})
	server, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	defer server.Close() // it waits for the probe to let go of the request that hangs
	defer secure.Close()
	assert.NoError(t, try(t, spec.ProbeHTTP, ample, server.URL))
	assert.NoError(t, try(t, spec.ProbeHTTP, ample, server.URL+"/moved"))
	assert.EqualError(t, try(t, spec.ProbeHTTP, ample, server.URL+"/sick?key=secret"), server.URL+"/sick: the status is 503")
	assert.EqualError(t, try(t, spec.ProbeHTTP, brief, server.URL+"/hang"), server.URL+"/hang: no answer within 200ms")
	assert.ErrorContains(t, try(t, spec.ProbeHTTP, ample, secure.URL), "certificate")
	assert.NoError(t, newRunner(t).Run(t.Context(), spec.Probe{Type: spec.ProbeHTTP, Timeout: ample, Targets: []string{secure.URL}}))
}

// serveDNS knows v4.test and v6.test, and is silent about slow.test.
func serveDNS(conn net.PacketConn) {
	for buffer := make([]byte, maxPacket); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(buffer[:n]) != nil {
			continue
		}
		q := m.Questions[0]
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
		switch name := q.Name.String(); {
		case name == "slow.test.":
			continue
		case name == "v4.test." && q.Type == dnsmessage.TypeA:
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{192, 0, 2, 1}}}}
		case name == "v6.test." && q.Type == dnsmessage.TypeAAAA:
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AAAAResource{AAAA: [16]byte{0xfd, 15: 1}}}}
		case name != "v4.test." && name != "v6.test.":
			m.RCode = dnsmessage.RCodeNameError
		}
		m.Response, m.RecursionAvailable = true, true
		packet, _ := m.Pack()
		_, _ = conn.WriteTo(packet, from)
	}
}

func TestDNSAsksTheServerOrTheNodesResolver(t *testing.T) {
	const server = "127.0.0.1:53" // the sandbox's own
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", server)
	require.NoError(t, err)
	go serveDNS(conn)
	ask := func(name string, timeout time.Duration) error {
		return newRunner(t).Run(t.Context(), spec.Probe{Type: spec.ProbeDNS, Timeout: timeout, Targets: []string{name}, Server: server})
	}
	assert.NoError(t, ask("v4.test", ample))
	assert.NoError(t, ask("v6.test", ample))
	assert.EqualError(t, ask("localhost", ample), "localhost at 127.0.0.1:53: there is no such name")
	assert.EqualError(t, ask("slow.test", brief), "slow.test at 127.0.0.1:53: no answer within 200ms")

	conf := filepath.Join(t.TempDir(), "resolv.conf")
	require.NoError(t, os.WriteFile(conf, []byte("nameserver 127.0.0.1\n"), 0o644))
	if err := unix.Mount(conf, "/etc/resolv.conf", "", unix.MS_BIND, ""); !errors.Is(err, unix.ENOENT) { // without it, that is the default
		require.NoError(t, err)
		defer func() { assert.NoError(t, unix.Unmount("/etc/resolv.conf", 0)) }()
	}
	assert.NoError(t, try(t, spec.ProbeDNS, ample, "v4.test."))
	assert.EqualError(t, try(t, spec.ProbeDNS, ample, "none.test."), "none.test.: the name is not resolved: no such host")

	require.NoError(t, conn.Close())
	assert.EqualError(t, ask("v4.test", ample), "v4.test at 127.0.0.1:53: connection refused")
}

func mount(t *testing.T, kind, options string) string {
	dir := t.TempDir()
	require.NoError(t, unix.Mount("test", dir, kind, 0, options))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestDiskNeedsFreeSpaceAndAWrite(t *testing.T) {
	r, dir := newRunner(t), mount(t, "tmpfs", "size=4m")
	check := func(p spec.Probe) error {
		p.Name, p.Type, p.Timeout, p.Path = "p", spec.ProbeDisk, ample, dir
		return r.Run(t.Context(), p)
	}
	assert.NoError(t, check(spec.Probe{Writable: true, MinFreePercent: 90}))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)

	require.NoError(t, os.WriteFile(dir+"/a", make([]byte, 3<<20), 0o600))
	assert.EqualError(t, check(spec.Probe{MinFreePercent: 50}), dir+" has 1.0 MiB free, and min_free asks for 2.0 MiB")
	assert.Error(t, check(spec.Probe{MinFree: 2 << 20}))
	require.NoError(t, os.WriteFile(dir+"/b", make([]byte, 1<<20), 0o600))
	assert.EqualError(t, check(spec.Probe{Writable: true}), dir+" takes no writes: no space left on device")

	require.NoError(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	assert.EqualError(t, check(spec.Probe{Writable: true}), dir+" takes no writes: read-only file system")
	assert.NoError(t, check(spec.Probe{}))
}

func TestDiskOnADeadMountFailsAndLeavesNoProcesses(t *testing.T) {
	// A FUSE mount whose server never reads keeps every caller waiting, as an NFS mount does without its server.
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		sandbox.Lack(t, "/dev/fuse")
	}
	r, dir := newRunner(t), mount(t, "fuse", "rootmode=40000,user_id=0,group_id=0,fd="+strconv.Itoa(int(device.Fd())))
	defer device.Close()
	for range 3 {
		err := r.Run(t.Context(), spec.Probe{Name: "p", Type: spec.ProbeDisk, Timeout: brief, Path: dir, Writable: true})
		assert.EqualError(t, err, dir+" does not answer: timed out after 200ms")
	}
	assert.Eventually(t, func() bool {
		pids, err := procgroup.Open(r.group).Pids()
		return err == nil && len(pids) == 0
	}, ample, time.Millisecond)
}

func TestExecRunsAsItsUser(t *testing.T) {
	sandbox.NeedRoot(t, "another user")
	p := shell(`test "$(id -un):$(id -gn)" = nobody:daemon`, ample)
	p.User, p.Group = "nobody", "daemon"
	assert.NoError(t, newRunner(t).Run(t.Context(), p))
	p.User = "no-such-user"
	assert.ErrorContains(t, newRunner(t).Run(t.Context(), p), "no-such-user")
}

func TestExecIsGivenTheFileOfASecret(t *testing.T) {
	r := newRunner(t)
	file := filepath.Join(valuefile.Dir(r.sharedRunDir), "secrets/db/check")
	require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(t, os.WriteFile(file, []byte("exit 7"), 0o600))
	p := spec.Probe{Name: "p", Type: spec.ProbeExec, Timeout: ample, Command: []string{"sh", valuefile.Root + "/secrets/db/check"}}
	assert.EqualError(t, r.Run(t.Context(), p), "sh exited with status 7")
}
