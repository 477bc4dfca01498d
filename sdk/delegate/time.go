package delegate

import (
	"context"
	"time"

	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// MostOf ends at the limit, unless that is zero, and early enough to leave a part
// of ctx's time for what follows.
func MostOf(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	const reserve = 15 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		if most := max(left-min(left/4, reserve), 1); limit <= 0 || most < limit {
			limit = most
		}
	}
	if limit <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, program.TimeoutError(limit.Round(time.Millisecond)))
}

// Retry repeats an attempt, ever less often, until it succeeds. Once timeout has
// ended it returns the last error.
func Retry(timeout context.Context, attempt func() error) error {
	const shortest, longest = 5 * time.Millisecond, 250 * time.Millisecond
	for pause := shortest; ; pause = min(2*pause, longest) {
		err := attempt()
		if err == nil {
			return nil
		}
		if sleep.For(timeout, pause) != nil {
			return err
		}
	}
}
