package drivers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/duplex"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

var errSuperseded = errors.New("a later sync has taken its place")

// intake keeps what a service receives apart from the changes to its resources.
type intake struct {
	mu       sync.Mutex
	receipts []*receipt
	changes  int
	// calm is closed when the changes under way have ended.
	calm chan struct{}
}

// receipt is one stream. It is listed before it is admitted, so that a start
// either ends it or is seen by the admission.
type receipt struct {
	// resource is set on admission.
	resource string
	end      context.CancelCauseFunc
	ended    chan struct{}
}

func (h *Host) intakeOf(service spec.Path) *intake {
	found, _ := h.intakes.LoadOrStore(service, new(intake))
	return found.(*intake)
}

func (h *Host) receiveGroup(service spec.Path) string {
	return beneath(h.ServiceGroup(service), "@receives")
}

func (in *intake) enter(ctx context.Context, r *receipt) error {
	for {
		in.mu.Lock()
		if in.changes == 0 {
			in.receipts = append(in.receipts, r)
			in.mu.Unlock()
			return nil
		}
		calm := in.calm
		in.mu.Unlock()
		select {
		case <-calm:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (in *intake) leave(r *receipt) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.receipts = slices.DeleteFunc(in.receipts, func(other *receipt) bool { return other == r })
	close(r.ended)
}

// supersede ends a resource's earlier receipts, whose sender may have vanished without a word.
func (in *intake) supersede(ctx context.Context, r *receipt, resource string) error {
	in.mu.Lock()
	earlier := slices.DeleteFunc(slices.Clone(in.receipts), func(other *receipt) bool { return other.resource != resource })
	r.resource = resource
	in.mu.Unlock()
	return endAll(ctx, earlier, errSuperseded)
}

func endAll(ctx context.Context, receipts []*receipt, cause error) error {
	for _, r := range receipts {
		r.end(cause)
	}
	for _, r := range receipts {
		select {
		case <-r.ended:
		case <-ctx.Done():
			return fmt.Errorf("a sync to this node does not end: %w", ctx.Err())
		}
	}
	return nil
}

// barReceives ends what the service is receiving, and holds back more until lifted.
func (s subject) barReceives(ctx context.Context, action spec.Action) (lift func(), err error) {
	if action == spec.ActionRun {
		return func() {}, nil
	}
	service := spec.Path(s.whole.Service)
	in := s.host.intakeOf(service)
	in.mu.Lock()
	if in.changes++; in.changes == 1 {
		in.calm = make(chan struct{})
	}
	receipts := slices.Clone(in.receipts)
	in.mu.Unlock()
	lift = func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.changes--; in.changes == 0 {
			close(in.calm)
		}
	}
	err = endAll(ctx, receipts, fmt.Errorf("it was cut short by a %s of %s on %s", action, s.whole.ID, s.whole.Node))
	// An agent that died under a receive may have left its processes.
	if _, missing := os.Stat(s.host.receiveGroup(service)); err == nil && missing == nil {
		err = program.Clear(ctx, procgroup.Open(s.host.receiveGroup(service)))
	}
	return lift, err
}

// Admission picks the resource that takes a stream, or refuses it.
type Admission func(context.Context) (*spec.Instance, *spec.Resource, error)

// Receive hands a stream to a resource's driver, and returns when nothing of that
// call runs any more. A read of the stream may be left under way: the caller ends it.
func (h *Host) Receive(ctx context.Context, service spec.Path, from sdk.Sender, stream io.ReadWriter, admit Admission) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	in, mine := h.intakeOf(service), &receipt{end: end, ended: make(chan struct{})}
	if err := in.enter(ctx, mine); err != nil {
		return err
	}
	defer in.leave(mine)
	instance, r, err := admit(ctx)
	if err == nil {
		err = in.supersede(ctx, mine, r.ID)
	}
	if err == nil {
		err = h.subject(instance, r).receive(ctx, from, stream)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s subject) receive(ctx context.Context, from sdk.Sender, stream io.ReadWriter) error {
	r := s.whole
	r.Places.ProcessGroup = beneath(s.host.receiveGroup(spec.Path(r.Service)), r.ID)
	// The receiver holds no slot, so there is nothing for the guard to cut.
	call := request{kind: removing, key: resourceKey{r.Service, r.ID + "@receive"}}
	call.send = func(ctx context.Context, c sdk.Client) error {
		ctx, abort := context.WithCancel(ctx)
		defer abort()
		far, err := c.Receive(ctx, r, from)
		if err != nil {
			return err
		}
		// A sender that has stopped reading must not hold the relay, and so a start.
		relayed := make(chan error, 1)
		go func() { relayed <- duplex.Relay(stream, far, abort) }()
		select {
		case err := <-relayed:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := s.driver.attempt(ctx, call)
	if err != nil && !errors.Is(err, sdk.ErrUnsupported) {
		call.send = func(ctx context.Context, c sdk.Client) error { return c.Settle(ctx, r) }
		if err := s.driver.call(s.host.open, call); err != nil {
			s.log().Warn("the driver has not confirmed the end of a receive", "error", err)
		}
	}
	return errors.Join(err, program.Clear(s.host.open, procgroup.Open(r.Places.ProcessGroup)))
}

// EndRun ends what is left of a job's run that was given up.
func (h *Host) EndRun(ctx context.Context, instance *spec.Instance, r *spec.Resource) error {
	ctx, cancel := limited(ctx, questionLimit)
	defer cancel()
	s := h.subject(instance, r)
	return s.inTurn(ctx, func() error {
		return s.call(ctx, removing, func(ctx context.Context, c sdk.Client) error { return c.Stop(ctx, s.whole) })
	})
}
