package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

const moduleName = "dst"

// prepare makes the directory that a copy goes into. name is set if the copy is one file in it.
func prepare(r sdk.Resource, oneFile bool) (root, name string, err error) {
	if err := checkDestination(r); err != nil {
		return "", "", err
	}
	root = r.String("dst")
	if info, err := os.Stat(root); oneFile && !isContents(root) && (err != nil || !info.IsDir()) {
		root, name = filepath.Split(root)
	}
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", "", err
	}
	root, err = filepath.EvalSymlinks(root)
	return root, name, err
}

// Receive runs an rsync daemon for one connection, whose only module is this node's dst.
func (d *driver) Receive(ctx context.Context, r sdk.Resource, from sdk.Sender, stream io.ReadWriter) error {
	greeting := make([]byte, 1)
	if _, err := io.ReadFull(stream, greeting); err != nil {
		return err
	}
	if greeting[0] != sendingTree && greeting[0] != sendingFile {
		return errors.New("the sender's driver speaks another protocol; install the same version on both nodes")
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("the agent of %s is not root, and so cannot confine rsync to dst", r.Node)
	}
	root, name, err := prepare(r, greeting[0] == sendingFile)
	if err != nil {
		return err
	}
	config, err := writeConfig(r, name)
	if err != nil {
		return err
	}
	began := time.Now()
	d.ledger.noteReceived(ctx, r, func(c *copyState) { c.Node, c.Trouble = from.Node, incomplete })
	if _, err := io.WriteString(stream, name+"\n"); err != nil {
		return err
	}
	if err := cmp.Or(serve(ctx, r, config, root, stream), sweep(ctx, r)); err != nil {
		return err
	}
	// The owner may be gone for good once it has heard that the copy is made.
	if err := execute(ctx, r, command(ctx, "sync", "-f", root)); err != nil {
		return err
	}
	d.ledger.noteReceived(ctx, r, func(c *copyState) { c.Good, c.Trouble = began, "" })
	return nil
}

// writeConfig confines the daemon. Paths reach it in variables or lists, so that none is read as syntax.
func writeConfig(r sdk.Resource, name string) (string, error) {
	lines := []string{
		"log file = /dev/null", "reverse lookup = no", "[" + moduleName + "]", "path = %HOLDFAST_DST%",
		"read only = no", "write only = yes", "list = no", "numeric ids = yes", "munge symlinks = no",
		"use chroot = yes", "uid = 0", "gid = 0",
	}
	refused := "refuse options = write-devices copy-devices"
	if err := os.MkdirAll(r.Places.RunDir, 0o700); err != nil {
		return "", err
	}
	if name != "" {
		if strings.ContainsAny(name, "*?[") {
			name = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(name)
		}
		if err := os.WriteFile(onlyFile(r), []byte("/"+name+"\n"), 0o600); err != nil {
			return "", err
		}
		lines = append(lines, "include from = %HOLDFAST_ONLY%", "exclude = *")
		refused += " backup backup-dir suffix partial-dir temp-dir" // they would write beside the file
	}
	config := filepath.Join(r.Places.RunDir, "rsyncd.conf")
	return config, os.WriteFile(config, []byte(strings.Join(append(lines, refused), "\n")+"\n"), 0o600)
}

func onlyFile(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "rsyncd.include") }

func serve(ctx context.Context, r sdk.Resource, config, root string, stream io.ReadWriter) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	go func() {
		_, _ = io.Copy(lenient{ours}, stream) // rsync notices a stream that breaks
		_ = ours.CloseWrite()
	}()
	answered := make(chan error, 1)
	go func() {
		_, err := io.Copy(stream, lenient{ours})
		answered <- err
	}()
	cmd := command(ctx, "rsync", "--server", "--daemon", "--config="+config, ".")
	cmd.Env = append(cmd.Env, "HOLDFAST_DST="+root, "HOLDFAST_ONLY="+onlyFile(r))
	cmd.Stdin, cmd.Stdout = theirs, theirs
	err = execute(ctx, r, cmd)
	_ = theirs.Close()
	_ = ours.CloseRead() // should a child have outlived it
	if err := cmp.Or(err, <-answered); err != nil {
		return fmt.Errorf("receiving: %w", err)
	}
	return nil
}
