package prelude

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Target is a process in a container.
type Target struct {
	Pid int
	// Started is in clock ticks since the boot, and tells it from a later holder of the pid.
	Started uint64
}

// open returns the process's directory in /proc, which no later process takes over.
func (t *Target) open() (*os.Root, error) {
	dir, err := os.OpenRoot("/proc/" + strconv.Itoa(t.Pid))
	if err != nil {
		return nil, err
	}
	const started = 19
	stat, _ := dir.ReadFile("stat")
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= started || fields[started] != strconv.FormatUint(t.Started, 10) {
		return nil, errors.Join(errors.New("the container has ended"), dir.Close())
	}
	return dir, nil
}

// namespace opens one of a process's, by a link that an [os.Root] would not follow.
func namespace(process *os.Root, kind string) (*os.File, error) {
	dir, err := process.Open("ns")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Openat(int(dir.Fd()), kind, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening its %s namespace: %w", kind, err)
	}
	return os.NewFile(uintptr(fd), kind), nil
}

// join moves the calling thread.
func join(process *os.Root, kinds ...string) error {
	for _, kind := range kinds {
		file, err := namespace(process, kind)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Setns(int(file.Fd()), 0), file.Close()); err != nil {
			return fmt.Errorf("joining its %s namespace: %w", kind, err)
		}
	}
	return nil
}

// visit calls f with the thread in one of the target's namespaces.
func (t *Target) visit(kind string, f func() error) error {
	process, err := t.open()
	if err != nil {
		return err
	}
	defer process.Close()
	runtime.LockOSThread()
	own, err := os.Open("/proc/thread-self/ns/" + kind)
	if err == nil {
		defer own.Close()
		err = join(process, kind)
	}
	if err == nil {
		err = f()
		if failure := unix.Setns(int(own.Fd()), 0); failure != nil {
			return failure // the thread stays locked, and ends with the goroutine
		}
	}
	runtime.UnlockOSThread()
	return err
}

// InNetwork calls f, whose own goroutine makes its sockets in the target's network.
func (t *Target) InNetwork(f func() error) error { return t.visit("net", f) }

// sealedSelf is a copy of this program that nobody can change. A script in a
// container can name /proc/self/exe as its interpreter, and so get hold of the file.
var sealedSelf = sync.OnceValues(func() (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	sealed := os.NewFile(uintptr(fd), name)
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer self.Close()
	if _, err := io.Copy(sealed, self); err != nil {
		return nil, err
	}
	_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_WRITE|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	return sealed, err
})

// startChild has the child born in the target's pid namespace, which no process can join later.
func (t *Target) startChild(cmd *exec.Cmd, start func() error) error {
	sealed, err := sealedSelf()
	if err != nil {
		return fmt.Errorf("copying this program: %w", err)
	}
	cmd.Path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), sealed.Fd())
	cmd.SysProcAttr.Pdeathsig = 0 // os/exec would take a parent that the child cannot see for dead
	return t.visit("pid", start)
}

// enter moves the child's thread, which is about to execute the command.
func (t *Target) enter() error {
	process, err := t.open()
	if err != nil {
		return err
	}
	defer process.Close()
	if err := sameUsers(process); err != nil {
		return err
	}
	if err := confine(process); err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return join(process, "ipc", "uts", "net", "mnt")
}

func sameUsers(process *os.Root) error {
	theirs, err := process.Readlink("ns/user")
	if own, _ := os.Readlink("/proc/self/ns/user"); err == nil && own != theirs {
		return errors.New("it has a user namespace of its own, which encap cannot enter")
	}
	return err
}

// confine leaves the command no more privilege, from its exec on, than the process may have.
func confine(process *os.Root) error {
	status, err := process.ReadFile("status")
	if err != nil {
		return err
	}
	field := func(name string) string {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":\t")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
	allowed, err := strconv.ParseUint(field("CapBnd"), 16, 64)
	if err != nil {
		return fmt.Errorf("reading its capabilities: %w", err)
	}
	if allowed&(1<<unix.CAP_SYS_ADMIN) == 0 {
		allowed &^= 1 << unix.CAP_MKNOD // the command is outside the cgroup that bars the node's devices
	}
	for capability := range uintptr(64) {
		if allowed&(1<<capability) == 0 {
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
				return fmt.Errorf("dropping a capability: %w", err)
			}
		}
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	if field("NoNewPrivs") == "1" {
		return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	return nil
}
