package agent

import (
	"context"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const (
	goAloneTimeout = time.Minute
	// partnerTimeout is how long a node that has left waits for its partner to go on alone.
	partnerTimeout = 10 * time.Second
	partnerPoll    = 100 * time.Millisecond
)

type serverPort struct{ *Agent }

func (p serverPort) Seating() port.Seating { return p.keeper.Seating() }

func (p serverPort) HasVote(partner string, timeout time.Duration, done func(bool, error)) {
	async(p.Agent, timeout, func(ctx context.Context) (bool, error) { return p.keeper.HasVote(ctx, partner) }, done)
}

func (p serverPort) GoAlone(loss port.Loss, done func(error)) {
	async(p.Agent, goAloneTimeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, p.keeper.GoAlone(ctx, loss) },
		func(_ struct{}, err error) { done(err) })
}

// awaitPartner keeps a machine from being switched off before its partner could reboot without it.
func (a *Agent) awaitPartner() {
	ctx, cancel := context.WithTimeout(a.ctx, partnerTimeout)
	defer cancel()
	if a.keeper == nil || !a.keeper.Seating().Shared {
		return
	}
	parties := a.keeper.Membership().Nodes
	other := parties[slices.IndexFunc(parties, func(p managed.Party) bool { return p.Server && p.Name != a.config.Node })]
	state, err := a.State(ctx)
	if err != nil || state.Condition.Trouble != "" {
		return
	}
	if partner, known := state.View.Live.Member(other.Name); !known || partner.State != cluster.Active || !partner.Terms.Partner.Ready {
		return
	}
	for ; ctx.Err() == nil; _ = sleep.For(ctx, partnerPoll) {
		if theirs, err := a.keeper.Ask(ctx, other); err != nil || theirs.Serial > a.keeper.Membership().Serial || !a.keeper.Seating().Shared {
			return
		}
	}
}
