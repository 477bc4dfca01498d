package guest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// boot is one run of QEMU, from power on to a reset or power off.
type boot struct {
	qemu *exec.Cmd
	// port takes the names of jobs, and gives back each name with an exit status.
	port    *os.File
	waiting sync.Map // a job's name to its chan int
	ready   atomic.Bool
	ended   chan struct{}
}

func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), "qemu"), os.NewFile(uintptr(fds[1]), "test"), nil
}

// launch needs g.mu.
func (g *Guest) launch() error {
	console, err := os.OpenFile(g.logPath("console"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer console.Close()
	monitor, theirMonitor, err := socketPair()
	if err != nil {
		return err
	}
	defer theirMonitor.Close()
	port, theirPort, err := socketPair()
	if err != nil {
		return err
	}
	defer theirPort.Close()

	qemu := exec.CommandContext(context.Background(), g.config.machine().qemu, g.qemuArgs()...)
	b := &boot{qemu: qemu, port: port, ended: make(chan struct{})}
	b.qemu.Stdout, b.qemu.Stderr = console, console
	b.qemu.ExtraFiles = []*os.File{theirMonitor, theirPort, g.tap}
	// A session of its own gets it as large a share of the processors as each node of a lab.
	b.qemu.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	earlierOutput := len(g.Console())
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread
		defer close(b.ended)
		defer monitor.Close()
		defer port.Close()
		err := b.qemu.Start()
		if started <- err; err != nil {
			return
		}
		go b.collectStatuses()
		cause := awaitEnd(monitor)
		err = b.qemu.Wait()
		if cause == Reboot && strings.Contains(g.Console()[earlierOutput:], "Kernel panic") {
			cause = Crash
		}
		g.afterEnd(b, cause, err)
	}()
	if err = <-started; err == nil {
		g.current = b
	}
	return err
}

// awaitEnd follows QEMU's events. It returns no cause unless the guest was reset.
func awaitEnd(monitor io.ReadWriter) (cause Cause) {
	fmt.Fprintln(monitor, `{"execute": "qmp_capabilities"}`)
	for events := json.NewDecoder(monitor); ; {
		var message struct {
			Event string
			Data  struct{ Reason string }
		}
		switch err := events.Decode(&message); {
		case err != nil:
			return cause
		case message.Event == "WATCHDOG":
			cause = Watchdog
		case message.Event == "SHUTDOWN" && message.Data.Reason == "guest-reset" && cause == "":
			cause = Reboot
		}
	}
}

func (g *Guest) afterEnd(b *boot, cause Cause, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current != b { // the test cut the power
		return
	}
	g.current = nil
	switch {
	case err != nil || cause == "":
	case !b.ready.Load():
		err = fmt.Errorf("a %s during the boot", cause)
	default:
		g.resets = append(g.resets, cause)
		err = g.launch()
	}
	if err != nil {
		g.t.Errorf("QEMU for %s: %v", g, err)
	}
}

func (b *boot) collectStatuses() {
	for {
		var job string
		var status int
		if _, err := fmt.Fscanln(b.port, &job, &status); err != nil {
			return
		}
		b.ready.Store(true) // the first line says no more than that
		if waiter, found := b.waiting.LoadAndDelete(job); found {
			waiter.(chan int) <- status
		}
	}
}
