package managed

import (
	"context"
	"fmt"
	"os"

	"github.com/holdfast-ha/holdfast/sdk/program"
)

// release is that of a consul program. One that is not known counts as the oldest.
type release struct {
	Major int `json:"major"`
	Minor int `json:"minor"`
	// File tells whether the program has been replaced, so that a restart need not wait for `consul version`.
	File string `json:"file"`
}

func (r release) atLeast(major, minor int) bool {
	return r.Major > major || r.Major == major && r.Minor >= minor
}

// installedRelease is that of the program which the next start runs.
func installedRelease(ctx context.Context, last release) release {
	binary, _ := Binary()
	info, err := os.Stat(binary)
	if err != nil {
		return last // the start says why
	}
	found := release{File: fmt.Sprint(binary, " ", info.Size(), " ", info.ModTime().UnixNano())}
	if found.File == last.File {
		return last
	}
	version := program.Need{Argv: []string{binary, "version"}, Before: "Consul v", Server: true}.Found(ctx)
	if _, err := fmt.Sscanf(version, "%d.%d", &found.Major, &found.Minor); err != nil {
		return release{}
	}
	return found
}
