package guard

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const softdogIdentity = "Software Watchdog"

var (
	softdogLoaded  = lazyregexp.New(`softdog: initialized\.(.*)(?:\n(?:.*\n){0,20}?.*softdog: +(soft_reboot_cmd=.*))?`)
	softdogOptions = lazyregexp.New(`(?m)^options softdog (.*)|\bsoftdog\.(\S+)`)
)

// checkSoftdog refuses the parameters with which softdog does nothing, or first shuts the devices down, which can hang.
// The driver shows them nowhere but in the line that it logs as it loads.
func checkSoftdog() error {
	words := loggedSoftdog()
	if words == "" {
		words = configuredSoftdog()
	}
	given := map[string]string{}
	for word := range strings.FieldsSeq(words) {
		name, value, _ := strings.Cut(word, "=")
		given[strings.ReplaceAll(name, "-", "_")] = value
	}
	for _, parameter := range []struct{ name, unset string }{{"soft_noboot", "0"}, {"soft_reboot_cmd", "<not"}} {
		if value := given[parameter.name]; value != "" && value != parameter.unset {
			return fmt.Errorf("it may not reset the machine, so it would prove nothing; load softdog without %s", parameter.name)
		}
	}
	return nil
}

// loggedSoftdog is empty if the kernel's log has lost the line.
func loggedSoftdog() string {
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return ""
	}
	log := make([]byte, 2*size) // lines gain a prefix as they are read
	if size, err = unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, log); err != nil {
		return ""
	}
	text := string(log[:size])
	last := softdogLoaded.FindStringSubmatch(text[max(0, strings.LastIndex(text, "softdog: initialized")):])
	if last == nil {
		return ""
	}
	return last[1] + " " + last[2]
}

func configuredSoftdog() string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	config, _ := exec.CommandContext(ctx, "modprobe", "--showconfig").Output() // a kernel without modules has only its command line
	var words []string
	for line := range strings.Lines(string(config) + attribute("/proc", "cmdline")) {
		if !strings.Contains(line, "softdog") {
			continue
		}
		for _, match := range softdogOptions.FindAllStringSubmatch(line, -1) {
			words = append(words, match[1]+match[2])
		}
	}
	return strings.Join(words, " ")
}
