package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// cgroup is a group in one hierarchy.
type cgroup struct {
	dir     string
	unified bool
}

// ownCgroups lists this process's groups, where it may make others beneath them.
var ownCgroups = sync.OnceValue(func() (groups []cgroup) {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller, _, _ := strings.Cut(fields[1], ",")
		unified := controller == ""
		for _, m := range mounts {
			matches := unified && m.FSType == "cgroup2" || slices.Contains(strings.Split(m.VFSOptions, ","), controller)
			relative, within := strings.CutPrefix(fields[2], m.Root)
			if dir := filepath.Join(m.Mountpoint, relative); matches && within && unix.Access(dir, unix.W_OK) == nil {
				groups = append(groups, cgroup{dir: dir, unified: unified})
				break
			}
		}
	}
	return groups
})

// LeaseSuffices is a line for [DEFAULT] that lets simple programs fail over on the lease
// where nodes have no cgroups, and they would wait for more proof. With cgroups it is empty.
func LeaseSuffices() string {
	if len(ownCgroups()) > 0 {
		return ""
	}
	return "fencing = lease\n"
}

func makeCgroups(name string) (made []cgroup, err error) {
	for _, parent := range ownCgroups() {
		group := cgroup{dir: filepath.Join(parent.dir, name), unified: parent.unified}
		if err := os.Mkdir(group.dir, 0o755); err != nil {
			return made, err
		}
		made = append(made, group)
		// A lease runs in real time, so a node comes before the compilers beside it.
		weigh(group.dir, 4)
		// A new version 1 cpuset has no processors or memory until it is given some.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, missing := os.ReadFile(filepath.Join(parent.dir, file)); missing == nil && !group.unified {
				err = errors.Join(err, os.WriteFile(filepath.Join(group.dir, file), value, 0))
			}
		}
	}
	return made, err
}

// weigh gives a group so many times the usual share of the processors, if it is the cpu controller's.
func weigh(dir string, times int) (weighed bool) {
	for file, usual := range map[string]int{"cpu.shares": 1024, "cpu.weight": 100} {
		weighed = os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, times*usual), 0) == nil || weighed
	}
	return weighed
}

// ComeFirst puts this process before the nodes of its labs, where cgroups allow that. Call it before the first lab
// starts. On a busy machine, [Lab.Impair] would otherwise add seconds to the delay that was asked for.
func ComeFirst() {
	for _, parent := range ownCgroups() {
		if dir := filepath.Join(parent.dir, os.Getenv(runVariable)+"-first"); os.Mkdir(dir, 0o755) == nil && weigh(dir, 64) {
			_ = os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
		}
	}
}

// cgroupTree lists a group and those beneath it, children first.
func cgroupTree(top string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	slices.Reverse(dirs)
	return dirs
}

// thawCgroup lets processes die that the version 1 freezer holds.
func thawCgroup(top string) {
	for _, dir := range cgroupTree(top) {
		_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0)
	}
}

func removeCgroup(top string) error {
	return settle(func() (err error) {
		for _, dir := range cgroupTree(top) {
			err = errors.Join(err, os.Remove(dir))
		}
		return err
	})
}
