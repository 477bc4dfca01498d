package ocf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	ocfRoot  = "/usr/lib/ocf"
	agentDir = ocfRoot + "/resource.d"
	// stateDir is where the stock agents keep their files. They expect it to be there.
	stateDir = "/run/resource-agents"

	parameterPrefix = "OCF_RESKEY_"
	metaPrefix      = parameterPrefix + "CRM_meta_"
	reasonPrefix    = "ocf-exit-reason:"
	// monitorInterval only tells the agent that a monitor is no probe.
	monitorInterval = 10 * time.Second
)

// The exit statuses of the OCF resource agent API 1.1.
const (
	exitSuccess          = 0
	exitFailed           = 1
	exitArguments        = 2
	exitUnimplemented    = 3
	exitPermission       = 4
	exitNotInstalled     = 5
	exitNotConfigured    = 6
	exitNotRunning       = 7
	exitPromoted         = 8
	exitPromotedFailed   = 9
	exitDegraded         = 190
	exitDegradedPromoted = 191
)

var meanings = map[int]string{
	exitFailed: "failed", exitArguments: "wrong parameters for this node", exitUnimplemented: "not implemented",
	exitPermission: "no permission", exitNotInstalled: "not installed", exitNotConfigured: "wrong parameters for any node",
	exitNotRunning: "not running", exitPromoted: "promoted", exitPromotedFailed: "promoted and failed",
	exitDegraded: "degraded", exitDegradedPromoted: "promoted and degraded",
}

func makeStateDir() error { return os.MkdirAll(stateDir, 0o755) }

// agent is the program that a resource names.
type agent struct{ provider, name, path string }

var agentForm = regexp.MustCompile(`^(?:ocf::?)?(?:(\w[\w.-]*):)?(\w[\w.-]*)$`)

func agentOf(r sdk.Resource) (a agent, valid bool) {
	text := r.String("agent")
	if filepath.IsAbs(text) {
		return agent{filepath.Base(filepath.Dir(text)), filepath.Base(text), filepath.Clean(text)}, !strings.ContainsAny(text, "\n\x00")
	}
	form := agentForm.FindStringSubmatch(text)
	if form == nil {
		return a, false
	}
	provider := cmp.Or(form[1], "heartbeat")
	return agent{provider, form[2], filepath.Join(agentDir, provider, form[2])}, true
}

// instanceName holds nothing that would trip a shell script that leaves it unquoted.
func instanceName(r sdk.Resource) string {
	return cmp.Or(r.String("instance"), strings.NewReplacer("/", "_", "#", "_").Replace(r.Service+"_"+r.ID))
}

func (a agent) command(r sdk.Resource, action string) program.Command {
	return program.Command{Resource: r, Argv: []string{a.path, action}, Env: []string{
		"OCF_ROOT=" + ocfRoot, "OCF_RA_VERSION_MAJOR=1", "OCF_RA_VERSION_MINOR=1", "OCF_EXIT_REASON_PREFIX=" + reasonPrefix,
		"OCF_RESOURCE_PROVIDER=" + a.provider, "OCF_RESOURCE_TYPE=" + a.name, "OCF_RESOURCE_INSTANCE=" + instanceName(r),
	}}
}

func actionName(action delegate.Action) string {
	if action == delegate.ActionCheck || action == delegate.ActionProbe {
		return "monitor"
	}
	return string(action)
}

func (d *driver) Command(ctx context.Context, r sdk.Resource, action delegate.Action) program.Command {
	a, _ := agentOf(r) // validated
	command := a.command(r, actionName(action))
	if command.Timeout = delegate.Timeout(r, action); command.Timeout == 0 {
		// An agent that cannot describe itself must still be stopped.
		described, _ := d.catalog.describe(ctx, r, a)
		command.Timeout = described.advisedTimeout(actionName(action))
	}
	command.Env = append(command.Env, standInEnvironment(r)...)
	if !slices.ContainsFunc(r.Words("environment"), func(word string) bool { return strings.HasPrefix(word, "HA_debug=") }) {
		command.Env = append(command.Env, "HA_debug=0") // or pgsqlms logs each of its steps
	}
	for _, word := range r.Words("params") {
		command.Env = append(command.Env, parameterPrefix+word)
	}
	meta := func(name string, value time.Duration) {
		command.Env = append(command.Env, metaPrefix+name+"="+strconv.FormatInt(value.Milliseconds(), 10))
	}
	// Agents pace their escalation to SIGKILL by this.
	left := cmp.Or(command.Timeout, time.Hour)
	if deadline, bounded := ctx.Deadline(); bounded {
		left = min(left, time.Until(deadline))
	}
	meta("timeout", left)
	if action == delegate.ActionCheck {
		meta("interval", monitorInterval)
		command.Env = append(command.Env, "OCF_CHECK_LEVEL="+cmp.Or(r.String("check_level"), "0"))
	} else {
		meta("interval", 0)
	}
	return command
}

// explain words an answer, with the last reason that the agent gave.
func explain(r sdk.Resource, action string, exit program.Exit, output string) string {
	a, _ := agentOf(r)
	text := fmt.Sprintf("%s %s %s", a.name, action, exit)
	if meaning, known := meanings[exit.Code()]; known {
		text += " (" + meaning + ")"
	}
	reason := ""
	for line := range strings.Lines(output) {
		if given, found := strings.CutPrefix(line, reasonPrefix); found {
			reason = fmt.Sprintf(": %.300s", strings.Join(strings.Fields(program.Mask(r, given)), " "))
		}
	}
	return text + reason
}

func (*driver) Failure(r sdk.Resource, action delegate.Action, exit program.Exit, output string) error {
	if code := exit.Code(); code == exitSuccess || code == exitDegraded || code == exitNotRunning && action == delegate.ActionStop {
		return nil
	}
	err := errors.New(explain(r, string(action), exit, output))
	if exit.Code() == exitNotInstalled {
		return sdk.Condition(err)
	}
	return err
}

func (*driver) Verdict(r sdk.Resource, action delegate.Action, exit program.Exit, output string) sdk.Status {
	status := sdk.Status{State: sdk.Warn, Detail: explain(r, "monitor", exit, output)}
	switch code, probe := exit.Code(), action == delegate.ActionProbe; {
	case code == exitSuccess:
		return sdk.Status{State: sdk.Up}
	case code == exitNotRunning && probe:
		return sdk.Status{State: sdk.Down}
	case code == exitDegraded:
		status.State = sdk.Up
	case code == exitNotRunning, probe && code >= exitArguments && code <= exitNotConfigured:
		status.State = sdk.Down
	case probe && code != exitPromoted && code != exitPromotedFailed && code != exitDegradedPromoted: // those say that it runs
		status.Doubtful = true
	}
	if exit.Code() == exitNotInstalled {
		status.Condition = status.Detail
	}
	return status
}
