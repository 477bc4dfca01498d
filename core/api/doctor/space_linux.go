package doctor

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

const statTimeout = 5 * time.Second

// measure gives each file system once. It leaves out those that are read-only, and directories that are missing.
func measure(ctx context.Context, directories []Directory) (spaces []Space) {
	type answer struct {
		device uint64
		fs     unix.Statfs_t
		failed bool
	}
	positions := map[uint64]int{}
	for _, directory := range directories {
		answers := make(chan answer, 1)
		go func() { // a lost file server holds the calls up for good
			var a answer
			var stat unix.Stat_t
			a.failed = unix.Stat(directory.Path, &stat) != nil || unix.Statfs(directory.Path, &a.fs) != nil
			a.device = stat.Dev
			answers <- a
		}()
		select {
		case <-ctx.Done():
			return spaces
		case <-time.After(statTimeout):
			spaces = append(spaces, Space{Directories: []Directory{directory}, Silent: true})
		case a := <-answers:
			if a.failed || a.fs.Flags&unix.ST_RDONLY != 0 {
				continue
			}
			if _, seen := positions[a.device]; !seen {
				block := uint64(a.fs.Bsize)
				positions[a.device] = len(spaces)
				spaces = append(spaces, Space{Bytes: Room{a.fs.Bavail * block, a.fs.Blocks * block}, Inodes: Room{a.fs.Ffree, a.fs.Files}})
			}
			space := &spaces[positions[a.device]]
			space.Directories = append(space.Directories, directory)
		}
	}
	return spaces
}
