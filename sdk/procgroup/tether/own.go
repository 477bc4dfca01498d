package tether

import (
	"errors"
	"math"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// A filter cannot be put on a program that runs, and a filtered one cannot outlive its tether. So a replica gets a tether
// of its own, with no deadline. At the promotion the node's tether takes hold of that one, whose end then kills the rest.

func inUse() bool { return os.Getenv(SocketVariable) != "" && Available() == nil }

// PrepareOwn is [Prepare] with a new tether, which start must put in the group. That ends when the program has.
func PrepareOwn(group string, start func(*exec.Cmd) error) (*os.File, error) {
	if !inUse() {
		return nil, nil
	}
	own, err := launch("", time.Minute, start)
	if err != nil {
		return nil, err
	}
	defer own.Close()
	never := boottime.Time(math.MaxInt64 / 2)
	if err := own.Tell(Lease{Deadline: &never, Covers: map[string][]string{group: {group}}, Whole: true}); err != nil {
		return nil, err
	}
	if _, err := own.ask(request{Group: group, Start: true}); err != nil {
		return nil, err
	}
	return own.conn.File()
}

// Require is [Adopt], and fails unless the node's tether then holds those of the POSIX process groups that are left.
func Require(group string, ids []int) error {
	if !inUse() {
		return nil
	}
	if err := Adopt(group, ids); err != nil {
		return err
	}
	held, _, err := ProcessGroups(group)
	if err == nil && slices.ContainsFunc(ids, func(id int) bool { return !slices.Contains(held, id) && exists(-id) }) {
		return errors.New("the node's lease has ended, or does not cover the program")
	}
	return err
}
