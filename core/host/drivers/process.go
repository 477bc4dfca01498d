package drivers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

const (
	// probeInterval is how often a driver with a slow call is asked for a sign of life.
	probeInterval = 500 * time.Millisecond
	// probeLimit is how long it has to give one. It is asked twice, since the delay may be the agent's own.
	probeLimit = 3 * time.Second
	// starvedLimit is for an overloaded node, where a new process would only be slower.
	starvedLimit = 30 * time.Second
)

// process is one run of a driver's file.
type process struct {
	*sdk.Process
	file       binary
	version    string
	launchedAt time.Time
	group      group
	// record is the file in which the group is saved for the next agent.
	record string

	// life ends when the process is killed, and gone is closed when nothing of its group runs.
	life    context.Context
	endLife context.CancelCauseFunc
	gone    chan struct{}
	probes  chan struct{}

	registering *semaphore.Weighted
	registered  bool

	// The driver's lock covers the rest.
	calls, watches, uses int
	idle                 *time.Timer
	// unanswered are the resources whose latest change the process has not answered.
	unanswered map[resourceKey]bool
}

func startProcess(ctx context.Context, file binary, socketDir string, log hclog.Logger) (*process, sdk.Manifest, error) {
	// The run directory may have been removed. Some programs reach into it as other users.
	if err := errors.Join(os.MkdirAll(filepath.Dir(socketDir), 0o711), os.MkdirAll(socketDir, 0o700)); err != nil {
		return nil, sdk.Manifest{}, err
	}
	launched, err := sdk.Launch(file.path, socketDir, log)
	if err != nil {
		return nil, sdk.Manifest{}, err
	}
	p := &process{
		Process: launched, file: file, launchedAt: time.Now(), gone: make(chan struct{}), probes: make(chan struct{}, 1),
		registering: semaphore.NewWeighted(1), unanswered: map[resourceKey]bool{},
	}
	manifest, err := p.handshake(ctx)
	if err != nil {
		launched.Kill()
		return nil, manifest, err
	}
	if p.record, err = p.group.save(socketDir); err != nil {
		log.Warn("the driver's commands could outlive a crash of the agent", "error", err)
	}
	p.version = manifest.Version
	p.life, p.endLife = context.WithCancelCause(context.Background())
	return p, manifest, nil
}

func (p *process) handshake(ctx context.Context) (sdk.Manifest, error) {
	ctx, cancel := context.WithTimeout(ctx, launchTimeout)
	defer cancel()
	manifest, err := p.Describe(ctx)
	switch {
	case err != nil:
		err = fmt.Errorf("%s did not describe itself: %v", p.file.path, err) //nolint:errorlint // it is not the caller's timeout
	case manifest.Protocol != sdk.Protocol:
		err = fmt.Errorf("%s speaks driver protocol %d, and this holdfast speaks %d", p.file.path, manifest.Protocol, sdk.Protocol)
	case manifest.Name != p.file.name:
		err = fmt.Errorf("%s calls itself %q, not %q; rename it", p.file.path, manifest.Name, p.file.name)
	default:
		p.group, err = groupOf(p.Pid())
	}
	return manifest, err
}

func (p *process) hold(r request) {
	p.uses++
	if r.kind == watching {
		p.watches++
	} else {
		p.calls++
	}
	if r.changes() {
		p.unanswered[r.key] = true
	}
}

func (p *process) release(r request, answered bool) {
	if r.kind == watching {
		p.watches--
	} else {
		p.calls--
	}
	// The driver makes a resource's changes in turn, so the earlier ones are over too.
	if r.changes() && answered {
		delete(p.unanswered, r.key)
	}
}

// register registers the process with the guard, unless that has been done.
func (p *process) register(ctx context.Context, launched func(procgroup.Process) error) error {
	if launched == nil {
		return nil
	}
	if err := p.registering.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.registering.Release(1)
	if !p.registered {
		if err := launched(p.group.Leader); err != nil {
			return fmt.Errorf("registering the %s driver with the guard: %w", p.file.name, err)
		}
		p.registered = true
	}
	return nil
}

// requestProbe makes supervise check that the process still answers.
func (p *process) requestProbe() {
	select {
	case p.probes <- struct{}{}:
	default:
	}
}

// probeUntil repeats that check until ctx ends.
func (p *process) probeUntil(ctx context.Context) {
	time.AfterFunc(probeInterval, func() {
		if ctx.Err() == nil {
			p.requestProbe()
			p.probeUntil(ctx)
		}
	})
}

// supervise returns when the process has ended or no longer answers.
func (p *process) supervise() error {
	exited := make(chan error, 1)
	go func() { exited <- p.group.Leader.Wait(p.life) }()
	for {
		select {
		case <-p.life.Done():
			return nil
		case err := <-exited:
			if err == nil {
				return sdk.ErrDriverGone
			}
		case <-p.probes:
			if err := p.probe(); err != nil {
				return err
			}
		}
	}
}

// probe fails if the process does not answer. One that is only waiting for a processor gets longer.
func (p *process) probe() error {
	for silence := probeLimit; ; silence += probeLimit {
		ctx, cancel := context.WithTimeout(p.life, probeLimit)
		_, err := p.Describe(ctx)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		if silence >= starvedLimit || silence > probeLimit && !p.runnable() {
			return fmt.Errorf("it gave no sign of life for %s", silence)
		}
	}
}

func (p *process) runnable() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.Pid()))
	return slices.ContainsFunc(threads, func(file string) bool {
		stat, _ := os.ReadFile(file) // the thread may have ended
		return bytes.Contains(stat, []byte(") R "))
	})
}

func (p *process) kill(cause error) {
	p.endLife(cause)
	p.Kill()
}

func (p *process) awaitGone() {
	for p.group.waitEmpty(context.Background()) != nil {
		time.Sleep(probeInterval) // /proc could not be read, so some of the group may still run
	}
	_ = os.Remove(p.record) // the next run finds its group empty
	close(p.gone)
}
