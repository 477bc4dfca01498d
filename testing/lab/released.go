package lab

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// BuildReleased returns the directory that has the binaries of the last release. Call it before [Main] or
// [Program] too: they take the network away, and the release may need modules that this build does not.
func BuildReleased(ctx context.Context) (dir string, err error) {
	root, err := Checkout()
	if err != nil {
		return "", err
	}
	var problems strings.Builder
	build := exec.CommandContext(ctx, filepath.Join(root, "scripts/build-released.sh"))
	build.Stderr = &problems
	output, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &problems)
	}
	return strings.TrimSpace(string(output)), nil
}
