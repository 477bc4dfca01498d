// Package task runs commands on demand or on a schedule.
package task

import (
	"context"
	"os"
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	checkLastRun     = "last_run"
	checkLastRunWarn = "last_run_warn"
)

// version can be set by the linker.
var version = "0.2.0"

// Serve is the body of holdfast-driver-task.
func Serve() {
	if os.Args[0] == keeperName {
		os.Exit(keep())
	}
	sdk.Serve(driver{})
}

type driver struct{}

func (driver) Describe() sdk.Description {
	retcodes := program.RetcodesKeyword()
	retcodes.Help = "What each exit status of the command means: up, down, warn or n/a. Any other status is warn. " +
		"A run fails unless it is up or n/a."
	keywords := slices.Concat([]keyword.Keyword{
		{Name: "command", Kind: keyword.Command, Required: true, Example: "/usr/local/bin/backup --full", Help: "The command to run."},
		{Name: "schedule", Example: "02:00-03:00", Help: "When to run it. By default `run_schedule`, or only by `holdfast run`."},
		{Name: "confirmation", Kind: keyword.Bool, Default: "false", Help: "Run it only by `holdfast run --confirm`, and never on a schedule."},
		{
			Name: "timeout", Kind: keyword.Duration, Example: "30m",
			Help: "The limit for the command, and for `on_error`. By default there is none.",
		},
		{Name: "run_timeout", Kind: keyword.Duration, Help: "Takes precedence over `timeout`."},
		{
			Name: "on_error", Kind: keyword.Command, Example: "/usr/local/bin/page-admin",
			Help: "A command to run after a run that failed or timed out, with the reason in HOLDFAST_TASK_ERROR.",
		},
		{
			Name: "check", Candidates: []string{checkLastRun, checkLastRunWarn},
			Help: "Report the last run's state, by `retcodes`; `last_run_warn` reports warn for down. By default the state is n/a.",
		},
		retcodes,
		{Name: "log", Kind: keyword.Bool, Default: "true", Help: "Keep the command's output for `holdfast logs`."},
		{Name: "max_parallel", Kind: keyword.Int, Default: "1", Help: "Runs never overlap, so a value above 1 draws a warning."},
		{Name: "snooze", Kind: keyword.Duration, Help: "OpenSVC's pause in alerts during a run. It has no effect, and draws a warning."},
	}, program.Keywords())
	for i := range keywords {
		keywords[i].Live = true
	}
	return sdk.Description{
		Name: "task", Version: version, Help: "Runs commands on a service's owner, on demand or on a schedule.",
		Types: []sdk.Type{
			{
				Group: "task", Name: "host", Default: true, Stage: sdk.StageJob, Encapsulable: true,
				Keywords: keywords, Help: "A command that runs to its end.",
			},
		},
	}
}

func (driver) Validate(_ context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	v := sdk.Validation{Contained: true}
	program.Validate(&v, r, onNode)
	for _, name := range []string{"command", "on_error"} {
		switch argv := r.Command(name); {
		case !r.Has(name):
		case len(argv) == 0 || argv[0] == "":
			v.Errorf(name, "names no program")
		case onNode:
			// A task that cannot run is no reason to rule the node out for the service.
			var found sdk.Validation
			program.ValidateProgram(&found, r, name, argv[0])
			for _, problem := range found.Problems {
				v.Warnf(name, "%s", problem.Message)
			}
		}
	}
	if _, err := program.Retcodes(r); err != nil {
		v.Errorf("retcodes", "%v", err)
	}
	if r.Has("max_parallel") && r.Int("max_parallel") != 1 {
		v.Warnf("max_parallel", "has no effect: a task runs one at a time")
	}
	if r.Duration("snooze") > 0 {
		v.Warnf("snooze", "has no effect: checks and events go on during a run")
	}
	if r.Bool("confirmation") && r.Has("schedule") {
		v.Warnf("schedule", "has no effect, since every run needs a confirmation")
	}
	if onNode {
		v.Cuts = []sdk.Cut{{ProcessGroup: keeperGroup(r).Path()}, {ProcessGroup: r.Places.ProcessGroup}}
		v.Contained = commandGroup(r).Confines()
	}
	return v
}

// Start has nothing to do: a task is run.
func (driver) Start(context.Context, sdk.Resource, sdk.Grant) error { return nil }

// Reload has nothing to do: each run reads the keywords anew.
func (driver) Reload(context.Context, sdk.Resource, sdk.Resource, sdk.Grant) error { return nil }

func commandGroup(r sdk.Resource) procgroup.Group { return procgroup.Open(r.Places.ProcessGroup) }

// keeperGroup lies beside the command's, which the keeper empties.
func keeperGroup(r sdk.Resource) procgroup.Group {
	return procgroup.Open(r.Places.ProcessGroup + "@keeper")
}
