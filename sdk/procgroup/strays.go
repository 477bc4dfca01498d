package procgroup

import (
	"context"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// A process that has moved to another cgroup is still a member. It is found by its POSIX process group.

// startTethered reports false, and starts nothing, if the lease does not cover the group.
func (g Group) startTethered(cmd *exec.Cmd, attached bool) (bool, error) {
	if g.untethered || startsInContainer() {
		return false, nil
	}
	channel, err := g.prepareTether(attached)
	if channel == nil {
		return err != nil, err
	}
	defer channel.Close()
	// The tether kills whole process groups, so even an attached child must leave its parent's.
	cmd.SysProcAttr.Setsid = true
	// A parent-death signal would come with the end of the thread that tether.Start uses.
	if !attached && cmd.SysProcAttr.Pdeathsig == 0 {
		return true, prelude.KillOnError(cmd, tether.Start(channel, func() error { return g.kind.start(g.path, cmd) }))
	}
	steps := prelude.Steps{Tether: 3 + len(cmd.ExtraFiles)}
	cmd.ExtraFiles = append(cmd.ExtraFiles, channel)
	return true, prelude.Start(context.Background(), cmd, steps, func() error { return g.kind.start(g.path, cmd) })
}

func (g Group) prepareTether(attached bool) (*os.File, error) {
	if g.promotable {
		return tether.PrepareOwn(g.path, func(cmd *exec.Cmd) error { return g.kind.start(g.path, cmd) })
	}
	return tether.Prepare(g.path, attached)
}

// Promotable returns the same group, for starting a replica. That ends with no lease until [Group.Promote], and
// with all its descendants from then on. The group gains a member, the replica's own tether.
func (g Group) Promotable() Group {
	g.promotable = true
	return g
}

// Promote has the kernel end the group with the lease. It fails unless the lease covers the group.
func (g Group) Promote() error {
	pids, err := g.kind.pids(g.path)
	if err != nil {
		return err
	}
	var ids []int
	for _, pid := range pids {
		if id, err := unix.Getpgid(pid); err == nil {
			ids = append(ids, id)
		}
	}
	return tether.Require(g.path, ids)
}

// startsInContainer is true if the thread's children get another pid namespace, and so end with that.
func startsInContainer() bool {
	own, _ := os.Readlink("/proc/thread-self/ns/pid")
	children, err := os.Readlink("/proc/thread-self/ns/pid_for_children")
	return err == nil && own != children
}

// Untethered returns the same group, for starting a program whose descendants may
// serve others, as a container engine's do. Those that leave the cgroup are no members.
func (g Group) Untethered() Group {
	g.untethered = true
	return g
}

// WithDescendants returns the group together with these processes and all that
// now descends from them or from its members. It finds what the tether does not
// hold, and keeps it in sight after its parents have ended.
func (g Group) WithDescendants(processes ...Process) (Group, error) {
	if !g.deserted {
		if _, whole, err := tether.ProcessGroups(g.path); whole || err != nil {
			return g, err
		}
	}
	processes = slices.DeleteFunc(slices.Clone(processes), func(p Process) bool {
		alive, err := p.Alive()
		return !alive && err == nil // what it left has another parent now
	})
	pids, err := g.Pids()
	if err != nil || len(pids) == 0 && len(processes) == 0 {
		return g, err
	}
	table, err := processesSince(0)
	if err != nil {
		return g, err
	}
	found := map[int]bool{}
	for _, pid := range pids {
		found[pid] = true
	}
	for _, process := range processes {
		if table[process.Pid].process() == process {
			found[process.Pid] = true
		}
	}
	for count := 0; count != len(found); {
		count = len(found)
		for pid, process := range table {
			if found[process.parent] || found[process.session] {
				found[pid] = true
			}
		}
	}
	leaders := map[int]uint64{}
	if g.leaders != nil {
		maps.Copy(leaders, *g.leaders)
	}
	for pid := range found {
		// The process group of a driver or a login has others in it.
		id := table[pid].group
		if leader, lives := table[id]; id > 1 && id != unix.Getpgrp() && (!lives || found[id]) {
			leaders[id] = leader.started
		}
	}
	g.leaders, g.deserted = &leaders, false
	return g, nil
}

// Tether has what [Group.WithDescendants] found end with the lease, if that covers the group.
func (g Group) Tether() error {
	if ids := g.foundGroups(); len(ids) > 0 {
		return tether.Adopt(g.path, ids)
	}
	return nil
}

// foundGroups leaves out those whose id has gone to another process.
func (g Group) foundGroups() []int {
	if g.leaders == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(*g.leaders)), func(id int) bool {
		leader, err := readStat(id)
		return err == nil && leader.started != (*g.leaders)[id] || errors.Is(unix.Kill(-id, 0), unix.ESRCH)
	})
}

// followed lists the living processes that are members wherever they are.
func (g Group) followed() (pids []int, err error) {
	if g.deserted {
		return nil, nil
	}
	// A scan misses a process that forks and exits just then.
	for range 3 {
		ids, _, err := tether.ProcessGroups(g.path)
		if ids = append(ids, g.foundGroups()...); err != nil || len(ids) == 0 {
			return nil, err
		}
		if pids, err = inProcessGroups(ids); err != nil || len(pids) > 0 {
			return pids, err
		}
	}
	return nil, nil
}

func inProcessGroups(ids []int) (pids []int, err error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	names, err := proc.Readdirnames(0)
	for _, name := range names {
		if name[0] < '1' || name[0] > '9' {
			continue
		}
		pid, _ := strconv.Atoi(name)
		if id, err := unix.Getpgid(pid); err != nil || !slices.Contains(ids, id) {
			continue
		}
		if process, err := readStat(pid); !gone(err) && !process.dead {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// Settled returns the group for a caller that starts nothing in it meanwhile. If no process
// group is followed, then none can come of one, and the tether need not be asked again.
func (g Group) Settled() Group {
	if !g.deserted {
		ids, _, err := tether.ProcessGroups(g.path)
		g.deserted = err == nil && len(ids) == 0 && len(g.foundGroups()) == 0
	}
	return g
}

func (g Group) killFollowed() error {
	if g.deserted {
		return nil
	}
	for _, id := range g.foundGroups() {
		_ = unix.Kill(-id, unix.SIGKILL) // it may be empty
	}
	return tether.Kill(g.path)
}
