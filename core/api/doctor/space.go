package doctor

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

const statTimeout = 5 * time.Second

// Directory is one that has to take writes.
type Directory struct {
	Path string `json:"path"`
	// Holds says what for, such as "Consul's data".
	Holds   string    `json:"holds"`
	Service spec.Path `json:"service,omitempty"`
}

// Space is the room on one file system, as a user other than root has it.
type Space struct {
	Directories []Directory `json:"directories"`
	Bytes       Room        `json:"bytes"`
	Inodes      Room        `json:"inodes"`
	// Silent is set if the file system has not answered.
	Silent bool `json:"silent,omitempty"`
}

// Room has a Total of 0 where there is no limit.
type Room struct {
	Free  uint64 `json:"free"`
	Total uint64 `json:"total"`
}

// below needs both, since a few percent of a large disk are plenty, and all of a small one is little.
func (r Room) below(percent, amount uint64) bool {
	return r.Free < amount && r.Free*100 < r.Total*percent
}

// dataDirectories are those of an instance that runs.
func dataDirectories(path spec.Path, instance *spec.Instance) (directories []Directory) {
	for _, r := range instance.Resources {
		dir := r.DataDir
		if dir == "" && r.Stage == sdk.StageFS {
			dir = r.String("mnt")
		}
		if filepath.IsAbs(dir) && !r.Disabled {
			directories = append(directories, Directory{Path: dir, Holds: r.ID + " of " + string(path), Service: path})
		}
	}
	return directories
}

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

// space adds the findings on a node's file systems. It reports whether one of them explains a state directory that takes no writes.
func (e *examination) space(node string, spaces []Space, stateFails bool) (explained bool) {
	const named = 4
	for i, s := range spaces {
		first, mebibytes := s.Directories[0], fmt.Sprintf("%d of %d MiB free", s.Bytes.Free>>20, s.Bytes.Total>>20)
		finding := Finding{Problem, CheckDisk, node, first.Service, "", "make room there, or grow the file system"}
		var state string
		switch {
		case s.Silent:
			state, finding.Fix = "does not answer", "check its disk or its server"
		case s.Bytes.below(1, 64<<20):
			state = "is full (" + mebibytes + ")"
		case s.Inodes.below(1, 1000):
			state, finding.Fix = fmt.Sprintf("is out of inodes (%d of %d free)", s.Inodes.Free, s.Inodes.Total), "remove files there"
		case s.Bytes.below(5, 1<<30):
			state, finding.Severity = "is nearly full ("+mebibytes+")", Warning
		case s.Inodes.below(5, 20000):
			state = fmt.Sprintf("is nearly out of inodes (%d of %d free)", s.Inodes.Free, s.Inodes.Total)
			finding.Severity, finding.Fix = Warning, "remove files there"
		default:
			continue
		}
		var holds []string
		for _, directory := range s.Directories {
			if len(holds) < named && !slices.Contains(holds, directory.Holds) {
				holds = append(holds, directory.Holds)
			}
		}
		finding.Message = fmt.Sprintf("the file system of %s %s; it holds %s", first.Path, state, strings.Join(holds, ", "))
		if i == 0 && stateFails && finding.Severity == Problem {
			finding.Message, explained = "the state directory takes no writes: "+finding.Message, true
		}
		finding.Message = node + ": " + finding.Message
		e.add(finding)
	}
	return explained
}
