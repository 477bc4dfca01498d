package drivers

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	// launchPatience is how long a launch is waited for by those who can do without it.
	launchPatience = 10 * time.Second
	// unusedLimit is the life of a process that has only described itself.
	unusedLimit = time.Second
	// A file that would not launch is tried again, since the cause may pass.
	minRelaunchPause = time.Second
	maxRelaunchPause = 10 * time.Minute
)

// description is what came of launching a file.
type description struct {
	file     binary
	manifest sdk.Manifest
	err      error
}

type launch struct {
	began time.Time
	done  chan struct{}
	file  binary
	err   error
}

// wait reports false if the launch takes longer than it is worth waiting for.
func (l *launch) wait(ctx context.Context, patient bool) bool {
	var tired <-chan time.Time
	if !patient {
		tired = time.After(launchPatience - time.Since(l.began))
	}
	select {
	case <-l.done:
		return true
	case <-tired:
	case <-ctx.Done():
	}
	return false
}

func (d *driver) describe() description {
	for {
		file, err := locate(d.host.config.Dirs, d.name)
		if err != nil {
			return description{file: file, err: err}
		}
		d.mu.Lock()
		if known := d.known; known.file == file {
			d.mu.Unlock()
			return known
		}
		pending := d.launch(file)
		d.mu.Unlock()
		if !pending.wait(d.host.open, false) {
			return description{file: file, err: fmt.Errorf("%s has not answered since it was launched", file.path)}
		}
	}
}

// launch returns the launch under way, or begins one. The lock is held.
func (d *driver) launch(file binary) *launch {
	if d.launching == nil {
		pending := &launch{began: time.Now(), done: make(chan struct{}), file: file}
		d.launching = pending
		go func() {
			defer close(pending.done)
			p, manifest, err := startProcess(d.host.open, file, d.host.socketDir, d.log)
			d.mu.Lock()
			defer d.mu.Unlock()
			d.launching, pending.err = nil, err
			d.learn(description{file, manifest, err}, time.Since(pending.began) >= launchPatience)
			if err == nil {
				d.install(p)
			}
		}()
	}
	return d.launching
}

func (d *driver) learn(found description, late bool) {
	before := d.known
	if found.err != nil && before.file == found.file && before.err == nil {
		d.log.Warn("the driver could not be launched", "error", found.err)
		return // it has run before, so its manifest holds
	}
	d.known = found
	differs := before.file != found.file || (before.err == nil) != (found.err == nil)
	if late || differs && before.file != (binary{}) {
		d.host.noteChange()
	}
	if differs {
		d.pause = 0
	}
	if found.err != nil && d.host.open.Err() == nil {
		if differs {
			d.log.Warn("the driver cannot be used", "error", found.err)
		}
		d.pause = min(max(2*d.pause, minRelaunchPause), maxRelaunchPause)
		pause := d.pause
		time.AfterFunc(pause, func() { d.relaunchIf(func() bool { return d.known.err != nil && d.pause == pause }) })
	}
}

// relaunchIf launches the driver with no call waiting, if needed says so under the lock.
func (d *driver) relaunchIf(needed func() bool) {
	file, err := locate(d.host.config.Dirs, d.name)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && d.host.open.Err() == nil && needed() {
		d.launch(file)
	}
}
