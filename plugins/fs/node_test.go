package fs

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The test program also plays the driver's binary, and a second process of the agent's.
func TestMain(m *testing.M) {
	switch {
	case os.Getenv("HOLDFAST_DRIVER") != "":
		Serve()
	case len(os.Args) == 2 && os.Args[1] == "idle":
		fmt.Println("ready")
		_, _ = io.Copy(io.Discard, os.Stdin)
	default:
		sandbox.Main(m)
	}
}

const (
	timeout = 30 * time.Second
	tick    = 10 * time.Millisecond
)

// node gives a test a tmpfs of its own, and takes away whatever is mounted in it.
type node struct {
	*testing.T
	root string
}

func newNode(t *testing.T) node {
	n := node{t, t.TempDir()}
	require.NoError(t, unix.Mount("node", n.root, "tmpfs", 0, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(n.root, unix.MNT_DETACH)) })
	return n
}

func (n node) path(name string) string { return filepath.Join(n.root, name) }

func (n node) mkdir(name string) string {
	require.NoError(n, os.MkdirAll(n.path(name), 0o755))
	return n.path(name)
}

func (n node) write(name string) { require.NoError(n, os.WriteFile(n.path(name), []byte(name), 0o644)) }

func (n node) run(argv ...string) string {
	n.Helper()
	output, err := run(n.Context(), nil, argv...)
	require.NoError(n, err)
	return output
}

// resource fills in the defaults, as the agent does.
func resource(typeName string, pairs ...string) sdk.Resource {
	r := sdk.Resource{Service: "web", ID: "fs#1", Type: typeName, Keywords: map[string]string{}}
	for _, t := range (driver{}).Describe().Types {
		for _, k := range t.Keywords {
			if t.Name == typeName {
				r.Keywords[k.Name] = k.Default
			}
		}
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		r.Keywords[name] = value
	}
	return r
}

// resource is mounted at "mnt" unless the pairs say otherwise.
func (n node) resource(typeName string, pairs ...string) sdk.Resource {
	if typeName != typeDirectory && typeName != typeFlag {
		pairs = append([]string{"mnt=" + n.path("mnt")}, pairs...)
	}
	r := resource(typeName, pairs...)
	r.Places = sdk.Places{SharedRunDir: n.path("shared"), RunDir: n.path("run"), StateDir: n.path("state")}
	return r
}

func grant(adopt bool) sdk.Grant {
	return sdk.Grant{LeaseDeadline: boottime.Now().Add(time.Hour), Adopt: adopt}
}

func (n node) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(n.Context(), d)
	n.Cleanup(cancel)
	return ctx
}

func (n node) tryStart(r sdk.Resource) error {
	return driver{}.Start(n.within(timeout), r, grant(false))
}

func (n node) tryStop(r sdk.Resource) error { return driver{}.Stop(n.within(timeout), r) }

// failedStop cuts short the wait that a stop allows before it gives up, but leaves a busy machine time to find the users.
func (n node) failedStop(r sdk.Resource) error {
	return mountOf(r).release(n.within(2 * time.Second))
}

func (n node) start(r sdk.Resource) sdk.Resource {
	n.Helper()
	require.NoError(n, n.tryStart(r))
	require.Equal(n, sdk.Status{State: sdk.Up}, n.status(r))
	return r
}

func (n node) adopt(r sdk.Resource) sdk.Resource {
	n.Helper()
	require.NoError(n, driver{}.Start(n.within(timeout), r, grant(true)))
	return r
}

func (n node) stop(r sdk.Resource) {
	n.Helper()
	require.NoError(n, n.tryStop(r))
}

func (n node) status(r sdk.Resource) sdk.Status {
	n.Helper()
	status, err := driver{}.Status(n.within(timeout), r)
	require.NoError(n, err)
	return status
}

// mounted does without the driver's own reading of the table.
func (n node) mounted(name string) bool {
	text, err := os.ReadFile("/proc/self/mounts")
	require.NoError(n, err)
	return strings.Contains(string(text), " "+strings.ReplaceAll(n.path(name), " ", `\040`)+" ")
}

func (n node) blankDisk() string { return n.attach(n.image()) }

func (n node) image() string {
	sandbox.NeedRoot(n, "loop devices")
	image, err := os.CreateTemp(n.root, "disk")
	require.NoError(n, err)
	defer image.Close()
	require.NoError(n, image.Truncate(300<<20)) // the least that XFS takes
	return image.Name()
}

func (n node) attach(image string) string {
	loop, err := sandbox.AttachLoop(image)
	require.NoError(n, err)
	n.Cleanup(func() { _ = loop.Close() })
	return loop.Path()
}

func (n node) disk(typeName string, options ...string) string {
	device := n.blankDisk()
	n.run(append(append([]string{sandbox.NeedProgram(n, "mkfs."+typeName), "-q"}, options...), device)...)
	return device
}

// showOnly gives the sandbox a /dev in which a search finds no disks but these.
func (n node) showOnly(devices ...string) {
	dev := n.mkdir("dev")
	for _, device := range append(devices, "/dev/null") {
		var stat unix.Stat_t
		require.NoError(n, unix.Stat(device, &stat))
		require.NoError(n, unix.Mknod(filepath.Join(dev, filepath.Base(device)), stat.Mode, int(stat.Rdev)))
	}
	require.NoError(n, unix.Mount(dev, "/dev", "", unix.MS_BIND, ""))
	n.Cleanup(func() { assert.NoError(n, unix.Unmount("/dev", unix.MNT_DETACH)) })
}

// bystander is a process that waits for its input to close.
type bystander struct {
	*exec.Cmd
	ended chan struct{}
	input io.Closer
}

// spawn returns when the program has printed a line.
func (n node) spawn(dir string, argv ...string) bystander {
	b := bystander{Cmd: exec.CommandContext(n.Context(), argv[0], argv[1:]...), ended: make(chan struct{})}
	b.Dir = dir
	var err error
	b.input, err = b.StdinPipe()
	require.NoError(n, err)
	output, err := b.StdoutPipe()
	require.NoError(n, err)
	require.NoError(n, b.Start())
	require.NoError(n, output.(*os.File).SetReadDeadline(time.Now().Add(timeout)))
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(n, err)
	go func() {
		_ = b.Wait()
		close(b.ended)
	}()
	n.Cleanup(func() { <-b.ended })
	return b
}

const thenWait = "; echo ready; read line"

func (n node) shell(dir, script string) bystander { return n.spawn(dir, "sh", "-c", script+thenWait) }

// fate lets the process go, and says what ended it: "let go" unless a signal came first.
func (b bystander) fate() string {
	_ = b.input.Close()
	<-b.ended
	if b.ProcessState.Exited() {
		return "let go"
	}
	return b.ProcessState.String()
}

// deadServer mounts a FUSE file system whose server never answers, so that every
// call on it blocks. Closing the file ends the waits.
func (n node) deadServer(name, source, typeName string) *os.File {
	sandbox.NeedRoot(n, "/dev/fuse")
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	require.NoError(n, err)
	server := os.NewFile(uintptr(fd), "fuse")
	n.Cleanup(func() { _ = server.Close() })
	require.NoError(n, unix.Mount(source, n.mkdir(name), typeName, 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd)))
	return server
}
