package task

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// keeperName starts this program as the parent of one run. The keeper outlives
// the driver, so that the timeout, on_error and the exit status do too.
const keeperName = "holdfast-task-keeper"

type orders struct {
	Resource sdk.Resource
	Places   sdk.Places
}

func keep() (exitStatus int) {
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	var given orders
	if json.NewDecoder(os.Stdin).Decode(&given) != nil {
		return 1
	}
	r := given.Resource
	r.Places = given.Places
	go program.KeepLogBounded(stopped, r)

	argv := r.Command("command")
	if !r.Bool("log") {
		argv = slices.Concat([]string{"/bin/sh", "-c", `exec "$@" >/dev/null 2>&1`, "sh"}, argv)
	}
	last := execute(stopped, program.Command{Resource: r, Argv: argv})
	err := last.save(stopped, r)
	if !last.succeeded() && r.Has("on_error") && stopped.Err() == nil {
		handler := program.Command{Resource: r, Argv: r.Command("on_error"), Env: []string{"HOLDFAST_TASK_ERROR=" + last.Outcome}}
		if handled := execute(stopped, handler); !handled.zero {
			last.Outcome += ", and on_error " + handled.Outcome
			err = last.save(stopped, r)
		}
	}
	if err != nil {
		return 1
	}
	return 0
}

// execute runs a command, and leaves nothing of it behind.
func execute(stopped context.Context, command program.Command) result {
	r := command.Resource
	outcome := result{Began: time.Now(), State: sdk.Warn}
	child, err := command.Spawn(stopped)
	if err != nil {
		outcome.Outcome = "could not start: " + err.Error()
		return outcome
	}
	var overrun <-chan time.Time
	limit := cmp.Or(r.Duration("run_timeout"), r.Duration("timeout"))
	if limit > 0 {
		overrun = time.After(limit)
	}
	grace := sweepGrace
	select {
	case <-child.Done:
		states, _ := program.Retcodes(r) // Validate has checked them
		outcome.State, outcome.Outcome, outcome.zero = cmp.Or(states[child.Exit.Code()], sdk.Warn), child.Exit.String(), child.Exit.Code() == 0
		if !outcome.succeeded() {
			outcome.Outcome += program.LastOutput(r)
		}
	case <-overrun:
		outcome.Outcome = program.TimeoutError(limit).Error()
	case <-stopped.Done():
		outcome.Outcome, grace = "was stopped before its end", sdk.PlannedGrace+sweepGrace // the driver's is shorter
	}
	if err := delegate.Terminate(context.WithoutCancel(stopped), commandGroup(r), grace); err != nil {
		outcome.State, outcome.Outcome = sdk.Warn, outcome.Outcome+", and left processes: "+err.Error()
	}
	return outcome
}
