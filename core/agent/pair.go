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
	// readyTimeout lets a partner that has just returned fetch Consul's data and get its vote.
	readyTimeout = 45 * time.Second
	partnerPoll  = 100 * time.Millisecond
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

// awaitReadyPartner keeps a node from taking Consul along, as the second of a rolling reboot would.
func (a *Agent) awaitReadyPartner() {
	if a.keeper == nil || !a.keeper.Seating().Serves {
		return
	}
	ctx, cancel := context.WithTimeout(a.ctx, readyTimeout)
	defer cancel()
	for ; ctx.Err() == nil; _ = sleep.For(ctx, partnerPoll) {
		state, err := a.State(ctx)
		if err != nil || state.Condition.Trouble != "" || state.Condition.PartnerTrouble != "" {
			return
		}
		partner := state.View.Partner(a.config.Node)
		if partner == nil || partner.State != cluster.Active || partner.Terms.Partner.Ready || state.View.Rests(partner) {
			return
		}
	}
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
