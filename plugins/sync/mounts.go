package sync

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
)

// kernelTypes are the file systems that show the kernel's state, as in a chroot, and hold no data.
var kernelTypes = strings.Fields("proc sysfs devtmpfs devpts cgroup cgroup2 debugfs tracefs securityfs mqueue nsfs rpc_pipefs nfsd")

// kernelMountsBeneath spells their mount points as a walk from dir meets them.
func kernelMountsBeneath(dir string) (points []string) {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(kernelTypes...)) // the walk then only looks at more
	top := resolve(dir)
	for _, mount := range mounts {
		if below, err := filepath.Rel(top, mount.Mountpoint); err == nil && below != "." && filepath.IsLocal(below) {
			points = append(points, filepath.Join(dir, below))
		}
	}
	return points
}

// mountPointOf is empty for a resource that mounts nothing.
func mountPointOf(r sdk.Resource) string {
	if r.Group() != "fs" {
		return ""
	}
	for _, parameter := range r.Words("params") { // OCF's Filesystem agent
		if dir, ok := strings.CutPrefix(parameter, "directory="); ok {
			return dir
		}
	}
	return r.String("mnt")
}

func checkMounted(point string) error {
	mounted, err := mountinfo.Mounted(point)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s cannot be checked: %w", point, err)
	}
	if !mounted {
		return fmt.Errorf("%s is not mounted", point)
	}
	return nil
}

// concern says whether a mount point matters to a path.
type concern func(path, point string) bool

func overlap(path, point string) bool { return within(path, point) || within(point, path) }

// mountsOf lists those of the service's file systems that concern a path.
func mountsOf(r sdk.Resource, path string, concerns concern) []sdk.Resource {
	return slices.DeleteFunc(slices.Clone(r.Siblings), func(sibling sdk.Resource) bool {
		point := mountPointOf(sibling)
		return point == "" || !concerns(path, point) && !concerns(resolve(path), resolve(point))
	})
}

func checkAllMounted(r sdk.Resource, mounts []sdk.Resource) error {
	for _, mount := range mounts {
		if err := checkMounted(mountPointOf(mount)); err != nil {
			return fmt.Errorf("%w on %s (%s)", err, r.Node, mount.ID)
		}
	}
	return nil
}

// checkSources keeps a bare mount point from being mirrored, which would empty the copies.
func checkSources(r sdk.Resource) error {
	for _, source := range r.Words("src") {
		err := checkAllMounted(r, mountsOf(r, source, overlap))
		if err == nil {
			_, err = os.Lstat(source)
		}
		if err != nil {
			return fmt.Errorf("refusing to copy %s: %w", source, err)
		}
	}
	return nil
}

const hiddenAdvice = "so the copy would be hidden once it is; give that resource standby = true or, if it is a disk, mount it by fstab"

// checkDestination keeps a copy from going beneath a mount point, where the mount would hide it.
func checkDestination(r sdk.Resource) error {
	if r.Has("dstfs") {
		if err := checkMounted(r.String("dstfs")); err != nil {
			return fmt.Errorf("dstfs: %w on %s", err, r.Node)
		}
	}
	for _, top := range append(topsOf(r), ".") {
		if err := checkAllMounted(r, mountsOf(r, filepath.Join(r.String("dst"), top), within)); err != nil {
			return fmt.Errorf("%w, %s", err, hiddenAdvice)
		}
	}
	return nil
}

// movingMountOf is the file system that holds a source and is mounted only where the service runs.
func movingMountOf(r sdk.Resource, source string) (mount sdk.Resource, found bool) {
	for _, m := range mountsOf(r, source, within) {
		if !m.Standby && len(mountPointOf(m)) > len(mountPointOf(mount)) {
			mount, found = m, true
		}
	}
	return mount, found
}

func inMemory(mount sdk.Resource) bool { return mount.Type == "tmpfs" || mount.Type == "ramfs" }

// mountsBeneath lists the sender's mounts beneath its sources, by their paths within a
// destination. Those that are skipped hold no data, or have a sync of their own.
func mountsBeneath(r sdk.Resource) (copied, skipped []string, err error) {
	for _, source := range r.Words("src") {
		dir := resolve(source)
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
		if err != nil {
			return nil, nil, err
		}
		for _, mount := range mounts {
			switch path := filepath.Join(topOf(r, source), strings.TrimPrefix(mount.Mountpoint, dir)); {
			case mount.Mountpoint == dir:
				copied = append(copied, path)
			case slices.Contains(kernelTypes, mount.FSType) || hasOwnSync(r, mount.Mountpoint):
				skipped = append(skipped, path)
			case !hasOption(r, "-x", "--one-file-system"):
				copied = append(copied, path)
			}
		}
	}
	return copied, skipped, nil
}

func hasOwnSync(r sdk.Resource, point string) bool {
	return slices.ContainsFunc(r.Siblings, func(sibling sdk.Resource) bool {
		return sibling.Group() == "sync" &&
			slices.ContainsFunc(sibling.Words("src"), func(source string) bool { return resolve(source) == point })
	})
}

// closedMounts lists the mount points beneath a destination that a receive must leave alone: the
// service's own while they are bare, and mounts that the sender lacks, whose files it would delete.
// So must it the copy's history, which lies with the node's key.
func closedMounts(r sdk.Resource, root string, o offer, sender string) (map[string]string, error) {
	closed := map[string]string{}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
	for _, mount := range mounts {
		path, _ := filepath.Rel(root, mount.Mountpoint)
		if !slices.Contains(o.Mounts, path) && !slices.ContainsFunc(o.Tops, func(top string) bool { return within(top, path) }) {
			closed[path] = fmt.Sprintf("a file system is mounted there on %s and not on %s; mount it on both, or leave it out with --exclude",
				r.Node, sender)
		}
	}
	for _, mount := range mountsOf(r, root, func(path, point string) bool { return within(point, path) }) {
		if bare := checkAllMounted(r, []sdk.Resource{mount}); bare != nil {
			path, _ := filepath.Rel(root, resolve(mountPointOf(mount)))
			closed[path] = fmt.Sprintf("%v, %s, or leave it out with --exclude", bare, hiddenAdvice)
		}
	}
	if path, _ := filepath.Rel(root, resolve(r.Places.StateDir)); filepath.IsLocal(path) {
		closed[path] = "it is in holdfast's state directory, which is each node's own; leave that out with --exclude"
	}
	return closed, err
}
