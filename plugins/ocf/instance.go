package ocf

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// record is what a node must still know of its instance after a power loss.
type record struct {
	// Boot is the one in which holdfast started or adopted the instance. It is empty once that has stopped cleanly.
	Boot string `json:"boot,omitempty"`
	// Daemon is set if the instance's work is done by processes in the resource's group.
	Daemon bool `json:"daemon,omitempty"`
	// Granted is set from before a promotion until the demotion.
	Granted   bool        `json:"granted,omitempty"`
	Version   sdk.Version `json:"version,omitzero"`
	Promotion promotion   `json:"promotion,omitzero"`
}

func (r record) own() bool { return r.Boot != "" }

// state is all that the driver knows of a promotable resource. Another driver process finds it again in two files.
type state struct {
	cluster
	record record
	// status is the latest monitor's, and exit its exit status.
	status sdk.Status
	exit   int
	// launching is set while an instance that was just found stopped is being started.
	launching bool
	// expected is the node of the last pre-promote that the instance has had since it started or began to follow.
	expected string
}

// instance is a promotable resource on this node.
type instance struct {
	places sdk.Places
	// turn lets one of the agent's actions run at a time.
	turn *semaphore.Weighted

	mu    sync.Mutex
	state state
	// changed is closed and replaced whenever the state or the attributes may have changed.
	changed chan struct{}
	// interrupt ends the monitor or notification that has the turn, if one has.
	interrupt context.CancelFunc
}

func newID() string { return rand.Text()[:8] }

func recordFile(p sdk.Places) string { return filepath.Join(p.StateDir, "instance.json") }

func loadInstance(r sdk.Resource) (*instance, error) {
	i := &instance{places: r.Places, turn: semaphore.NewWeighted(1), changed: make(chan struct{})}
	s := &i.state
	if readJSON(clusterFile(r.Places.RunDir), &s.cluster) != nil || s.Own.Boot == "" {
		s.cluster = cluster{Own: report{Boot: newID()}}
	}
	if err := readJSON(recordFile(r.Places), &s.record); err != nil {
		return nil, err
	}
	if s.record.own() && s.Own.Role == "" && r.Started { // only the run directory was lost
		s.Own.Boot = s.record.Boot
	}
	s.Node, s.Topology.Serial = r.Node, 0
	s.Own.Notice, s.Own.Promotion = notice{}, s.record.Promotion
	s.Own.Promotion.Ended = s.record.Promotion.ID != "" && (s.record.Promotion.Ended || s.record.Boot != s.Own.Boot)
	endAbandonedAction(r.Places)
	return i, nil
}

// read returns the state, and a channel that is closed when it is out of date.
func (i *instance) read() (state, <-chan struct{}) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.state, i.changed
}

func (i *instance) now() state {
	s, _ := i.read()
	return s
}

// update changes the state, even if that cannot be saved.
func (i *instance) update(change func(*state)) (err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	before := i.state.record
	change(&i.state)
	if i.state.record != before {
		i.state.Own.Promotion = i.state.record.Promotion
		err = keepJSON(recordFile(i.places), i.state.record)
	}
	close(i.changed)
	i.changed = make(chan struct{})
	return errors.Join(err, writeJSON(clusterFile(i.places.RunDir), i.state.cluster, runfile.Write))
}

// note is update for a caller that must go on with a full disk.
func (i *instance) note(ctx context.Context, change func(*state)) {
	if err := i.update(change); err != nil {
		sdk.Logger(ctx).Warn("cannot save the state of the instance", "error", err)
	}
}

// learn takes a topology in, unless it is older than the one that is known.
func (i *instance) learn(ctx context.Context, t sdk.Topology) {
	newer := func(known sdk.Topology) bool {
		return len(t.Members) > 0 && (t.Cluster != known.Cluster || t.Serial >= known.Serial)
	}
	known := i.now().Topology
	if !newer(known) {
		return
	}
	t.Members = slices.Clone(t.Members)
	for n, m := range t.Members {
		if len(m.Facts) == 0 && t.Cluster == known.Cluster { // its agent is starting
			t.Members[n].Facts = known.Member(m.Node).Facts
		}
	}
	if !reflect.DeepEqual(t, known) {
		i.note(ctx, func(s *state) {
			if newer(s.Topology) {
				s.Topology = t
			}
		})
	}
}

// await reports whether the state met a condition before ctx ended.
func (i *instance) await(ctx context.Context, condition func(state) bool) bool {
	for {
		s, changed := i.read()
		if condition(s) {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// inTurn runs actions that change the instance. The stop at the end of a lease does not wait for a monitor or a notification.
func (i *instance) inTurn(ctx context.Context, actions func() error) error {
	i.mu.Lock()
	if i.interrupt != nil && sdk.Urgent(ctx) {
		i.interrupt()
	}
	i.mu.Unlock()
	if err := i.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer i.turn.Release(1)
	return actions()
}

// interruptibly runs monitors and notifications, for a caller that has the turn.
func (i *instance) interruptibly(ctx context.Context, actions func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	allow := func(interrupt context.CancelFunc) {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.interrupt = interrupt
	}
	allow(cancel)
	defer allow(nil)
	return actions(ctx)
}

func (i *instance) attributes(s state) sharedAttributes {
	return sharedAttributes{s.cluster, i.places.StateDir}
}
