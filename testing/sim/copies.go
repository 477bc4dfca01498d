package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/channel"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

const syncID = "sync#1"

// data is one write, with all that came before it. nil is no data.
type data struct {
	parent *data
	number int
}

func (d *data) includes(other *data) bool {
	for d != nil && other != nil && d.number > other.number {
		d = d.parent
	}
	return other == nil || d == other
}

// diskCopy is a machine's copy of a service's data, with what its driver has recorded of it.
type diskCopy struct {
	data           *data
	version, ahead sdk.Version
	// sent numbers the syncs from here.
	sent  uint64
	wiped bool
	// bars counts the times that its receives were ended.
	bars int
	// receivedIn is the machine's epoch at its last receive.
	receivedIn cluster.Epoch
}

type copyKey struct {
	machine *machine
	service spec.Path
}

func (m *machine) copyOf(service spec.Path) *diskCopy {
	w, key := m.world, copyKey{m, service}
	if w.copies[key] == nil {
		w.copies[key] = new(diskCopy)
	}
	return w.copies[key]
}

func (w *world) write(c *diskCopy) {
	w.writes++
	c.data, c.wiped = &data{c.data, w.writes}, false
}

func (c *diskCopy) read() sdk.Copy {
	found := sdk.Copy{State: sdk.CopyWhole, Version: c.version, Ahead: c.ahead, Mirror: true, ToNodes: true}
	if c.wiped {
		found.State = sdk.CopyPartial
	} else if c.data == nil {
		found.State = sdk.CopyBlank
	}
	return found
}

// touchCopy is what a call that takes effect does to the machine's copy.
func (m *machine) touchCopy(service spec.Path, call port.Call) sdk.Copy {
	w := m.world
	if !w.setup.service(service).synced {
		return sdk.Copy{}
	}
	c := m.copyOf(service)
	program := call.Resource.ID == "app#1" && !w.setup.service(service).flex
	switch running := m.find(service, call.Resource) >= 0; {
	case call.Kind == port.CallReadCopy && call.Detach:
		c.bars++
	case call.Kind == port.CallPromote:
		c.bars++
		m.promote(service, call.Grant)
	case program && call.Kind == port.CallStart && !running:
		w.checkWriter(m, service, call.Grant)
		w.write(c)
	case program && call.Kind == port.CallStop && running:
		w.write(c)
	}
	return c.read()
}

func (m *machine) promote(service spec.Path, grant sdk.Grant) {
	c, owner := m.copyOf(service), sdk.Version{Cluster: grant.Cluster, Token: grant.FencingToken}
	if c.ahead == owner {
		return
	}
	m.world.tell(m.name, "promotes its copy of %s under %d", service, owner.Token)
	m.world.checkPromotion(m, service, cluster.Token(owner.Token))
	if c.wiped {
		c.version, c.wiped = sdk.Version{}, false
	}
	c.ahead = owner
}

// sync sends the copy to each live peer, once the driver has got as far as that.
func (p hostPort) sync(service spec.Path, call port.Call, done func(port.Result)) func() {
	w, began, over := p.world, p.world.now, false
	end := func(result port.Result) {
		if !over {
			over = true
			// One that outlasts the services' wait_syncs_timeout, a lease, also calls a move off.
			slow := float64(w.now-began)*p.rate >= float64(w.setup.lease)
			w.setup.syncsFailed = w.setup.syncsFailed || result.Err != nil || slow
			done(result)
		}
	}
	cancel := p.act(service, call, func(result port.Result) {
		if result.Err != nil || over {
			end(result)
			return
		}
		p.send(service, call.Grant, func(err error) { p.soon(func() { end(port.Result{Err: err}) }) }, &over)
	})
	return func() {
		cancel()
		p.soon(func() { end(port.Result{Err: context.Canceled}) })
	}
}

var errUnreached = errors.New("a target was not reached")

func (p hostPort) send(service spec.Path, grant sdk.Grant, done func(error), givenUp *bool) {
	w, c, v := p.world, p.copyOf(service), p.node.View()
	request := channel.Request{From: p.name, Service: service, Resource: syncID, Token: cluster.Token(grant.FencingToken)}
	peers := slices.DeleteFunc(channel.Peers(v, service, p.name), func(peer sdk.Peer) bool { return peer.Down })
	if len(peers) == 0 || request.Owned(v) != nil {
		done(errUnreached)
		return
	}
	p.promote(service, grant)
	c.sent++
	version, content := sdk.Version{Cluster: grant.Cluster, Token: grant.FencingToken, Position: c.sent}, c.data
	w.checker.versions[copyVersion{service, version}] = content
	if slices.ContainsFunc(p.running, func(r *resource) bool { return r.service == service && r.spec.ID == "app#1" }) {
		w.write(c)
	}
	left, failure := len(peers), error(nil)
	for _, peer := range peers {
		p.offer(w.machine(peer.Node), request, version, content, 3, func(confirmed bool) {
			if confirmed = confirmed && !p.dead && !*givenUp; !confirmed {
				failure = errUnreached
			} else if c.version = version; grant.Last != "" {
				c.ahead = sdk.Version{}
			}
			if left--; left == 0 {
				done(failure)
			}
		})
	}
}

// offer has a peer admit a receive by its own view, and commit it later, whatever has become of the sender.
func (p hostPort) offer(to *machine, request channel.Request, version sdk.Version, content *data, tries int, done func(confirmed bool)) {
	w, a := p.world, to.agent
	admitted := a != nil && !a.frozen && w.cut[p.number][to.number] == 0 && request.Admit(a.node.View(), to.name) == nil
	if admitted {
		condition := a.node.Condition()
		admitted = condition.Leased && !condition.InSafeMode
	}
	if !admitted {
		w.after(w.setup.lease/10, func() {
			if tries == 0 {
				done(false)
			} else {
				p.offer(to, request, version, content, tries-1, done)
			}
		})
		return
	}
	c, takes := to.copyOf(request.Service), w.upTo(5*time.Millisecond)
	if w.troubled && w.chance(0.3) {
		takes = oneOf(w, w.between(w.setup.lease/10, w.setup.lease), w.setup.lease+w.upTo(w.setup.lease/2))
	}
	c.bars++ // it takes the place of an earlier receive
	bars, epoch := c.bars, a.epoch()
	w.after(takes, func() {
		whole := !a.dead && c.bars == bars
		if whole {
			w.tell(to.name, "receives %s: %d.%d", request.Service, version.Token, version.Position)
			w.checkReceive(to, request.Service)
			c.data, c.version, c.ahead, c.wiped, c.receivedIn = content, version, sdk.Version{}, false, epoch
			a.soon(func() { a.node.CopyChanged(request.Service, syncID) })
		}
		done(whole && w.cut[to.number][p.number] == 0)
	})
}

// wipeCopy is a disk that is replaced, or files that are removed by hand, on a node that does not run the service.
func wipeCopy(w *world, m *machine) {
	s := oneOf(w, w.setup.services...)
	c := m.copyOf(s.path)
	if c.data == nil || m.on() && m.guard.records[s.path] != nil && m.guard.records[s.path].Armed {
		return
	}
	w.faults++
	w.tell(m.name, "FAULT loses its copy of %s", s.path)
	// A start that finds it gone fails there.
	c.data, c.wiped, w.setup.copiesWiped, w.setup.failuresExpected = nil, true, true, true
	w.owedOf(s.path).handedOver = nil
	if w.chance(0.3) {
		w.tell(m.name, "FAULT loses that copy's history too")
		c.version, c.ahead, c.wiped = sdk.Version{}, sdk.Version{}, false
	}
}
