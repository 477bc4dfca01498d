package procgroup

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3"

	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// freezePoll is needed since the v1 freezer tells of no change.
const freezePoll = 2 * time.Millisecond

// Freezable reports whether [Group.Freeze] can work. Only cgroups are.
func (g Group) Freezable() bool { return g.kind == unified{} || g.kind == freezer{} }

// Freeze returns once no member runs. They cannot tell, and Kill still ends them. Whatever
// it returns, [Group.Thaw] must follow, and nothing may be started in the group before that.
func (g Group) Freeze(ctx context.Context) error {
	control, value, state, frozen := "cgroup.freeze", "1", "cgroup.events", "frozen 1"
	if g.kind == (freezer{}) {
		control, value, state, frozen = freezerFile, "FROZEN", freezerFile, "FROZEN"
	}
	for {
		// Version 1 can miss a process that is forking, and tries again only when it is asked again.
		if err := set(g.path, control, value); err != nil {
			return unlessGone(err) // the control file too is missing before Linux 5.2
		}
		text, err := os.ReadFile(filepath.Join(g.path, state))
		if err != nil || bytes.Contains(text, []byte(frozen)) {
			return unlessGone(err)
		}
		if err := sleep.For(ctx, freezePoll); err != nil {
			return fmt.Errorf("freezing %s: %w", g.path, err)
		}
	}
}

// Thaw undoes [Group.Freeze].
func (g Group) Thaw() error {
	if g.kind == (freezer{}) {
		return unlessGone(set(g.path, freezerFile, "THAWED"))
	}
	return unlessGone(set(g.path, "cgroup.freeze", "0"))
}

// Around finds the cgroup that another manager has made for a process: the
// outermost of those around it whose name contains a text, such as a container's id.
func Around(pid int, name string) (Group, bool) {
	v1, v2, err := cgroups.ParseCgroupFileUnified(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil || name == "" {
		return Group{}, false
	}
	mounted, _ := hierarchies()
	for _, h := range mounted {
		elements := strings.Split(v1["freezer"], "/")
		if h.v2 {
			elements = strings.Split(v2, "/")
		}
		if i := slices.IndexFunc(elements, func(element string) bool { return strings.Contains(element, name) }); i >= 0 {
			group := Open(filepath.Join(h.mountpoint, filepath.Join(elements[:i+1]...)))
			if pids, _ := group.Pids(); slices.Contains(pids, pid) {
				return group, true
			}
		}
	}
	return Group{}, false
}
