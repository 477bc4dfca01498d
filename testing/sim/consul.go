package sim

import (
	"slices"
	"sort"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/kv"
)

const (
	// watchWait is as long as the agent's.
	watchWait = 30 * time.Second
	// leaderLag is how long a busy leader may take to apply what its followers already show.
	leaderLag = 200 * time.Millisecond
)

// consul is the servers around the [KV]: elections, and followers that lag.
type consul struct {
	*KV
	world *world
	// committed holds the time of each index.
	committed []instant
	// elections counts the faults that leave the servers without a leader.
	elections int
	// busy is set while the leader lags for every read, not just now and then.
	busy    bool
	watches []*watch
	// commits counts what the leaders of a pair have served.
	commits int
	// restores counts the times that it has gone back to a snapshot.
	restores int
}

type watch struct {
	*exchange
	prefix kv.Key
	cursor uint64
	done   func(kv.Listing, error)
	// due is set while a look is scheduled.
	due bool
}

// visible is the index that a machine's nearest server has reached.
func (c *consul) visible(m *machine) uint64 { return c.indexAt(c.world.now - m.lag) }

func (c *consul) indexAt(horizon instant) uint64 {
	return uint64(max(1, sort.Search(len(c.committed), func(i int) bool { return c.committed[i] > horizon })-1))
}

func (c *consul) wrote(entries []kv.Entry) {
	for uint64(len(c.committed)) <= c.index {
		c.committed = append(c.committed, c.world.now)
	}
	for _, entry := range entries {
		c.world.checkWrite(entry)
	}
	for _, w := range c.watches {
		if !w.due && slices.ContainsFunc(entries, func(entry kv.Entry) bool { return entry.Key.Under(w.prefix) }) {
			c.lookLater(w)
		}
	}
}

func (c *consul) lookLater(w *watch) {
	w.due = true
	c.world.after(w.from.lag, func() { c.look(w) })
}

func (c *consul) look(w *watch) {
	w.due = false
	visible := c.visible(w.from.machine)
	listing := c.List(w.prefix, visible)
	switch {
	case c.world.setup.paired && (w.from.source() == nil || w.from.source().commits != c.commits):
		c.watches = slices.DeleteFunc(c.watches, func(other *watch) bool { return other == w })
		w.expires = c.world.now + c.world.between(10*time.Millisecond, time.Second)
		w.mayExpire()
	case listing.Cursor > w.cursor || w.from.dead:
		c.watches = slices.DeleteFunc(c.watches, func(other *watch) bool { return other == w })
		w.expires = c.world.now + c.world.between(time.Millisecond*10, watchWait) // if the answer is lost
		c.world.meter.watched(listing.Entries)
		w.reply(func() { w.done(listing, nil) })
	case visible < c.index && c.List(w.prefix, c.index).Cursor > w.cursor:
		c.lookLater(w)
	}
}

type consulPort struct{ *agent }

// lead sends a request that needs the leader. Without one it fails, hangs, or waits for the next.
func lead[T any](a *agent, timeout, holdBack time.Duration, serve func() (T, error), done func(T, error)) {
	c := a.world.consul
	var nothing T
	var attempt func(x *exchange)
	attempt = func(x *exchange) {
		if c.elections == 0 && (!c.world.setup.paired || a.leader() != nil) {
			result, err := serve()
			if c.world.setup.paired {
				a.leader().commit()
			}
			x.reply(func() { done(result, err) })
			return
		}
		if c.world.chance(0.3) {
			x.expires = min(x.expires, c.world.now+c.world.upTo(timeout))
		}
		if x.mayExpire(); c.world.chance(0.2) {
			c.world.after(c.world.upTo(7*time.Second), func() { attempt(x) })
		}
	}
	a.request(a.world.consulEnd(), timeout, holdBack, attempt, func() { done(nothing, errTimeout) })
}

func (p consulPort) Txn(ops []kv.Op, timeout time.Duration, done func(kv.Result, error)) {
	c := p.world.consul
	restores := c.restores
	lead(p.agent, timeout, p.world.ambush(p.agent, ops), func() (kv.Result, error) {
		p.world.checker.overtaken = restores != c.restores && c.Get(kv.SafeModeKey).Record == nil
		p.world.meter.wrote(ops)
		result, written, err := c.Txn(ops)
		if err != nil {
			p.world.fail(SoundRun, "%s sent a transaction that Consul refuses: %v", p.name, err)
		}
		c.wrote(written)
		p.world.checker.overtaken = false
		return result, err
	}, done)
}

func (p consulPort) Read(prefixes []kv.Key, consistency kv.Consistency, timeout time.Duration, done func([]kv.Entry, error)) {
	c := p.world.consul
	read := func(index uint64) []kv.Entry {
		entries := c.Read(prefixes, index)
		p.world.meter.read(entries)
		return entries
	}
	if consistency != kv.Stale {
		lead(p.agent, timeout, 0, func() ([]kv.Entry, error) {
			if consistency == kv.Consistent && (c.busy || p.world.troubled && p.world.chance(0.2)) {
				return read(c.indexAt(p.world.now - p.world.upTo(leaderLag))), nil
			}
			return read(c.index), nil
		}, done)
		return
	}
	p.request(p.world.consulEnd(), timeout, p.pace, func(x *exchange) {
		visible := c.visible(p.machine)
		if p.world.setup.paired {
			if p.source() == nil {
				x.mayExpire()
				return
			}
			if p.source().commits != c.commits {
				visible = min(visible, p.source().index)
			}
		}
		entries := read(visible)
		x.reply(func() { done(entries, nil) })
	}, func() { done(nil, errTimeout) })
}

func (p consulPort) Watch(prefix kv.Key, cursor uint64, done func(kv.Listing, error)) {
	c := p.world.consul
	timeout := watchWait
	if p.world.troubled {
		timeout = p.world.between(50*time.Millisecond, watchWait) // a lost connection is reset, or hangs
	}
	p.request(p.world.consulEnd(), timeout, 0, func(x *exchange) {
		w := &watch{exchange: x, prefix: prefix, cursor: cursor, done: done}
		c.watches = append(c.watches, w)
		c.look(w)
	}, func() { done(kv.Listing{}, errTimeout) })
}

func (p consulPort) CreateSession(timeout time.Duration, done func(kv.Session, error)) {
	c := p.world.consul
	lead(p.agent, timeout, 0, func() (kv.Session, error) {
		defer c.wrote(nil)
		return c.CreateSession(p.name), nil
	}, done)
}

func (p consulPort) Sessions(done func([]kv.Session, error)) {
	lead(p.agent, 5*time.Second, 0, func() ([]kv.Session, error) { return p.world.consul.Sessions(p.name), nil }, done)
}

func (p consulPort) DestroySession(session kv.Session) {
	c := p.world.consul
	lead(p.agent, time.Second, 0, func() (struct{}, error) {
		c.wrote(c.DestroySession(session))
		return struct{}{}, nil
	}, func(struct{}, error) {})
}
