package ocf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// reportPatience is how long a node waits for a report of another's that should be on its way.
const reportPatience = 10 * time.Second

// change runs the actions of one call, in their turn.
func (d *driver) change(ctx context.Context, r sdk.Resource, actions func(replica) error) error {
	p, err := d.replica(ctx, r)
	if err != nil {
		return err
	}
	return p.inTurn(ctx, func() error { return actions(p) })
}

// take records the instance as holdfast's own.
func take(s *state) { s.record.Boot, s.Own.Foreign = s.Own.Boot, false }

// join records the promotion that the instance follows, which may be none.
func (s *state) join(promoted promotion) {
	s.Own.Follows, s.Own.Holds, s.record.Version = promoted.ID, promoted.ID, cmp.Or(promoted.version(), s.record.Version)
	s.expected = ""
}

func (p replica) start(ctx context.Context, grant sdk.Grant) error {
	status, err := p.check(ctx)
	s := p.now()
	// What runs after a reboot was started by something else, outside the process group, and has no score.
	rebooted := s.record.own() && s.record.Boot != s.Own.Boot
	switch {
	case err != nil:
		return err
	case status.Foreign && !status.Doubtful:
		return nil // Promote and Follow adopt
	case status.Primary || s.exit == exitPromotedFailed:
		plan := transition{Primary: s.Node, Demote: s.Node}
		if s.lastPrimary() == s.Node && cmp.Or(s.Topology.Primary, s.Topology.Previous) == s.Node {
			// An agent may run a crashed primary once more to recover it, which is safe only while no other has taken over.
			plan.Promote = s.Node
		}
		if err := p.during(plan).demote(ctx); err != nil {
			return err
		}
	}
	if s = p.now(); s.Own.Role == sdk.RoleReplica && !rebooted {
		return nil
	}
	if s.record.own() || status.Doubtful {
		if err := p.update(func(s *state) { s.record.Boot = cmp.Or(s.record.Boot, s.Own.Boot) }); err != nil {
			return err
		}
		if err := p.during(transition{Primary: s.primary(), Stop: s.Node, Start: s.Node}).stop(ctx); err != nil {
			return err
		}
	}
	if s = p.now(); s.exit == exitPromotedFailed {
		return fmt.Errorf("it crashed as the primary, and its agent cannot make it a replica: %s; "+
			"rebuild its data from the primary's", status.Detail)
	}
	return p.launch(ctx, grant)
}

// launch starts an instance that is stopped.
func (p replica) launch(ctx context.Context, grant sdk.Grant) error {
	p.note(ctx, func(s *state) { s.launching = true })
	defer p.note(ctx, func(s *state) { s.launching = false })
	// An agent that is told of no primary may discard its place in the replication.
	waiting, cancel := delegate.MostOf(ctx, reportPatience)
	defer cancel()
	var silent []string
	if !p.await(waiting, func(s state) bool {
		silent = s.where(func(r report) bool { return r.Role == "" })
		return s.primary() != "" || len(silent) == 0
	}) {
		sdk.Logger(ctx).Warn("starting without word of the instances on other nodes", "nodes", silent)
	}
	s := p.now()
	primary := s.primary()
	if foreign := s.where(func(r report) bool { return r.Foreign && r.Role == sdk.RolePrimary }); primary == "" && len(foreign) > 0 {
		return sdk.Condition(fmt.Errorf("%s runs a primary that holdfast did not start; stop it or adopt it", foreign[0]))
	}
	if better := p.betterCopies(s); len(better) > 0 && s.lastPrimary() == s.Node { // they would reconnect to it
		return sdk.Condition(fmt.Errorf("its crash has lost data that %s still has in memory, so that node is to take over; "+
			"to give that data up, run `holdfast stop %s --force`", better[0], p.r.Service))
	}
	if err := errors.Join(p.attributes(s).set(key{untilReboot, s.Node, banName(instanceName(p.r))}, ""), p.update(func(s *state) {
		take(s)
		s.record.Daemon = s.record.Daemon && s.exit != exitNotRunning
	})); err != nil {
		return err
	}
	p = p.during(transition{Primary: primary, Start: s.Node})
	if err := delegate.Start(ctx, p.script(), p.resource(), grant); err != nil {
		return err
	}
	// Its start has made it follow, and a notification of that promotion would set it back to where the primary was then.
	promoted, daemon := s.reportOf(primary).Promotion, p.hasProcesses()
	p.note(ctx, func(s *state) {
		s.record.Daemon = daemon
		s.join(promoted)
	})
	p.tell(ctx, after, delegate.ActionStart)
	switch status, err := p.check(ctx); {
	case err != nil:
		return err
	case status.Primary:
		return errors.New("its agent has started it promoted")
	case status.State != sdk.Up:
		return fmt.Errorf("the start action succeeded, but %s", status.Detail)
	}
	return nil
}

// betterCopies lists the replicas that have the last primary's data in memory, if this node has only what it had last saved.
// Redis's scores do not tell them apart, and its replicas copy whatever their primary has.
func (p replica) betterCopies(s state) []string {
	last := s.reportOf(s.lastPrimary()).Promotion
	if a, _ := agentOf(p.r); a.name != "redis" || last.ID == "" || s.Own.Holds == last.ID || s.lastPrimary() == s.Node && !last.Crashed {
		return nil
	}
	return s.where(func(r report) bool { return r.runs() && r.Holds == last.ID })
}

// stop ends an instance of holdfast's own that is not promoted.
func (p replica) stop(ctx context.Context) error {
	if s := p.now(); s.Own.runs() || s.exit != exitNotRunning {
		p.tell(ctx, before, delegate.ActionStop)
	}
	if err := delegate.Stop(ctx, p.script(), p.resource()); err != nil {
		return err
	}
	p.note(ctx, func(s *state) {
		if s.exit >= exitArguments && s.exit <= exitNotRunning { // what shows a crash must not look foreign
			s.record.Boot, s.record.Daemon = "", false
		}
		if last := &s.record.Promotion; last.ID != "" && !last.Ended {
			last.Crashed = true
		}
		endPromotion(s)
		s.status, s.Own.Role, s.Own.Follows, s.Own.Holds = sdk.Status{State: sdk.Down}, sdk.RoleStopped, "", ""
	})
	return nil
}

func endPromotion(s *state) {
	s.record.Granted, s.record.Promotion.Ended = false, s.record.Promotion.ID != ""
}

// shutDown is Stop.
func (p replica) shutDown(ctx context.Context) error {
	s := p.now()
	if !s.record.own() {
		if !p.r.Started {
			return nil
		}
		if status, err := p.check(ctx); err != nil || !status.Doubtful {
			return err
		}
		p.note(ctx, take)
	}
	if s.Own.Role == sdk.RolePrimary || s.record.Granted {
		if err := p.during(transition{Primary: s.Node, Demote: s.Node, Stop: s.Node}).demote(ctx); err != nil {
			return err
		}
	}
	return p.during(transition{Primary: p.now().primary(), Stop: s.Node}).stop(ctx)
}

// demote leaves a replica or, if the agent cannot make one of it, nothing running.
func (p replica) demote(ctx context.Context) error {
	gentle, cancel := delegate.MostOf(ctx, 0)
	if sdk.Urgent(ctx) {
		cancel()
		gentle, cancel = delegate.MostOf(ctx, sdk.UrgentGrace)
	}
	defer cancel()
	if s := p.now(); !sdk.Urgent(ctx) && s.record.Granted && s.Topology.Primary == s.Node {
		p = p.announce(gentle, actionDemote, demotePatience)
	} else {
		p.tell(gentle, before, actionDemote)
	}
	answer, err := p.act(gentle, actionDemote)
	if failure := cmp.Or(err, answer); failure != nil {
		sdk.Logger(ctx).Warn("stopping the instance, as it was not demoted", "error", failure)
		return p.stop(ctx)
	}
	if status, err := p.check(gentle); err != nil || status.Primary || status.State != sdk.Up {
		return p.stop(ctx)
	}
	daemon := p.hasProcesses()
	p.note(ctx, func(s *state) {
		endPromotion(s)
		s.record.Daemon = daemon
	})
	if !sdk.Urgent(ctx) {
		p.tell(gentle, after, actionDemote)
	}
	return nil
}

func (d *driver) Demote(ctx context.Context, r sdk.Resource) error {
	return d.change(ctx, r, func(p replica) error {
		s := p.now()
		if !s.record.own() || !s.record.Granted && s.Own.Role != sdk.RolePrimary {
			return nil
		}
		plan := transition{Primary: r.Node, Demote: r.Node}
		if s.exit == exitPromotedFailed && !p.ended() && !sdk.Urgent(ctx) && s.Topology.Primary == s.Node {
			// Only its agent can show that an adopted server has ended, and may have to recover it for that.
			plan.Promote = r.Node
		}
		return p.during(plan).demote(ctx)
	})
}

func (d *driver) Promote(ctx context.Context, r sdk.Resource, grant sdk.Grant, _ []string) error {
	return d.change(ctx, r, func(p replica) error { return p.promote(ctx, grant) })
}

func (p replica) promote(ctx context.Context, grant sdk.Grant) error {
	s := p.now()
	if !s.record.own() || s.Own.Role != sdk.RoleReplica {
		if _, err := p.check(ctx); err != nil {
			return err
		}
		s = p.now()
	}
	promoted := s.Own.Role == sdk.RolePrimary
	switch {
	case s.Own.Foreign && !grant.Adopt:
		return errors.New("it is running already, though holdfast did not start it; stop it or adopt it")
	case !s.Own.runs():
		return fmt.Errorf("it cannot be promoted, as it is not running: %s", cmp.Or(s.status.Detail, "its monitor says so"))
	}
	if err := errors.Join(program.SaveToken(p.r, grant), p.update(func(s *state) {
		take(s)
		s.record.Granted, s.record.Version = true, sdk.Version{Cluster: grant.Cluster, Token: grant.FencingToken}
	})); err != nil {
		return err
	}
	if err := p.settleElection("100"); err != nil {
		return err
	}
	next := promotion{ID: newID(), Cluster: grant.Cluster, Token: grant.FencingToken, Adopted: s.Own.Foreign}
	p.plan = transition{Promote: s.Node}
	if last := s.lastPrimary(); slices.Contains(s.running(), last) {
		p.plan.Primary, p.plan.Demote = last, last
	}
	if !promoted {
		p = p.announce(ctx, actionPromote, promotePatience)
	} else if last := s.record.Promotion; s.record.Granted && last.ID != "" && !last.Ended {
		next.ID, next.Adopted = last.ID, last.Adopted // the call is a repeat, and the replicas follow already
	}
	// An adopted primary gets the action too, in which its agent sets the attributes that replicas follow.
	if next.ID != s.record.Promotion.ID {
		if answer, err := p.act(ctx, actionPromote); err != nil || answer != nil {
			return cmp.Or(err, p.refused(ctx, answer))
		}
	}
	if !promoted {
		p.tell(ctx, after, actionPromote)
	}
	switch status, err := p.check(ctx); {
	case err != nil:
		return err
	case !status.Primary || status.State != sdk.Up:
		return fmt.Errorf("the promote action succeeded, but %s", cmp.Or(status.Detail, "the monitor finds it unpromoted"))
	}
	return p.update(func(s *state) { s.record.Promotion, s.Own.Follows = next, "" })
}

// settleElection sets this node's score for mariadb's agent, which elects the furthest replica only while no node has one, and
// counts on that node's promotion. If another is promoted, in place or on request, the next failover must not go by that election.
func (p replica) settleElection(score string) error {
	if a, _ := agentOf(p.r); a.name != "mariadb" {
		return nil
	}
	return p.attributes(p.now()).set(key{untilReboot, p.r.Node, scoreName(instanceName(p.r))}, score)
}

// refused tells a failed promotion from one that the agent has declined in favour of another node.
func (p replica) refused(ctx context.Context, answer error) error {
	if answer == nil {
		return nil
	}
	if status, err := p.check(ctx); err != nil || status.Primary || status.State != sdk.Up {
		return answer
	}
	p.note(ctx, endPromotion)
	s := p.now()
	own, _ := p.attributes(s).score(s.Node, instanceName(p.r))
	for _, node := range s.running() {
		if score, _ := p.attributes(s).score(node, instanceName(p.r)); score > own {
			return sdk.Condition(answer)
		}
	}
	return answer
}

// Confirm is never called: what a commit waits for is the agent's business.
func (*driver) Confirm(context.Context, sdk.Resource, sdk.Grant, []string) (sdk.Version, error) {
	return sdk.Version{}, sdk.ErrUnsupported
}

func (d *driver) Detach(ctx context.Context, r sdk.Resource) error {
	return d.change(ctx, r, func(p replica) error {
		return p.interruptibly(ctx, func(ctx context.Context) error {
			if !p.now().listens() || p.now().Own.Role == sdk.RolePrimary {
				return nil
			}
			p.detach(ctx)
			p.rescore(ctx)
			return ctx.Err()
		})
	})
}

// detach tells the instance that the primary which it follows has been demoted, or is lost.
func (p replica) detach(ctx context.Context) {
	s := p.now()
	if s.Own.Follows == "" {
		return
	}
	old := cmp.Or(s.lastPrimary(), s.Topology.Previous)
	for _, node := range s.nodes() {
		if s.reportOf(node).Promotion.ID == s.Own.Follows {
			old = node
		}
	}
	plan := transition{Primary: old, Demote: old}
	if !s.live(old) {
		plan.Stop = old
	}
	p.during(plan).tell(ctx, after, actionDemote)
	p.note(ctx, func(s *state) { s.Own.Follows = "" })
}

func (d *driver) Follow(ctx context.Context, r sdk.Resource) error {
	p, err := d.replica(ctx, r)
	if err != nil {
		return err
	}
	waiting, cancel := delegate.MostOf(ctx, reportPatience)
	defer cancel()
	if !p.await(waiting, func(s state) bool { return s.primary() != "" }) {
		return errors.New("no primary has reported its promotion")
	}
	return p.inTurn(ctx, func() error { return p.interruptibly(ctx, p.follow) })
}

func (p replica) follow(ctx context.Context) error {
	s := p.now()
	primary := s.primary()
	promoted := s.reportOf(primary).Promotion
	switch {
	case primary == "":
		return errors.New("the primary has ended")
	case primary == s.Node || s.Own.Follows == promoted.ID && s.listens():
		return nil
	case s.Own.Role != sdk.RoleReplica:
		return errors.New("it is not running as a replica")
	case s.Own.Foreign && !promoted.Adopted:
		return errors.New("it is running already, though holdfast did not start it; stop it")
	case !s.Own.Foreign: // an adopted one follows already
		// An agent may wait for its primary for as long as it is let.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			p.await(ctx, func(s state) bool { return s.primary() != primary })
			cancel()
		}()
		p.detach(ctx)
		told := p.during(transition{Promote: primary})
		// Pacemaker starts nothing during a promotion, so agents count on both notifications: mariadb's would wait for all nodes next time.
		if s.expected != primary {
			told.tell(ctx, before, actionPromote)
		}
		if err := told.notify(ctx, after, actionPromote); err != nil {
			return err
		}
	}
	return errors.Join(p.settleElection(""), p.update(func(s *state) {
		take(s)
		s.join(promoted)
	}))
}
