// Package tool runs a system's short-lived programs, such as blkid or exportfs.
// They run in the root directory and the C locale, with no input, until their context ends.
package tool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

// Output returns what a program prints to standard output, whether it succeeds or not.
// An error quotes the end of its standard error.
func Output(ctx context.Context, argv ...string) (string, error) {
	var output, complaints strings.Builder
	err := run(ctx, argv, &output, &complaints)
	return output.String(), err
}

// CombinedOutput is [Output] with standard error mixed in.
func CombinedOutput(ctx context.Context, argv ...string) (string, error) {
	var output strings.Builder
	err := run(ctx, argv, &output, &output)
	return output.String(), err
}

func run(ctx context.Context, argv []string, output, complaints *strings.Builder) error {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// A daemon that the program starts may keep the pipes open.
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", output, complaints, time.Second
	// LVM's programs would warn of every descriptor that they inherit.
	cmd.Env = append(os.Environ(), "LC_ALL=C", "LVM_SUPPRESS_FD_WARNINGS=1")
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w: %s", argv[0], err, OneLine(complaints.String()))
	}
	return nil
}

// OneLine makes the end of a program's output fit a message.
func OneLine(text string) string {
	const limit = 600
	text = strings.Join(strings.Fields(text), " ")
	return text[max(0, len(text)-limit):]
}

// ExitCode returns 0 for nil, and -1 for an error that is not a program's own verdict.
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
