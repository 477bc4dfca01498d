package delegate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Terminate empties and removes a group: SIGTERM, then SIGKILL after grace, or
// sooner if ctx would end first.
func Terminate(ctx context.Context, group procgroup.Group, grace time.Duration) error {
	group, err := group.WithDescendants()
	if err != nil {
		return err
	}
	if group = group.Settled(); group.Discard() {
		return nil
	}
	began := time.Now()
	timeout, cancel := MostOf(ctx, max(grace, 1))
	defer cancel()
	// A stopped process handles SIGTERM only once it continues. Whatever fails here, SIGKILL follows.
	_ = errors.Join(group.Signal(syscall.SIGTERM), group.Signal(syscall.SIGCONT), group.WaitEmpty(timeout))
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err() // the caller left, which does not shorten the grace
	}
	return Kill(ctx, group, SinceTerm(began))
}

// SinceTerm is the reason for a kill that follows a SIGTERM sent at that time.
func SinceTerm(sent time.Time) string {
	return fmt.Sprintf("still running %s after SIGTERM", time.Since(sent).Round(100*time.Millisecond))
}

// Kill is [program.Clear], and reports the processes that it finds.
func Kill(ctx context.Context, group procgroup.Group, reason string) error {
	group = group.Settled()
	if pids, _ := group.Pids(); len(pids) > 0 { // Clear meets the same error
		sdk.ReportKill(ctx, "killed %s: %s", nameProcesses(pids), reason)
	}
	return program.Clear(ctx, group)
}

func nameProcesses(pids []int) string {
	const mostNamed = 3
	var names []string
	for _, pid := range pids[:min(len(pids), mostNamed)] {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // it may have ended
		names = append(names, strings.TrimSpace(fmt.Sprintf("%s (pid %d)", strings.TrimSpace(string(name)), pid)))
	}
	if len(pids) > mostNamed {
		names = append(names, fmt.Sprintf("%d more", len(pids)-mostNamed))
	}
	return strings.Join(names, ", ")
}

// ReportOverrun reports a stop command as killed if err says that it ran out of time.
func ReportOverrun(ctx context.Context, err error) {
	if limit, overran := errors.AsType[program.TimeoutError](err); overran {
		sdk.ReportKill(ctx, "killed the stop command: it %v", limit)
	}
}
