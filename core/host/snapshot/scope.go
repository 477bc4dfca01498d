package snapshot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// holdsNoData are the file systems of which a crash leaves nothing, or that only show what is stored elsewhere.
var holdsNoData = strings.Fields(`autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts devtmpfs fusectl hugetlbfs mqueue
	nfsd nsfs overlay proc ramfs rpc_pipefs securityfs selinuxfs sysfs tmpfs tracefs`)

func (s Source) excludes(r *spec.Resource) bool {
	return r.Disabled || slices.Contains(s.Exclude, r.ID)
}

// parts finds the directories to save, and fails if data of the service would be left out unasked.
func (s Source) parts() ([]*part, error) {
	var parts []*part
	var omitted []string
	for i := range s.Resources {
		switch r := &s.Resources[i]; {
		case s.excludes(r):
			omitted = append(omitted, r.DataDir, r.OrderKey)
		case r.DataDir != "":
			dir, err := filepath.EvalSymlinks(r.DataDir)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.ID, err)
			}
			parts = append(parts, &part{resource: r.ID, dir: dir, omitted: map[string]bool{}})
		}
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, err
	}
	if err := s.checkWhole(parts, mounts); err != nil {
		return nil, err
	}
	visible := map[string]string{}
	for _, mount := range mounts {
		visible[mount.Mountpoint] = mount.FSType
	}
	for point, fsType := range visible {
		if slices.Contains(holdsNoData, fsType) || slices.ContainsFunc(parts, func(p *part) bool { return p.dir == point }) {
			omitted = append(omitted, point)
		}
	}
	resolve := func(path string) string {
		path = filepath.Clean(path)
		if _, mounted := visible[path]; !mounted && filepath.IsAbs(path) { // a mount may be a dead server's
			if resolved, err := filepath.EvalSymlinks(path); err == nil {
				return resolved
			}
		}
		return path
	}
	for _, path := range slices.Concat(omitted, s.Exclude) {
		path = resolve(path)
		for _, p := range parts {
			if strings.HasPrefix(path, p.dir+"/") {
				p.omitted[path] = true
			}
		}
	}
	return parts, s.checkPaths(resolve)
}

func (s Source) checkWhole(parts []*part, mounts []*mountinfo.Info) error {
	saved, mountsOne := devices{}, false
	for _, p := range parts {
		for _, mount := range mounts {
			own := mount.Mountpoint == p.dir
			if device, ok := blockDevice(mount.Source); ok && (own || strings.HasPrefix(mount.Mountpoint, p.dir+"/") || holds(mount, p.dir)) {
				saved.addWithLower(device)
				mountsOne = mountsOne || own
			}
		}
	}
	var unsaved []string
	for i := range s.Resources {
		r := &s.Resources[i]
		if !r.Storage() || r.Contained || r.DataDir != "" || s.excludes(r) {
			continue
		}
		provided := providedBy(r)
		lacking := func(device string) bool { return !saved[device] }
		if r.Stage == sdk.StageFS || len(provided) == 0 && !mountsOne || slices.ContainsFunc(provided, lacking) {
			unsaved = append(unsaved, r.ID)
		}
	}
	switch {
	case len(unsaved) > 0:
		return fmt.Errorf("a snapshot cannot hold all the data of %s, only directories and the file systems on disks; "+
			"to do without it, run `holdfast config set %s 'snapshot_exclude=%s'`",
			strings.Join(unsaved, ", "), s.Service, strings.Join(slices.Concat(s.Exclude, unsaved), " "))
	case len(parts) == 0:
		return errors.New("the service has no file system or directory to save; name its data in an fs resource of type directory")
	}
	return nil
}

// checkPaths fails if a resource keeps data where no storage of the service is, and no exclusion.
func (s Source) checkPaths(resolve func(string) string) error {
	var covered []string
	for _, dir := range slices.Concat(s.Exclude, []string{"/dev", "/proc", "/sys"}) {
		covered = append(covered, resolve(dir))
	}
	for _, r := range s.Resources {
		if r.Storage() {
			covered = append(covered, resolve(r.DataDir), resolve(r.OrderKey))
		}
	}
	covers := func(path string) bool {
		return slices.ContainsFunc(covered, func(dir string) bool { return filepath.IsAbs(dir) && strings.HasPrefix(path+"/", dir+"/") })
	}
	for i := range s.Resources {
		r := &s.Resources[i]
		for _, path := range r.DataPaths {
			if s.excludes(r) || covers(resolve(path)) {
				continue
			}
			if info, err := os.Stat(path); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
				return fmt.Errorf("a snapshot would lack %s, where %s keeps data; name it in an fs resource of type directory, "+
					"or to do without it, run `holdfast config set %s 'snapshot_exclude=%s'`",
					path, r.ID, s.Service, strings.Join(append(slices.Clone(s.Exclude), filepath.Clean(path)), " "))
			}
		}
	}
	return nil
}

// holds reports whether a directory is in a mount's file system.
func holds(mount *mountinfo.Info, dir string) bool {
	var stat unix.Stat_t
	return unix.Stat(dir, &stat) == nil && stat.Dev == unix.Mkdev(uint32(mount.Major), uint32(mount.Minor))
}

// devices are named by their directories in sysfs.
type devices map[string]bool

func blockDevice(path string) (string, bool) {
	var stat unix.Stat_t
	if !filepath.IsAbs(path) || unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return "", false
	}
	device, err := filepath.EvalSymlinks(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
	return device, err == nil
}

// addWithLower adds a device and those that it is made of.
func (d devices) addWithLower(device string) {
	d[device] = true
	lower, _ := filepath.Glob(device + "/slaves/*")
	if _, err := os.Stat(device + "/partition"); err == nil {
		lower = append(lower, filepath.Dir(device))
	}
	for _, link := range lower {
		if next, err := filepath.EvalSymlinks(link); err == nil && !d[next] {
			d.addWithLower(next)
		}
	}
}

// providedBy lists a disk's devices as far as its names tell: those named, a group's volumes, and an image's loop devices.
func providedBy(r *spec.Resource) (provided []string) {
	for _, name := range r.StartedDevices() {
		if device, ok := blockDevice(name); ok {
			provided = append(provided, device)
		}
		provided = slices.Concat(provided, volumesIn(name), loopsOn(name))
	}
	return provided
}

func volumesIn(dir string) (volumes []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if device, ok := blockDevice(filepath.Join(dir, entry.Name())); ok {
			volumes = append(volumes, device)
		}
	}
	return volumes
}

func loopsOn(image string) (loops []string) {
	image, _ = filepath.EvalSymlinks(image)
	files, _ := filepath.Glob("/sys/devices/virtual/block/loop*/loop/backing_file")
	for _, file := range files {
		if text, err := os.ReadFile(file); err == nil && strings.TrimSuffix(string(text), "\n") == image {
			loops = append(loops, filepath.Dir(filepath.Dir(file)))
		}
	}
	return loops
}
