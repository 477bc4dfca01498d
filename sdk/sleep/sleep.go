// Package sleep waits no longer than a context allows.
package sleep

import (
	"context"
	"time"
)

// For returns nil after d, or the cause of ctx's end as soon as that comes.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
