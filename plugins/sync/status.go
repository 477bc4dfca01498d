package sync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
)

const incomplete = "is incomplete"

// history is what this node last did for a resource: send, or receive.
type history struct {
	Sent     []copyState `json:"sent,omitempty"`
	Received *copyState  `json:"received,omitempty"`
}

// copyState describes the copy on a target, or the one that came from an owner.
type copyState struct {
	Node string `json:"node"`
	// Good is when the last sync that succeeded began.
	Good time.Time `json:"good,omitzero"`
	// Trouble says how the latest sync fell short, and Skipped why none is owed.
	Trouble string `json:"trouble,omitempty"`
	Skipped string `json:"skipped,omitempty"`
}

// ledger orders the changes to histories.
type ledger struct{ mu sync.Mutex }

func historyFile(r sdk.Resource) string { return filepath.Join(r.Places.StateDir, "syncs.json") }

func readHistory(r sdk.Resource) (h history, _ error) {
	text, err := os.ReadFile(historyFile(r))
	if err == nil {
		err = json.Unmarshal(text, &h)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return history{}, fmt.Errorf("reading %s: %w", historyFile(r), err)
	}
	return h, nil
}

// change only warns of a failure: the copy matters more than the note of it.
func (l *ledger) change(ctx context.Context, r sdk.Resource, next func(history) history) {
	l.mu.Lock()
	defer l.mu.Unlock()
	earlier, _ := readHistory(r) // a damaged one is replaced
	text, err := json.Marshal(next(earlier))
	if err == nil {
		err = os.MkdirAll(r.Places.StateDir, 0o700)
	}
	if err == nil {
		err = renameio.WriteFile(historyFile(r), text, 0o600, renameio.WithTempDir(r.Places.StateDir))
	}
	if err != nil {
		sdk.Logger(ctx).Warn("the status will not show this sync", "error", err)
	}
}

func (l *ledger) noteSent(ctx context.Context, r sdk.Resource, began time.Time, attempts []attempt) {
	l.change(ctx, r, func(earlier history) (h history) {
		for _, a := range attempts {
			state := copyState{Node: a.target, Skipped: a.skipped}
			if i := slices.IndexFunc(earlier.Sent, func(c copyState) bool { return c.Node == a.target }); i >= 0 {
				state.Good = earlier.Sent[i].Good
			}
			switch {
			case a.skipped != "":
			case a.down:
				state.Trouble = "is stale, as the node was down"
			case a.err != nil:
				state.Trouble = "is stale, as the last sync failed"
			default:
				state.Good = began
			}
			h.Sent = append(h.Sent, state)
		}
		return h
	})
}

func (l *ledger) noteReceived(ctx context.Context, r sdk.Resource, update func(*copyState)) {
	l.change(ctx, r, func(earlier history) history {
		if earlier.Received == nil {
			earlier.Received = new(copyState)
		}
		update(earlier.Received)
		return history{Received: earlier.Received}
	})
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
