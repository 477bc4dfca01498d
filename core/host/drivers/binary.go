package drivers

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const binaryPrefix = "holdfast-driver-"

// namePattern leaves out what editors and package managers put beside a file,
// such as NAME~ and NAME.dpkg-new.
var namePattern = lazyregexp.New(`^[a-z0-9][a-z0-9_-]*$`)

// binary is one version of a driver's file. Another version is not equal to it.
type binary struct {
	name, path    string
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

// installed lists the names of the drivers in dirs.
func installed(dirs []string) []string {
	var names []string
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // a directory that is not there has no drivers
		for _, entry := range entries {
			if name, ok := strings.CutPrefix(entry.Name(), binaryPrefix); ok && namePattern.MatchString(name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// locate finds a driver's file. One that cannot be used still hides those in
// later directories, or a slip would silently bring another version back.
func locate(dirs []string, name string) (binary, error) {
	for _, dir := range dirs {
		if dir == "" || !namePattern.MatchString(name) {
			continue
		}
		path := filepath.Join(dir, binaryPrefix+name)
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
			return inspect(name, path)
		}
	}
	return binary{name: name}, fmt.Errorf("%s%s is not installed in %s", binaryPrefix, name, strings.Join(dirs, " or "))
}

func inspect(name, link string) (binary, error) {
	file := binary{name: name}
	var err error
	if file.path, err = filepath.EvalSymlinks(link); err != nil {
		return file, fmt.Errorf("following %s: %w", link, err)
	}
	var info unix.Stat_t
	for _, path := range slices.Compact([]string{filepath.Dir(link), filepath.Dir(file.path), file.path}) {
		if err := unix.Stat(path, &info); err != nil {
			return file, &fs.PathError{Op: "stat", Path: path, Err: err}
		}
		if info.Uid != 0 && int(info.Uid) != os.Geteuid() {
			return file, fmt.Errorf("%s belongs to user %d, who could replace the driver; run chown root on it", path, info.Uid)
		}
		if info.Mode&(unix.S_IWGRP|unix.S_IWOTH) != 0 {
			return file, fmt.Errorf("%s is writable by others than its owner; run chmod go-w on it", path)
		}
	}
	if info.Mode&unix.S_IFMT != unix.S_IFREG || info.Mode&0o111 == 0 {
		return file, fmt.Errorf("%s is not an executable file", file.path)
	}
	file.device, file.inode, file.size, file.changed = info.Dev, info.Ino, info.Size, info.Ctim
	return file, nil
}
