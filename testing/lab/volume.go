package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const volumeSize = "1G"

// volume is one of a node's own file systems, with [Config.LoseUnsynced]. It stays mounted for the test while the node is off.
type volume struct {
	dir  string
	loop *sandbox.Loop
}

// addVolumes keeps the directories on separate file systems, so that a sync of one saves nothing of another.
func (n *Node) addVolumes() {
	l := n.lab
	l.t.Helper()
	if test, ok := l.t.(testing.TB); ok {
		sandbox.NeedRoot(test, "loop devices")
	}
	for _, dir := range []string{n.StateDir, n.LocalPath(""), n.consulData()} {
		image := dir + ".img"
		mkfs := exec.CommandContext(l.t.Context(), "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", image, volumeSize)
		l.must(capture(mkfs, (*exec.Cmd).Start).Err())
		loop, err := sandbox.AttachLoop(image)
		l.must(err)
		v := volume{dir: dir, loop: loop}
		n.volumes = append(n.volumes, v)
		l.must(v.mount())
		l.must(os.Remove(filepath.Join(dir, "lost+found")))
	}
}

// mount turns off ext4's habit of saving a file that is renamed without a sync, which other file systems lack.
func (v volume) mount() error {
	if err := os.MkdirAll(v.dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(v.loop.Path(), v.dir, "ext4", 0, "noauto_da_alloc"); err != nil {
		return fmt.Errorf("mounting %s: %w", v.dir, err)
	}
	return nil
}

// loseUnsynced leaves the file system as the next boot would find it.
func (v volume) loseUnsynced() error {
	var device unix.Stat_t
	if err := unix.Stat(v.loop.Path(), &device); err != nil {
		return err
	}
	// Each node that has booted since has a copy of the mount, which goes with the directory.
	if err := errors.Join(shutDownFileSystem(v.dir, device.Rdev), unix.Unmount(v.dir, unix.MNT_DETACH), os.Remove(v.dir)); err != nil {
		return err
	}
	// The device cannot be opened exclusively until the old file system is gone.
	err := settle(func() error {
		device, err := os.OpenFile(v.loop.Path(), os.O_EXCL, 0)
		if err != nil {
			return err
		}
		return device.Close()
	})
	if err != nil {
		return err
	}
	return v.mount()
}
