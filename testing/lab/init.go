package lab

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// initName is the name under which a program that has the lab in it becomes a node's pid 1.
const initName = "lab-init"

func init() {
	if os.Args[0] != initName || os.Getpid() != 1 {
		return
	}
	// With SIGCHLD ignored, the kernel reaps orphans.
	signal.Ignore(unix.SIGCHLD, unix.SIGHUP, unix.SIGINT, unix.SIGTERM)
	if err := furnishNode(os.Args[1], os.Args[2]); err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
	_ = os.Stdout.Close() // tells the lab that the node is ready
	for {
		_ = unix.Pause()
	}
}

func furnishNode(hostname, dir string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE); err != nil {
		return err
	}
	const bootID = "/run/.boot_id"
	errs := []error{
		unix.Sethostname([]byte(hostname)),
		mount("proc", "/proc", "proc", 0),
		mount("tmpfs", "/run", "tmpfs", 0),
		os.Chmod("/run", 0o755),
		mount("tmpfs", "/dev/shm", "tmpfs", 0),
		remountSys(),
		os.Mkdir(Local, 0o755),
		mount(filepath.Join(dir, "local"), Local, "", unix.MS_BIND),
		os.WriteFile(bootID, []byte(uuid.NewString()+"\n"), 0o444),
		cover("/proc/sys/kernel/random/boot_id", bootID),
		cover("/etc/machine-id", filepath.Join(dir, "machine-id")),
		cover("/proc/sysrq-trigger", os.DevNull),
		cover("/dev/watchdog*", os.DevNull),
	}
	return errors.Join(errs...)
}

// remountSys makes /sys/class/net show the node's own links, and keeps the cgroup mounts.
func remountSys() error {
	const cgroups = "/sys/fs/cgroup"
	tree, err := unix.OpenTree(unix.AT_FDCWD, cgroups, unix.OPEN_TREE_CLONE|unix.AT_RECURSIVE)
	if err != nil {
		return fmt.Errorf("copying %s: %w", cgroups, err)
	}
	defer unix.Close(tree)
	// Without this, mountinfo lists each cgroup mount twice. A user namespace forbids it.
	_ = unix.Unmount(cgroups, unix.MNT_DETACH)
	if err = mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, cgroups, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// cover hides the files that match a pattern, if any do, behind another.
func cover(pattern, with string) error {
	paths, err := filepath.Glob(pattern)
	for _, path := range paths {
		err = errors.Join(err, mount(with, path, "", unix.MS_BIND))
	}
	return err
}

func mount(source, target, fstype string, flags uintptr) error {
	if err := unix.Mount(source, target, fstype, flags, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}
