package drivers

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	// launchTimeout is how long a caller waits for a launch if it has an older process to fall back on, or only wants the manifest.
	launchTimeout = 10 * time.Second
	// unusedLimit is how long a process stays up that was only asked for its manifest, or to check a file.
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

// launch is one start of a driver's process, which several callers may wait for.
type launch struct {
	began time.Time
	done  chan struct{}
	file  binary
	err   error
	// cutShort is set if a file that has run before has failed at once, as it does when its process is killed.
	cutShort bool
}

// wait reports whether the launch has ended. Unless unlimited, it gives up after launchTimeout.
func (l *launch) wait(ctx context.Context, unlimited bool) bool {
	var timeout <-chan time.Time
	if !unlimited {
		timeout = time.After(launchTimeout - time.Since(l.began))
	}
	select {
	case <-l.done:
		return true
	case <-timeout:
	case <-ctx.Done():
	}
	return false
}

// describe launches the driver only if no manifest of its present file is known.
func (d *driver) describe() description {
	for {
		file, err := locate(d.host.config.Dirs, d.name)
		if err != nil {
			return description{file: file, err: err}
		}
		d.mu.Lock()
		if d.known.file == (binary{}) {
			if manifest, found := d.host.loadManifest(file); found {
				d.known = description{file: file, manifest: manifest}
			}
		}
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
			late := time.Since(pending.began) >= launchTimeout
			d.noteLaunch(description{file, manifest, err}, late)
			d.launching, pending.err, pending.cutShort = nil, err, err != nil && d.known.err == nil && !late
			if err == nil {
				d.install(p)
			}
			if err == nil && d.host.open.Err() == nil {
				d.saving.Go(func() { d.host.saveManifest(file, manifest) }) // a slow disk must not hold up a start
			}
		}()
	}
	return d.launching
}

// noteLaunch keeps the outcome of a launch, and has a failed one repeated. late says that a caller may have stopped waiting for it.
func (d *driver) noteLaunch(found description, late bool) {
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
