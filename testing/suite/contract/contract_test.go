// Package contract holds the simulator's stand-in for Consul to the real one.
package contract

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sim"
)

func TestMain(m *testing.M) { lab.Main(m) }

// backend is what the node relies on.
type backend interface {
	txn(ops ...kv.Op) (kv.Result, error)
	read(prefix kv.Key) []kv.Entry
	cursor(prefix kv.Key) uint64
	createSession() kv.Session
	destroySession(kv.Session)
	sessions() []kv.Session
}

type standIn struct{ *sim.KV }

func (s standIn) txn(ops ...kv.Op) (kv.Result, error) {
	result, _, err := s.Txn(ops)
	return result, err
}
func (s standIn) read(prefix kv.Key) []kv.Entry     { return s.Read([]kv.Key{prefix}, s.Index()) }
func (s standIn) cursor(prefix kv.Key) uint64       { return s.List(prefix, s.Index()).Cursor }
func (s standIn) createSession() kv.Session         { return s.CreateSession("n1") }
func (s standIn) destroySession(session kv.Session) { s.DestroySession(session) }
func (s standIn) sessions() []kv.Session            { return s.Sessions("n1") }

type genuine struct {
	*consul.Client
	t *testing.T
}

func (g genuine) txn(ops ...kv.Op) (kv.Result, error) { return g.Txn(g.t.Context(), ops) }

func (g genuine) read(prefix kv.Key) []kv.Entry {
	entries, err := g.Read(g.t.Context(), []kv.Key{prefix}, kv.Logged)
	require.NoError(g.t, err)
	return entries
}

func (g genuine) cursor(prefix kv.Key) uint64 {
	listing, err := g.Watch(g.t.Context(), prefix, 0, time.Second)
	require.NoError(g.t, err)
	return listing.Cursor
}

func (g genuine) createSession() kv.Session {
	session, err := g.CreateSession(g.t.Context(), "n1")
	require.NoError(g.t, err)
	return session
}

func (g genuine) destroySession(session kv.Session) {
	require.NoError(g.t, g.DestroySession(g.t.Context(), session))
	time.Sleep(2 * time.Millisecond) // the lock delay, which the node only ever retries
}

func (g genuine) sessions() []kv.Session {
	sessions, err := g.Sessions(g.t.Context(), "n1")
	require.NoError(g.t, err)
	return sessions
}

const key = kv.Members + "n1"

func beat(n uint64) *cluster.Member { return &cluster.Member{Heartbeat: n} }

func get(c backend, key kv.Key) kv.Entry {
	for _, entry := range c.read(key) {
		if entry.Key == key {
			return entry
		}
	}
	return kv.Entry{Key: key}
}

func failed(t *testing.T, c backend, ops ...kv.Op) []int {
	t.Helper()
	result, err := c.txn(ops...)
	require.NoError(t, err)
	return result.Failed
}

var contract = map[string]func(*testing.T, backend){
	"the same value does not raise the index": func(t *testing.T, c backend) {
		require.Empty(t, failed(t, c, kv.Put(key, beat(1))))
		before := get(c, key)
		require.Empty(t, failed(t, c, kv.Put(key, beat(1))))
		require.Equal(t, before, get(c, key))
	},
	"a refused transaction changes nothing and names every cause": func(t *testing.T, c backend) {
		stale := kv.Entry{Key: key, Index: 1}
		require.Equal(t, []int{1, 2}, failed(t, c, kv.Put(key, beat(1)), stale.Unchanged(), kv.HeldBy(key, c.createSession())))
		require.Empty(t, c.read(kv.Live))
	},
	"of two heartbeats on one index, one lands": func(t *testing.T, c backend) {
		session, absent := c.createSession(), get(c, key)
		result, err := c.txn(absent.Lock(beat(1), session)...)
		require.NoError(t, err)
		require.Equal(t, kv.Entry{Key: key, Index: result.Index, Session: session, Record: beat(1)}, get(c, key))
		require.Equal(t, []int{0}, failed(t, c, absent.Lock(beat(2), session)...))
	},
	"an eviction ends the victim's writes": func(t *testing.T, c backend) {
		session := c.createSession()
		require.Empty(t, failed(t, c, get(c, key).Lock(beat(1), session)...))
		require.Empty(t, failed(t, c, get(c, key).Unlock(beat(2))...))
		require.Equal(t, []int{0}, failed(t, c, kv.HeldBy(key, session)))
	},
	"a destroyed session frees its keys and raises their indexes": func(t *testing.T, c backend) {
		session := c.createSession()
		require.Empty(t, failed(t, c, get(c, key).Lock(beat(1), session)...))
		before := get(c, key)
		c.destroySession(session)
		after := get(c, key)
		require.Greater(t, after.Index, before.Index)
		require.Equal(t, kv.Entry{Key: key, Index: after.Index, Record: beat(1)}, after)
		require.Equal(t, []int{1}, failed(t, c, after.Lock(beat(2), session)...))
		require.NotContains(t, c.sessions(), session)
	},
	"a watch's cursor rises with a deletion": func(t *testing.T, c backend) {
		require.Empty(t, failed(t, c, kv.Put(key, beat(1)), kv.Put(key+"0", beat(1))))
		before := c.cursor(kv.Live)
		require.Empty(t, failed(t, c, kv.Put(kv.SettingsKey, cluster.Text("elsewhere"))))
		require.Equal(t, before, c.cursor(kv.Live))
		require.Empty(t, failed(t, c, kv.Delete(key)))
		require.Greater(t, c.cursor(kv.Live), before)
	},
	"a transaction may have 64 operations, and never more than 128": func(t *testing.T, c backend) {
		var ops []kv.Op
		for i := range 2*kv.MaxOps + 1 {
			ops = append(ops, kv.Put(kv.MemberKey(fmt.Sprint(i)), beat(1)))
		}
		require.Empty(t, failed(t, c, ops[:kv.MaxOps]...))
		_, err := c.txn(ops...)
		require.Error(t, err)
	},
}

func TestTheStandInBehavesLikeConsul(t *testing.T) {
	server := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true}}).Node("n1")
	prefixes := 0
	connect := func(t *testing.T) backend {
		prefixes++
		client, err := consul.New(server.ConsulConfig(), fmt.Sprint("contract", prefixes))
		require.NoError(t, err)
		return genuine{client, t}
	}
	for name, check := range contract {
		t.Run(name+"/consul", func(t *testing.T) { check(t, connect(t)) })
		t.Run(name+"/stand-in", func(t *testing.T) { check(t, standIn{sim.NewKV()}) })
	}
	t.Run("random transactions have the same outcome", func(t *testing.T) {
		for seed := range uint64(4) {
			require.Equal(t, wander(t, connect(t), seed), wander(t, standIn{sim.NewKV()}, seed), "seed %d", seed)
		}
	})
}

func TestAWatchShowsWhatARestoreLeft(t *testing.T) {
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true}})
	client, err := consul.New(l.Node("n1").ConsulConfig(), consul.DefaultPrefix)
	require.NoError(t, err)
	c := genuine{client, t}
	require.Empty(t, failed(t, c, kv.Put(key, beat(1))))
	saved, snapshot := get(c, key), l.SaveSnapshot()
	require.Empty(t, failed(t, c, kv.Put(key, beat(2))))

	var listing kv.Listing
	cursor, answered := c.cursor(kv.Members), make(chan error)
	go func() {
		var err error
		listing, err = c.Watch(t.Context(), kv.Members, cursor, 10*time.Second)
		answered <- err
	}()
	l.RestoreSnapshot(snapshot)
	require.NoError(t, <-answered)
	require.Equal(t, []kv.Entry{saved}, listing.Entries)
}

// wander makes random transactions, and describes what came of each without indexes or ids.
func wander(t *testing.T, c backend, seed uint64) []string {
	random := rand.New(rand.NewPCG(seed, 0))
	keys := []kv.Key{key, key + "0", kv.Members + "n2"}
	sessions := []kv.Session{c.createSession(), c.createSession(), c.createSession()}
	names := map[kv.Session]int{sessions[0]: 1, sessions[1]: 2, sessions[2]: 3}
	var story []string
	known := map[kv.Key][]kv.Entry{}
	for step := range 150 {
		if step == 100 {
			c.destroySession(sessions[0])
		}
		for _, key := range keys {
			entry := get(c, key)
			changed := len(known[key]) > 0 && known[key][len(known[key])-1].Index != entry.Index
			story = append(story, fmt.Sprint(step, key, entry.Record, names[entry.Session], changed))
			known[key] = append(known[key], entry)
		}
		var ops []kv.Op
		// The node's batches touch no key in two changes.
		for _, i := range random.Perm(len(keys))[:1+random.IntN(2)] {
			versions := known[keys[i]]
			entry := versions[max(0, len(versions)-1-random.IntN(3)/2)]
			record, session := beat(random.Uint64N(3)), sessions[random.IntN(len(sessions))]
			ops = append(ops, [][]kv.Op{
				{kv.Put(entry.Key, record)}, {entry.Replace(record)}, {entry.Unchanged()}, {kv.HeldBy(entry.Key, session)},
				entry.Remove(), entry.Unlock(record), entry.Lock(record, session), entry.Lock(record, session),
			}[random.IntN(8)]...)
		}
		if random.IntN(20) == 0 {
			ops = append(ops, kv.DeleteTree(key))
		}
		told := fmt.Sprint(step)
		for _, op := range ops {
			told += fmt.Sprintf(", %s %s by %d", op.Verb, op.Key.Leaf(), names[op.Session])
		}
		story = append(story, fmt.Sprint(told, ": refused at ", failed(t, c, ops...)))
	}
	return story
}
