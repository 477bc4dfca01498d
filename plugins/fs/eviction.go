package fs

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
)

// eviction ends the users of a mount, over several rounds.
type eviction struct {
	point string
	grace time.Duration
	began time.Time
	// heeds has the users that were sent TERM, and says whether they could notice it.
	heeds  map[int]bool
	killed map[int]bool
}

func newEviction(ctx context.Context, point string) *eviction {
	e := &eviction{point: point, grace: sdk.PlannedGrace, heeds: map[int]bool{}, killed: map[int]bool{}}
	if sdk.Urgent(ctx) {
		e.grace = shortGrace
	}
	if deadline, ok := ctx.Deadline(); ok {
		e.grace = min(e.grace, time.Until(deadline)/2)
	}
	return e
}

// signal reports whether any of the users can be expected to go.
func (e *eviction) signal(ctx context.Context, all processes) bool {
	defer all.release()
	users := slices.DeleteFunc(slices.Clone(all), process.spared)
	grace := min(e.grace, shortGrace)
	for _, user := range users {
		if e.began.IsZero() {
			e.began = time.Now()
		}
		if _, told := e.heeds[user.Pid]; !told {
			e.heeds[user.Pid] = !user.ignores(syscall.SIGTERM)
			sdk.Logger(ctx).Warn("ending a process that keeps the mount busy", "pid", user.Pid, "command", user.name, "signal", "SIGTERM")
			_, _ = user.Signal(syscall.SIGTERM), user.Signal(syscall.SIGCONT) // it may have ended already
		}
		if e.heeds[user.Pid] {
			grace = e.grace
		}
	}
	fresh := slices.DeleteFunc(slices.Clone(users), func(user process) bool { return e.killed[user.Pid] })
	if len(fresh) > 0 && time.Since(e.began) >= grace {
		sdk.ReportKill(ctx, "killed %s, which kept %s busy: %s", fresh, e.point, delegate.SinceTerm(e.began))
		for _, user := range fresh {
			e.killed[user.Pid] = true
			_ = user.Signal(syscall.SIGKILL)
		}
	}
	return len(users) > 0
}

func (p process) ignores(signal syscall.Signal) bool {
	_, rest, _ := strings.Cut(procOf(p.Pid).read("status"), "\nSigIgn:")
	line, _, _ := strings.Cut(rest, "\n")
	mask, _ := strconv.ParseUint(strings.TrimSpace(line), 16, 64)
	return mask&(1<<(signal-1)) != 0
}
