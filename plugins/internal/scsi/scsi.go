// Package scsi reserves the disks beneath a resource, with SCSI-3 persistent reservations.
//
// Invariant: a node writes to a disk only under a registration that it made before it began to use the disk,
// and after which it removed every other key. So once a taker has done the same, no earlier owner can write.
//
//   - Only [Reservation.Take] and [Reservation.Mend] register, and both need the slot.
//   - Take registers only with a disk that nothing on the node uses, and gives way to the key of a later owner.
//   - Mend does register with a disk in use. The agent calls it only while the lease is no proof for the service.
//   - A reservation is not released while a lost owner may wake, since a disk without one takes anybody's writes.
package scsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// Keywords are those of every type that can be reserved.
var Keywords = []keyword.Keyword{
	{
		Name: "scsireserv", Kind: keyword.Bool, Live: true,
		Help: "Reserve the SCSI disks beneath the resource, so that a lost owner cannot write to them.",
	},
	{
		Name: "prkey", Live: true, Example: "0x1a2b",
		Help: "A fixed reservation key, in place of one made of the fencing token. The reservation is then no proof for a takeover.",
	},
	{
		Name: "no_preempt_abort", Kind: keyword.Bool, Live: true,
		Help: "Take a reservation over without aborting the last owner's commands, for disks that refuse to.",
	},
}

const (
	// patience is how long a dead path may hold up a check, a validation or a stop.
	patience      = 5 * time.Second
	watchInterval = time.Second
)

// Devices lists the block devices that a resource lies on.
type Devices func(context.Context) ([]string, error)

// Reservation is that of one resource. Without scsireserv its methods do nothing.
type Reservation struct {
	r       sdk.Resource
	machine machine
	// wanted is set if the resource reserves its disks itself. groups are the ids of the volume groups' resources, if those do.
	wanted bool
	groups []string
}

// Of returns the reservation of a resource that lies on these devices, as its keywords name them.
func Of(r sdk.Resource, names ...string) Reservation {
	var groups []string
	for _, name := range names {
		i := slices.IndexFunc(r.Siblings, func(s sdk.Resource) bool {
			return s.Group() == "disk" && s.Type == "vg" && s.Bool("scsireserv") && !s.Standby &&
				strings.HasPrefix(sdk.DeviceName(name), "/dev/"+s.String("name")+"/")
		})
		if i < 0 || r.Standby {
			groups = nil
			break
		}
		groups = union(groups, []string{r.Siblings[i].ID})
	}
	return Reservation{r: r, machine: kernel{}, wanted: r.Bool("scsireserv") && !r.Standby && groups == nil, groups: groups}
}

// groupRecords fails unless each group has reserved its disks. An optional one may have failed to, with its volumes active already.
func (v Reservation) groupRecords() (records []*record, _ error) {
	for _, id := range v.groups {
		group, err := readRecord(v.recordFileOf(id))
		if err != nil {
			return nil, err
		} else if group == nil || len(group.Held) == 0 {
			return nil, fmt.Errorf("%s has not reserved the disks of its volume group", id)
		}
		records = append(records, group)
	}
	return records, nil
}

// confirmGroups leaves a disk that is away to the resource's own start.
func (v Reservation) confirmGroups(ctx context.Context) error {
	records, err := v.groupRecords()
	for _, group := range records {
		for _, id := range group.Held {
			if _, err := v.disk(id, group).confirm(ctx); errors.Is(err, errLost) {
				return err
			}
		}
	}
	return err
}

func (v Reservation) disk(id string, own *record) *disk {
	d := &disk{id: id, paths: v.machine.pathsTo(id), key: own.Key, ordered: own.Ordered, preemption: preemptAndAbort}
	if v.r.Bool("no_preempt_abort") {
		d.preemption = preempt
	}
	return d
}

func (v Reservation) disksOf(ctx context.Context, devices Devices) (ids []string, err error) {
	if devices == nil {
		return nil, nil
	}
	names, err := devices(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		found, err := v.machine.disksBeneath(name)
		if err != nil {
			return nil, err
		}
		ids = union(ids, found)
	}
	return ids, nil
}

var questions singleflight.Group

// briefly gives up on a question that a dead path holds up, and does not ask it again meanwhile.
func briefly[Answer any](ctx context.Context, what string, question func(context.Context) Answer) (answer Answer) {
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case result := <-questions.DoChan(what, func() (any, error) { return question(context.WithoutCancel(ctx)), nil }):
		answer, _ = result.Val.(Answer)
	case <-limited.Done():
	}
	return answer
}

// Validate rules out a node whose disks are sure to refuse. Those that are away are left to the start.
func (v Reservation) Validate(ctx context.Context, verdict *sdk.Validation, onNode bool, devices Devices) {
	if verdict.Reserves = v.wanted || v.groups != nil; !v.wanted {
		return
	}
	if v.r.Has("prkey") {
		if _, err := parseKey(v.r.String("prkey")); err != nil {
			verdict.Errorf("prkey", "%v", err)
			return
		}
		verdict.Reserves = false
		verdict.Warnf("prkey", "makes the reservation no proof for a takeover, as a lost owner could register a fixed key again")
	}
	if !onNode {
		return
	}
	found := briefly(ctx, fmt.Sprint("validating ", v.recordFile(), v.r.Keywords), func(ctx context.Context) (found sdk.Validation) {
		ids, err := v.disksOf(ctx, devices)
		for i := 0; i < len(ids) && !errors.Is(err, errUnsupported); i++ {
			d := v.disk(ids[i], &record{})
			if _, err = d.read(ctx); err != nil {
				continue
			}
			if can, _, err := readPersistence(ctx, d.paths[0]); err == nil && !can {
				found.Warnf("scsireserv", "%s, so that is no proof for a takeover", d.forgetful())
			}
		}
		if errors.Is(err, errUnsupported) {
			found.Errorf("scsireserv", "%v", err)
		}
		return found
	})
	verdict.Problems, verdict.Reserves = append(verdict.Problems, found.Problems...), verdict.Reserves && len(found.Problems) == 0
}

// Take comes before the resource's first use of its disks.
func (v Reservation) Take(ctx context.Context, grant sdk.Grant, devices Devices) error {
	if v.groups != nil {
		return sdk.Condition(v.inTurn(ctx, func() error { return v.confirmGroups(ctx) }))
	} else if !v.wanted {
		return nil
	}
	return sdk.Condition(v.inTurn(ctx, func() error { return v.obtain(ctx, grant, devices, false) }))
}

// Mend brings the reservation of a running resource to what its keywords say, and to new paths and disks.
func (v Reservation) Mend(ctx context.Context, grant sdk.Grant, devices Devices) error {
	if !v.wanted {
		return v.Release(ctx)
	}
	return v.inTurn(ctx, func() error {
		err := v.obtain(ctx, grant, devices, true)
		if err == nil || errors.Is(err, errLost) || errors.Is(err, errReplaced) {
			return err
		}
		// A path that comes and goes is no cause to restart what holds its reservation. A check finds what is left to do.
		if own, _ := v.recordFor(grant); len(own.Held) > 0 {
			sdk.Logger(ctx).Warn("the reservation is held, but could not be completed", "error", err)
			return nil
		}
		return err
	})
}

func (v Reservation) obtain(ctx context.Context, grant sdk.Grant, devices Devices, running bool) error {
	own, err := v.recordFor(grant)
	if err != nil {
		return err
	}
	shared, err := v.heldBySiblings(own.Token)
	if err != nil {
		return err
	}
	// The last owner can add a disk to a group for as long as it can write, so the list is read until it has nothing new.
	for done := []string(nil); ; {
		ids, err := v.disksOf(ctx, devices)
		if err != nil && running && done == nil && len(own.Held) > 0 {
			ids, err = own.Held, nil // LVM hides a group whose new path no multipath map has yet, and that path needs its key
		}
		if err != nil {
			return err
		} else if len(ids) == 0 {
			return errors.New("no path leads to its disk")
		}
		if ids = slices.DeleteFunc(union(ids, own.Held), func(id string) bool { return slices.Contains(done, id) }); len(ids) == 0 {
			own.Held = union(own.Held, done)
			return v.write(own)
		}
		own.Tried = union(own.Tried, ids)
		if err := v.write(own); err != nil {
			return err
		}
		for _, id := range ids {
			if err := v.obtainDisk(ctx, v.disk(id, own), slices.Contains(own.Held, id), slices.Contains(shared, id), running); err != nil {
				return err
			}
		}
		done = append(done, ids...)
	}
}

// recordFor carries on from the resource's record, if that is of the same slot.
func (v Reservation) recordFor(grant sdk.Grant) (*record, error) {
	own := &record{Token: grant.FencingToken, Key: keyFor(grant), Ordered: !v.r.Has("prkey")}
	earlier, err := readRecord(v.recordFile())
	if err == nil && !own.Ordered {
		own.Key, err = parseKey(v.r.String("prkey"))
	}
	if earlier != nil && earlier.Token == own.Token && earlier.Key == own.Key {
		return earlier, err
	}
	return own, err
}

func (v Reservation) obtainDisk(ctx context.Context, d *disk, held, shared, running bool) error {
	// Whoever has had the disk meanwhile may have written to it, so what uses it here has to stop first.
	if held || shared && !running {
		if _, err := d.confirm(ctx); running && errors.Is(err, errAway) {
			return nil
		} else if err != nil || !running {
			return err
		}
	}
	err := d.take(ctx, running)
	if errors.Is(err, errReplaced) {
		return errors.Join(err, d.leave(ctx, true))
	}
	return err
}

// Release follows the resource's last use of its disks. A key that stays is harmless, so a disk that is away fails nothing.
func (v Reservation) Release(ctx context.Context) error {
	own, err := readRecord(v.recordFile())
	if own == nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, patience*time.Duration(len(own.Tried)))
	defer cancel()
	err = v.inTurn(limited, func() error {
		shared, err := v.heldBySiblings(own.Token)
		if err != nil {
			return err
		}
		for _, id := range own.Tried {
			if !slices.Contains(shared, id) {
				err = errors.Join(err, v.disk(id, own).leave(limited, v.r.Unfenced))
			}
		}
		return errors.Join(err, os.Remove(v.recordFile())) // within the turn, so that the last of the siblings finds none
	})
	if err != nil {
		sdk.Logger(ctx).Warn("a reservation may stay for the next owner to preempt", "error", err)
	}
	if err := os.Remove(v.recordFile()); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Check adds to the status of a resource that runs as holdfast's own. inUse is nil unless it can gain disks as it runs.
func (v Reservation) Check(ctx context.Context, status *sdk.Status, inUse Devices) {
	if status.Foreign || status.State != sdk.Up && status.State != sdk.Warn {
		return
	}
	if _, err := v.groupRecords(); err != nil { // which this resource cannot mend
		status.Reservation, status.Detail = sdk.ReservationUnreliable, cmp.Or(status.Detail, err.Error())
	} else if v.groups != nil {
		status.Reservation = sdk.ReservationHeld // the group's own check decides
	}
	if !v.wanted {
		return
	}
	found := briefly(ctx, "checking "+v.recordFile(), func(ctx context.Context) sdk.Status { return v.inspect(ctx, inUse) })
	status.Reservation = found.Reservation
	switch {
	case found.State == sdk.Warn:
		status.State, status.Detail, status.Condition = sdk.Warn, found.Detail, ""
	case status.Detail == "":
		status.Detail = found.Detail
	}
}

// inspect passes over the disks that do not answer, which is for the resource's own check to judge.
func (v Reservation) inspect(ctx context.Context, inUse Devices) (found sdk.Status) {
	own, err := readRecord(v.recordFile())
	if err != nil || own == nil {
		return sdk.Status{Reservation: sdk.ReservationIncomplete, Detail: "its disks are not known to be reserved"}
	}
	worse := func(reservation sdk.Reservation, detail string) {
		ranks := []sdk.Reservation{"", sdk.ReservationHeld, sdk.ReservationUnreliable, sdk.ReservationIncomplete}
		if slices.Index(ranks, reservation) > slices.Index(ranks, found.Reservation) {
			found.Reservation, found.Detail = reservation, detail
		}
	}
	for _, id := range own.Held {
		reservation, detail, err := v.disk(id, own).check(ctx)
		if errors.Is(err, errLost) {
			return sdk.Status{State: sdk.Warn, Reservation: sdk.ReservationIncomplete, Detail: err.Error()}
		}
		worse(reservation, detail)
	}
	ids, err := v.disksOf(ctx, inUse)
	gained := ""
	for _, id := range ids {
		if !slices.Contains(own.Held, id) && !errors.Is(err, errUnsupported) {
			if _, err = v.disk(id, own).read(ctx); err == nil {
				gained = id
			}
		}
	}
	switch {
	case errors.Is(err, errUnsupported): // an attempt to mend would only fail, and stop the service
		return sdk.Status{Reservation: sdk.ReservationUnreliable, Detail: err.Error()}
	case gained != "":
		worse(sdk.ReservationIncomplete, "the disk "+gained+" is not reserved")
	case found.Reservation == sdk.ReservationHeld:
		found.Detail = "reserved with the key " + own.Key.String()
	}
	return found
}

// Watch calls changed when the disks' keys or paths have, or the disks beneath the devices in use, until ctx ends. It returns at once.
func (v Reservation) Watch(ctx context.Context, inUse Devices, changed func()) {
	if !v.wanted && v.groups == nil {
		return
	}
	go func() {
		// The first look counts as a change too, since the last check may have come before it.
		for last := ""; sleep.For(ctx, watchInterval) == nil; {
			var seen strings.Builder
			ids, _ := v.disksOf(ctx, inUse) // the check tells of errors
			_, unreserved := v.groupRecords()
			fmt.Fprintln(&seen, ids, unreserved)
			if own, _ := readRecord(v.recordFile()); own != nil {
				for _, id := range own.Held {
					d := v.disk(id, own)
					s, _ := d.read(ctx)
					fmt.Fprintln(&seen, d.paths, s)
				}
			}
			if seen.String() != last && ctx.Err() == nil {
				last = seen.String()
				changed()
			}
		}
	}()
}
