// Package sandbox keeps tests that change the kernel's state away from the host.
package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	stageVariable = "HOLDFAST_SANDBOX"
	stageInit     = "init"
	stageInside   = "inside"
	// unprivilegedVariable is set where root is only root of a user namespace.
	unprivilegedVariable = "HOLDFAST_SANDBOX_UNPRIVILEGED"
)

// InsideEnv is the environment entry that tells [Run] that it has a machine to itself already.
const InsideEnv = stageVariable + "=" + stageInside

// Main is the body of a TestMain: it runs the package's tests inside [Run].
func Main(m *testing.M) { os.Exit(Run(m.Run)) }

// Run calls body in a copy of this program that has network, mount, UTS, IPC and
// pid namespaces of its own, with loopback up and an empty /run, and returns its
// exit status. Without root it adds a user namespace. Whatever body leaves in
// those namespaces ends with it; loop devices and cgroups do not.
func Run(body func() int) int {
	var stage func() (int, error)
	switch os.Getenv(stageVariable) {
	case stageInside:
		return body()
	case stageInit:
		stage = runInit
	default:
		stage = enterNamespaces
	}
	status, err := stage()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		return 1
	}
	return status
}

// Privileged reports whether the caller is root on the host itself.
func Privileged() bool { return os.Geteuid() == 0 && os.Getenv(unprivilegedVariable) == "" }

func again(stage string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...) //nolint:noctx // it lives as long as the caller
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), stageVariable+"="+stage)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

// startRelaying starts cmd and passes it the signals that ask a program to end.
func startRelaying(cmd *exec.Cmd) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for received := range signals {
			_ = cmd.Process.Signal(received)
		}
	}()
	return nil
}

func enterNamespaces() (int, error) {
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := again(stageInit)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		cmd.Env = append(cmd.Env, unprivilegedVariable+"=1")
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := startRelaying(cmd); err != nil {
		return 0, fmt.Errorf("making namespaces, which takes root or unprivileged user namespaces: %w", err)
	}
	var exit *exec.ExitError
	if err := cmd.Wait(); err != nil && !errors.As(err, &exit) {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// runInit is pid 1: it furnishes the namespaces and reaps orphans.
func runInit() (int, error) {
	if err := furnish(); err != nil {
		return 0, err
	}
	cmd := again(stageInside)
	if err := startRelaying(cmd); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case pid == cmd.Process.Pid && status.Signaled():
			return 128 + int(status.Signal()), nil
		case pid == cmd.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}

func furnish() error {
	if os.Getpid() != 1 {
		return errors.New("refusing to mount outside a new pid namespace")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(loopback)
}
