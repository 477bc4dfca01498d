package ocf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast-ha/holdfast/sdk"
)

// monitor is Status. It gives the last answer if another action takes too long to wait for.
func (p replica) monitor(ctx context.Context) (status sdk.Status, err error) {
	waiting, cancel := halfOf(ctx)
	defer cancel()
	go func() {
		// A start waits for the other nodes' reports, and each node's first report for its checks.
		p.await(waiting, func(s state) bool { return s.launching })
		cancel()
	}()
	if p.turn.Acquire(waiting, 1) != nil {
		if status = p.now().status; status.State == "" {
			err = errors.New("another action of its agent is under way")
		}
		return status, err
	}
	defer p.turn.Release(1)
	err = p.interruptibly(ctx, func(ctx context.Context) (err error) {
		status, err = p.check(ctx)
		return err
	})
	if s := p.now(); status.Primary && s.record.own() && (!s.record.Granted || s.record.Boot != s.Own.Boot) {
		status.State, status.Detail = sdk.Warn, "it is promoted, though holdfast has not promoted it"
	}
	return status, err
}

func (d *driver) Inform(ctx context.Context, r sdk.Resource) error {
	_, err := d.replica(ctx, r)
	return err
}

func (d *driver) ReadReplica(ctx context.Context, r sdk.Resource) (sdk.Replica, error) {
	p, err := d.replica(ctx, r)
	if err != nil {
		return sdk.Replica{}, err
	}
	return p.describe(p.now())
}

func (p replica) describe(s state) (sdk.Replica, error) {
	attributes, instance := p.attributes(s), instanceName(p.r)
	facts, err := attributes.written()
	if err != nil {
		return sdk.Replica{}, err
	}
	own, err := json.Marshal(s.Own)
	facts[reportFact] = string(own)
	found := sdk.Replica{
		State: sdk.CopyWhole, Role: cmp.Or(s.Own.Role, sdk.RoleStopped), Version: s.record.Version, Foreign: s.Own.Foreign, Facts: facts,
	}
	score, scored := attributes.score(s.Node, instance)
	banned, _ := attributes.get(key{untilReboot, s.Node, banName(instance)}) // read above
	better := p.betterCopies(s)
	switch found.Score = score; {
	case s.Own.Role == sdk.RolePrimary:
	case !s.Own.runs():
		found.Unfit = "it is not running"
	case banned != "":
		found.Unfit = "its agent has banned it until its next start"
	case len(better) > 0:
		found.Unfit = better[0] + " has later data in memory"
	case !scored:
		found.Unfit = "its agent has given it no promotion score"
	case score < 0:
		found.Unfit = fmt.Sprintf("its agent has given it the promotion score %d", score)
	}
	promoted := s.reportOf(s.primary()).Promotion.ID
	follows := func(r report) bool { return promoted != "" && r.Follows == promoted && r.Role == sdk.RoleReplica }
	found.Streaming = follows(s.Own) && score >= 0
	if s.primary() == s.Node {
		for _, node := range slices.Sorted(slices.Values(s.where(follows))) {
			if score, scored := attributes.score(node, instance); score >= 0 {
				found.Followers = append(found.Followers, sdk.Follower{Node: node, InSync: scored})
			}
		}
	}
	return found, err
}

func (d *driver) WatchReplica(ctx context.Context, r sdk.Resource, changed func()) error {
	p, err := d.replica(ctx, r)
	if err != nil {
		return err
	}
	var attending sync.WaitGroup
	defer attending.Wait()
	attending.Go(func() { p.attend(ctx) })
	var last []byte
	p.await(ctx, func(s state) bool {
		found, _ := p.describe(s) // ReadReplica reports the error
		if text, _ := json.Marshal(found); !slices.Equal(text, last) {
			last = text
			changed()
		}
		return false
	})
	return nil
}
