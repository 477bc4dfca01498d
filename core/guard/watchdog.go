package guard

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Watchdog names a watchdog device. The zero value is none.
type Watchdog struct {
	Device  string        `json:"device"`
	Timeout time.Duration `json:"timeout"`
}

// armedWatchdog resets the machine unless it is fed.
type armedWatchdog struct {
	file *os.File
	// timeout is the device's own, which may be longer than what was asked for.
	timeout time.Duration
}

// arm opens the device, which starts it and feeds it once.
func (w Watchdog) arm() (*armedWatchdog, error) {
	info, err := os.Stat(w.Device)
	if err != nil {
		return nil, fmt.Errorf("the watchdog: %w", err)
	}
	if info.Mode()&os.ModeCharDevice == 0 {
		return nil, fmt.Errorf("%s is not a watchdog device", w.Device)
	}
	file, err := os.OpenFile(w.Device, os.O_WRONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("the watchdog: %w", err)
	}
	support, err := unix.IoctlGetWatchdogInfo(int(file.Fd()))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s is not a watchdog device: %w", w.Device, err), file.Close())
	}
	armed := &armedWatchdog{file: file}
	if err := armed.configure(support, w.Timeout); err != nil {
		return nil, errors.Join(fmt.Errorf("the watchdog %s: %w", w.Device, err), armed.disarm())
	}
	return armed, nil
}

func (a *armedWatchdog) configure(support *unix.WatchdogInfo, timeout time.Duration) error {
	if support.Options&unix.WDIOF_MAGICCLOSE == 0 {
		return errors.New("it may stop when its feeder dies, so it would prove nothing")
	}
	fd := int(a.file.Fd())
	if support.Options&unix.WDIOF_SETTIMEOUT != 0 {
		if err := unix.IoctlSetPointerInt(fd, unix.WDIOC_SETTIMEOUT, int((timeout+time.Second-1)/time.Second)); err != nil {
			return fmt.Errorf("it refuses a timeout of %s: %w", timeout, err)
		}
	}
	seconds, err := unix.IoctlGetUint32(fd, unix.WDIOC_GETTIMEOUT)
	if err != nil || seconds == 0 {
		return errors.Join(errors.New("it does not tell its timeout"), err)
	}
	a.timeout = time.Duration(seconds) * time.Second
	return nil
}

func (a *armedWatchdog) feed() error {
	_, err := a.file.Write([]byte{0})
	return err
}

// disarm stops the device, unless its driver was loaded with nowayout.
func (a *armedWatchdog) disarm() error {
	_, err := a.file.WriteString("V")
	return errors.Join(err, a.file.Close())
}
