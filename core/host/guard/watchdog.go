package guard

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	// timeout is the longest that the machine can outlive the last feeding.
	timeout time.Duration
	// unstoppable is the driver's nowayout.
	unstoppable bool
	// refusal is why an unstoppable device runs with a timeout other than the one asked for.
	refusal error
}

const (
	// ipmiIdentity is that of the kernel's IPMI watchdog, which advertises none of what it can do.
	ipmiIdentity   = "IPMI"
	ipmiParameters = "/sys/module/ipmi_watchdog/parameters"
	// legacyMinor is that of /dev/watchdog, which is watchdog0 unless an older kind of driver has it.
	legacyMajor, legacyMinor = 10, 130
)

// expiries is how many of its timeouts a device may take to reset the machine. Many take
// two without saying so: Intel's TCO, ACPI's WDAT on top of it, and Arm's SBSA among them.
func expiries(identity string) time.Duration {
	switch identity {
	case softdogIdentity, "i6300ESB timer", "xen_wdt", "SP5100 TCO timer", "HPE iLO2+ HW Watchdog Timer", ipmiIdentity:
		return 1
	case "max63xx Watchdog":
		return 3
	}
	return 2
}

// arm opens the device, starts it and feeds it once.
func (w Watchdog) arm() (*armedWatchdog, error) {
	var info unix.Stat_t
	if err := unix.Stat(w.Device, &info); err != nil {
		return nil, fmt.Errorf("the watchdog %s: %w", w.Device, err)
	}
	if info.Mode&unix.S_IFMT != unix.S_IFCHR {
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
	identity := unix.ByteSliceToString(support.Identity[:])
	armed := &armedWatchdog{file: file, unstoppable: hasNoWayOut(identity, info.Rdev)}
	if err := armed.configure(identity, support.Options, w.Timeout); err != nil {
		return nil, errors.Join(fmt.Errorf("the watchdog %s: %w", w.Device, err), armed.disarm())
	}
	return armed, nil
}

func hasNoWayOut(identity string, device uint64) bool {
	dir := fmt.Sprintf("/sys/dev/char/%d:%d", unix.Major(device), unix.Minor(device))
	switch {
	case identity == ipmiIdentity:
		return attribute(ipmiParameters, "nowayout") == "Y"
	case device == unix.Mkdev(legacyMajor, legacyMinor):
		dir = "/sys/class/watchdog/watchdog0"
	}
	return attribute(dir, "identity") == identity && attribute(dir, "nowayout") == "1"
}

// attribute is empty if the kernel does not have it.
func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

func (a *armedWatchdog) configure(identity string, options uint32, timeout time.Duration) error {
	if identity == ipmiIdentity {
		options |= unix.WDIOF_MAGICCLOSE | unix.WDIOF_SETTIMEOUT
	}
	if identity == softdogIdentity {
		if err := checkSoftdog(); err != nil {
			return err
		}
	}
	switch {
	case options&unix.WDIOF_ALARMONLY != 0:
		return errors.New("it only raises an alarm, so it would prove nothing; name another device")
	case identity == ipmiIdentity && attribute(ipmiParameters, "action") == "none":
		return errors.New("it does nothing when it expires; load ipmi_watchdog with action=reset")
	case options&unix.WDIOF_MAGICCLOSE == 0 && !a.unstoppable:
		return errors.New("it may stop when its feeder dies, so it would prove nothing; load its driver with nowayout=1")
	}
	fd := int(a.file.Fd())
	if options&unix.WDIOF_SETTIMEOUT != 0 {
		// A pretimeout can panic the kernel so much earlier, and must not cut into the time to stop.
		pretimeout, _ := unix.IoctlGetUint32(fd, unix.WDIOC_GETPRETIMEOUT)
		if err := unix.IoctlSetPointerInt(fd, unix.WDIOC_SETTIMEOUT, int((timeout+time.Second-1)/time.Second)+int(pretimeout)); err != nil {
			a.refusal = fmt.Errorf("it refuses a timeout of %s: %w", timeout, err)
		}
		// To give up a device that has started for good would reset the machine.
		if a.refusal != nil && !a.unstoppable {
			return a.refusal
		}
	}
	seconds, err := unix.IoctlGetUint32(fd, unix.WDIOC_GETTIMEOUT)
	if err != nil || seconds == 0 {
		return errors.Join(errors.New("it does not tell its timeout"), err)
	}
	// The kernel feeds the device once more when its feeder dies, which may be just before the reset.
	a.timeout = 2 * expiries(identity) * time.Duration(seconds) * time.Second
	return a.feed() // IPMI's starts only now
}

func (a *armedWatchdog) feed() error {
	_, err := a.file.Write([]byte{0})
	return err
}

// disarm stops the device, unless it is unstoppable.
func (a *armedWatchdog) disarm() error {
	_, err := a.file.WriteString("V")
	return errors.Join(err, a.file.Close())
}
