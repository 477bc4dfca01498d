package machine

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/durable"
)

const (
	noteFile = "reset.json"
	// initialPIDNamespace is the kernel's fixed inode number for it.
	initialPIDNamespace = 0xEFFFFFFC
)

// Reboot restarts the machine at once, without stopping or syncing anything.
// In a container it ends the container.
func Reboot() error {
	switch contained, err := inContainer(); {
	case err != nil:
		return err
	case contained:
		return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	// reboot(2) would stop the watchdog, and then wait for each disk to flush its cache.
	return sysrq("b", "restart")
}

// Crash makes the kernel panic, for a crash dump.
func Crash() error {
	switch contained, err := inContainer(); {
	case err != nil:
		return err
	case contained:
		return errors.New("this node is a container, and the kernel is not its own to crash")
	}
	return sysrq("c", "crash")
}

func inContainer() (bool, error) {
	var namespace unix.Stat_t
	err := unix.Stat("/proc/self/ns/pid", &namespace)
	return namespace.Ino != initialPIDNamespace, err
}

// sysrq works whatever kernel.sysrq says, which governs only the keyboard.
func sysrq(key, effect string) error {
	if err := os.WriteFile("/proc/sysrq-trigger", []byte(key), 0); err != nil {
		return err
	}
	return errors.New("the kernel did not " + effect)
}

// NoteReset puts on disk why the node is about to be reset.
func NoteReset(stateDir string, reset port.Reset) error {
	text, err := json.Marshal(reset)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(stateDir, noteFile), text)
}

// WithdrawReset removes the note, as the reset is not going to happen.
func WithdrawReset(stateDir string) error {
	if err := os.Remove(filepath.Join(stateDir, noteFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return durable.SyncDir(stateDir)
}

// TakeReset moves the note, if there is one, to a directory that lasts for this boot.
func TakeReset(stateDir, runDir string) error {
	reset, err := ReadReset(stateDir)
	if reset == nil || err != nil {
		return err
	}
	return errors.Join(NoteReset(runDir, *reset), WithdrawReset(stateDir))
}

// ReadReset returns the note in a directory, or nil.
func ReadReset(dir string) (*port.Reset, error) {
	text, err := os.ReadFile(filepath.Join(dir, noteFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var reset port.Reset
	return &reset, json.Unmarshal(text, &reset)
}
