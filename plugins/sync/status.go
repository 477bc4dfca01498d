package sync

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

// The ways in which a copy falls short.
const (
	incomplete = "is incomplete"
	failed     = "is stale, as the last sync failed"
)

// copyState describes the copy on a target, or the one that came from an owner.
type copyState struct {
	Node string `json:"node"`
	// Good is when the last sync that succeeded began.
	Good time.Time `json:"good,omitzero"`
	// Trouble says how the latest sync fell short, and Skipped why none is owed.
	Trouble string `json:"trouble,omitempty"`
	Skipped string `json:"skipped,omitempty"`
}

func (h *history) noteSent(began time.Time, attempts []attempt) {
	earlier := h.Sent
	h.Sent, h.Received = nil, nil
	for _, a := range attempts {
		state := copyState{Node: a.target, Skipped: a.skipped}
		if i := slices.IndexFunc(earlier, func(c copyState) bool { return c.Node == a.target }); i >= 0 {
			state.Good = earlier[i].Good
		}
		switch {
		case a.skipped != "":
		case a.down:
			state.Trouble = "is stale, as the node was down"
		case a.err != nil:
			state.Trouble = failed
		default:
			state.Good = began
		}
		h.Sent = append(h.Sent, state)
	}
}

func (l *ledger) noteFailedReceive(ctx context.Context, r sdk.Resource, from string) {
	_, err := l.change(r, func(h *history) {
		state := cmp.Or(h.Received, new(copyState))
		if state.Trouble != incomplete {
			state.Node, state.Trouble = from, failed
		}
		h.Sent, h.Received = nil, state
	})
	if err != nil {
		sdk.Logger(ctx).Warn("the status will not show this sync", "error", err)
	}
}

// each names the copies for a sentence.
func (h history) each(visit func(name string, c copyState)) {
	for _, c := range h.Sent {
		visit("the copy on "+c.Node, c)
	}
	if h.Received != nil {
		visit("the copy from "+h.Received.Node, *h.Received)
	}
}

func (*driver) Status(_ context.Context, r sdk.Resource) (sdk.Status, error) {
	h, err := readHistory(r)
	return h.status(time.Now(), r.Duration("max_delay")), err
}

func (h history) status(now time.Time, maxDelay time.Duration) sdk.Status {
	var stale, fresh, skipped []string
	h.each(func(name string, c copyState) {
		age := max(now.Sub(c.Good), 0)
		shown := age.Round(time.Second)
		switch {
		case c.Skipped != "":
			skipped = append(skipped, c.Node+" gets no copy: "+c.Skipped)
		case c.Good.IsZero():
			stale = append(stale, fmt.Sprintf("%s %s (no good sync yet)", name, c.Trouble))
		case c.Trouble != "":
			stale = append(stale, fmt.Sprintf("%s %s (last good sync %s ago)", name, c.Trouble, shown))
		case maxDelay > 0 && age > maxDelay:
			stale = append(stale, fmt.Sprintf("%s is %s old, past max_delay", name, shown))
		default:
			fresh = append(fresh, fmt.Sprintf("%s is %s old", name, shown))
		}
	})
	status := sdk.Status{State: sdk.NotApplicable, Detail: strings.Join(slices.Concat(stale, fresh, skipped), "; ")}
	switch {
	case len(stale) > 0:
		status.State = sdk.Warn
	case len(fresh) > 0:
		status.State = sdk.Up
	case len(skipped) == 0:
		status.Detail = "this node has neither sent nor received a copy"
	}
	return status
}

// Info gives the times of the last good syncs, which do not age between checks as the status does.
func (*driver) Info(_ context.Context, r sdk.Resource) (map[string]string, error) {
	h, err := readHistory(r)
	facts := map[string]string{}
	h.each(func(name string, c copyState) {
		if !c.Good.IsZero() {
			facts[strings.TrimPrefix(name, "the ")] = c.Good.UTC().Format(time.RFC3339)
		}
	})
	return facts, err
}
