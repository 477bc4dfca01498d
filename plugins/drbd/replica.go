package drbd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

const (
	// connectPatience covers several of DRBD's own tries.
	connectPatience = 30 * time.Second
	// splitPause leaves a split secondary disconnected for long enough that an admin's command meets no other.
	splitPause = time.Minute
)

func (d *driver) Start(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	res := d.open(r)
	return res.locked(ctx, func() error {
		s, kept, err := res.observe(ctx)
		if err != nil || !kept.ours() {
			return err
		}
		if err := errors.Join(res.unset(markFollowing), res.demote(ctx, s)); err != nil {
			return err
		}
		if !s.up {
			if found, err := res.readDisks(ctx); err != nil || found.State == sdk.CopyBlank {
				return sdk.Condition(err)
			}
		}
		_, err = res.bringUp(ctx)
		return err
	})
}

// bringUp attaches the disks, and connects nothing.
func (res resource) bringUp(ctx context.Context) (state, error) {
	if _, err := res.safeConfig(ctx); err != nil {
		return state{}, err
	}
	s, err := res.state(ctx)
	if err != nil {
		return s, err
	}
	if !s.up || s.disk == diskless && !s.primary {
		if err := errors.Join(res.unset(markAttached), res.run(ctx, "drbdsetup", "down", res.name)); err != nil {
			return s, err
		}
		for _, command := range []string{"new-resource", "new-minor", "attach"} {
			if err := res.run(ctx, "drbdadm", command, res.name); err != nil {
				return s, sdk.Condition(err)
			}
		}
		if s, err = res.state(ctx); err != nil {
			return s, err
		}
	}
	if err := errors.Join(runfile.WriteJSON(res.path(markManaged), s.minors), res.set(markAttached)); err != nil {
		return s, err
	}
	return s, res.takeFencing(ctx, s)
}

// takeFencing makes holdfast the fence-peer handler, and has I/O wait for it: an adopted resource may be older than its files.
func (res resource) takeFencing(ctx context.Context, s state) error {
	if err := res.settleHelper(ctx); err != nil {
		return fmt.Errorf("becoming DRBD's handler: %w", err)
	}
	shown, err := res.shown(ctx)
	if err != nil {
		return err
	}
	if hazard := shown.hazard(); hazard != "" {
		return errors.New(res.adjustment(hazard))
	}
	if s.disk <= attaching || shown.freezes(len(s.minors)) {
		return nil
	}
	return res.setup(ctx, s, "disk-options", "--fencing="+freezing)
}

func (res resource) adjustment(hazard string) string {
	return fmt.Sprintf("%s; run `drbdadm adjust %s` on both nodes", hazard, res.name)
}

func (d *driver) Stop(ctx context.Context, r sdk.Resource) error {
	res := d.open(r)
	return res.locked(ctx, func() error {
		s, kept, err := res.observe(ctx)
		if err != nil || !kept.ours() && !res.has(markManaged) {
			return err
		}
		if err := errors.Join(res.demote(ctx, s), res.unset(markAttached, markFollowing)); err != nil {
			return err
		}
		// A secondary that leaves a primary in this way marks itself Outdated, so the primary need not freeze.
		if s.up {
			if err := res.run(ctx, "drbdsetup", "down", res.name); err != nil {
				return err
			}
		}
		return errors.Join(res.unset(markManaged, markSplit), res.settleHelper(ctx))
	})
}

func (res resource) connect(ctx context.Context) error {
	if _, err := res.safeConfig(ctx); err != nil {
		return err
	}
	return res.run(ctx, "drbdadm", "connect", res.name)
}

// disconnect does not ask the peer: a primary that was asked would have this copy marked Outdated, and go on.
func (res resource) disconnect(ctx context.Context, s state) error {
	if s.standAlone {
		return nil
	}
	failure := res.run(ctx, "drbdadm", "disconnect", "--force", res.name)
	if s, err := res.await(ctx, time.Second, func(s state) bool { return s.standAlone }); err != nil || !s.standAlone {
		return errors.Join(fmt.Errorf("%s stays connected", res.name), failure, err)
	}
	return nil
}

func (d *driver) Detach(ctx context.Context, r sdk.Resource) error {
	res := d.open(r)
	return res.locked(ctx, func() error {
		s, kept, err := res.observe(ctx)
		if err = errors.Join(err, res.unset(markFollowing)); err != nil || !kept.ours() {
			return err
		}
		// Two secondaries stay connected, so that a switch needs no resync. DRBD lets only one of them be promoted.
		if s.connected && !s.peerPrimary {
			return nil
		}
		return res.disconnect(ctx, s)
	})
}

func (d *driver) Follow(ctx context.Context, r sdk.Resource) error {
	res := d.open(r)
	if err := res.locked(ctx, func() error { return res.approach(ctx) }); err != nil {
		return err
	}
	s, err := res.await(ctx, connectPatience, func(s state) bool { return s.standAlone || s.connected && s.peerPrimary })
	switch {
	case err != nil:
		return err
	case s.connected && s.peerPrimary:
		return res.set(markFollowing)
	case res.has(markSplit):
		return errors.New(res.splitBrain(r.Node))
	case s.standAlone:
		return errors.New("DRBD has refused the connection, as it does for unrelated data or another secret; `dmesg` says why")
	}
	return fmt.Errorf("DRBD has no connection to a primary; check the link, and that the addresses of %s are those of these nodes", res.name)
}

// approach readies the copy, and has it try to connect.
func (res resource) approach(ctx context.Context) error {
	s, kept, err := res.observe(ctx)
	switch {
	case err != nil:
		return err
	case s.primary:
		return fmt.Errorf("it has been promoted by hand; run `drbdadm secondary %s` on %s", res.name, res.r.Node)
	case !s.up:
		if _, err := res.prepareDisks(ctx); err != nil {
			return err
		}
		if kept, err = res.record(); err != nil {
			return err
		}
	}
	// Whoever has set foreign data to connect has agreed to its being brought up to date.
	if !kept.ours() && s.standAlone {
		return fmt.Errorf("it has data that holdfast did not make; to let the primary's replace that, run `drbdadm adjust %s` on %s",
			res.name, res.r.Node)
	}
	if _, err := res.amend(func(kept *record) { kept.Name = res.name }); err != nil {
		return err
	}
	if s, err = res.bringUp(ctx); err != nil || !s.standAlone {
		return err
	}
	if found, err := os.Stat(res.path(markSplit)); err == nil && time.Since(found.ModTime()) < splitPause {
		return errors.New(res.splitBrain(res.r.Node))
	}
	return res.connect(ctx)
}

func (res resource) splitBrain(secondary string) string {
	return fmt.Sprintf("split brain: to discard the changes on %s, run there `drbdadm disconnect %s; drbdadm connect --discard-my-data %[2]s`",
		secondary, res.name)
}
