package sim

import (
	"errors"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
)

var errTimeout = errors.New("timed out")

// weather is the chance of each message being lost, or late by up to longest.
type weather struct {
	loss, lateness float64
	longest        time.Duration
}

// consulEnd is Consul's number among the network's endpoints. Machines have their own.
func (w *world) consulEnd() int { return len(w.machines) }

// transit is how long a message takes, if it arrives.
func (w *world) transit(from, to int) (time.Duration, bool) {
	if w.cut[from][to] > 0 || w.weather.loss > 0 && w.chance(w.weather.loss) {
		return 0, false
	}
	if w.weather.lateness > 0 && w.chance(w.weather.lateness) {
		return w.upTo(w.weather.longest), true
	}
	return 100*time.Microsecond + w.upTo(2*time.Millisecond) + w.delays[[2]int{from, to}], true
}

// exchange is one request of an agent. It may be served long after its sender gave up.
type exchange struct {
	from     *agent
	to       int
	expires  instant
	giveUp   func()
	answered bool
}

// request sends a request, after holdBack, to be served at the other end.
func (a *agent) request(to int, timeout, holdBack time.Duration, serve func(*exchange), giveUp func()) {
	w := a.world
	x := &exchange{from: a, to: to, expires: w.now + timeout, giveUp: giveUp}
	delay, arrives := w.transit(a.number, to)
	if delay += holdBack; !arrives || delay > timeout/2 {
		x.mayExpire()
	}
	if arrives {
		w.after(delay, func() { serve(x) })
	}
}

// mayExpire is for a request that will be answered late or never.
func (x *exchange) mayExpire() {
	x.from.world.after(x.expires-x.from.world.now, func() { x.deliver(x.giveUp) })
}

func (x *exchange) reply(receive func()) {
	w := x.from.world
	delay, arrives := w.transit(x.to, x.from.number)
	if !arrives || w.now+delay > x.expires {
		x.mayExpire()
		return
	}
	w.after(delay, func() { x.deliver(receive) })
}

func (x *exchange) deliver(receive func()) {
	if !x.answered {
		x.answered = true
		x.from.deliver(receive)
	}
}

type peerPort struct{ *agent }

func ask[T any](a *agent, to *cluster.Member, timeout time.Duration, answer func(*node.Node) T, done func(T, error)) {
	target := a.world.machine(to.Node)
	var nothing T
	a.request(target.number, timeout, 0, func(x *exchange) {
		peer := target.agent
		if peer == nil || peer.frozen {
			x.mayExpire()
		}
		if peer != nil {
			peer.deliver(func() {
				result := answer(peer.node)
				x.reply(func() { done(result, nil) })
			})
		}
	}, func() { done(nothing, errTimeout) })
}

func (p peerPort) Vouch(to *cluster.Member, request port.VouchRequest, timeout time.Duration, done func(port.VouchAnswer, error)) {
	p.world.meter.vouched()
	ask(p.agent, to, timeout, func(n *node.Node) port.VouchAnswer { return n.Vouch(p.name, request) }, done)
}

func (p peerPort) Inquire(to *cluster.Member, about string, timeout time.Duration, done func(port.Liveness, error)) {
	ask(p.agent, to, timeout, func(n *node.Node) port.Liveness { return n.Liveness(about) }, done)
}
