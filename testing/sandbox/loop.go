package sandbox

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Loop is a loop device. The kernel detaches it once it is closed and unmounted,
// so not even a killed test leaves one behind.
type Loop struct {
	device *os.File
}

// AttachLoop gives an image a new loop device. It needs root.
func AttachLoop(image string) (*Loop, error) {
	backing, err := os.OpenFile(image, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("finding a free loop device: %w", err)
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return &Loop{device: device}, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) { // busy: another process took it first
			return nil, fmt.Errorf("attaching %s: %w", image, err)
		}
	}
}

// Path is the device's node.
func (l *Loop) Path() string { return l.device.Name() }

// Close lets the device go.
func (l *Loop) Close() error { return l.device.Close() }
