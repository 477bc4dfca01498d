package fake

import (
	"cmp"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

type consul struct{ *Machine }

type watch struct {
	prefix  kv.Key
	cursor  uint64
	expires boottime.Time
	done    func(kv.Listing, error)
}

func request[T any](m *Machine, serve func() (T, error), done func(T, error)) {
	m.world.soon(func() {
		result, err := *new(T), ErrUnreachable
		if !m.NoConsul {
			result, err = serve()
		}
		m.deliver(func() { done(result, err) })
	})
}

func (c consul) Txn(ops []kv.Op, _ time.Duration, done func(kv.Result, error)) {
	request(c.Machine, func() (kv.Result, error) {
		result, _, err := c.world.Consul.Txn(ops)
		if c.LoseAnswers {
			return kv.Result{}, ErrUnreachable
		}
		return result, err
	}, done)
}

func (c consul) Read(prefixes []kv.Key, consistency kv.Consistency, _ time.Duration, done func([]kv.Entry, error)) {
	request(c.Machine, func() ([]kv.Entry, error) {
		if consistency == kv.Stale {
			return c.server().Read(prefixes, c.visible()), nil
		}
		return c.world.Consul.Read(prefixes, c.world.Consul.Index()), nil
	}, done)
}

func (c consul) Watch(prefix kv.Key, cursor uint64, done func(kv.Listing, error)) {
	c.watches = append(c.watches, &watch{prefix: prefix, cursor: cursor, expires: c.world.now.Add(Lease), done: done})
}

func (m *Machine) server() *sim.KV { return cmp.Or(m.OwnServer, m.world.Consul) }
func (m *Machine) visible() uint64 { return cmp.Or(m.Lag, m.server().Index()) }

func (m *Machine) answerWatch(w *watch) (answered bool) {
	if m.NoConsul {
		m.deliver(func() { w.done(kv.Listing{}, ErrUnreachable) })
		return true
	}
	listing := m.server().List(w.prefix, m.visible())
	if listing.Cursor == w.cursor && m.world.now < w.expires {
		return false
	}
	m.deliver(func() { w.done(listing, nil) })
	return true
}

func (c consul) CreateSession(_ time.Duration, done func(kv.Session, error)) {
	request(c.Machine, func() (kv.Session, error) { return c.world.Consul.CreateSession(c.Config.Name), nil }, done)
}

func (c consul) Sessions(done func([]kv.Session, error)) {
	request(c.Machine, func() ([]kv.Session, error) { return c.world.Consul.Sessions(c.Config.Name), nil }, done)
}

func (c consul) DestroySession(session kv.Session) {
	request(c.Machine, func() ([]kv.Entry, error) { return c.world.Consul.DestroySession(session), nil }, func([]kv.Entry, error) {})
}
