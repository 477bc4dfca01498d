package scsi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

var (
	errUnsupported = errors.New("has no SCSI reservations")
	errAway        = errors.New("does not answer")
	errLost        = errors.New("has lost its reservation")
	errReplaced    = errors.New("has the key of a later owner")
)

// disk is a logical unit, as one owner deals with it.
type disk struct {
	id string
	// paths are those that the kernel has not given up. The first has answered, once read has succeeded.
	paths []path
	key   key
	// ordered is set if the key has the fencing token in it.
	ordered bool
	// preemption is the service action that removes another's key.
	preemption byte
}

func (d *disk) String() string { return "the disk " + d.id }

// read drops the paths that fail until one answers.
func (d *disk) read(ctx context.Context) (state, error) {
	failure := errors.New("no path to it is online")
	for ; len(d.paths) > 0; d.paths = d.paths[1:] {
		s, err := readState(ctx, d.paths[0])
		if errors.Is(err, errRefused) {
			return s, fmt.Errorf("%s %w", d, errUnsupported)
		} else if failure = err; err == nil {
			return s, nil
		}
	}
	return state{}, fmt.Errorf("%s %w: %w", d, errAway, failure)
}

// readAsOwner fails if a later owner has been here.
func (d *disk) readAsOwner(ctx context.Context) (state, error) {
	s, err := d.read(ctx)
	if i := slices.IndexFunc(s.keys, func(k key) bool { return k.follows(d.key) }); d.ordered && i >= 0 {
		return s, fmt.Errorf("%s %w, %s", d, errReplaced, s.keys[i])
	}
	return s, err
}

// take leaves the disk reserved, and writable through this node's paths only. inUse spares the writes that are under way.
//
// The machine may stand still between any two commands, and be replaced meanwhile. If it has registered by then, its
// successor removes its key, without which it can neither preempt nor write. If it has not, it finds the successor's key.
func (d *disk) take(ctx context.Context, inUse bool) error {
	before, err := d.readAsOwner(ctx)
	if err != nil {
		return err
	}
	if err := d.registerPaths(ctx, d.paths); err != nil {
		return err
	}
	if err := d.evictOthers(ctx); err != nil {
		return err
	}
	// The same key may be left from an earlier login or, with prkey, be another node's.
	if !inUse && slices.Contains(before.keys, d.key) {
		if err := d.evict(ctx, d.key); err != nil {
			return err
		}
		if err := d.registerPaths(ctx, d.paths[1:]); err != nil {
			return err
		}
	}
	// A key that nobody has shows now, and not at the first takeover, whether the disk takes the command.
	if err := d.evict(ctx, ^d.key|1); err != nil {
		return err
	}
	after, err := d.readAsOwner(ctx)
	if err == nil && !after.heldBy(d.key) {
		return fmt.Errorf("%s %w as it was being made", d, errLost)
	}
	return err
}

// registerPaths passes over a further path that fails. A check finds it unregistered once it works.
func (d *disk) registerPaths(ctx context.Context, paths []path) error {
	for _, p := range paths {
		err := order(ctx, p, registerAnew, 0, d.key)
		switch {
		case errors.Is(err, errRefused), errors.Is(err, errConflict):
			return fmt.Errorf("%s %w: it refuses a key", d, errUnsupported)
		case err != nil && p == d.paths[0]:
			return fmt.Errorf("registering with %s: %w", d, err)
		}
	}
	return nil
}

// evictOthers takes the reservation first, so that the disk is never without one.
func (d *disk) evictOthers(ctx context.Context) error {
	const rounds = 4 // an earlier owner may wake and register meanwhile
	for range rounds {
		s, err := d.readAsOwner(ctx)
		others := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(s.keys))), func(k key) bool { return k == d.key })
		switch {
		case err != nil:
			return err
		case s.kind == 0:
			if err = order(ctx, d.paths[0], reserve, d.key, 0); errors.Is(err, errConflict) {
				err = nil // the next reading tells
			}
		case !s.heldBy(d.key):
			err = d.evict(ctx, s.holder)
		case len(others) == 0:
			return nil
		default:
			for _, other := range others {
				err = errors.Join(err, d.evict(ctx, other))
			}
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("another machine keeps taking %s", d)
}

// evict passes over a conflict, which says that one of the two keys has gone.
func (d *disk) evict(ctx context.Context, other key) error {
	switch err := order(ctx, d.paths[0], d.preemption, d.key, other); {
	case errors.Is(err, errRefused) && d.preemption == preemptAndAbort:
		return fmt.Errorf("%s refuses to preempt and abort: set no_preempt_abort = true", d)
	case err != nil && !errors.Is(err, errConflict):
		return fmt.Errorf("preempting on %s: %w", d, err)
	}
	return nil
}

// leave removes the key, unless keep is set and the reservation rests on it. It touches no other key.
func (d *disk) leave(ctx context.Context, keep bool) error {
	s, err := d.read(ctx)
	if err != nil || !slices.Contains(s.keys, d.key) || keep && s.heldBy(d.key) {
		return err
	}
	// Only the reading at the end counts: each command fails on the paths that it does not apply to.
	for _, p := range d.paths {
		_ = order(ctx, p, release, d.key, 0)
	}
	for _, p := range d.paths {
		if d.ordered {
			_ = order(ctx, p, preempt, d.key, d.key) // for paths that have gone since
		}
		_ = order(ctx, p, register, d.key, 0)
	}
	if s, err = d.read(ctx); err == nil && slices.Contains(s.keys, d.key) {
		return fmt.Errorf("%s still has the key %s", d, d.key)
	}
	return err
}

// confirm fails unless the disk is reserved under the key.
func (d *disk) confirm(ctx context.Context) (state, error) {
	s, err := d.read(ctx)
	switch {
	case err != nil || s.heldBy(d.key):
		return s, err
	case s.kind == 0:
		return s, fmt.Errorf("%s %w", d, errLost)
	}
	return s, fmt.Errorf("%s %w to the key %s", d, errLost, s.holder)
}

// check lets no path in.
func (d *disk) check(ctx context.Context) (_ sdk.Reservation, detail string, err error) {
	s, err := d.confirm(ctx)
	if err != nil {
		return "", "", err
	}
	if i := slices.IndexFunc(s.keys, func(k key) bool { return k != d.key }); i >= 0 {
		return sdk.ReservationIncomplete, fmt.Sprintf("%s has another machine's key too, %s", d, s.keys[i]), nil
	}
	for _, p := range d.paths {
		if errors.Is(order(ctx, p, register, d.key, d.key), errConflict) {
			return sdk.ReservationIncomplete, fmt.Sprintf("the path %s to %s is not registered", p, d), nil
		}
	}
	if _, persists, err := readPersistence(ctx, d.paths[0]); err != nil {
		return "", "", err
	} else if !persists {
		return sdk.ReservationUnreliable, d.forgetful(), nil
	}
	return sdk.ReservationHeld, "", nil
}

func (d *disk) forgetful() string {
	return d.String() + " forgets its reservation when it loses power (no APTPL)"
}
