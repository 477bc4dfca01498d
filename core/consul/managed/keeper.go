package managed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// membershipKey is outside the state, so that no view, status or backup holds its secrets.
	membershipKey = consul.DefaultPrefix + "managed/charter"
	watchWait     = 25 * time.Second
	retryPause    = 250 * time.Millisecond
)

// Config is what a keeper needs of its agent.
type Config struct {
	StateDir string
	Key      *peer.Key
	Listen   netip.AddrPort
	// Standing is the membership as the agent sees it.
	Standing func(context.Context) (Standing, error)
	// Ask fetches another node's copy of the Consul membership, over the peer channel.
	Ask func(context.Context, Party) (Membership, error)
	// Inspect has another node's keeper answer with [Keeper.InspectRaft].
	Inspect func(context.Context, Party) (RaftState, error)
	Log     hclog.Logger
}

// Keeper runs one node's Consul.
type Keeper struct {
	Config
	dir string
	// public is the node's key.
	public string
	// handle gives a short path to the socket.
	handle    *os.File
	transport *http.Transport
	client    *api.Client

	membership atomic.Pointer[Membership]
	seating    atomic.Pointer[port.Seating]
	adopting   sync.Mutex
	amended    chan struct{}
	// applied is the serial of the Consul membership that the running Consul has.
	applied    atomic.Uint64
	complaints sync.Map
	// failure is set while Consul ends as soon as it is started.
	failure atomic.Pointer[failure]
	// stalled is signalled when Consul may have lost its leader.
	stalled chan struct{}
	// orders are carried out by the supervisor, which alone starts and stops Consul.
	orders chan func(context.Context, *running)
}

// Open reads the node's copy of the Consul membership.
func Open(config Config) (*Keeper, error) {
	k := &Keeper{Config: config, dir: filepath.Join(config.StateDir, dirName), amended: make(chan struct{}, 1)}
	k.public, k.orders, k.stalled = config.Key.Public(), make(chan func(context.Context, *running)), make(chan struct{}, 1)
	membership, err := loadMembership(k.dir)
	if err != nil {
		return nil, err
	}
	if _, listed := membership.party(k.public); !listed {
		return nil, errors.New("this node's key has changed since it joined; allow the new one, and run `holdfast cluster join` again")
	}
	k.store(membership)
	if _, err := Binary(); err != nil {
		k.Log.Error("Consul cannot be started", "error", err)
	}
	if k.handle, err = os.Open(k.dir); err != nil {
		return nil, err
	}
	// Unlike the port on loopback, the socket cannot be taken by another user while Consul is down.
	k.transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", k.handle.Fd(), socketFile))
		if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) {
			err = k.absence()
		}
		return conn, err
	}}
	k.client, err = api.NewClient(k.ClientConfig())
	return k, err
}

// Start works in the background until ctx ends. Consul runs on after that.
func (k *Keeper) Start(ctx context.Context) {
	go k.supervise(ctx)
	go k.watch(ctx)
	go k.reconcile(ctx)
	go k.hastenElections(ctx)
}

// Membership is the newest that this node has seen.
func (k *Keeper) Membership() Membership { return *k.membership.Load() }

// DataDir is where Consul keeps its data.
func (k *Keeper) DataDir() string { return k.path(dataDir) }

// ClientConfig is for a client of this Consul, which always has the current token.
func (k *Keeper) ClientConfig() *api.Config {
	return &api.Config{Address: "consul", Scheme: "http", Transport: k.transport, HttpClient: &http.Client{Transport: bearer{k}}}
}

type bearer struct{ *Keeper }

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("X-Consul-Token", b.Membership().Token)
	return b.noticeStall(request)
}

// clientAs acts under another token than the current one.
func (k *Keeper) clientAs(token string) (*api.Client, error) {
	return api.NewClient(&api.Config{Address: "consul", Scheme: "http", Token: token, HttpClient: &http.Client{Transport: k.transport}})
}

func (k *Keeper) reload(ctx context.Context, membership Membership) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	client, err := k.clientAs(membership.localToken())
	if err == nil {
		_, err = client.Raw().Write("/v1/agent/reload", nil, nil, new(api.WriteOptions).WithContext(ctx))
	}
	return err
}

// complain logs an error once, until it changes or clears.
func (k *Keeper) complain(what string, err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		k.complaints.Delete(what)
	} else if last, _ := k.complaints.Swap(what, err.Error()); last != err.Error() {
		k.Log.Warn(what, "error", err)
	}
}

// adopt takes a newer Consul membership, unless this node is struck from it.
func (k *Keeper) adopt(membership Membership) {
	k.adopting.Lock()
	defer k.adopting.Unlock()
	if _, listed := membership.party(k.public); !listed || membership.Serial <= k.Membership().Serial {
		return
	}
	k.complain("cannot save the Consul membership", membership.save(k.StateDir))
	k.store(membership)
	select {
	case k.amended <- struct{}{}:
	default:
	}
}

func (k *Keeper) watch(ctx context.Context) {
	for cursor := uint64(0); ctx.Err() == nil; {
		limited, cancel := context.WithTimeout(ctx, 2*watchWait)
		options := &api.QueryOptions{AllowStale: true, WaitIndex: cursor, WaitTime: watchWait}
		pair, meta, err := k.client.KV().Get(membershipKey, options.WithContext(limited))
		cancel()
		var membership Membership
		if err != nil || pair == nil || json.Unmarshal(pair.Value, &membership) != nil {
			cursor = 0
			_ = sleep.For(ctx, retryPause)
			continue
		}
		cursor = meta.LastIndex
		k.adopt(membership)
	}
}

// original is the Consul membership as Consul has it, with the allow list of the same moment.
type original struct {
	Membership
	index   uint64
	allowed map[string]*api.KVPair
	// lost is set if Consul had none, or an older one than this node.
	lost bool
}

func (k *Keeper) read(ctx context.Context) (original, error) {
	o := original{allowed: map[string]*api.KVPair{}}
	ok, response, _, err := k.client.Txn().Txn(api.TxnOps{
		{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: membershipKey}},
		{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: consul.DefaultPrefix + string(kv.AllowList)}},
	}, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
	if !ok {
		return o, cmp.Or(err, errors.New("reading the Consul membership was refused"))
	}
	for _, result := range response.Results {
		var entry cluster.Allowed
		if result.KV.Key == membershipKey {
			if o.index = result.KV.ModifyIndex; json.Unmarshal(result.KV.Value, &o.Membership) != nil {
				o.Membership = Membership{}
			}
		} else if json.Unmarshal(result.KV.Value, &entry) == nil {
			o.allowed[entry.Key] = result.KV
		}
	}
	if own := k.Membership(); own.Serial > o.Serial {
		o.Membership, o.lost = own, true
	}
	k.adopt(o.Membership)
	return o, nil
}

var errOvertaken = errors.New("another node has changed the Consul membership meanwhile")

// write replaces the original, if it and the given keys are unchanged.
func (k *Keeper) write(ctx context.Context, was original, membership Membership, unchanged ...*api.KVPair) error {
	text, err := json.MarshalIndent(membership, "", "  ")
	if err != nil {
		return err
	}
	ops := api.TxnOps{{KV: &api.KVTxnOp{Verb: api.KVCAS, Key: membershipKey, Value: text, Index: was.index}}}
	for _, pair := range unchanged {
		ops = append(ops, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVCheckIndex, Key: pair.Key, Index: pair.ModifyIndex}})
	}
	if ok, _, _, err := k.client.Txn().Txn(ops, new(api.QueryOptions).WithContext(ctx)); !ok {
		return cmp.Or(err, errOvertaken)
	}
	k.adopt(membership)
	return nil
}

// Enrol returns the Consul membership for an allowed node. A newcomer is written into it
// first, so that whoever knows the secrets is on record.
func (k *Keeper) Enrol(ctx context.Context, caller Party) (Membership, error) {
	for {
		membership := k.Membership()
		if known, _ := membership.party(caller.Key); known.Name == caller.Name && known.Address == caller.Address {
			return membership, nil
		}
		if err := k.enrol(ctx, caller); err != nil && !errors.Is(err, errOvertaken) {
			return Membership{}, err
		}
	}
}

func (k *Keeper) enrol(ctx context.Context, caller Party) error {
	was, err := k.read(ctx)
	if err != nil {
		return fmt.Errorf("this member's Consul does not answer: %w", consul.Plain(err))
	}
	if _, listed := was.party(k.public); !listed || was.allowed[caller.Key] == nil {
		return errors.New("the key is not on the allow list")
	}
	membership := was.next()
	membership.strike(func(p Party) bool { return (p.Name == caller.Name) != (p.Key == caller.Key) })
	for _, p := range membership.Nodes {
		if p.Key != caller.Key && p.Address.Addr() == caller.Address.Addr() {
			return fmt.Errorf("%s has the address %s; run `holdfast node remove %[1]s` first if it is gone", p.Name, p.Address.Addr())
		}
	}
	if i := slices.IndexFunc(membership.Nodes, func(p Party) bool { return p.Key == caller.Key }); i >= 0 {
		membership.Nodes[i].Address = caller.Address
	} else {
		membership.Nodes = append(membership.Nodes, caller)
	}
	return k.write(ctx, was, membership, was.allowed[caller.Key])
}

// Expel strikes from the Consul membership whoever is no longer on the allow list.
func (k *Keeper) Expel(ctx context.Context) error {
	for {
		standing, err := k.Standing(ctx)
		if err != nil {
			return err
		}
		was, err := k.read(ctx)
		if err != nil {
			return consul.Plain(err)
		}
		// The view may lag behind an allow, and Consul may have been restored: both must agree.
		membership := was.next()
		membership.strike(func(p Party) bool { return !standing.Allowed[p.Key] && was.allowed[p.Key] == nil })
		if len(membership.Nodes) == len(was.Nodes) {
			return nil
		}
		if err := k.write(ctx, was, membership); !errors.Is(err, errOvertaken) {
			return err
		}
	}
}
