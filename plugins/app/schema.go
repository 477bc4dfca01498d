package app

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	typeForking = "forking"
	typeSimple  = "simple"

	defaultReadyTimeout = time.Minute
	minHealthInterval   = 10 * time.Millisecond
)

// version can be set by the linker.
var version = "0.2.0"

// action is the name of a keyword that holds a command.
type action string

const (
	actionStart action = "start"
	actionStop  action = "stop"
	actionCheck action = "check"
	actionInfo  action = "info"
	// actionReload may name a signal instead.
	actionReload action = "reload"
)

func (*driver) Describe() sdk.Description {
	return sdk.Description{
		Name: "app", Version: version, Help: "Runs programs, each in a process group of its own.",
		Types: []sdk.Type{{
			Group: "app", Name: typeForking, Default: true, Stage: sdk.StageApp, Encapsulable: true,
			Help: "A program whose start command returns, usually leaving a daemon behind.",
			Keywords: keywords(keyword.Keyword{
				Name: "start", Kind: keyword.Command, Example: "/usr/sbin/nginx",
				Help: "The command that starts the program and returns. `true` runs `script start`; a number does too, and orders the apps.",
			}),
		}, {
			Group: "app", Name: typeSimple, Stage: sdk.StageApp, Encapsulable: true,
			Help: "A program that stays in the foreground: the start command is the daemon.",
			Keywords: keywords(keyword.Keyword{
				Name: "start", Kind: keyword.Command, Required: true, Example: "/usr/bin/python3 -m http.server 8080",
				Help: "The program and its arguments. `true` runs `script start`; a number does too, and orders the apps.",
			}, keyword.Keyword{
				Name: "kill", Default: "tree", Candidates: []string{"parent", "tree"}, Live: true,
				Help: "Who gets SIGTERM: every process (tree), or the main one alone (parent), whose children are killed once it has ended.",
			}),
		}},
	}
}

func keywords(own ...keyword.Keyword) []keyword.Keyword {
	live := []keyword.Keyword{
		{
			Name: "stop", Kind: keyword.Command, Example: "/usr/sbin/nginx -s stop",
			Help: "A command to run before SIGTERM is sent. `true` runs `script stop`.",
		},
		{
			Name: "check", Kind: keyword.Command, Example: "/usr/bin/pg_isready",
			Help: "A command whose exit status gives the state, by `retcodes`. A start waits for it to say up. `true` runs `script status`.",
		},
		{Name: "info", Kind: keyword.Command, Help: "A command that prints facts as `name: value` lines. `true` runs `script info`."},
		{
			Name: "reload", Kind: keyword.Command, Example: "HUP",
			Help: "What `holdfast reload` does: a signal for the main process, such as HUP or USR2, or a command, " +
				"which gets that process in MAINPID. `true` runs `script reload`.",
		},
		{Name: "status_log", Kind: keyword.Bool, Default: "false", Help: "Show the output of `check` in the status."},
		program.RetcodesKeyword(),
		{
			Name: "timeout", Kind: keyword.Duration, Example: "2m",
			Help: "The limit for each command that has none of its own. By default only the service's timeouts apply.",
		},
		{Name: "start_timeout", Kind: keyword.Duration, Help: "The limit for a start, the wait for readiness included."},
		{Name: "stop_timeout", Kind: keyword.Duration, Help: "The limit for the stop command."},
		{Name: "check_timeout", Kind: keyword.Duration, Help: "The limit for the check command. Overrunning it is a failed check."},
		{Name: "info_timeout", Kind: keyword.Duration, Help: "The limit for the info command."},
		{
			Name: "stop_grace", Kind: keyword.Duration, Example: "30s",
			Help: "The time between SIGTERM and SIGKILL. By default `stop_timeout`, `timeout` or 90s.",
		},
		{Name: "ready_tcp", Example: "8080", Help: "A start waits until this HOST:PORT, or PORT on localhost, accepts a connection."},
		{
			Name: "ready_http", Example: "http://localhost:8080/ready",
			Help: "A start waits until a GET of this URL answers with a status from 200 to 399.",
		},
		{
			Name: "ready_timeout", Kind: keyword.Duration,
			Help: "How long a start waits for readiness. " +
				"By default `start_timeout`, `timeout` or 1m, but 5s for a forking app with no process in its group.",
		},
		{Name: "health_tcp", Example: "8080", Help: "Like `ready_tcp`, and tried again for as long as the program runs."},
		{
			Name: "health_http", Example: "http://localhost:8080/health",
			Help: "Like `ready_http`, and tried again for as long as the program runs.",
		},
		{Name: "health_interval", Kind: keyword.Duration, Default: "2s", Help: "The time between health probes."},
		{Name: "health_failures", Kind: keyword.Int, Default: "3", Help: "How many health probes must fail in a row for the resource to fail."},
		{Name: "probe_timeout", Kind: keyword.Duration, Default: "2s", Help: "The limit for one readiness or health probe."},
		{Name: "probe_verify_tls", Kind: keyword.Bool, Default: "true", Help: "Whether a probe of an https URL verifies the certificate."},
	}
	for i := range live {
		live[i].Live = true
	}
	script := keyword.Keyword{
		Name: "script", Kind: keyword.Words, Example: "/srv/web/control",
		Help: "The launcher that `start`, `stop`, `check`, `info` and `reload` run when set to `true`.",
	}
	return slices.Concat(own, []keyword.Keyword{script}, live, program.Keywords())
}

// form reports whether an action is `true` or a number, and whether it is
// a command of its own.
func (a action) form(r sdk.Resource) (scripted, literal bool) {
	if _, numbered := a.number(r); numbered {
		return true, false
	}
	enabled, err := keyword.ParseBool(r.String(string(a)))
	return enabled, err != nil
}

func (a action) number(r sdk.Resource) (uint64, bool) {
	n, err := strconv.ParseUint(r.String(string(a)), 10, 64)
	return n, err == nil
}

func (a action) set(r sdk.Resource) bool {
	scripted, literal := a.form(r)
	return scripted || literal
}

func (a action) timeout(r sdk.Resource) time.Duration {
	if own := string(a) + "_timeout"; r.Has(own) {
		return r.Duration(own)
	}
	return r.Duration("timeout")
}

func (a action) command(r sdk.Resource) program.Command {
	command := program.Command{Resource: r, Timeout: a.timeout(r)}
	switch scripted, literal := a.form(r); {
	case literal:
		command.Argv = r.Command(string(a))
	case scripted && r.Has("script") && a == actionCheck:
		command.Argv = append(r.Words("script"), "status")
	case scripted && r.Has("script"):
		command.Argv = append(r.Words("script"), string(a))
	}
	return command
}

func (*driver) Validate(_ context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	// A stop command may undo what killing the program does not, such as a mount or an engine's container.
	v := sdk.Validation{Contained: r.Type == typeSimple && !actionStop.set(r)}
	program.Validate(&v, r, onNode)
	validateActions(&v, r, onNode)
	validateProbes(&v, r)
	if _, err := program.Retcodes(r); err != nil {
		v.Errorf("retcodes", "%v", err)
	}
	if n, numbered := actionStart.number(r); numbered {
		v.OrderKey = fmt.Sprintf("%020d", n)
	}
	if onNode {
		v.Cuts = []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
		v.Contained = v.Contained && procgroup.Open(r.Places.ProcessGroup).Confines()
	}
	return v
}

func validateActions(v *sdk.Validation, r sdk.Resource, onNode bool) {
	scriptUsed := false
	for _, a := range []action{actionStart, actionStop, actionCheck, actionInfo, actionReload} {
		scripted, literal := a.form(r)
		switch argv := a.command(r).Argv; {
		case a == actionReload && delegate.SignalNamed(r.String(string(a))) != 0:
		case scripted && !r.Has("script"):
			v.Errorf(string(a), "%s means to run script, which is not set; for a command, give its path", r.String(string(a)))
		case literal && (len(argv) == 0 || argv[0] == ""):
			v.Errorf(string(a), "names no program")
		case literal && onNode:
			program.ValidateProgram(v, r, string(a), argv[0])
		case scripted && onNode && !scriptUsed:
			program.ValidateProgram(v, r, "script", argv[0])
		}
		scriptUsed = scriptUsed || scripted
	}
	if r.Has("script") && !scriptUsed {
		v.Warnf("script", "is never run; set start, stop or check to true")
	}
	switch {
	case actionStart.set(r):
	case r.Type == typeSimple:
		v.Errorf("start", "a simple app needs a command to run")
	default:
		v.Warnf("start", "is not set, so this app starts nothing")
	}
}
