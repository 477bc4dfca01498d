package sync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

func (h history) own(r sdk.Resource) lineage { return h.Own.of(r.Words("src")...) }

// isShared reports whether the sources move with the service. A mirror to the
// other nodes says that they do not, as those would need no copy.
func isShared(r sdk.Resource) bool {
	for _, source := range r.Words("src") {
		if mount, moves := movingMountOf(r, source); !moves || inMemory(mount) {
			return false
		}
	}
	return !isMirror(r) || !slices.Contains(r.List("target"), targetNodes)
}

// ReadCopy first finishes, or takes back, a receive that was interrupted.
func (d *driver) ReadCopy(ctx context.Context, r sdk.Resource) (sdk.Copy, error) {
	h, err := readHistory(r)
	if err != nil {
		return sdk.Copy{}, err
	}
	switch unlock, err := lock(ctx, r, h.Receive != nil && h.Receive.Commit != nil); {
	case errors.Is(err, errBusy):
		return inspect(ctx, r, h), nil
	case err != nil:
		return sdk.Copy{}, err
	default:
		defer unlock()
	}
	h, trouble := d.recover(ctx, r)
	found := inspect(ctx, r, h)
	switch own := h.own(r); {
	case trouble != nil && found.State != sdk.CopyUnreadable:
		found.State, found.Detail = sdk.CopyPartial, "an interrupted sync cannot be put right: "+trouble.Error()
	case found.State == sdk.CopyWhole && !found.Ahead.IsZero() && (own.Ahead.IsZero() || !own.Used):
		// What was only found must not be forgotten, should the files go.
		own.Ahead, own.Stopped, own.Used = found.Ahead, false, true
		if own.Filled, err = hasFiles(ctx, r.Words("src")); err == nil {
			_, err = d.ledger.change(r, func(h *history) { h.Own = own })
		}
	}
	return found, err
}

// inspect holds a history against the files.
func inspect(ctx context.Context, r sdk.Resource, h history) sdk.Copy {
	own, sources, targets := h.own(r), r.Words("src"), r.List("target")
	c := sdk.Copy{
		State: sdk.CopyWhole, Version: own.Version, Ahead: own.Ahead, Mirror: isMirror(r), Shared: isShared(r),
		ToNodes: slices.Contains(targets, targetNodes), ToDRP: slices.Contains(targets, targetDRP), SetAside: h.setAside(),
	}
	var err error
	var hidden bool
	for _, source := range sources {
		// No node keeps a copy of what lives in memory while the service runs.
		if mount, moves := movingMountOf(r, source); moves {
			c.Mirror, hidden = c.Mirror && !inMemory(mount), hidden || checkMounted(mountPointOf(mount)) != nil
		}
		standby := slices.DeleteFunc(mountsOf(r, source, overlap), func(mount sdk.Resource) bool { return !mount.Standby })
		err = errors.Join(err, checkAllMounted(r, standby))
	}
	var filled bool
	if err == nil && !hidden {
		filled, err = hasFiles(ctx, sources)
	}
	switch {
	case err != nil || hidden:
	case !filled && !own.Used:
		c.State = sdk.CopyBlank
	case !filled && own.Filled:
		c.State, c.Detail = sdk.CopyPartial, "its files are gone"
	case own.Version.IsZero() && own.Ahead.IsZero() && c.Mirror && h.Received != nil && h.Received.Trouble == incomplete:
		c.State, c.Detail = sdk.CopyPartial, "a sync from "+h.Received.Node+" was interrupted"
	case h.Received == nil && hasOption(r, filterOptions...): // what a former owner left out may have gone with the service
	case own.Ahead.IsZero() && !own.Version.IsZero() && c.Mirror && !c.Shared && !own.Stopped:
		var missing int
		if missing, err = readInventory(r, true).lost(ctx, r); missing > 0 {
			c.State, c.Detail = sdk.CopyPartial, fmt.Sprintf("it has lost %d of its files since the last sync", missing)
		}
	}
	if err == nil && !hidden && own.Stopped && c.State != sdk.CopyPartial {
		var files inventory
		var newest int64
		files, newest, err = survey(ctx, sources, workOf(r))
		if newest > own.Newest || slices.ContainsFunc(files, readInventory(r, true).lacks) {
			c.Ahead = sdk.Version{Cluster: own.Version.Cluster, Token: own.Version.Token}
		}
	}
	if err == nil && filled && c.State == sdk.CopyWhole && !c.Shared && c.Version.IsZero() && c.Ahead.IsZero() {
		var files inventory
		files, _, err = survey(ctx, sources, workOf(r))
		c.Digest = files.digest()
	}
	if err != nil {
		c.State, c.Detail = sdk.CopyUnreadable, err.Error()
	}
	return c
}

// workOf is where a receive from a node like this one would work.
func workOf(r sdk.Resource) string {
	return workPathFor(r, resolve(r.String("dst")), slices.Contains(topsOf(r), "."))
}

// setAside leaves out what an operator has removed.
func (h history) setAside() []string {
	return slices.DeleteFunc(slices.Clone(h.SetAside), func(path string) bool {
		_, err := os.Lstat(path)
		return errors.Is(err, os.ErrNotExist)
	})
}

// Promote begins a new owner's part of the lineage.
func (d *driver) Promote(ctx context.Context, r sdk.Resource, grant sdk.Grant) (sdk.Copy, error) {
	unlock, err := lock(ctx, r, true)
	if err != nil {
		return sdk.Copy{}, err
	}
	defer unlock()
	h, err := d.promote(ctx, r, grant)
	return inspect(ctx, r, h), err
}

func (d *driver) promote(ctx context.Context, r sdk.Resource, grant sdk.Grant) (history, error) {
	if err := forgetArrivals(r); err != nil {
		return history{}, err
	}
	h, err := d.recover(ctx, r)
	own, owner := h.own(r), sdk.Version{Cluster: grant.Cluster, Token: grant.FencingToken}
	if err != nil || own.Ahead.SameOwner(owner) && len(own.Line) > 0 {
		return h, err
	}
	switch found := inspect(ctx, r, h); {
	case found.State == sdk.CopyUnreadable:
		return h, errors.New(found.Detail)
	case found.State == sdk.CopyPartial:
		own = lineage{Paths: own.Paths, Arrival: own.Arrival} // an operator has accepted it; it descends from no other copy
	case found.State == sdk.CopyWhole && !own.Used:
		if own.Filled, err = hasFiles(ctx, r.Words("src")); err != nil {
			return h, err
		}
		own.Used = own.Filled
	}
	if len(own.Line) == 0 || !own.Line[len(own.Line)-1].SameOwner(owner) {
		own.Line = append(own.Line[max(0, len(own.Line)+1-maxLine):], owner)
	}
	own.Ahead, own.Stopped = owner, false
	return d.ledger.change(r, func(h *history) { h.Own = own })
}
