package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	diskSize           = "128M"
	ext4Shutdown       = 0x8004587d
	shutdownNoLogFlush = 2
)

// Disk is an ext4 disk that all nodes reach, each through a loop device of its
// own. As on a real shared disk, a second mount succeeds and corrupts it.
type Disk struct {
	// Path is the device, on every node. A label or UUID would also find the other nodes' devices.
	Path string
	// Image is the file behind the devices.
	Image string

	lab   *Lab
	mu    sync.Mutex
	loops map[*Node]*sandbox.Loop
}

// AddDisk makes a disk. It needs root.
func (l *Lab) AddDisk(name string) *Disk {
	l.t.Helper()
	if test, ok := l.t.(testing.TB); ok {
		sandbox.NeedRoot(test, "loop devices")
	}
	d := &Disk{Path: filepath.Join(Local, name+".dev"), Image: filepath.Join(l.Dir, name+".img"), lab: l, loops: map[*Node]*sandbox.Loop{}}
	mkfs := exec.CommandContext(l.t.Context(), "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", d.Image, diskSize)
	l.must(capture(mkfs, (*exec.Cmd).Start).Err())
	l.mu.Lock()
	l.disks = append(l.disks, d)
	l.mu.Unlock()
	for _, n := range l.Nodes() {
		d.attach(n)
	}
	return d
}

// AddBlankDisk is [Lab.AddDisk] without the file system.
func (l *Lab) AddBlankDisk(name string) *Disk {
	l.t.Helper()
	d := l.AddDisk(name)
	info, err := os.Stat(d.Image)
	l.must(err)
	l.must(os.Truncate(d.Image, 0))
	l.must(os.Truncate(d.Image, info.Size()))
	return d
}

func (l *Lab) allDisks() []*Disk {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.disks)
}

func (d *Disk) attach(n *Node) {
	d.lab.t.Helper()
	loop, err := sandbox.AttachLoop(d.Image)
	d.lab.must(err)
	d.mu.Lock()
	d.loops[n] = loop
	d.mu.Unlock()
	d.lab.must(os.Symlink(loop.Path(), n.LocalPath(filepath.Base(d.Path))))
}

// Device is the node's loop device.
func (d *Disk) Device(n *Node) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if loop := d.loops[n]; loop != nil {
		return loop.Path()
	}
	return ""
}

// MountedOn reports whether the kernel has the node's device mounted, even
// lazily unmounted or in a container. Looking disturbs nothing.
func (d *Disk) MountedOn(n *Node) bool {
	device := d.Device(n)
	return device != "" && unix.Access(filepath.Join("/sys/fs/ext4", filepath.Base(device)), unix.F_OK) == nil
}

// cutPower stops the file system, so that the unmount at the node's end saves nothing.
func (d *Disk) cutPower(n *Node, b *boot) error {
	if !d.MountedOn(n) {
		return nil
	}
	var device unix.Stat_t
	if err := unix.Stat(d.Device(n), &device); err != nil {
		return err
	}
	table, err := os.Open(b.path("/proc/1/mountinfo"))
	if err != nil {
		return err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.FSTypeFilter("ext4"))
	for _, m := range mounts {
		if unix.Mkdev(uint32(m.Major), uint32(m.Minor)) == device.Rdev {
			err = errors.Join(err, shutDownFileSystem(b.path(m.Mountpoint), device.Rdev))
		}
	}
	return err
}

func shutDownFileSystem(path string, device uint64) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	// The ioctl stops whichever file system holds the path, even the machine's own.
	var stat unix.Stat_t
	if err = unix.Fstat(int(dir.Fd()), &stat); err != nil || stat.Dev != device {
		return err
	}
	return unix.IoctlSetPointerInt(int(dir.Fd()), ext4Shutdown, shutdownNoLogFlush)
}

func (d *Disk) awaitRelease(n *Node) error {
	return settle(func() error {
		if d.MountedOn(n) {
			return fmt.Errorf("%s stays mounted though %s is off", d.Device(n), n)
		}
		return nil
	})
}

func (d *Disk) close() {
	for _, loop := range d.loops {
		_ = loop.Close()
	}
}
