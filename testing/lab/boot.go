package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/thread"
)

const (
	nodeNamespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID
	// kernelTimeout is how long the kernel gets to let go of something.
	kernelTimeout = 20 * time.Second
)

// boot is one life of a node, from power on to power off.
type boot struct {
	init      *exec.Cmd
	cgroups   []cgroup
	processes processTable

	mu    sync.Mutex
	links *netlink.Handle // nil once halted
}

func (n *Node) withLinks(f func(*netlink.Handle)) {
	if b := n.current.Load(); b != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.links != nil {
			f(b.links)
		}
	}
}

func (n *Node) boot() (_ *boot, err error) {
	b := &boot{init: exec.CommandContext(context.Background(), "/proc/self/exe", n.Name, n.dir)}
	b.init.Args[0] = initName
	b.init.Dir = "/"
	b.init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: nodeNamespaces, Setsid: true}
	complaints, err := b.init.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err = b.init.Start(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = n.halt(b)
		}
	}()
	if complaint, _ := io.ReadAll(complaints); len(complaint) > 0 {
		return nil, errors.New(string(complaint))
	}
	if err = b.processes.open(b.path("/proc")); err != nil {
		return nil, err
	}
	if b.cgroups, err = makeCgroups(filepath.Base(n.lab.Dir) + "-" + n.label); err != nil {
		return nil, err
	}
	namespace, err := netns.GetFromPid(b.init.Process.Pid)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	if b.links, err = netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE); err != nil {
		return nil, err
	}
	if err = n.lab.network.plug(serviceNet, n.host, namespace, b.links); err == nil && n.BMC != nil {
		err = n.lab.network.plug(managementNet, n.host, namespace, b.links)
	}
	if err == nil {
		err = n.lab.network.updateDetour(n.host)
	}
	return b, err
}

func (n *Node) halt(b *boot) error {
	_ = b.init.Process.Kill()
	for _, group := range b.cgroups {
		thawCgroup(group.dir)
	}
	_ = b.init.Wait() // returns once every process of the node is gone
	b.processes.close()
	n.lab.network.unplug(n.host)
	b.mu.Lock()
	if b.links != nil {
		b.links.Close()
		b.links = nil
	}
	b.mu.Unlock()
	var errs []error
	for _, group := range b.cgroups {
		errs = append(errs, removeCgroup(group.dir))
	}
	return errors.Join(errs...)
}

func (b *boot) path(path string) string {
	return filepath.Join(fmt.Sprintf("/proc/%d/root", b.init.Process.Pid), path)
}

// enter moves the calling thread, which must be a spare one, into some of the node's namespaces.
func (b *boot) enter(namespaces int) error {
	var err error
	gone := b.init.Process.WithHandle(func(pidfd uintptr) { err = unix.Setns(int(pidfd), namespaces) })
	return errors.Join(gone, err)
}

// start starts a command in the node's namespaces and cgroups.
func (b *boot) start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	}
	return thread.OnSpare(func() error {
		for _, group := range b.cgroups {
			if !group.unified {
				// Version 1 can hold a single thread, whose children then start there.
				if err := os.WriteFile(filepath.Join(group.dir, "tasks"), []byte("0"), 0); err != nil {
					return err
				}
				continue
			}
			dir, err := os.Open(group.dir)
			if err != nil {
				return err
			}
			defer dir.Close()
			cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
		}
		if err := errors.Join(
			unix.Unshare(unix.CLONE_FS),
			b.enter(nodeNamespaces),
			unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_BOOT, 0, 0, 0),
			unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_TIME, 0, 0, 0),
			dropInheritableCapabilities(),
		); err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		return settle(func() error { return executed(cmd.Process.Pid) })
	})
}

// executed fails while a process has no command line yet, by which [Node.Processes] would find it.
// The kernel lets its parent go on before that is in place.
func executed(pid int) error {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err == nil && len(line) == 0 { // one that has ended has neither
		return fmt.Errorf("process %d has yet to execute its program", pid)
	}
	return nil
}

// dropInheritableCapabilities closes the way by which root's programs get past the bounding set.
func dropInheritableCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return unix.Capset(&header, &sets[0])
}

// settle repeats a step that fails until the kernel has caught up.
func settle(step func() error) error {
	for deadline := time.Now().Add(kernelTimeout); ; time.Sleep(time.Millisecond) {
		if err := step(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
