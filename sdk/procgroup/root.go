package procgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Root creates and returns the path under which services' groups go.
//
// cgroupRoot is a path within the hierarchy, such as /holdfast.slice, or a full
// path under its mount. If it is empty, the root is the child name of the
// caller's own cgroup or, where that cannot be made, the directory fallbackDir.
func Root(cgroupRoot, name, fallbackDir string) (string, error) {
	mounted, err := hierarchies()
	if cgroupRoot != "" {
		var path string
		if err == nil {
			path, err = givenRoot(filepath.Join("/", cgroupRoot), mounted)
		}
		if err != nil {
			return "", fmt.Errorf("cannot use the cgroup %s: %w", cgroupRoot, err)
		}
		return path, nil
	}
	for _, h := range mounted {
		if path := filepath.Join(h.own, name); h.own != "" && h.create(path) == nil {
			return path, nil
		}
	}
	if fallbackDir == "" {
		return "", errors.Join(errors.New("no cgroup is writable"), err)
	}
	path, err := filepath.Abs(fallbackDir)
	if err != nil {
		return "", err
	}
	return path, os.MkdirAll(path, 0o700)
}

func givenRoot(path string, mounted []hierarchy) (string, error) {
	if len(mounted) == 0 {
		return "", errors.New("neither cgroup v2 nor the v1 freezer is mounted")
	}
	for _, h := range mounted {
		if within(h.mountpoint, path) {
			return path, h.create(path)
		}
	}
	if within("/sys/fs/cgroup", path) {
		return "", fmt.Errorf("it is not under %s", mounted[0].mountpoint)
	}
	path = filepath.Join(mounted[0].mountpoint, path)
	return path, mounted[0].create(path)
}

func within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

type hierarchy struct {
	mountpoint string
	// own is the full path of the caller's cgroup, if this mount shows it.
	own string
	v2  bool
}

// hierarchies lists the mounts that can hold groups, those of v2 first.
func hierarchies() ([]hierarchy, error) {
	ownV1, ownV2, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	var v2, v1 []hierarchy
	for _, mount := range slices.Backward(mounts) { // a later mount hides an earlier one
		switch found := Open(mount.Mountpoint).kind; {
		case found == unified{} && mount.FSType == "cgroup2":
			v2 = append(v2, hierarchy{mount.Mountpoint, locate(mount, ownV2), true})
		case found == freezer{} && slices.Contains(strings.Split(mount.VFSOptions, ","), "freezer"):
			v1 = append(v1, hierarchy{mount.Mountpoint, locate(mount, ownV1["freezer"]), false})
		}
	}
	return append(v2, v1...), nil
}

func locate(mount *mountinfo.Info, cgroup string) string {
	if !within(mount.Root, cgroup) || within("/..", cgroup) {
		return ""
	}
	return filepath.Join(mount.Mountpoint, strings.TrimPrefix(cgroup, mount.Root))
}

// create makes a group and checks that the caller may put its children there.
func (h hierarchy) create(path string) error {
	if h.v2 && h.own != "" {
		// Version 2 asks for the right to write to the common ancestor.
		gate := h.own
		for !within(gate, path) {
			gate = filepath.Dir(gate)
		}
		if err := writable(gate); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	return writable(path)
}

func writable(group string) error {
	if err := unix.Access(filepath.Join(group, procsFile), unix.W_OK); err != nil {
		return fmt.Errorf("writing to %s: %w", group, err)
	}
	return nil
}
