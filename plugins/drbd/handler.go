package drbd

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// The kernel runs one program for all of DRBD's handlers, normally drbdadm, which looks the handler up in the files. While
// holdfast has a resource, this program takes that place, so that no edit of the files can put another fence-peer in.

// The exit statuses of fence-peer. The kernel takes any that it does not know for a refusal, and leaves I/O frozen.
const (
	refused      = 1
	peerOutdated = 4
)

const usualHelper = "/sbin/drbdadm"

var minorForm = lazyregexp.New(`^minor-[0-9]+$`)

func (d *driver) helperParameter() string {
	return filepath.Join(d.module, "parameters/usermode_helper")
}

// helperLink stands for this program, whose own path may be longer than the kernel allows.
func (d *driver) helperLink() string { return filepath.Join(d.runDir, "helper") }

func (d *driver) formerHelperFile() string { return filepath.Join(d.runDir, "former-helper") }

func (d *driver) formerHelper() string {
	var path string
	_ = readJSON(d.formerHelperFile(), &path)
	return cmp.Or(path, usualHelper)
}

func (d *driver) managed() (resources []resource) {
	files, _ := filepath.Glob(resource{driver: d, name: "*"}.path(markManaged))
	for _, file := range files {
		resources = append(resources, resource{driver: d, name: filepath.Base(filepath.Dir(file))})
	}
	return resources
}

// settleHelper has the kernel run this program if any resource is managed, and else the one that it ran before.
func (d *driver) settleHelper(ctx context.Context) error {
	return withLock(ctx, filepath.Join(d.runDir, "lock"), func() error {
		text, err := os.ReadFile(d.helperParameter())
		present := strings.TrimSpace(string(text))
		if len(d.managed()) == 0 {
			if present != d.helperLink() {
				return nil
			}
			return os.WriteFile(d.helperParameter(), []byte(d.formerHelper()), 0o644)
		}
		program, unknown := os.Executable()
		if err = errors.Join(err, unknown); err != nil {
			return err
		}
		if target, _ := os.Readlink(d.helperLink()); target != program {
			err = renameio.Symlink(program, d.helperLink())
		}
		if err != nil || present == d.helperLink() {
			return err
		}
		if err := runfile.WriteJSON(d.formerHelperFile(), present); err != nil {
			return err
		}
		return os.WriteFile(d.helperParameter(), []byte(d.helperLink()), 0o644)
	})
}

// handle answers the kernel, whose subject is a resource's name or "minor-N". What is not for holdfast goes to the former helper.
func (d *driver) handle(ctx context.Context, event, subject string) (status int) {
	if res, managed := d.find(subject); managed && event == "fence-peer" {
		return res.fencePeer(ctx)
	} else if managed && event == "split-brain" {
		_ = res.set(markSplit) // without it, the status says only that the connection is refused
	}
	helper := d.formerHelper()
	_ = syscall.Exec(helper, []string{helper, event, subject}, os.Environ())
	return 0 // as the kernel takes a missing helper
}

func (d *driver) find(subject string) (resource, bool) {
	for _, res := range d.managed() {
		var minors []string
		_ = readJSON(res.path(markManaged), &minors)
		if res.name == subject || minorForm.MatchString(subject) && slices.Contains(minors, strings.TrimPrefix(subject, "minor-")) {
			return res, true
		}
	}
	return resource{}, false
}

// fencePeer runs when a primary has lost its peer, and when a secondary is to be promoted without one.
func (res resource) fencePeer(ctx context.Context) (status int) {
	const pause, looksPerState = 20 * time.Millisecond, 50
	var s state
	known := false
	for look := 0; ; look++ {
		if look%looksPerState == 0 {
			// The last state stands if there is no new one: to give up would leave I/O frozen for good.
			if now, err := res.state(ctx); err == nil {
				s, known = now, true
			}
		}
		watcher := res.sentinel()
		leased := watcher.alive()
		switch {
		case res.has(markAlone) && (s.primary || leased):
			return peerOutdated
		case !res.has(markManaged), known && !s.frozen:
			return refused
		case s.frozen && !leased && watcher.ServiceGroup != "":
			if res.locked(ctx, func() error { return res.abandon(ctx) }) == nil {
				return refused
			}
			time.Sleep(time.Second)
		}
		time.Sleep(pause)
	}
}
