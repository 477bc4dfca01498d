package sync

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
)

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// isContents reports whether rsync takes a source for the contents of a directory.
func isContents(source string) bool {
	return strings.HasSuffix(source, "/") || strings.HasSuffix(source, "/.")
}

// resolve follows the symbolic links in as much of a path as exists.
func resolve(path string) string {
	path = filepath.Clean(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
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

// checkSiblings requires those of the service's file systems to be mounted that concern a path.
func checkSiblings(r sdk.Resource, path string, concerns func(path, point string) bool) error {
	for _, sibling := range r.Siblings {
		point := mountPointOf(sibling)
		if point == "" || !concerns(path, point) && !concerns(resolve(path), resolve(point)) {
			continue
		}
		if err := checkMounted(point); err != nil {
			return fmt.Errorf("%w on %s (%s)", err, r.Node, sibling.ID)
		}
	}
	return nil
}

// checkSources keeps a bare mount point from being mirrored, which would empty the copies.
func checkSources(r sdk.Resource) error {
	for _, source := range r.Words("src") {
		err := checkSiblings(r, source, func(path, point string) bool { return within(path, point) || within(point, path) })
		if err == nil {
			_, err = os.Lstat(source)
		}
		if err != nil {
			return fmt.Errorf("refusing to copy %s: %w", source, err)
		}
	}
	return nil
}

// checkDestination keeps a copy from going beneath a mount point, where the mount would hide it.
func checkDestination(r sdk.Resource) error {
	if r.Has("dstfs") {
		if err := checkMounted(r.String("dstfs")); err != nil {
			return fmt.Errorf("dstfs: %w on %s", err, r.Node)
		}
	}
	for _, top := range append(topsOf(r), "") {
		if err := checkSiblings(r, filepath.Join(r.String("dst"), top), within); err != nil {
			return fmt.Errorf("%w, so the copy would be hidden once it is; give that resource standby = true", err)
		}
	}
	return nil
}

// topsOf lists the names that the sources get within a destination directory.
func topsOf(r sdk.Resource) (tops []string) {
	for _, source := range r.Words("src") {
		if !isContents(source) {
			tops = append(tops, filepath.Base(source))
		}
	}
	return tops
}
