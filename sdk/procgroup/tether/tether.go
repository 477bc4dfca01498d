// Package tether ties programs to a node's lease, so that the kernel ends them
// with it even if no process of holdfast can run.
//
// The tether is a process. For each POSIX process group of a program it keeps a
// pipe whose closing makes the kernel send SIGKILL to that group, and it has a
// timer that kills the tether itself at the deadline, stopped or not. A seccomp
// filter shows it each new process group before that exists, so it knows all of
// a program's descendants, whatever their cgroup, session or parent.
//
// Drivers use it through package procgroup.
package tether

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

const (
	// SocketVariable names the tether's socket for the agent and its drivers. Without it nothing is tethered.
	SocketVariable = "HOLDFAST_TETHER"
	// timeout covers the replacement of a tether or of its socket.
	timeout = 5 * time.Second
)

// request is one line of JSON. A tether outlives an upgrade, so fields are only ever added.
type request struct {
	Lease *Lease `json:"lease,omitempty"`

	// Group is a path of package procgroup, and stands for the groups nested in it too.
	Group string `json:"group,omitempty"`
	// Start is followed, if the group is covered, by the child's own message with its filter.
	Start bool `json:"start,omitempty"`
	// Attached has what is started end with the caller.
	Attached bool  `json:"attached,omitempty"`
	Kill     bool  `json:"kill,omitempty"`
	Adopt    []int `json:"adopt,omitempty"`

	ListUnfiltered bool `json:"list_unfiltered,omitempty"`
	ListMounted    bool `json:"list_mounted,omitempty"`
	// AwaitWaiting is answered by hanging up, once a mount has begun to wait since then.
	AwaitWaiting boottime.Time `json:"await_waiting_since,omitempty"`
	// PermitUntil lets the mounts of Group go on that had begun to wait by then.
	PermitUntil boottime.Time `json:"permit_until,omitempty"`
}

// Lease is what the agent tells the tether.
type Lease struct {
	Deadline *boottime.Time `json:"deadline,omitempty"`
	// Covers changes, by service, the groups that end at the deadline.
	Covers map[string][]string `json:"covers,omitempty"`
	// Gated changes, by service, whether the mount of a disk waits for [Permit].
	Gated map[string]bool `json:"gated,omitempty"`
	// Whole says that Covers leaves no service out.
	Whole bool `json:"whole,omitempty"`
}

type reply struct {
	Error   string `json:"error,omitempty"`
	Covered bool   `json:"covered,omitempty"`
	// ProcessGroups are the POSIX process groups that are held for the request's group.
	ProcessGroups []int `json:"process_groups,omitempty"`
	// Filtered says that there are some, and that none was adopted.
	Filtered   bool     `json:"filtered,omitempty"`
	Unfiltered []string `json:"unfiltered,omitempty"`
	Mounts     []Mount  `json:"mounts,omitempty"`
}

func dial(socket string) (*net.UnixConn, error) {
	return net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
}

func exchange(conn *net.UnixConn, r request, limit time.Time) (answer reply, err error) {
	if err := errors.Join(conn.SetDeadline(limit), json.NewEncoder(conn).Encode(r)); err != nil {
		return reply{}, err
	}
	err = json.NewDecoder(conn).Decode(&answer)
	return answer, err
}

// ask returns no connection if there is no tether, and so nothing that one holds.
func ask(r request) (*net.UnixConn, reply, error) {
	socket := os.Getenv(SocketVariable)
	if socket == "" {
		return nil, reply{}, nil
	}
	for limit := time.Now().Add(timeout); ; time.Sleep(2 * time.Millisecond) {
		conn, err := dial(socket)
		if errors.Is(err, unix.ECONNREFUSED) && !r.Start {
			return nil, reply{}, nil
		}
		if err == nil {
			var answer reply
			if answer, err = exchange(conn, r, limit); err == nil && answer.Error == "" {
				return conn, answer, nil
			}
			if _ = conn.Close(); err == nil {
				return nil, reply{}, errors.New(answer.Error)
			}
		}
		if time.Now().After(limit) {
			return nil, reply{}, fmt.Errorf("the tether does not answer: %w", err)
		}
	}
}

func askOnce(r request) (reply, error) {
	conn, answer, err := ask(r)
	if conn != nil {
		_ = conn.Close()
	}
	return answer, err
}

// ProcessGroups lists the POSIX process groups of all that was started in a group.
// whole says that the tether has seen all of it start, and so has missed nothing.
func ProcessGroups(group string) (ids []int, whole bool, err error) {
	answer, err := askOnce(request{Group: group})
	return answer.ProcessGroups, answer.Filtered, err
}

// Kill sends SIGKILL to all that was started in a group.
func Kill(group string) error {
	_, err := askOnce(request{Group: group, Kill: true})
	return err
}

// Adopt tethers POSIX process groups that were started otherwise, if the lease covers the group.
func Adopt(group string, ids []int) error {
	_, err := askOnce(request{Group: group, Adopt: ids})
	return err
}

// Prepare returns the file for [Start], or with which a child calls [Tie], or nil if the lease does not cover the group.
func Prepare(group string, attached bool) (*os.File, error) {
	if Available() != nil {
		return nil, nil // validation has then asked for a stronger proof
	}
	conn, answer, err := ask(request{Group: group, Start: true, Attached: attached})
	if conn == nil {
		return nil, err
	}
	defer conn.Close()
	if !answer.Covered {
		return nil, nil
	}
	return conn.File()
}
