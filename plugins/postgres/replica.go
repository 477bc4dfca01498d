package postgres

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const watchPeriod = 400 * time.Millisecond

func (d *driver) ReadReplica(ctx context.Context, r sdk.Resource) (sdk.Replica, error) {
	s, err := d.open(r)
	if err != nil {
		return sdk.Replica{}, err
	}
	return s.read(ctx)
}

func (s *server) read(ctx context.Context) (sdk.Replica, error) {
	found, err := s.look()
	if err != nil {
		return sdk.Replica{}, err
	}
	c := sdk.Replica{
		State: sdk.CopyWhole, Role: sdk.RoleStopped, Facts: s.facts(), SetAside: s.setAside(),
		Detail: cmp.Or(text(&s.activity), text(&s.refusal), s.describe(found), text(&s.complaint)),
	}
	r, running := s.running()
	_, stray := s.postmaster()
	switch {
	case running && r.Primary, stray && found.control.State == inProduction && found.kind != unfinished:
		c.Role = sdk.RolePrimary
	case running, stray:
		c.Role = sdk.RoleReplica
	}
	var position lsn
	switch {
	case found.kind == blank:
		c.State = sdk.CopyBlank
		return c, nil
	case found.kind == foreign:
		if c.Foreign = true; found.control.SystemID == 0 {
			c.State = sdk.CopyPartial
		}
		return c, nil
	case found.kind != whole:
		c.State = sdk.CopyPartial
		return c, nil
	case running:
		position, err = s.readRunning(ctx, r, &c)
	case stray:
	case found.Primary && found.control.State == shutDown:
		position = found.control.Checkpoint
	case found.control.State == shutDownInRecovery:
		position = found.StoppedAt
	}
	// A position means something only by the history that was in force when it was read.
	if after, _ := s.readRecord(); position != 0 && (after.Filling || !slices.Equal(after.History, found.History)) {
		return s.read(ctx)
	}
	if c.Version = found.History.version(position); position == 0 {
		c.State, c.Detail = sdk.CopyUnreadable, cmp.Or(c.Detail, "its position is known once the server has replayed its log")
	}
	if err != nil && (!alive(r.Process) || s.readLock().status != "ready") {
		c.Detail = cmp.Or(text(&s.activity), "the server is starting or stopping")
	} else if err != nil {
		c.Detail = "the server does not tell its position: " + err.Error()
	}
	return c, nil
}

func (s *server) readRunning(ctx context.Context, r run, c *sdk.Replica) (lsn, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	now, err := s.standing(ctx)
	if err != nil {
		return 0, err
	}
	c.Streaming = now.streams(r) && r.Token == s.Topology.Token
	if r.Primary {
		c.Followers = s.followers(r, now)
	}
	pending, err := query[struct{ Any bool }](ctx, s, "select bool_or(pending_restart) as any from pg_settings")
	if err != nil {
		return 0, err
	}
	c.RestartPending = pending.Any || r.Raised
	return s.position(ctx, r, now)
}

func (s *server) followers(r run, now standing) (followers []sdk.Follower) {
	for _, m := range s.Topology.Members {
		// A replica that has connected again may still have a dead sender too.
		var best *sender
		for _, sender := range now.Senders {
			if sender.Role == replicationRole && sender.Name == standbyName(m.Node, r.Token) && (best == nil || sender.Flushed > best.Flushed) {
				best = &sender
			}
		}
		if best == nil || best.Flushed == 0 {
			continue
		}
		lag := uint64(now.Flushed - min(best.Flushed, now.Flushed))
		followers = append(followers, sdk.Follower{
			Node: m.Node, LagBytes: lag, Lag: time.Duration(best.Lag * float64(time.Second)),
			// One that confirms commits holds the primary to its pace, and a bulk load must not leave that alone.
			InSync: best.State == "streaming" && (best.Confirms || lag <= uint64(s.Int("max_lag"))),
		})
	}
	slices.SortFunc(followers, func(a, b sdk.Follower) int { return cmp.Compare(a.Node, b.Node) })
	return followers
}

func (d *driver) WatchReplica(ctx context.Context, r sdk.Resource, changed func()) error {
	s, err := d.open(r)
	if err != nil {
		return err
	}
	var last sdk.Replica
	for changed(); ; {
		s.Topology = *s.topology.Load()
		now, _ := s.read(ctx) // a failure is a change too
		now.Version.Position = 0
		for i := range now.Followers {
			now.Followers[i].Lag, now.Followers[i].LagBytes = 0, 0
		}
		if !reflect.DeepEqual(now, last) {
			changed()
		}
		if last = now; sleep.For(ctx, watchPeriod) != nil {
			return nil //nolint:nilerr // the watch has been ended
		}
	}
}
