package script

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/plugins/internal/shutdown"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	initDir     = "/etc/init.d"
	lsbRetcodes = "0:up 1:down 2:down 3:down"

	exitNotInstalled = 5

	// After its start action, a script gets this long to say that it runs.
	daemonTimeout   = time.Minute
	noDaemonTimeout = 3 * time.Second
)

var (
	actionMeanings = map[int]string{
		2: "bad arguments", 3: "not implemented", 4: "no privilege", 5: "not installed", 6: "not configured", 7: "not running",
	}
	statusMeanings = map[int]string{1: "dead, with a pid file", 2: "dead, with a lock file", 3: "not running", 4: "unknown"}
	// cannotRun are the answers of a script whose program or settings the node lacks.
	cannotRun = []int{5, 6, 7, 126, 127}
)

func scriptPath(r sdk.Resource) string {
	if script := r.String("script"); filepath.IsAbs(script) {
		return script
	}
	return filepath.Join(initDir, r.String("script"))
}

func explain(exit program.Exit, meanings map[int]string) string {
	if meaning, known := meanings[exit.Code()]; known {
		return fmt.Sprintf("%s (%s)", exit, meaning)
	}
	return exit.String()
}

// lsb is the dialect of init scripts.
type lsb struct{}

func (lsb) Command(_ context.Context, r sdk.Resource, action delegate.Action) program.Command {
	argument := string(action)
	if action == delegate.ActionCheck || action == delegate.ActionProbe {
		argument = "status"
	}
	return program.Command{Resource: r, Argv: []string{scriptPath(r), argument}, Timeout: delegate.Timeout(r, action)}
}

func (lsb) Failure(r sdk.Resource, action delegate.Action, exit program.Exit, _ string) error {
	if exit.Code() == 0 {
		return nil
	}
	err := fmt.Errorf("%s %s %s", scriptPath(r), action, explain(exit, actionMeanings))
	if exit.Code() == exitNotInstalled {
		return sdk.Condition(err)
	}
	return err
}

func retcodes(r sdk.Resource) (map[int]sdk.State, error) {
	return program.Retcodes(sdk.Resource{Keywords: map[string]string{"retcodes": cmp.Or(r.String("retcodes"), lsbRetcodes)}})
}

func (lsb) Verdict(r sdk.Resource, action delegate.Action, exit program.Exit, _ string) sdk.Status {
	states, _ := retcodes(r) // validated
	state, listed := states[exit.Code()]
	switch {
	case state == sdk.Up:
		return sdk.Status{State: sdk.Up}
	case action == delegate.ActionProbe && (state == sdk.Down || !listed && slices.Contains(cannotRun, exit.Code())):
		return sdk.Status{State: sdk.Down}
	}
	return sdk.Status{
		State: cmp.Or(state, sdk.Warn), Detail: "the status action " + explain(exit, statusMeanings),
		Doubtful: action == delegate.ActionProbe && !listed,
	}
}

type initScript struct{ delegate.Script }

// Start waits for the status to agree, as many scripts return before their daemon has written its pid.
func (s initScript) Start(ctx context.Context, r sdk.Resource) error {
	if err := s.Script.Start(ctx, r); err != nil {
		return err
	}
	keepUnit(ctx, r)
	began := time.Now()
	timeout, giveUp := delegate.MostOf(ctx, cmp.Or(delegate.Timeout(r, delegate.ActionStart), daemonTimeout))
	defer giveUp()
	return delegate.Retry(timeout, func() error {
		status, err := s.Status(ctx, r, false)
		if err != nil || status.State == sdk.Up || status.State == sdk.NotApplicable {
			return err
		}
		if pids, _ := procgroup.Open(r.Places.ProcessGroup).Pids(); len(pids) == 0 && time.Since(began) > noDaemonTimeout {
			giveUp()
		}
		return fmt.Errorf("%s start succeeded, but %s", scriptPath(r), status.Detail)
	})
}

// keepUnit is for the scripts of distributions, many of which only call systemctl.
func keepUnit(ctx context.Context, r sdk.Resource) {
	if name := strings.TrimSuffix(filepath.Base(scriptPath(r)), ".sh"); r.Container == "" && unitForm.MatchString(name) {
		shutdown.KeepUnit(ctx, r, name+".service")
	}
}

func (s initScript) Stop(ctx context.Context, r sdk.Resource) error {
	shutdown.Release(ctx, r)
	return s.Script.Stop(ctx, r)
}

func (s initScript) Reread(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	const badArguments, notImplemented = 2, 3
	exit, output, err := delegate.RunReload(ctx, s.Dialect.Command(ctx, r, delegate.ActionReload))
	switch {
	case err != nil:
		return err
	case exit.Code() == badArguments || exit.Code() == notImplemented:
		return sdk.ErrUnsupported
	}
	return s.Dialect.Failure(r, delegate.ActionReload, exit, output)
}

func (initScript) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	keepUnit(ctx, r) // it may have been adopted
	return delegate.Watch(ctx, r, changed)
}

func (initScript) validate(_ context.Context, r sdk.Resource, onNode bool) (v sdk.Validation) {
	program.Validate(&v, r, onNode)
	if _, err := retcodes(r); err != nil {
		v.Errorf("retcodes", "%v", err)
	}
	switch script := r.String("script"); {
	case strings.ContainsAny(script, "\n\x00") || !filepath.IsAbs(script) && strings.ContainsAny(script, "/ \t"):
		v.Errorf("script", "%q is neither a name in %s nor an absolute path; it takes no arguments", script, initDir)
	case onNode:
		program.ValidateProgram(&v, r, "script", scriptPath(r))
	}
	if onNode {
		v.Cuts = []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
	}
	return v
}
