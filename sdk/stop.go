package sdk

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// The default times between SIGTERM and SIGKILL.
const (
	// PlannedGrace is the same as systemd's, which programs are written to fit.
	PlannedGrace = 90 * time.Second
	// UrgentGrace leaves half of the watchdog's default timeout for the rest of the service.
	UrgentGrace = 5 * time.Second
)

// stopping is what a context carries during one stop.
type stopping struct {
	urgent bool
	mu     sync.Mutex
	kills  []string
}

type stoppingKey struct{}

// WithStop prepares a context for one stop. kills lists what [ReportKill] has been
// told. The agent uses it for [Client.Stop], and so can a test.
func WithStop(ctx context.Context, urgent bool) (_ context.Context, kills func() []string) {
	s := &stopping{urgent: urgent}
	return context.WithValue(ctx, stoppingKey{}, s), func() []string {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.Clone(s.kills)
	}
}

// Urgent reports, within [Driver.Stop], whether the node's lease has ended. The
// watchdog may then reset the node unless the stop ends within seconds.
func Urgent(ctx context.Context) bool {
	s, _ := ctx.Value(stoppingKey{}).(*stopping)
	return s != nil && s.urgent
}

// StopGrace is the time between SIGTERM and SIGKILL where no keyword sets one.
func StopGrace(ctx context.Context) time.Duration {
	if Urgent(ctx) {
		return UrgentGrace
	}
	return PlannedGrace
}

// ReportKill says in one line what was killed and why, since it may have lost data.
// Within [Driver.Stop] the operator is told; elsewhere it is only logged.
func ReportKill(ctx context.Context, format string, args ...any) {
	kill := wireText(fmt.Sprintf(format, args...))
	Logger(ctx).Warn(kill)
	noteKills(ctx, kill)
}

func noteKills(ctx context.Context, kills ...string) {
	if s, _ := ctx.Value(stoppingKey{}).(*stopping); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.kills = append(s.kills, kills...)
	}
}
