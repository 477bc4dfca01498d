package procgroup

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/moby/sys/mountinfo"
)

// V1Roots returns, for each controller that is mounted as cgroup v1, the path
// that matches what [Root] gives for the same arguments. It creates nothing.
func V1Roots(cgroupRoot, name string) (map[string]string, error) {
	own, _, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return nil, err
	}
	given := filepath.Join("/", cgroupRoot)
	if i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool { return within(m.Mountpoint, given) }); i >= 0 {
		given = strings.TrimPrefix(given, mounts[i].Mountpoint)
	}
	roots := map[string]string{}
	for _, mount := range mounts {
		if mount.FSType != "cgroup" || (Open(mount.Mountpoint).kind != freezer{}) {
			continue
		}
		for controller := range strings.SplitSeq(mount.VFSOptions, ",") {
			switch cgroup, isController := own[controller]; {
			case !isController:
			case cgroupRoot != "":
				roots[controller] = filepath.Join(mount.Mountpoint, given)
			case locate(mount, cgroup) != "":
				roots[controller] = filepath.Join(locate(mount, cgroup), name)
			}
		}
	}
	return roots, nil
}
