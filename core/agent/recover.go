package agent

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/api/server"
	"github.com/holdfast-ha/holdfast/core/engine/rebuild"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const lastViewTimeout = 10 * time.Second

// Recover rebuilds the records that Consul has lost, from the agents' copies.
func (a *Agent) Recover(ctx context.Context, confirmedDown []string, by string) (string, error) {
	a.reviving.Lock()
	defer a.reviving.Unlock()
	if a.keeper != nil {
		var err error
		if confirmedDown, err = a.revive(ctx, confirmedDown); err != nil {
			return "", err
		}
	}
	entries, err := peerHandler{a}.LastView(ctx)
	if err != nil {
		return "", err
	}
	views := rebuild.Views{a.config.Node: view.Restore(a.config.StateDir, entries)}
	// A later copy may name members that this one lacks.
	for asked := map[string]bool{}; ; {
		missing := slices.DeleteFunc(views.Missing(), func(m *cluster.Member) bool { return asked[m.Node] })
		if len(missing) == 0 {
			break
		}
		asked[missing[0].Node] = true
		if err := a.hear(ctx, missing[0], views); err != nil {
			return "", err
		}
	}
	plan, err := views.Plan(confirmedDown)
	if err != nil {
		return "", err
	}
	for _, name := range confirmedDown {
		if err := a.requireUnheard(ctx, name, views); err != nil {
			return "", err
		}
	}
	if err := plan.Write(ctx, a.consul, a.config.Node, rand.Uint64()); err != nil {
		return "", err
	}
	a.loop.post(func() { a.node.Note(cluster.Event{Kind: cluster.EventCommand, Message: plan.Summary, By: by}) })
	return plan.Summary, a.await(ctx, func(state server.State) bool { return !state.Condition.InSafeMode })
}

// hear adds a member's view. One that cannot be reached at all is left out.
func (a *Agent) hear(ctx context.Context, member *cluster.Member, views rebuild.Views) error {
	if !a.answers(ctx, member) {
		a.log.Warn("a member does not answer", "node", member.Node)
		return ctx.Err()
	}
	// It may take a moment to notice what has become of Consul.
	ctx, cancel := context.WithTimeout(ctx, lastViewTimeout)
	defer cancel()
	for {
		entries, err := a.peers.LastView(ctx, member)
		if err == nil {
			views[member.Node] = view.Restore(a.config.StateDir, entries)
			return nil
		}
		if sleep.For(ctx, a.config.Lease/10) != nil {
			return fmt.Errorf("%s runs, but gives no copy of the records: %w", member.Node, err)
		}
	}
}

// requireUnheard gives a node that has just gone a lease to fall silent.
func (a *Agent) requireUnheard(ctx context.Context, name string, views rebuild.Views) error {
	giveUp := time.Now().Add(2 * a.config.Lease)
	for witness, v := range views {
		member, known := v.Live.Member(witness)
		for known {
			liveness, err := a.peers.Inquire(ctx, member.Member, name)
			if err != nil {
				return fmt.Errorf("asking %s about %s: %w", witness, name, err)
			}
			if !liveness.Heard && !liveness.Leased {
				break
			}
			if time.Now().After(giveUp) {
				return fmt.Errorf("%s is not down: %s has heard from it within its lease", name, witness)
			}
			time.Sleep(a.config.Lease / 10)
		}
	}
	return nil
}

// await returns once a state passes a test.
func (a *Agent) await(ctx context.Context, test func(server.State) bool) error {
	for {
		changed := a.Changed()
		if state, err := a.State(ctx); err != nil || test(state) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
