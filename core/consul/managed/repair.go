package managed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/holdfast-ha/holdfast/core/consul"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	// trialTimeout lets a client start and find the servers, and those elect a leader.
	trialTimeout = 15 * time.Second
	// recoverAdvice is for when no server has the data.
	recoverAdvice = "save the configuration with `holdfast cluster backup FILE`, and form the cluster anew " +
		"as \"Backup and restore\" in cluster-membership.md says"
)

// Repair sets this node's Consul data aside, and returns once Consul has fetched it anew from the other servers.
// aside is where the old data is kept. It is empty if there was none.
func (k *Keeper) Repair(ctx context.Context) (aside string, err error) {
	if err := k.mayRepair(ctx); err != nil {
		return "", err
	}
	var index uint64
	if err := k.order(ctx, func(ctx context.Context, current *running) (err error) {
		aside, index, err = k.setDataAside(ctx, current)
		return err
	}); err != nil {
		return "", err
	}
	for ; ctx.Err() == nil; _ = sleep.For(ctx, retryPause) {
		if k.caughtUp(ctx, index) {
			return aside, nil
		}
		if f := k.failure.Load(); f != nil {
			return aside, fmt.Errorf("this node's Consul cannot start without its old data either: %w; see `holdfast cluster consul`", f)
		}
	}
	return aside, errors.New("this node's Consul has yet to catch up with the other servers; see `holdfast cluster consul`")
}

func (k *Keeper) mayRepair(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	if _, err := k.read(ctx); err == nil && k.failure.Load() == nil {
		return errors.New("this node's Consul works, so nothing was changed; run this on the node where it does not")
	}
	if other := k.Seating(); other.Shared && other.Other != "" {
		return fmt.Errorf("in a pair Consul has no quorum without this node, so nothing was changed; "+
			"switch it off, and on again once %s has fenced it or taken `holdfast node confirm-down`: it then fetches the data anew", other.Other)
	}
	if k.onlyServer() {
		return errors.New("this node is Consul's only server, and has the only copy of its data, so nothing was changed; " + recoverAdvice)
	}
	return nil
}

func (k *Keeper) onlyServer() bool {
	servers := k.Membership().servers()
	return len(servers) == 1 && servers[0].Key == k.public
}

// setDataAside also returns the index of a write which the other servers have.
func (k *Keeper) setDataAside(ctx context.Context, current *running) (aside string, index uint64, err error) {
	index, err = k.writeWithoutThisServer(ctx, current)
	alive, _ := current.Process.Alive()
	if err := cmp.Or(err, errors.Join(k.stop(ctx, current.Process, alive), os.RemoveAll(k.path(trialDir)))); err != nil {
		return "", 0, err
	}
	aside = k.path(dataDir + ".before-repair." + time.Now().UTC().Format("20060102T150405.000Z"))
	if err := os.Rename(k.path(dataDir), aside); errors.Is(err, fs.ErrNotExist) {
		aside = ""
	} else if err != nil {
		return "", 0, err
	}
	k.failure.Store(nil)
	k.Log.Warn("set Consul's data aside, for the other servers to replace", "kept_in", aside)
	return aside, index, nil
}

// writeWithoutThisServer proves that the data can be spared. It stops the server, and writes through a client.
// Raft commits in order, so a majority of all servers, this one not counted, then holds every committed write.
func (k *Keeper) writeWithoutThisServer(ctx context.Context, current *running) (index uint64, err error) {
	if err := k.converge(ctx, current, k.Membership(), trialDir); err != nil {
		return 0, fmt.Errorf("this node's Consul cannot be started, whatever its data: %w; nothing was changed", err)
	}
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	for ; ctx.Err() == nil; _ = sleep.For(ctx, retryPause) {
		if alive, _ := current.Process.Alive(); !alive {
			return 0, fmt.Errorf("this node's Consul cannot start, whatever its data: %w; nothing was changed", k.lastWords())
		}
		if index, err = k.rewriteMembership(ctx); err == nil {
			return index, nil
		}
	}
	return 0, errors.New("the other servers have no quorum without this one, so it may hold the only copy of the last writes, " +
		"and nothing was changed; bring them up, or restore this node's network, and try again. " +
		"If they are lost for good, run `holdfast node confirm-down` for each and then `holdfast cluster recover`, on a node whose Consul runs")
}

func (k *Keeper) rewriteMembership(ctx context.Context) (index uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	was, err := k.read(ctx)
	if err == nil && was.lost {
		err = consul.ErrNoQuorum // whatever answers lacks what this node has seen
	}
	if err == nil {
		err = k.write(ctx, was, was.Membership)
	}
	if err == nil {
		was, err = k.read(ctx)
	}
	return was.index, err
}

// caughtUp reports whether Consul answers here and, if it is a server, has its vote and the write with an index.
func (k *Keeper) caughtUp(ctx context.Context, index uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	_, s, err := k.survey(ctx)
	self, _ := s.membership.party(k.public)
	if err != nil || !self.Server {
		return err == nil
	}
	var agent struct{ Stats map[string]map[string]string }
	_, err = k.client.Raw().Query("/v1/agent/self", &agent, new(api.QueryOptions).WithContext(ctx))
	applied, _ := strconv.ParseUint(agent.Stats["raft"]["applied_index"], 10, 64)
	return err == nil && applied >= index && s.seats[self.id()].voter
}
