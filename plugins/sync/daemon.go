package sync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

const moduleName = "dst"

// errBroken marks a transfer that was cut off, and did not fail of itself.
var errBroken = errors.New("the connection was lost")

// serve runs an rsync daemon for one connection, whose only module is the stage.
func serve(ctx context.Context, r sdk.Resource, tree directory, name string, w wire) error {
	config, err := writeConfig(r, name)
	if err != nil {
		return err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	delivered, forwarded := make(chan error, 1), make(chan error, 1)
	go func() { delivered <- w.deliver(ours) }()
	go func() { forwarded <- w.forward(ours) }()
	cmd := command(ctx, "rsync", "--server", "--daemon", "--config="+config, ".")
	cmd.Env = append(cmd.Env, "HOLDFAST_ONLY="+onlyFile(r))
	cmd.Stdin, cmd.Stdout, cmd.Dir = theirs, theirs, sharedPathOf(tree)
	failure := execute(ctx, r, cmd)
	_ = theirs.Close()
	_ = ours.CloseRead() // should a child have outlived it
	if err = <-forwarded; err == nil {
		err = w.Encode(frame{Last: true})
	}
	if err == nil {
		select {
		case err = <-delivered:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	switch {
	case err != nil && !errors.Is(err, errNoLastFrame) && !errors.Is(err, errChanged):
		return fmt.Errorf("%w: %w", errBroken, err)
	case failure != nil:
		return fmt.Errorf("receiving: %w", failure)
	}
	return err
}

// sharedPathOf is how a child of this process reaches a directory that it holds open.
func sharedPathOf(d directory) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), d.Fd()) }

// writeConfig confines the daemon. Paths reach it in variables or lists, so that none is read as syntax.
func writeConfig(r sdk.Resource, name string) (string, error) {
	lines := []string{
		"log file = /dev/null", "reverse lookup = no", "[" + moduleName + "]", "path = .",
		"read only = no", "write only = yes", "list = no", "numeric ids = yes", "munge symlinks = no",
		"use chroot = yes", "uid = 0", "gid = 0",
	}
	refused := "refuse options = write-devices copy-devices inplace append"
	if err := os.MkdirAll(r.Places.RunDir, 0o700); err != nil {
		return "", err
	}
	if name != "" {
		if err := os.WriteFile(onlyFile(r), []byte("/"+literal(name, false)+"\n"), 0o600); err != nil {
			return "", err
		}
		lines = append(lines, "include from = %HOLDFAST_ONLY%", "exclude = *")
		refused += " backup backup-dir suffix partial-dir temp-dir" // they would write beside the file
	}
	config := filepath.Join(r.Places.RunDir, "rsyncd.conf")
	return config, os.WriteFile(config, []byte(strings.Join(append(lines, refused), "\n")+"\n"), 0o600)
}

func onlyFile(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "rsyncd.include") }

// literal quotes a path for one of rsync's patterns, in which a backslash counts only beside a wildcard.
func literal(path string, besideWildcard bool) string {
	if !besideWildcard && !strings.ContainsAny(path, "*?[") {
		return path
	}
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}
