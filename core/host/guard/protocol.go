package guard

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// request is one line of JSON from the agent. The guard answers each in turn.
// An agent replaces a guard of another build, so this is no stable format.
type request struct {
	Hello    *hello              `json:"hello,omitempty"`
	Deadline *boottime.Time      `json:"deadline,omitempty"`
	Item     *item               `json:"item,omitempty"`
	Drivers  []procgroup.Process `json:"drivers,omitempty"`
	Goodbye  Goodbye             `json:"goodbye,omitempty"`
}

// hello opens a connection.
type hello struct {
	Agent    Command       `json:"agent"`
	Lease    time.Duration `json:"lease"`
	Watchdog Watchdog      `json:"watchdog"`
	// Items replace those that the guard has.
	Items map[spec.Path][]sdk.Cut `json:"items"`
}

// Command is how to start the agent again.
type Command struct {
	Path string   `json:"path"`
	Args []string `json:"args"`
	Env  []string `json:"env"`
	Dir  string   `json:"dir"`
}

// item says whether a service may be running, and what to cut if so.
type item struct {
	Service spec.Path `json:"service"`
	Armed   bool      `json:"armed"`
	Cuts    []sdk.Cut `json:"cuts"`
}

// Goodbye tells the guard that the agent ends on purpose, and is not to be restarted.
type Goodbye string

const (
	// Restarting leaves the guard in place for the next agent.
	Restarting Goodbye = "restarting"
	// Leaving has the guard end too, unless something may still be running.
	Leaving Goodbye = "leaving"
)

type reply struct {
	Error    string        `json:"error,omitempty"`
	Build    string        `json:"build,omitempty"`
	Watchdog time.Duration `json:"watchdog,omitempty"`
}

// build names the file that this process runs.
func build() string {
	var stat unix.Stat_t
	_ = unix.Stat("/proc/self/exe", &stat) // without /proc nothing works at all
	return fmt.Sprint(stat.Dev, ":", stat.Ino)
}
