package drbd

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	isOutdated = "DRBD has marked it Outdated, as the primary went on without it"
	isDiskless = "DRBD has detached its disk; `dmesg` says why"
	isPartial  = "it is Inconsistent until a resync has ended"
)

// observe returns the kernel's state, once the record has what must be remembered of that.
func (res resource) observe(ctx context.Context) (state, record, error) {
	attached := res.has(markAttached)
	s, err := res.state(ctx)
	if err != nil {
		return s, record{}, err
	}
	diskLost := attached && s.up && s.disk == diskless && res.has(markAttached)
	t := res.r.Topology
	led := t.Promoted && t.Primary != res.r.Node
	kept, err := res.amend(func(kept *record) {
		switch {
		// The disk's own metadata could not be told, so it will call itself UpToDate when it is attached again.
		case diskLost && (!s.primary || s.peerDisk == upToDate):
			kept.Doubt = "its disk failed while the other node's may have taken writes"
		case s.primary && !kept.Promoted && led:
			kept.Doubt = "it was promoted by hand while " + t.Primary + " was the primary"
		case s.inSync():
			kept.Doubt = ""
			if led && s.peerPrimary && (kept.Version.Cluster != t.Cluster || kept.Version.Token < t.Token) {
				kept.Version = sdk.Version{Cluster: t.Cluster, Token: t.Token}
			}
		}
	})
	if err == nil && diskLost {
		err = res.unset(markAttached)
	}
	// The handshake that finds a split brain counts as connected too, but has not learnt of the peer's disk.
	if err == nil && s.connected && s.peerDisk != unknown && s.peerDisk != outdated {
		err = res.unset(markSplit)
	}
	return s, kept, err
}

func (d *driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	res := d.open(r)
	s, kept, err := res.observe(ctx)
	status := sdk.Status{State: sdk.Up, Primary: s.primary}
	switch {
	case err != nil:
		return sdk.Status{}, err
	case !kept.ours() && s.primary:
		status.Foreign, status.Detail = true, res.name+" is Primary, but holdfast did not promote it"
	case !kept.ours():
		status.State = sdk.NotApplicable
	case !s.up:
		status.State = sdk.Down
		if found, err := res.peekAtDisks(ctx); err == nil && found.State == sdk.CopyBlank {
			status.State = sdk.NotApplicable
		}
	case s.disk == diskless:
		status.State, status.Detail = sdk.Warn, isDiskless
	case !res.has(markManaged) && !s.primary:
		status.State, status.Detail = sdk.Down, "it was brought up without holdfast's handler"
	case s.standAlone && !s.primary && res.has(markFollowing):
		status.State, status.Detail = sdk.Warn, "DRBD has stopped trying to connect"
	default:
		status.Detail = res.trouble(s)
	}
	return status, nil
}

// trouble says why the two disks are not being kept alike, if they are not.
func (res resource) trouble(s state) string {
	switch {
	case res.has(markSplit) && s.primary:
		return res.splitBrain(cmp.Or(res.peer(), "the other node"))
	case res.has(markSplit):
		return res.splitBrain(res.r.Node)
	case s.frozen:
		return "its peer is lost, and writes wait until the cluster has recorded that"
	case !s.connected && (s.primary || res.has(markFollowing)):
		return "DRBD is not connected to its peer"
	case s.connected && s.peerDisk == diskless:
		return "its peer has no disk"
	}
	return ""
}

// peer names the node at the other end. Of more than two nodes, only two can have a replica.
func (res resource) peer() string {
	others := slices.DeleteFunc(slices.Clone(res.r.Topology.Members), func(m sdk.Member) bool { return m.Node == res.r.Node })
	if len(others) > 1 {
		others = slices.DeleteFunc(others, func(m sdk.Member) bool { return m.Role != sdk.RoleReplica })
	}
	if len(others) != 1 {
		return ""
	}
	return others[0].Node
}

func (d *driver) ReadReplica(ctx context.Context, r sdk.Resource) (sdk.Replica, error) {
	res := d.open(r)
	s, kept, err := res.observe(ctx)
	if err != nil {
		return sdk.Replica{}, err
	}
	found := describeDisk(s.disk)
	if !s.up {
		if found, err = res.peekAtDisks(ctx); err != nil {
			found = sdk.Replica{State: sdk.CopyUnreadable, Detail: err.Error()}
		}
	}
	found.Role, found.Streaming = sdk.RoleStopped, s.connected && s.peerPrimary
	if found.State != sdk.CopyBlank {
		found.Version, found.Foreign = kept.Version, !kept.ours() && (s.up || err == nil)
	}
	// Or the service would be provisioned on the other node, and start empty.
	if !s.up && !kept.ours() && !found.Foreign {
		if device := res.diskWithData(ctx); device != "" {
			found.State, found.Foreign = sdk.CopyPartial, true
			found.Detail = fmt.Sprintf("%s holds data that DRBD does not mirror; if that is not needed, run: blkdiscard --zeroout %[1]s", device)
		}
	}
	found.Unfit, found.Detail = cmp.Or(kept.Doubt, found.Unfit), cmp.Or(found.Detail, res.trouble(s))
	// The last primary's side of a split brain is the one that the service goes on with.
	if res.has(markSplit) && !s.primary && cmp.Or(r.Topology.Primary, r.Topology.Previous) != r.Node {
		found.Unfit = res.splitBrain(r.Node)
	}
	switch {
	case s.primary:
		found.Role = sdk.RolePrimary
		return found, res.addFollower(ctx, s, &found)
	case s.up:
		found.Role = sdk.RoleReplica
	}
	return found, nil
}

func describeDisk(disk diskState) sdk.Replica {
	switch disk {
	case diskless:
		return sdk.Replica{State: sdk.CopyUnreadable, Detail: isDiskless}
	case attaching:
		return sdk.Replica{State: sdk.CopyUnreadable, Detail: "its disk is being attached"}
	case inconsistent:
		return sdk.Replica{State: sdk.CopyPartial, Detail: isPartial}
	case outdated:
		return sdk.Replica{State: sdk.CopyWhole, Unfit: isOutdated}
	}
	return sdk.Replica{State: sdk.CopyWhole}
}

func (res resource) addFollower(ctx context.Context, s state, found *sdk.Replica) error {
	if !s.connected || res.peer() == "" {
		return nil
	}
	shown, err := res.shown(ctx)
	if err != nil {
		return fmt.Errorf("reading the options of %s: %w", res.name, err)
	}
	// A primary that has lost its own disk goes on through the peer's, which must stay the one to take over.
	follower := sdk.Follower{Node: res.peer(), InSync: s.peerDisk == upToDate, LagBytes: s.outOfSyncBytes}
	if hazard := shown.hazard(); hazard != "" {
		follower.InSync, found.Detail = false, res.adjustment(hazard)
	}
	found.Followers = []sdk.Follower{follower}
	return nil
}
