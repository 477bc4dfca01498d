package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

const databaseID = "db#1"

// database is a machine's copy of a replicated service's data, and what its server is doing.
type database struct {
	machine *machine
	service spec.Path
	// On its disk.
	state sdk.CopyState
	data  *data
	owner sdk.Version

	// kernel is the one under which the rest holds.
	kernel *kernel
	// primary is set from a promotion until the server ends. confirming is what it enforces, and waiting its last commit.
	primary    bool
	confirming []string
	waiting    *data
	// replication is what its file asked for at the promotion.
	replication sdk.Replication
	// followers says when each replica was last heard.
	followers map[string]instant
	// source is the primary that it follows, under sourceToken. attachments counts the changes of that.
	source      *database
	sourceToken uint64
	attachments int
	heardAt     instant
	// outlivesUntil is set for a primary that goes on after it has been proved dead, as when its whole kernel stalls.
	outlivesUntil instant
	watcher       func()
	told          sdk.Replica
}

func (m *machine) databaseOf(service spec.Path) *database {
	w, key := m.world, copyKey{m, service}
	if w.databases[key] == nil {
		w.databases[key] = &database{machine: m, service: service, state: sdk.CopyBlank}
		if w.setup.service(service).replication == sdk.Scored {
			w.databases[key].state = sdk.CopyWhole // such a driver makes no data
		}
	}
	d := w.databases[key]
	d.noticeEnd()
	return d
}

func (d *database) runs(primary bool) bool {
	return d.machine.on() && slices.ContainsFunc(d.machine.running, func(r *resource) bool { return d.is(r) && r.spec.Primary == primary })
}

func (d *database) is(r *resource) bool { return r.service == d.service && r.spec.ID == databaseID }

// noticeEnd makes one process of the replica and its role: what ends either ends both.
func (d *database) noticeEnd() {
	m, w := d.machine, d.machine.world
	if d.kernel != m.kernel {
		if d.kernel, d.watcher = m.kernel, nil; !m.on() && d.primary && len(d.confirming) > 0 && w.setup.primariesOutlive {
			d.outlivesUntil = w.now + 4*w.setup.lease
		} else {
			d.primary, d.outlivesUntil = false, 0
		}
		d.detach()
	}
	switch {
	case !m.on():
		d.primary = d.primary && w.now < d.outlivesUntil
	case d.primary != d.runs(true) || d.primary && !d.runs(false):
		m.end("ends", d.is)
		d.primary = false
		d.detach()
	case !d.runs(false) && d.source != nil:
		d.detach()
	}
}

func (d *database) detach() {
	d.source = nil
	d.attachments++
}

func (d *database) version() sdk.Version {
	version := d.owner
	if d.data != nil && !version.IsZero() {
		version.Position = uint64(d.data.number)
	}
	return version
}

func (d *database) read() sdk.Replica {
	w := d.machine.world
	found := sdk.Replica{State: d.state, Role: sdk.RoleStopped, Version: d.version(), Score: int64(d.machine.number % 2)}
	if w.setup.service(d.service).replication != sdk.Scored {
		found.Score = 0
	}
	switch {
	case d.primary:
		found.Role = sdk.RolePrimary
		for _, m := range w.machines {
			if at, heard := d.followers[m.name]; heard && w.now-at < 3*w.commitInterval() {
				found.Followers = append(found.Followers, sdk.Follower{Node: m.name, InSync: true})
			}
		}
	case d.runs(false):
		found.Role, found.Streaming = sdk.RoleReplica, d.source != nil && w.now-d.heardAt < 3*w.commitInterval()
	}
	return found
}

// tellWatcher leaves positions aside, as a driver does.
func (d *database) tellWatcher() {
	now := d.read()
	if d.watcher != nil && (now.State != d.told.State || now.Role != d.told.Role || now.Version.Token != d.told.Version.Token ||
		now.Streaming != d.told.Streaming || !slices.Equal(now.Followers, d.told.Followers)) {
		d.told = now
		d.watcher()
	}
}

func (w *world) commitInterval() time.Duration { return w.setup.lease / 4 }

// commit is a client that writes to whichever server takes writes, for as long as the run lasts.
func (w *world) commit(service spec.Path) {
	for _, m := range w.machines {
		d := m.databaseOf(service)
		if d.primary {
			w.writes++
			d.data = &data{d.data, w.writes}
			if d.waiting = d.data; len(d.confirming) == 0 {
				w.acknowledge(d, d.data)
			}
			for _, to := range w.machines {
				d.stream(to.databaseOf(service))
			}
		}
		d.tellWatcher()
	}
	w.after(w.commitInterval()/2+w.upTo(w.commitInterval()/2), func() { w.commit(service) })
}

func (d *database) stream(to *database) {
	w, sent, owner, attachment := d.machine.world, d.data, d.owner, to.attachments
	if to.source != d || to.sourceToken != owner.Token || w.lagging[to.machine] > 0 {
		return
	}
	there, arrives := w.transit(d.machine.number, to.machine.number)
	w.after(there, func() {
		if to.noticeEnd(); !arrives || to.attachments != attachment || !sent.includes(to.data) {
			return
		}
		to.data, to.heardAt = sent, w.now
		back, returns := w.transit(to.machine.number, d.machine.number)
		w.after(back, func() {
			if d.noticeEnd(); returns && d.primary && d.owner == owner {
				if d.followers[to.machine.name] = w.now; slices.Contains(d.confirming, to.machine.name) {
					w.acknowledge(d, sent)
				}
			}
		})
	})
}

func (p hostPort) watchReplica(service spec.Path, done func(port.Result)) func() {
	d, over := p.databaseOf(service), false
	d.watcher = func() {
		p.soon(func() {
			if !over {
				done(port.Result{Ongoing: true})
			}
		})
	}
	d.watcher()
	return func() {
		over = true
		p.soon(func() { done(port.Result{Err: errors.New("cancelled")}) })
	}
}

// touchDatabase is what a call that takes effect does to the machine's database. It comes before [machine.takeEffect].
func (m *machine) touchDatabase(service spec.Path, call port.Call) (sdk.Replica, error) {
	if !call.Resource.Promotable() {
		return sdk.Replica{}, nil
	}
	w, d := m.world, m.databaseOf(service)
	switch role := call.Resource.Primary; {
	case call.Kind == port.CallProvision && call.Leader && d.state == sdk.CopyBlank:
		w.checkFirstData(d)
		d.state = sdk.CopyWhole
	case call.Kind == port.CallUnprovision && call.Resource.Replication != sdk.Scored:
		d.wipe()
		w.forgive(service)
	case call.Kind == port.CallDetach:
		d.detach()
	case call.Kind == port.CallFollow:
		return sdk.Replica{}, d.follow(call.Topology)
	case call.Kind == port.CallStart && role:
		if d.state != sdk.CopyWhole || !d.runs(false) {
			return sdk.Replica{}, errors.New("there is no replica to promote")
		}
		d.detach()
		d.owner, d.primary, d.followers = sdk.Version{Cluster: call.Grant.Cluster, Token: call.Grant.FencingToken}, true, map[string]instant{}
		d.confirming, d.waiting, d.replication = call.Confirming, nil, call.Resource.Replication
		w.checkPrimary(d)
	case call.Kind == port.CallConfirm:
		if !d.primary {
			return sdk.Replica{}, errors.New("it is no primary")
		}
		w.tell(m.name, "has the commits of %s confirmed by %v", service, call.Confirming)
		if d.confirming = call.Confirming; len(d.confirming) == 0 && d.waiting != nil {
			w.acknowledge(d, d.waiting)
		}
	case call.Kind == port.CallStop && role && d.primary && !call.Urgent:
		d.flush()
	case call.Kind == port.CallStart && d.primary:
		m.end("is demoted", d.is)
		d.primary = false
	}
	return d.read(), nil
}

// flush is a clean shutdown, which sends all to the replicas that it reaches.
func (d *database) flush() {
	w := d.machine.world
	for _, m := range w.machines {
		to := m.databaseOf(d.service)
		if to.source == d && w.cut[d.machine.number][m.number] == 0 && w.lagging[m] == 0 && d.data.includes(to.data) {
			to.data = d.data
		}
	}
}

func (d *database) follow(t sdk.Topology) error {
	w := d.machine.world
	source := w.machine(t.Primary).databaseOf(d.service)
	if !source.data.includes(d.data) && source.primary && w.chance(0.5) {
		d.state = sdk.CopyPartial // a rewind may break off
	}
	if !source.primary || source.owner.Token != t.Token || !d.runs(false) || w.cut[source.machine.number][d.machine.number] > 0 {
		return errors.New("the primary does not answer")
	}
	d.detach()
	d.state, d.data, d.owner, d.source, d.sourceToken, d.heardAt = sdk.CopyWhole, source.data, source.owner, source, t.Token, w.now
	return nil
}

func (d *database) wipe() {
	d.state, d.data, d.owner = sdk.CopyBlank, nil, sdk.Version{}
	d.machine.world.setup.copiesWiped = true
}

// replicaFaults are for a cluster that has a replicated service.
func (w *world) replicaFaults() []fault {
	if !slices.ContainsFunc(w.setup.services, func(s *service) bool { return s.replication != "" }) {
		return nil
	}
	return []fault{lagReplica, lagReplica, oneOf(w, wipeDatabase, losePower, losePower)}
}

func lagReplica(w *world, m *machine) {
	w.lagging[m]++
	w.during(m.name, "gets nothing from its primaries", w.span(), func() { w.lagging[m]-- })
}

// wipeDatabase replaces the disk of a node that is not the primary.
func wipeDatabase(w *world, m *machine) {
	s := oneOf(w, w.setup.services...)
	if d := m.databaseOf(s.path); s.replication != "" && s.replication != sdk.Scored && !d.primary && d.state != sdk.CopyBlank {
		d.lose()
	}
}

func (d *database) lose() {
	m, w := d.machine, d.machine.world
	w.faults++
	w.tell(m.name, "FAULT loses its copy of the database of %s", d.service)
	if d.wipe(); m.on() {
		m.end("ends", d.is)
	}
	w.setup.failuresExpected = true
}

// rollBack has a disk forget its last writes, as one does that is put back to a snapshot.
func (d *database) rollBack() {
	for range 5 {
		d.data = d.data.parent
	}
}

// editReplication changes which nodes keep a database, what its commits wait for, or whether the file has it at all.
func (w *world) editReplication(s *service) {
	w.setup.failuresExpected = true
	switch w.random.IntN(3) {
	case 0:
		s.withoutDatabase = true
	case 1:
		if s.replication != sdk.Scored {
			s.replication = oneOf(w, sdk.Synchronous, sdk.Asynchronous)
		}
	default:
		keepers := len(slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.witness }))
		if keepers > 2 || keepers == 2 && s.replication != sdk.Strict {
			left := oneOf(w, w.machines...)
			for _, m := range w.machines {
				if m != left {
					s.nodes += " " + m.name
				}
			}
		}
	}
}
