package doctor

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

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
