package procgroup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// ByAge lists the living members that have not left the group's cgroup, the oldest first.
func (g Group) ByAge() ([]Process, error) {
	pids, err := g.kind.pids(g.path)
	var members []Process
	for _, pid := range pids {
		if found, err := readStat(pid); err == nil && !found.dead {
			members = append(members, found.process())
		}
	}
	slices.SortFunc(members, byAge)
	return members, err
}

func byAge(a, b Process) int {
	return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.Pid, b.Pid))
}

// Outsiders lists, the oldest first, the processes that are no members, are no older than since, and pass a test.
// It leaves out their children that pass too, and whatever runs in a container.
func (g Group) Outsiders(since Process, test func(pid int) bool) ([]Process, error) {
	table, err := processesSince(since.Started)
	if err != nil {
		return nil, err
	}
	members, err := g.Pids() // second, so that it has those that were started meanwhile
	maps.DeleteFunc(table, func(pid int, found stat) bool {
		return found.dead || slices.Contains(members, pid) || !test(pid) || contained(pid)
	})
	var outsiders []Process
	for _, found := range table {
		if _, isChild := table[found.parent]; !isChild {
			outsiders = append(outsiders, found.process())
		}
	}
	slices.SortFunc(outsiders, byAge)
	return outsiders, err
}

// contained reports whether a process is in a pid namespace below that of /proc. It then has more than one pid.
func contained(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have ended
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	pids, _, _ := strings.Cut(rest, "\n")
	return len(strings.Fields(pids)) > 1
}

// Absorb makes members of a process and its descendants, and has them end with the lease if that covers the group.
func (g Group) Absorb(root Process) error {
	if !g.IsCgroup() {
		return errors.New("this node gives holdfast no cgroups to move it into")
	}
	if err := os.MkdirAll(g.path, 0o755); err != nil {
		return err
	}
	// A process may fork until it has been moved.
	for moved := map[int]bool{}; ; {
		family, ids, err := familyOf(root)
		if err != nil {
			return err
		}
		inside, _ := g.kind.pids(g.path) // what it misses is moved again
		for _, pid := range inside {
			moved[pid] = true
		}
		if family = slices.DeleteFunc(family, func(pid int) bool { return moved[pid] }); len(family) == 0 {
			return tether.Adopt(g.path, ids)
		}
		for _, pid := range family {
			if err := unlessGone(set(g.path, procsFile, strconv.Itoa(pid))); err != nil {
				return err
			}
			moved[pid] = true
		}
	}
}

// familyOf lists a process with its descendants, and their POSIX process groups. The kernel ends such a group whole.
func familyOf(root Process) (family, ids []int, err error) {
	table, err := processesSince(0)
	if err != nil {
		return nil, nil, err
	}
	if table[root.Pid].process() != root {
		return nil, nil, errors.New("it has ended meanwhile")
	}
	found := map[int]bool{root.Pid: true}
	for count := 0; count != len(found); {
		count = len(found)
		for pid, process := range table {
			if found[process.parent] || found[process.session] {
				found[pid] = true
			}
		}
	}
	for pid := range found {
		ids = append(ids, table[pid].group)
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	for pid, process := range table {
		if !found[pid] && !process.dead && slices.Contains(ids, process.group) {
			return nil, nil, fmt.Errorf("it shares its process group with pid %d, which would be ended with it", pid)
		}
	}
	if ids[0] <= 1 {
		return nil, nil, errors.New("it has no process group of its own")
	}
	return slices.Sorted(maps.Keys(found)), ids, nil
}
