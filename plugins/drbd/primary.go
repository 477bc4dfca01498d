package drbd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// handlerPatience is how long the handler gets to end a freeze, before it is taken for dead.
const handlerPatience = 3 * time.Second

func (d *driver) Promote(ctx context.Context, r sdk.Resource, grant sdk.Grant, confirming []string) error {
	res := d.open(r)
	return res.locked(ctx, func() error {
		s, err := res.readyToPromote(ctx, grant)
		if err != nil {
			return err
		}
		alone := len(confirming) == 0
		if !alone && !s.inSync() {
			return sdk.ErrNoReplica
		}
		_, err = res.amend(func(kept *record) {
			kept.Promoted, kept.Doubt = true, ""
			kept.Version = sdk.Version{Cluster: grant.Cluster, Token: grant.FencingToken}
		})
		if err == nil {
			err = res.keepSentinel()
		}
		if err == nil && alone {
			err = res.allowAlone(ctx)
		} else if err == nil {
			err = res.unset(markAlone)
		}
		if err != nil {
			return err
		}
		var flags []string
		if s.disk == outdated {
			flags = []string{"--force"}
		}
		if err := res.setup(ctx, s, "primary", flags...); err != nil {
			if after, unknown := res.state(ctx); !alone && unknown == nil && !after.connected {
				return sdk.ErrNoReplica
			}
			return err
		}
		// Only now: a primary is never the target of a resync.
		if s.standAlone {
			if err := res.connect(ctx); err != nil {
				sdk.Logger(ctx).Warn("cannot listen for the peer yet", "error", err)
			}
		}
		return nil
	})
}

func (res resource) readyToPromote(ctx context.Context, grant sdk.Grant) (state, error) {
	s, kept, err := res.observe(ctx)
	switch {
	case err != nil:
		return s, err
	case !kept.ours() && !grant.Adopt:
		return s, fmt.Errorf("holdfast has not made the data of %s; `holdfast start %s --adopt` takes it over", res.name, res.r.Service)
	case kept.Doubt != "" && !grant.AcceptDataLoss:
		return s, errors.New(kept.Doubt)
	case s.peerPrimary:
		return s, fmt.Errorf("the peer is Primary; run `drbdadm secondary %s` there", res.name)
	}
	if _, err := res.amend(func(kept *record) { kept.Name = res.name }); err != nil {
		return s, err
	}
	switch s, err = res.bringUp(ctx); {
	case err != nil:
		return s, err
	case s.disk < outdated:
		return s, sdk.Condition(errors.New("its disk does not hold all of the data"))
	case s.disk == outdated && !grant.AcceptDataLoss:
		return s, sdk.Condition(errors.New(isOutdated))
	}
	return s, nil
}

// allowAlone lets I/O go on without the peer, now and at each later loss.
func (res resource) allowAlone(ctx context.Context) error {
	if _, err := res.amend(func(kept *record) { kept.Version.Position = ahead }); err != nil {
		return err
	}
	if err := res.set(markAlone); err != nil {
		return err
	}
	s, err := res.await(ctx, handlerPatience, func(s state) bool { return !s.frozen })
	if err != nil || !s.frozen {
		return err
	}
	return res.setup(ctx, s, "resume-io")
}

// requirePeer returns nil only if no write can be acknowledged without the peer.
func (res resource) requirePeer(ctx context.Context) error {
	wasAlone := res.has(markAlone)
	if err := res.unset(markAlone); err != nil {
		return err
	}
	s, err := res.state(ctx)
	if err == nil {
		err = res.takeFencing(ctx, s)
	}
	if err == nil {
		s, err = res.state(ctx)
	}
	if err != nil {
		return err
	}
	// A handler may have seen the mark and not yet have answered. The kernel ignores that answer once it has been connected again.
	if !s.inSync() && (wasAlone || !s.frozen) {
		return errors.New("the peer is not in sync")
	}
	_, err = res.amend(func(kept *record) { kept.Version.Position = mirrored })
	return err
}

func (d *driver) Confirm(ctx context.Context, r sdk.Resource, grant sdk.Grant, confirming []string) (version sdk.Version, err error) {
	res := d.open(r)
	err = res.locked(ctx, func() error {
		s, kept, err := res.observe(ctx)
		if err != nil {
			return err
		}
		version = sdk.Version{Cluster: grant.Cluster, Token: grant.FencingToken}
		if !s.primary || !kept.Promoted || !kept.Version.SameOwner(version) {
			return fmt.Errorf("%s is not the primary under this fencing token", res.name)
		}
		if err := res.keepSentinel(); err != nil {
			return err
		}
		if len(confirming) > 0 {
			return res.requirePeer(ctx)
		}
		version.Position = ahead
		return res.allowAlone(ctx)
	})
	return version, err
}

func (d *driver) Demote(ctx context.Context, r sdk.Resource) error {
	res := d.open(r)
	return res.locked(ctx, func() error {
		s, kept, err := res.observe(ctx)
		if err != nil || !kept.ours() && !res.has(markManaged) {
			return err
		}
		return res.demote(ctx, s)
	})
}

func (res resource) demote(ctx context.Context, s state) error {
	if err := res.unset(markAlone); err != nil {
		return err
	}
	if s.primary {
		if err := res.becomeSecondary(ctx, s); err != nil {
			return err
		}
	}
	if err := errors.Join(res.unset(markSentinel), program.Clear(ctx, procgroup.Open(res.r.Places.ProcessGroup))); err != nil {
		return err
	}
	_, err := res.amend(func(kept *record) { kept.Promoted = false })
	return err
}

// becomeSecondary allows for brief users of the device, such as udev.
func (res resource) becomeSecondary(ctx context.Context, s state) error {
	const tries, pause = 10, 200 * time.Millisecond
	for try := 1; ; try++ {
		err := res.setup(ctx, s, "secondary")
		if err == nil {
			break
		} else if try == tries {
			return err
		}
		if err := sleep.For(ctx, pause); err != nil {
			return err
		}
	}
	// Nobody has it open now. A freeze would outlast the role, and hold up the next promotion.
	s, err := res.state(ctx)
	if err != nil || !s.suspended {
		return err
	}
	return res.failIO(ctx, s)
}
