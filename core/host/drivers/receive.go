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

// receiver keeps the syncs that a service receives from overlapping with starts, stops and other changes of its resources.
type receiver struct {
	mu        sync.Mutex
	transfers []*transfer
	changes   int
	// unchanging is closed when the changes under way have ended.
	unchanging chan struct{}
}

// transfer is one incoming sync. It is listed before it is checked, so a start at the same
// moment either finds it and ends it, or comes first and has the check refuse it.
type transfer struct {
	// resource is set on admission.
	resource string
	end      context.CancelCauseFunc
	ended    chan struct{}
}

func (h *Host) receiverOf(service spec.Path) *receiver {
	return h.receivers.get(service, func() *receiver { return &receiver{} })
}

func (h *Host) receiveGroup(service spec.Path) string {
	return beneath(h.ServiceGroup(service), "@receives")
}

func (in *receiver) enter(ctx context.Context, r *transfer) error {
	for {
		in.mu.Lock()
		if in.changes == 0 {
			in.transfers = append(in.transfers, r)
			in.mu.Unlock()
			return nil
		}
		unchanging := in.unchanging
		in.mu.Unlock()
		select {
		case <-unchanging:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (in *receiver) leave(r *transfer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.transfers = slices.DeleteFunc(in.transfers, func(other *transfer) bool { return other == r })
	close(r.ended)
}

// supersede ends a resource's earlier receipts, whose sender may have vanished without a word.
func (in *receiver) supersede(ctx context.Context, r *transfer, resource string) error {
	in.mu.Lock()
	earlier := slices.DeleteFunc(slices.Clone(in.transfers), func(other *transfer) bool { return other.resource != resource })
	r.resource = resource
	in.mu.Unlock()
	return endAll(ctx, earlier, errSuperseded)
}

func endAll(ctx context.Context, transfers []*transfer, cause error) error {
	for _, r := range transfers {
		r.end(cause)
	}
	for _, r := range transfers {
		select {
		case <-r.ended:
		case <-ctx.Done():
			return fmt.Errorf("a sync to this node does not end: %w", ctx.Err())
		}
	}
	return nil
}

// blockReceives ends what the service is receiving, and holds back new syncs until lift is called.
func (s subject) blockReceives(ctx context.Context, action spec.Action) (lift func(), err error) {
	if action == spec.ActionRun {
		return func() {}, nil
	}
	service := spec.Path(s.resource.Service)
	in := s.host.receiverOf(service)
	in.mu.Lock()
	if in.changes++; in.changes == 1 {
		in.unchanging = make(chan struct{})
	}
	transfers := slices.Clone(in.transfers)
	in.mu.Unlock()
	lift = func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.changes--; in.changes == 0 {
			close(in.unchanging)
		}
	}
	err = endAll(ctx, transfers, fmt.Errorf("it was cut short by a %s of %s on %s", action, s.resource.ID, s.resource.Node))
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
	in, mine := h.receiverOf(service), &transfer{end: end, ended: make(chan struct{})}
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
	r := s.resource
	r.Places.ProcessGroup = beneath(s.host.receiveGroup(spec.Path(r.Service)), r.ID)
	// The receiver holds no slot, so there is nothing for the guard to cut.
	call := request{kind: changingUnleased, key: resourceKey{r.Service, r.ID + "@receive"}}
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
	ctx, cancel := withTimeout(ctx, queryTimeout)
	defer cancel()
	s := h.subject(instance, r)
	return s.inTurn(ctx, func() error {
		return s.call(ctx, changingUnleased, func(ctx context.Context, c sdk.Client) error { return c.Stop(ctx, s.resource) })
	})
}
