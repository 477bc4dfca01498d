package guest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	// Persistent is an ext4 file system of 64 MiB. What was synced to it lasts through resets.
	Persistent = "/persistent"
	// WaitLimit is how long a guest gets to meet a condition.
	WaitLimit = 4 * time.Minute

	pollInterval     = 25 * time.Millisecond
	firstHost, hosts = 200, 50
	logTailLines     = 40
)

// Cause is why a guest was reset.
type Cause string

// The causes of a reset.
const (
	Watchdog Cause = "watchdog"
	Reboot   Cause = "reboot"
	Crash    Cause = "crash"
)

// WatchdogModel is the hardware behind /dev/watchdog.
type WatchdogModel int

// The models.
const (
	I6300ESB WatchdogModel = iota
	// TCO is part of Intel's chipsets, and makes the guest a q35 machine. It needs `modprobe -a lpc_ich iTCO_wdt`.
	TCO
	// IPMI is a management controller's. It needs `modprobe -a ipmi_si ipmi_watchdog`.
	IPMI
)

// Config describes a guest. The zero value has no network and no extra disk.
type Config struct {
	// Name is the host name, by default "guest".
	Name string
	// Lab puts the guest's eth0 on that lab's network, and makes the lab's directory [Guest.Dir].
	Lab *lab.Lab
	// Disks are images, such as those of [NewDisk], that become /dev/vdb, /dev/vdc...
	// Several guests may have the same one.
	Disks []string
	// MemoryMiB is 768 by default.
	MemoryMiB int
	// Env is added to the environment of every command.
	Env      []string
	Watchdog WatchdogModel
	// Patience replaces [WaitLimit].
	Patience time.Duration
	// ARM64 makes it such a machine. Of the host's files it then has only [Guest.Dir], and its sh is busybox's.
	ARM64 bool
}

// Guest is a virtual machine. It is turned off when its test ends.
type Guest struct {
	Name string
	// IP and IP6 are the addresses of eth0, with [Config.Lab].
	IP, IP6 string
	// Dir is a directory that the test and the guest share, at the same path.
	Dir string

	t      testing.TB
	config Config
	kernel string // the directory with kernel, RAM disk and modules
	home   string // the guest's own part of Dir
	id     uuid.UUID
	host   int
	tap    *os.File
	jobs   atomic.Int64

	mu      sync.Mutex
	current *boot // nil while off
	resets  []Cause
}

var guestCount atomic.Int32

// Boot starts a guest and returns once it takes commands.
func Boot(t testing.TB, config Config) *Guest {
	t.Helper()
	g := New(t, config)
	g.PowerOn()
	g.WaitReady()
	return g
}

// New makes a guest that is off, so that several can boot at once.
func New(t testing.TB, config Config) *Guest {
	t.Helper()
	g := &Guest{Name: cmp.Or(config.Name, "guest"), t: t, config: config, kernel: needKernel(t, config), id: uuid.New()}
	number := int(guestCount.Add(1))
	if config.Lab != nil {
		if unix.Access("/dev/net/tun", unix.R_OK|unix.W_OK) != nil {
			sandbox.Lack(t, "access to /dev/net/tun")
		}
		g.host = firstHost + number%hosts
		g.IP, g.IP6 = lab.HostAddresses(g.host)
		g.Dir, g.tap = config.Lab.Dir, config.Lab.Tap()
		t.Cleanup(func() { _ = g.tap.Close() })
	} else {
		g.Dir = t.TempDir()
	}
	g.home = filepath.Join(g.Dir, fmt.Sprint("guest", number))
	require.NoError(t, os.Mkdir(g.home, 0o755))
	mkfs := sandbox.NeedProgram(t, "mkfs.ext4")
	output, err := exec.CommandContext(t.Context(), mkfs, "-q", "-E", "lazy_itable_init=0", g.persistentImage(), "64M").CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Cleanup(func() {
		g.PowerOff()
		if t.Failed() {
			g.printLogs()
		}
	})
	return g
}

func needKernel(t testing.TB, config Config) string {
	t.Helper()
	sandbox.NeedProgram(t, config.machine().qemu)
	checkout, err := lab.Checkout()
	require.NoError(t, err)
	dir := filepath.Join(checkout, config.machine().kernel)
	if _, err = os.Stat(filepath.Join(dir, "initrd")); err != nil {
		sandbox.Lack(t, "a guest kernel, which scripts/fetch-guest-kernel.sh unpacks")
	}
	// The guest looks for its modules before it has the host's root for its own.
	dir, err = filepath.EvalSymlinks(dir)
	require.NoError(t, err)
	return dir
}

// NewDisk returns the path of a blank image for [Config.Disks].
func NewDisk(t testing.TB, mebibytes int64) string {
	t.Helper()
	image := filepath.Join(t.TempDir(), "disk.img")
	require.NoError(t, os.WriteFile(image, nil, 0o600))
	require.NoError(t, os.Truncate(image, mebibytes<<20))
	return image
}

func (g *Guest) String() string { return g.Name }

func (g *Guest) persistentImage() string { return filepath.Join(g.home, "persistent.img") }

func (g *Guest) running() *boot {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.current
}

// IsOn reports whether the guest has power, which a reset does not take away.
func (g *Guest) IsOn() bool { return g.running() != nil }

// PowerOn starts the boot, without waiting for it.
func (g *Guest) PowerOn() {
	g.t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current == nil {
		require.NoError(g.t, g.launch())
	}
}

// PowerOff cuts the power: what was not synced to a disk is lost.
func (g *Guest) PowerOff() {
	g.mu.Lock()
	b := g.current
	g.current = nil
	g.mu.Unlock()
	if b != nil {
		_ = b.qemu.Process.Kill()
		<-b.ended
	}
}

// Freeze stops the whole machine, as a hypervisor may. Its clock is right again after [Guest.Thaw].
func (g *Guest) Freeze() { require.NoError(g.t, g.running().qemu.Process.Signal(unix.SIGSTOP)) }

// Thaw lets it go on.
func (g *Guest) Thaw() { require.NoError(g.t, g.running().qemu.Process.Signal(unix.SIGCONT)) }

// WaitReady waits until the guest takes commands.
func (g *Guest) WaitReady() {
	g.t.Helper()
	g.Wait(g.Name+" to boot", func() bool {
		b := g.running()
		require.NotNil(g.t, b, "%s is off", g)
		return b.ready.Load()
	})
}

// Resets lists the resets so far. A loss of power is none.
func (g *Guest) Resets() []Cause {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.resets)
}

// WaitResets waits until there have been so many resets in all, and the guest is back.
func (g *Guest) WaitResets(count int) []Cause {
	g.t.Helper()
	g.Wait(fmt.Sprintf("reset %d of %s", count, g), func() bool { return len(g.Resets()) >= count })
	g.WaitReady()
	return g.Resets()
}

// Wait returns once the condition holds, and fails the test after [WaitLimit].
func (g *Guest) Wait(what string, condition func() bool) {
	g.t.Helper()
	for deadline := time.Now().Add(cmp.Or(g.config.Patience, WaitLimit)); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			g.t.Fatalf("waiting for %s: it did not happen", what)
		}
	}
}

// Console is what QEMU and the kernel have printed, over all boots.
func (g *Guest) Console() string { return g.LogOf("console") }

// LogOf is all that a program has printed that [Guest.Start] started, over all boots.
func (g *Guest) LogOf(program string) string {
	text, _ := os.ReadFile(g.logPath(program))
	return string(text)
}

// WaitLog waits until [Guest.LogOf] a program has the text.
func (g *Guest) WaitLog(program, text string) {
	g.t.Helper()
	g.Wait(fmt.Sprintf("%s on %s to log %q", program, g, text), func() bool { return strings.Contains(g.LogOf(program), text) })
}

func (g *Guest) logPath(program string) string {
	return filepath.Join(g.home, filepath.Base(program)+".log")
}

func (g *Guest) printLogs() {
	paths, _ := filepath.Glob(g.logPath("*"))
	for _, path := range paths {
		program := strings.TrimSuffix(filepath.Base(path), ".log")
		lines := slices.Collect(strings.Lines(g.LogOf(program)))
		g.t.Logf("--- %s on %s ---\n%s", program, g, strings.Join(lines[max(0, len(lines)-logTailLines):], ""))
	}
}
