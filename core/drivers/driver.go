package drivers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/spec"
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

var errReplaced = errors.New("the driver was replaced")

// driver keeps the processes of one driver. Only one of them takes calls that
// act on resources, so the turns that it keeps are all there are.
type driver struct {
	host *Host
	name string
	log  hclog.Logger

	mu sync.Mutex
	// current takes the calls. It serves on while its file is missing or unusable,
	// as it may be during an upgrade.
	current *process
	// next runs a newer file, and waits for current's calls to end.
	next *process
	// dying were killed, and are not yet known to be gone.
	dying     []*process
	launching *launch
	known     description
	pause     time.Duration
	// users are the services for whose sake a process stays up.
	users map[spec.Path]bool
}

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

func newDriver(h *Host, name string) *driver {
	return &driver{host: h, name: name, log: h.config.Log.With("driver", name), users: map[spec.Path]bool{}}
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

// acquire returns a process for a request, which the caller must release.
func (d *driver) acquire(ctx context.Context, r request) (*process, error) {
	for settle := false; ; {
		if d.host.open.Err() != nil {
			return nil, errClosed
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		file, err := locate(d.host.config.Dirs, d.name)
		d.mu.Lock()
		if p := d.choose(file, r, settle || err != nil); p != nil {
			p.hold(r)
			d.mu.Unlock()
			return p, nil
		}
		if err != nil {
			d.mu.Unlock()
			return nil, err
		}
		pending, alone := d.launch(file), d.current == nil
		d.mu.Unlock()
		settle = !pending.wait(ctx, alone)
		if !settle && alone && pending.file == file && pending.err != nil {
			return nil, pending.err
		}
	}
}

// choose returns nil if file should be launched first. To settle is to make do with an older one.
func (d *driver) choose(file binary, r request, settle bool) *process {
	switch {
	case d.current == nil:
		return nil
	case d.next != nil && d.next.file == file:
		if r.kind == validating {
			return d.next // whose manifest the keywords were read by
		}
		return d.current
	case d.current.file == file, settle, d.known.file == file && d.known.err != nil:
		return d.current
	}
	return nil
}

func (d *driver) release(p *process, r request, answered bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p.letGo(r, answered)
	d.promote()
	d.endWhenIdle(p, d.host.idleLimit)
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

func (d *driver) install(p *process) {
	if d.host.open.Err() != nil {
		d.end(p, errClosed)
		return
	}
	if d.next != nil {
		d.end(d.next, sdk.ErrDriverGone)
	}
	d.next = p
	d.promote()
	d.endWhenIdle(p, unusedLimit)
	go func() {
		if err := p.supervise(); err != nil {
			d.lose(p, err)
		}
	}()
}

// promote lets a newer process take over once the current one has only watches.
func (d *driver) promote() {
	old := d.current
	if d.next == nil || old != nil && old.calls > 0 {
		return
	}
	d.current, d.next = d.next, nil
	if old != nil {
		d.log.Info("the driver was replaced", "version", d.current.version)
		d.end(old, errReplaced)
	}
}

// lose gives up a process that has failed.
func (d *driver) lose(p *process, why error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.life.Err() != nil {
		return
	}
	d.log.Warn("giving up a driver process", "pid", p.Pid(), "reason", why)
	d.end(p, sdk.ErrDriverGone)
	// One that dies young and unused would do so again and again.
	if p.uses > 0 || time.Since(p.born) > launchPatience {
		go d.relaunchIf(func() bool { return len(d.users) > 0 && d.current == nil })
	}
}

// end kills a process with its group. Its calls fail with cause. The lock is held.
func (d *driver) end(p *process, cause error) {
	if p.life.Err() != nil {
		return
	}
	p.kill(cause)
	d.dying = append(d.dying, p)
	go func() {
		p.awaitGone()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.dying = slices.DeleteFunc(d.dying, func(other *process) bool { return other == p })
	}()
	switch p {
	case d.current:
		d.current, d.next = d.next, nil
	case d.next:
		d.next = nil
	}
}

func (d *driver) endWhenIdle(p *process, limit time.Duration) {
	if p.idle != nil {
		p.idle.Stop()
	}
	if p.calls+p.watches > 0 || p.life.Err() != nil {
		return
	}
	uses := p.uses
	p.idle = time.AfterFunc(limit, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case p.uses != uses || len(d.users) > 0:
		case p == d.next:
			d.endWhenIdle(p, limit)
		default:
			d.end(p, sdk.ErrDriverGone)
		}
	})
}

// awaitPredecessors returns once no killed process can still be changing a
// resource. One that is stuck in the kernel may yet finish its system call.
func (d *driver) awaitPredecessors(ctx context.Context, key resourceKey) error {
	d.mu.Lock()
	dying := slices.DeleteFunc(slices.Clone(d.dying), func(p *process) bool { return !p.unsettled[key] })
	d.mu.Unlock()
	for _, p := range dying {
		select {
		case <-p.gone:
		case <-ctx.Done():
			return fmt.Errorf("an earlier call is stuck in the killed process group %d: %w", p.Pid(), ctx.Err())
		}
	}
	return nil
}

func (d *driver) addUser(service spec.Path) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.users[service] = true
}

func (d *driver) dropUser(service spec.Path) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if delete(d.users, service); d.current != nil {
		d.endWhenIdle(d.current, d.host.idleLimit)
	}
}

func (d *driver) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.current != nil {
		d.end(d.current, errClosed)
	}
}
