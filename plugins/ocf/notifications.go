package ocf

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
)

// How long a node waits for the others to notify their instances. An agent may hold an election before a promotion.
const (
	promotePatience = 30 * time.Second
	demotePatience  = 3 * time.Second
)

// The two notifications of an action.
const (
	before = "pre"
	after  = "post"
)

// transition is a change that Pacemaker would plan as a whole. Agents get it as lists of nodes. Each field names a node, or none.
type transition struct {
	// Primary is the one from before the transition.
	Primary string `json:"primary,omitempty"`
	Demote  string `json:"demote,omitempty"`
	Stop    string `json:"stop,omitempty"`
	Start   string `json:"start,omitempty"`
	Promote string `json:"promote,omitempty"`
	// silent are the nodes that have not heard of it in time, for which an agent must not wait.
	silent *[]string
}

// notice is an action that is about to run on the node that reports it.
type notice struct {
	ID     string          `json:"id"`
	Action delegate.Action `json:"action"`
	Plan   transition      `json:"plan"`
}

func (t transition) environment(c cluster, instance string) (variables []string) {
	running := c.running()
	var active, unpromoted, inactive []string
	for _, node := range c.nodes() {
		runs := slices.Contains(running, node) && node != t.Start && (t.silent == nil || !slices.Contains(*t.silent, node))
		switch {
		case node == t.Primary:
			active = append(active, node)
		case runs || node == t.Stop:
			active, unpromoted = append(active, node), append(unpromoted, node)
		default:
			inactive = append(inactive, node)
		}
	}
	one := strings.Fields
	for name, nodes := range map[string][]string{
		"active": active, "inactive": inactive, "all": c.nodes(), "available": c.liveNodes(),
		"master": one(t.Primary), "promoted": one(t.Primary), "slave": unpromoted, "unpromoted": unpromoted,
		"demote": one(t.Demote), "stop": one(t.Stop), "start": one(t.Start), "promote": one(t.Promote),
	} {
		instances := slices.Repeat([]string{instance}, len(nodes))
		// Pacemaker's empty list is a space.
		variables = append(variables, metaPrefix+"notify_"+name+"_uname="+cmp.Or(strings.Join(nodes, " "), " "),
			metaPrefix+"notify_"+name+"_resource="+cmp.Or(strings.Join(instances, " "), " "))
	}
	return variables
}

func (p replica) notifies(ctx context.Context) bool {
	a, _ := agentOf(p.r)
	described, _ := p.driver.catalog.describe(ctx, p.r, a) // validated
	return described.offers(string(actionNotify))
}

// notify tells this node's instance of an action. As in Pacemaker, its answer changes nothing. An error says that it gave none.
func (p replica) notify(ctx context.Context, when string, action delegate.Action) error {
	if !p.notifies(ctx) {
		return nil
	}
	answer, err := p.act(ctx, actionNotify, metaPrefix+"notify_type="+when, metaPrefix+"notify_operation="+string(action))
	if failure := cmp.Or(err, answer); failure != nil && ctx.Err() == nil {
		sdk.Logger(ctx).Warn("a notification failed", "notification", when+"-"+string(action), "error", failure)
	}
	return err
}

// tell is notify where the transition goes on in any case, and so leaves it half of the time.
func (p replica) tell(ctx context.Context, when string, action delegate.Action) {
	ctx, cancel := halfOf(ctx)
	defer cancel()
	_ = p.notify(ctx, when, action) // logged
}

func halfOf(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, bounded := ctx.Deadline(); bounded {
		return delegate.MostOf(ctx, max(time.Until(deadline)/2, 1))
	}
	return context.WithCancel(ctx)
}

// announce notifies every running instance before an action: the others' first, and then this node's.
func (p replica) announce(ctx context.Context, action delegate.Action, patience time.Duration) replica {
	if !p.notifies(ctx) {
		return p
	}
	n := notice{newID(), action, p.plan}
	p.note(ctx, func(s *state) { s.Own.Notice, s.Own.Heard = n, n.ID })
	waiting, cancel := delegate.MostOf(ctx, patience)
	defer cancel()
	var silent []string
	if !p.await(waiting, func(s state) bool {
		silent = s.where(func(r report) bool { return r.runs() && r.Heard != n.ID })
		return len(silent) == 0
	}) {
		sdk.Logger(ctx).Warn("going on without nodes that have not notified their instances", "action", action, "nodes", silent)
	}
	p.note(ctx, func(s *state) { s.Own.Notice = notice{} })
	p.plan.silent = &silent
	p.tell(ctx, before, action)
	return p
}

// pending is the notice that this node has yet to deal with. Only the owner gives notices.
func (s state) pending() (notice, bool) {
	owner := cmp.Or(s.Topology.Primary, s.Topology.Previous)
	n := s.reportOf(owner).Notice
	return n, s.live(owner) && n.ID != "" && n.ID != s.Own.Heard
}

// listens reports whether there is an instance to notify.
func (s state) listens() bool { return s.record.own() && s.Own.runs() }

// rescore runs a monitor unless each replica has a score that lets it be promoted.
func (p replica) rescore(ctx context.Context) {
	s := p.now()
	if slices.ContainsFunc(s.running(), func(node string) bool {
		score, scored := p.attributes(s).score(node, instanceName(p.r))
		return !scored || score < 0
	}) {
		_, _ = p.check(ctx) // the next Status reports a failure
	}
}

// owesFollow reports whether the primary has been promoted again in place, for which holdfast's agent calls no Follow.
func (s state) owesFollow() bool {
	promoted := s.reportOf(s.primary()).Promotion
	return s.Own.Role == sdk.RoleReplica && s.primary() != s.Node && promoted.ID != "" && promoted.ID != s.Own.Follows &&
		s.record.Version == promoted.version()
}

func (p replica) followAgain(ctx context.Context) {
	if a, _ := agentOf(p.r); a.name != "mysql" {
		_ = p.follow(ctx) // logged, and tried again
		return
	}
	// That agent would have its replica skip to where the primary is now. Left alone, it reconnects and misses nothing.
	p.note(ctx, func(s *state) {
		if s.owesFollow() {
			s.join(s.reportOf(s.primary()).Promotion)
		}
	})
}

// attend does what an instance is owed between the calls of holdfast's agent, until ctx ends: the notifications of what other
// nodes do, and monitors. Agents set scores, and hold elections, in their monitors, so a few of those may follow each change.
func (p replica) attend(ctx context.Context) {
	const firstPause, lastPause = time.Second, 16 * time.Second
	pause, monitor := firstPause, time.NewTimer(firstPause)
	defer monitor.Stop()
	known := p.now()
	run := func(actions func(context.Context)) {
		_ = p.inTurn(ctx, func() error { // it fails only with the end of ctx
			return p.interruptibly(ctx, func(ctx context.Context) error {
				if p.now().listens() {
					actions(ctx)
				}
				return nil
			})
		})
	}
	for {
		s, changed := p.read()
		if n, found := s.pending(); found {
			run(func(ctx context.Context) {
				p.during(n.Plan).tell(ctx, before, n.Action)
				p.note(ctx, func(s *state) { s.expected = n.Plan.Promote })
			})
			p.note(ctx, func(s *state) { s.Own.Heard = n.ID })
		}
		if s.owesFollow() {
			run(p.followAgain)
		}
		was, is := known.running(), s.running()
		for _, node := range s.nodes() {
			switch ran, runs := slices.Contains(was, node), slices.Contains(is, node); {
			case node == s.Node || ran == runs || !known.listens():
			case runs:
				run(func(ctx context.Context) {
					p.during(transition{Primary: s.primary(), Start: node}).tell(ctx, after, delegate.ActionStart)
				})
			default:
				run(func(ctx context.Context) {
					p.during(transition{Primary: s.primary(), Stop: node}).tell(ctx, after, delegate.ActionStop)
				})
			}
		}
		if !slices.Equal(was, is) || known.primary() != s.primary() || known.Topology.Primary != s.Topology.Primary {
			pause = firstPause
			monitor.Reset(pause)
		}
		known = s
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-monitor.C:
			run(p.rescore)
			if pause *= 2; pause <= lastPause {
				monitor.Reset(pause)
			}
		}
	}
}
