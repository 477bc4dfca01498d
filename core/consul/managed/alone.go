package managed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/durable"
)

// A server that has lost its quorum makes itself the only one through Consul's peers.json. Saving the Consul membership
// takes the step: before that nothing has changed, and after it the next start of Consul completes it.

const (
	// aloneSerials puts a Consul membership above those that Raft's log may hold, and this node has yet to read.
	aloneSerials = 1 << 10
	// revivalSerials puts it above all that the lost servers may have made without this node.
	revivalSerials = 1 << 32
)

// Alone is a step down to one server.
type Alone struct {
	By     string `json:"by"`
	Serial uint64 `json:"serial"`
	// Loss is set if the node had every committed write.
	Loss port.Loss `json:"loss,omitzero"`
	// Otherwise Lost are the nodes that an operator has confirmed down, and the records are to be rebuilt in a later Generation.
	Lost       []string `json:"lost,omitempty"`
	Generation uint64   `json:"generation,omitempty"`
}

// Seating implements [port.Server].
func (k *Keeper) Seating() port.Seating { return *k.seating.Load() }

func (k *Keeper) store(membership Membership) {
	seating := port.Seating{Shared: len(membership.servers()) == 2}
	for _, p := range membership.Nodes {
		seating.Serves = seating.Serves || p.Key == k.public && p.Server
		switch {
		case p.Key == k.public && p.Name == membership.Alone.By:
			seating.Loss = membership.Alone.Loss
		case p.Key != k.public && len(membership.Nodes) == 2:
			seating.Other = p.Name
		}
	}
	k.membership.Store(&membership)
	k.seating.Store(&seating)
}

// HasVote is for [port.Server.HasVote].
func (k *Keeper) HasVote(ctx context.Context, partner string) (bool, error) {
	was, s, err := k.survey(ctx)
	if err != nil {
		return false, err
	}
	self, _ := was.party(k.public)
	servers := was.servers()
	third := slices.ContainsFunc(servers, func(p Party) bool { return p != self && p.Name != partner })
	return self.Server && s.seats[self.id()].voter && !third && s.formerSeat() == "", nil
}

// HasQuorum reports whether Consul's servers answer this node.
func (k *Keeper) HasQuorum(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	_, err := k.read(ctx)
	return err == nil
}

// GoAlone is for the node of a pair that has every committed write.
func (k *Keeper) GoAlone(ctx context.Context, loss port.Loss) error {
	return k.stepDown(ctx, func(was Membership, self Party) (Alone, error) {
		if _, err := os.Stat(k.path(raftDir)); err != nil || !self.Server {
			return Alone{}, errors.New("this node no longer has Consul's data")
		}
		return Alone{Serial: above(was.Serial, aloneSerials), Loss: loss}, nil
	})
}

// Revive is for a node that may lack the last writes, on an operator's word that most servers are off.
func (k *Keeper) Revive(ctx context.Context, lost []string, generation uint64) error {
	return k.stepDown(ctx, func(was Membership, _ Party) (Alone, error) {
		servers := was.servers()
		left := slices.DeleteFunc(slices.Clone(servers), func(p Party) bool { return slices.Contains(lost, p.Name) })
		if 2*len(left) > len(servers) {
			return Alone{}, fmt.Errorf("most of Consul's servers are not confirmed down, though it has no quorum: %s; "+
				"bring those up, or run `holdfast node confirm-down NODE` here for each that is off", names(left))
		}
		// Of two nodes that have each been revived without the other, the later has the operator's last word.
		now := uint64(time.Now().UnixMilli()) << 20
		return Alone{Serial: above(max(was.Serial, now), revivalSerials), Lost: lost, Generation: generation}, nil
	})
}

// above is random, so that of two nodes that have both been told that the other is off, one yields when they meet.
func above(serial, step uint64) uint64 { return serial + step + rand.Uint64N(step) }

// Refound is for a revived Consul that cannot start on its Raft state. It gets an empty one, for a recovery to fill.
func (k *Keeper) Refound(ctx context.Context) error {
	if f := k.failure.Load(); f == nil || !strings.Contains(f.cause, "Failed to start Raft") {
		return nil
	}
	return k.order(ctx, func(ctx context.Context, current *running) error {
		alive, _ := current.Process.Alive()
		if err := k.stop(ctx, current.Process, alive); err != nil {
			return err
		}
		k.failure.Store(nil)
		return k.foundAnew()
	})
}

func (k *Keeper) foundAnew() error {
	return errors.Join(k.setRaftAside(), durable.WriteFile(k.path(foundingFile), nil))
}

func (k *Keeper) stepDown(ctx context.Context, decide func(was Membership, self Party) (Alone, error)) error {
	return k.order(ctx, func(ctx context.Context, current *running) error {
		k.adopting.Lock()
		defer k.adopting.Unlock()
		membership := k.Membership().next()
		self, _ := membership.party(k.public)
		alone, err := decide(k.Membership(), self)
		if err != nil {
			return err
		}
		alone.By, membership.Serial = self.Name, alone.Serial
		membership.Alone = alone
		for i, p := range membership.Nodes {
			membership.Nodes[i].Server, membership.Nodes[i].ShutOut = p == self, p != self && (p.Server || p.ShutOut)
		}
		// Raft outlasts a crash, and without a quorum an orderly end takes seconds.
		if alive, _ := current.Process.Alive(); alive {
			if err := errors.Join(current.Process.Signal(syscall.SIGKILL), current.Process.Wait(ctx)); err != nil {
				return err
			}
		}
		if err := k.prepareSeat(self, alone); err != nil {
			return err
		}
		if err := membership.save(k.StateDir); err != nil {
			return err
		}
		k.store(membership)
		k.Log.Warn("restarting Consul as its only server")
		return nil
	})
}

func pendingPeers(alone Alone) string { return fmt.Sprintf("%s/peers.%d", raftDir, alone.Serial) }

// prepareSeat writes what will seat this node alone. One that has no Raft state founds an empty Consul.
func (k *Keeper) prepareSeat(self Party, alone Alone) error {
	if _, err := os.Stat(k.path(raftDir)); errors.Is(err, fs.ErrNotExist) || !self.Server {
		return k.foundAnew()
	}
	peers, err := json.Marshal([]map[string]string{{"id": self.id(), "address": netip.AddrPortFrom(k.Listen.Addr(), serverPort).String()}})
	if err != nil {
		return err
	}
	return durable.WriteFile(k.path(pendingPeers(alone)), peers)
}

// prepareRaft comes before each start of Consul, which removes peers.json once it has carried that out.
func (k *Keeper) prepareRaft(membership Membership) error {
	if self, _ := membership.party(k.public); !self.Server {
		return k.setRaftAside()
	}
	if err := os.Rename(k.path(pendingPeers(membership.Alone)), k.path(raftDir+"/peers.json")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// setRaftAside has a client that becomes a server again take all from the others.
func (k *Keeper) setRaftAside() error {
	if _, err := os.Stat(k.path(raftDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(os.RemoveAll(k.path(formerRaftDir)), os.Rename(k.path(raftDir), k.path(formerRaftDir)),
		durable.SyncDir(k.path(dataDir)))
}

// readmit trusts the former servers again that gossip as clients. It needs no member in touch, since a recovery waits for it.
func (k *Keeper) readmit(ctx context.Context) error {
	own := k.Membership()
	if self, _ := own.party(k.public); !self.Server || !slices.ContainsFunc(own.Nodes, func(p Party) bool { return p.ShutOut }) {
		return nil
	}
	members, _ := membersOf(ctx, k.client) // none while Consul starts
	returned := func(p Party) bool {
		return p.ShutOut && slices.ContainsFunc(members, func(m api.AgentMember) bool {
			return m.Name == p.Name && m.Status == serfAlive && m.Tags["role"] == "node"
		})
	}
	if !slices.ContainsFunc(own.Nodes, returned) {
		return nil
	}
	was, err := k.read(ctx)
	if err != nil {
		return err
	}
	membership := was.next()
	for i, p := range membership.Nodes {
		membership.Nodes[i].ShutOut = p.ShutOut && !returned(p)
	}
	// A peers.json that came back after a power loss would unseat the servers that are added from now on.
	if err := durable.SyncDir(k.path(raftDir)); err != nil {
		return err
	}
	return k.write(ctx, was, membership)
}
