package caps

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

// controller is a cgroup controller, by its name in version 1.
type controller string

const (
	cpu    controller = "cpu"
	cpuset controller = "cpuset"
	memory controller = "memory"
	blkio  controller = "blkio"
	pids   controller = "pids"
)

// controllers ends with pids, so that a program meets that cap last of all.
var controllers = []controller{cpu, cpuset, memory, blkio, pids}

const procsFile = "cgroup.procs"

// hierarchy is where one controller caps one service. In version 2 its groups are
// the process groups. In version 1 they are a copy of those, under another mount.
type hierarchy struct {
	controller controller
	// dir is the service's group.
	dir string
	v1  bool
}

func (h hierarchy) group(level string) string { return filepath.Join(h.dir, level) }

func write(dir, file, value string) error {
	return prelude.Write{File: filepath.Join(dir, file), Value: value}.Do()
}

// read gives nothing for a file that is not there.
func read(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text))
}

func exists(dir, file string) bool { return unix.Access(filepath.Join(dir, file), unix.F_OK) == nil }

// prepare readies the groups to be capped. Resources' groups of version 2 are
// left for their drivers to make.
func (h hierarchy) prepare(all levels) error {
	if !h.v1 && !exists(filepath.Dir(h.dir), "cgroup.controllers") {
		return fmt.Errorf("this node has no %s controller that the agent may use", h.controller)
	}
	for _, level := range all.downwards() {
		var err error
		if h.v1 {
			err = h.makeV1(h.group(level))
		} else if level != top {
			parent := filepath.Dir(h.group(level))
			if err = os.MkdirAll(parent, 0o755); err == nil {
				err = h.enableBeneath(parent)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h hierarchy) makeV1(dir string) error {
	parent := filepath.Dir(dir)
	if !exists(dir, ".") || h.controller == cpuset && read(dir, "cpuset.mems") == "" {
		if !exists(parent, procsFile) && exists(parent, ".") {
			return fmt.Errorf("%s is not a cgroup", parent)
		}
		if err := h.makeV1(parent); err != nil {
			return err
		}
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	if h.controller != cpuset {
		return nil
	}
	// A new cpuset takes no process until it has both.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if read(dir, file) == "" {
			if err := write(dir, file, read(parent, file)); err != nil {
				return err
			}
		}
	}
	return nil
}

// enableBeneath gives the controller to the children of a group of version 2.
func (h hierarchy) enableBeneath(dir string) error {
	name := string(h.controller)
	if h.controller == blkio {
		name = "io"
	}
	lists := func(file string) bool { return slices.Contains(strings.Fields(read(dir, file)), name) }
	switch {
	case lists("cgroup.subtree_control"):
		return nil
	case !exists(dir, procsFile):
		return fmt.Errorf("this node has no %s controller that the agent may use", name)
	case exists(dir, "cgroup.type") && read(dir, procsFile) != "":
		// The kernel would refuse, or make it a root of threads, beneath which nothing can start.
		return fmt.Errorf("%s holds processes, so no group beneath it can be capped; give the agent a --cgroup-root outside it", dir)
	case !lists("cgroup.controllers"):
		if err := h.enableBeneath(filepath.Dir(dir)); err != nil {
			return err
		}
	}
	return write(dir, "cgroup.subtree_control", "+"+name)
}

// gather moves a process group's members into their group of version 1.
func (h hierarchy) gather(processGroup, level string) error {
	const rounds = 20 // one that is not yet moved may fork meanwhile
	dir := h.group(level)
	for range rounds {
		members, err := procgroup.Open(processGroup).Pids()
		if err != nil || len(members) == 0 {
			return err
		}
		placed, err := procgroup.Open(dir).Pids()
		if err != nil {
			return err
		}
		strays := slices.DeleteFunc(members, func(pid int) bool {
			_, found := slices.BinarySearch(placed, pid)
			return found
		})
		if len(strays) == 0 {
			break
		}
		for _, pid := range strays {
			if err := write(dir, procsFile, strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}
