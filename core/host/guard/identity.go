package guard

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// process names the guard, which its lock does not once the directory has been removed.
func (f files) process() string { return f.path("process") }

// locker is the process that holds the guard's lock, or 0.
func (f files) locker() int {
	file, err := os.Open(f.path("deadline"))
	if err != nil {
		return 0
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return max(int(lock.Pid), 0)
}

func (c *Client) noteGuard() {
	if process, err := procgroup.Identify(c.files.locker()); err == nil {
		text, _ := json.Marshal(process)
		_ = c.keeper.write(c.files.process(), text) // a full disk must not cost the guard
		_ = c.lease.change(func(content *leaseContent) { content.Guard = process })
	}
}

func (f files) notedGuard() (process procgroup.Process) {
	text, _ := os.ReadFile(f.process())
	_ = json.Unmarshal(text, &process) // without the file there is none
	return process
}

// Serves reports whether a guard runs in a run directory that was started for a state directory of this name.
func Serves(runDir, stateDir string) bool {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", filesIn(runDir).locker())) // there may be none
	return slices.Contains(strings.Split(string(arguments), "\x00"), stateDir)
}
