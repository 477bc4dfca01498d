// Package receipt reads the files in a resource's state directory that name what the fs driver has created.
package receipt

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// FilePrefix begins the name of each.
const FilePrefix = "created-"

// OfDirectory names the inode too, so that it does not cover a later directory at that path.
func OfDirectory(path string) (string, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return fmt.Sprintf("%s inode %d born %d.%09d", path, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec), nil
}

// HasLike reports whether a receipt begins with a text.
func HasLike(stateDir, prefix string) bool {
	files, _ := os.ReadDir(stateDir) // there is none before the first receipt
	return slices.ContainsFunc(files, func(file fs.DirEntry) bool {
		thing, _ := os.ReadFile(filepath.Join(stateDir, file.Name()))
		return strings.HasPrefix(file.Name(), FilePrefix) && strings.HasPrefix(string(thing), prefix)
	})
}
