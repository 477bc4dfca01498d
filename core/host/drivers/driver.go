package drivers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

var errReplaced = errors.New("the driver was replaced")

// driver keeps the processes of one driver. Only one of them at a time takes calls
// that act on resources, so two processes never change the same resource at once.
type driver struct {
	host *Host
	name string
	log  hclog.Logger
	// saving counts the writes of the manifest that are under way.
	saving sync.WaitGroup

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
	// pause is the wait before a failed launch is repeated.
	pause time.Duration
	// users are the services that this node may have to run. While there is one, a process stays up.
	users map[spec.Path]bool
}

func newDriver(h *Host, name string) *driver {
	return &driver{host: h, name: name, log: h.config.Log.With("driver", name), users: map[spec.Path]bool{}}
}

// acquire returns a process for a request, which the caller must release.
func (d *driver) acquire(ctx context.Context, r request) (*process, error) {
	for fallBack, launches := false, 0; ; launches++ {
		if d.host.open.Err() != nil {
			return nil, errClosed
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		file, err := locate(d.host.config.Dirs, d.name)
		d.mu.Lock()
		if p := d.choose(file, r, fallBack || err != nil); p != nil {
			p.hold(r)
			d.mu.Unlock()
			return p, nil
		}
		if err == nil && launches > maxRepeats {
			err = fmt.Errorf("%s ends as soon as it is launched", file.path)
		}
		if err != nil {
			d.mu.Unlock()
			return nil, err
		}
		pending, alone := d.launch(file), d.current == nil
		d.mu.Unlock()
		fallBack = !pending.wait(ctx, alone)
		if !fallBack && pending.file == file && pending.err != nil {
			if fallBack = true; alone && (!pending.cutShort || launches == maxRepeats) {
				return nil, pending.err
			}
		}
	}
}

// choose returns nil if file should be launched first. With fallBack, a process of an older file will do.
func (d *driver) choose(file binary, r request, fallBack bool) *process {
	switch {
	case d.current == nil:
		return nil
	case d.next != nil && d.next.file == file:
		if r.kind == validating {
			return d.next // the keywords were read by the new file's manifest
		}
		return d.current
	case d.current.file == file, fallBack, d.known.file == file && d.known.err != nil:
		return d.current
	}
	return nil
}

func (d *driver) release(p *process, r request, answered bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p.release(r, answered)
	d.promote()
	if r.kind == validating {
		d.endWhenIdle(p, unusedLimit)
	} else {
		d.endWhenIdle(p, d.host.idleLimit)
	}
}

// install makes a new process the next one to take calls. The lock is held.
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
	// A process that died at once without any call would do so again, so it is not launched until it is needed.
	if p.uses > 0 || time.Since(p.launchedAt) > launchTimeout {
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

// endWhenIdle ends a process that has no call within limit, unless a service needs it. The lock is held.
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
	dying := slices.DeleteFunc(slices.Clone(d.dying), func(p *process) bool { return !p.unanswered[key] })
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
