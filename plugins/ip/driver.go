package ip

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

func (*driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	addr, err := currentAddress(ctx, r)
	if errors.As(err, &lookupError{}) {
		return sdk.Condition(err)
	} else if err != nil {
		return err
	}
	entries, err := list(addr)
	if err != nil {
		return err
	}
	marker, err := locate(r, addr, entries)
	if err != nil {
		return sdk.Condition(err) // validation has found its interface and subnet here before
	}
	if marker.Metric != 0 {
		marker.Metric = nextMetric(grant.Note)
	}
	link, err := netlink.LinkByIndex(marker.LinkIndex)
	if err != nil {
		return err
	}
	if fault := linkFault(r, link.Attrs()); fault != "" {
		return sdk.Condition(errors.New(fault))
	}
	present := slices.IndexFunc(entries, isFor(addr))
	if present >= 0 && entries[present].Flags&unix.IFA_F_DADFAILED != 0 {
		// Adopting it would make the kernel try again, this time without detection.
		return errors.New(flagFault(entries[present]))
	}
	if present < 0 && !grant.Handover {
		if err := probe(ctx, link.Attrs(), addr); err != nil {
			return err
		}
	}
	noteRaised(r, addr)
	if err := address.Raise(ctx, r.Places.SharedRunDir, marker, grant.LeaseDeadline, grant.Adopt); err != nil {
		return err
	}
	found, err := awaitUsable(ctx, r, addr)
	if err != nil {
		return err
	}
	announce(ctx, addr, found.link)
	go repeatAnnouncement(context.WithoutCancel(ctx), r, addr)
	return nil
}

// awaitUsable waits until a program can bind the address.
func awaitUsable(ctx context.Context, r sdk.Resource, addr netip.Addr) (sighting, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		found, err := look(r, addr)
		switch {
		case err != nil || found.State == sdk.Up:
			return found, err
		case found.Condition != "":
			return found, sdk.Condition(errors.New(found.Condition))
		case found.State == sdk.Down:
			return found, fmt.Errorf("%s went as soon as it was added", addr)
		case !found.tentative:
			return found, errors.New(found.Detail)
		}
		if sleep.For(ctx, pause) != nil {
			return found, fmt.Errorf("%s: %w", found.Detail, ctx.Err())
		}
	}
}

func (*driver) Stop(ctx context.Context, r sdk.Resource) error {
	if err := remark(ctx, r); err != nil {
		return err
	}
	addr, err := heldAddress(r)
	if !addr.IsValid() {
		return err
	}
	return address.Lower(ctx, r.Places.SharedRunDir, addr, ownerOf(r))
}

func (*driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	if err := remark(ctx, r); err != nil {
		return sdk.Status{}, err
	}
	addr, err := currentAddress(ctx, r)
	if errors.As(err, &lookupError{}) {
		// With no marker, nothing was raised under this name.
		return sdk.Status{State: sdk.Down, Detail: err.Error()}, nil
	} else if err != nil {
		return sdk.Status{}, err
	}
	found, err := look(r, addr)
	if err == nil && found.State == sdk.Down {
		found.Condition = linkCondition(r, addr)
	}
	return found.Status, err
}

// sighting is what the kernel says of a resource's address.
type sighting struct {
	sdk.Status
	// link is set if the address is there, and was raised for this resource.
	link      *netlink.LinkAttrs
	tentative bool
}

func isFor(addr netip.Addr) func(address.Entry) bool {
	return func(e address.Entry) bool { return e.Prefix.Addr() == addr.WithZone("") }
}

func look(r sdk.Resource, addr netip.Addr) (sighting, error) {
	// A marker comes before its address and goes after it. Reading it on both sides
	// of the listing keeps a start or stop under way from looking foreign.
	earlier, wasMarked, err := address.Marked(r.Places.SharedRunDir, addr)
	if err != nil {
		return sighting{}, err
	}
	entries, err := list(addr)
	if err != nil {
		return sighting{}, err
	}
	marker, marked, err := address.Marked(r.Places.SharedRunDir, addr)
	if err != nil {
		return sighting{}, err
	}
	if !marked {
		marker, marked = earlier, wasMarked
	}
	found := sighting{Status: sdk.Status{State: sdk.Down}}
	ours, present := slices.IndexFunc(entries, marker.Covers), slices.IndexFunc(entries, isFor(addr))
	switch {
	case ours >= 0 && marker.Owner == ownerOf(r):
		found, err = judge(r, entries[ours])
		found.Note = metricNote(marker.Metric)
		return found, err
	case ours >= 0:
		found.Detail = fmt.Sprintf("%s is in use by %s", addr, marker.Owner)
	case present >= 0:
		found.Status = sdk.Status{State: sdk.Up, Foreign: true, Detail: fmt.Sprintf("%s is on this node, but %v", addr, address.ErrForeign)}
		if fault := flagFault(entries[present]); fault != "" {
			found.State, found.Detail = sdk.Warn, fault
		}
	case marked && marker.Owner == ownerOf(r):
		found.Detail = fmt.Sprintf("%s is gone from %s", addr, marker.Link)
	}
	return found, nil
}

// judge says whether an address that was raised for r works.
func judge(r sdk.Resource, e address.Entry) (sighting, error) {
	link, err := netlink.LinkByIndex(e.LinkIndex)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		return sighting{Status: sdk.Status{State: sdk.Down, Detail: "the interface is gone"}}, nil
	} else if err != nil {
		return sighting{}, err
	}
	found := sighting{Status: sdk.Status{State: sdk.Warn}, link: link.Attrs()}
	if found.Detail = linkFault(r, link.Attrs()); found.Detail != "" {
		found.Condition = found.Detail
		return found, nil
	}
	if found.Detail = flagFault(e); found.Detail == "" {
		found.State = sdk.Up
	}
	found.tentative = e.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == unix.IFA_F_TENTATIVE
	return found, nil
}

func flagFault(e address.Entry) string {
	switch {
	case e.Flags&unix.IFA_F_DADFAILED != 0:
		return fmt.Sprintf("%s is dadfailed: duplicate address detection found it on another host", e.Prefix.Addr())
	case e.Flags&unix.IFA_F_TENTATIVE != 0:
		return fmt.Sprintf("%s is still tentative", e.Prefix.Addr())
	}
	return ""
}
