package ocf

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// The actions that only promotable agents have.
const (
	actionPromote delegate.Action = "promote"
	actionDemote  delegate.Action = "demote"
	actionNotify  delegate.Action = "notify"
)

// replica runs the agent of a promotable resource, for one call. It is the [delegate.Dialect] of its start, stop and monitor.
type replica struct {
	*instance
	driver *driver
	r      sdk.Resource
	// plan is the transition that the actions belong to.
	plan transition
}

func (d *driver) replica(ctx context.Context, r sdk.Resource) (replica, error) {
	if !r.Bool("promotable") {
		return replica{}, sdk.ErrUnsupported
	}
	d.mu.Lock()
	i, err := d.instances[r.Places], error(nil)
	if i == nil {
		if i, err = loadInstance(r); err == nil {
			d.instances[r.Places] = i
		}
	}
	d.mu.Unlock()
	if err != nil {
		return replica{}, err
	}
	i.learn(ctx, r.Topology)
	return replica{instance: i, driver: d, r: r}, nil
}

func (p replica) during(plan transition) replica {
	p.plan = plan
	return p
}

func (p replica) script() delegate.Script {
	return delegate.Script{Dialect: p, StrictStop: p.r.Group() != "app"}
}

// resource goes by the record, which unlike the run directory knows an instance of holdfast's own after a power loss.
func (p replica) resource() sdk.Resource {
	r := p.r
	r.Started = p.now().record.own()
	return r
}

func (p replica) Command(ctx context.Context, r sdk.Resource, action delegate.Action) program.Command {
	_ = makeStateDir() // few agents need it, and those say so
	if _, err := os.Stat(clusterFile(r.Places.RunDir)); err != nil {
		p.note(ctx, func(*state) {})
	}
	c := p.now().cluster
	command := p.driver.Command(ctx, r, action)
	command.Env = append(command.Env,
		runVariable+"="+r.Places.RunDir, stateVariable+"="+r.Places.StateDir, parameterPrefix+"crm_feature_set="+featureSet)
	for name, value := range map[string]string{
		"promotable": "true", "globally_unique": "false", "on_node": r.Node, "notify": strconv.FormatBool(p.notifies(ctx)),
		"clone_max": strconv.Itoa(len(c.nodes())), "clone_node_max": "1",
		"master_max": "1", "master_node_max": "1", "promoted_max": "1", "promoted_node_max": "1",
	} {
		command.Env = append(command.Env, metaPrefix+name+"="+value)
	}
	if actionName(action) != "monitor" {
		command.Env = append(command.Env, p.plan.environment(c, instanceName(r))...)
	}
	return command
}

func (p replica) Failure(r sdk.Resource, action delegate.Action, exit program.Exit, output string) error {
	if action == actionPromote && exit.Code() == exitDegradedPromoted {
		return nil
	}
	return p.driver.Failure(r, action, exit, output)
}

func (p replica) Verdict(r sdk.Resource, action delegate.Action, exit program.Exit, output string) sdk.Status {
	p.mu.Lock()
	p.state.exit = exit.Code()
	p.mu.Unlock()
	status := p.driver.Verdict(r, action, exit, output)
	switch code := exit.Code(); {
	case code == exitPromoted:
		return sdk.Status{State: sdk.Up, Primary: true}
	case code == exitDegradedPromoted:
		status.State, status.Primary = sdk.Up, true
	case status.State == sdk.Warn && p.ended():
		// An agent may call a server failed for as long as its files show a crash.
		status.State, status.Doubtful = sdk.Down, false
	case code == exitPromotedFailed:
		status.Primary = true
	}
	return status
}

func (p replica) hasProcesses() bool {
	pids, err := procgroup.Open(p.r.Places.ProcessGroup).Pids()
	return err != nil || len(pids) > 0
}

// ended reports whether the processes of an app that holdfast ran are gone.
func (p replica) ended() bool {
	s := p.now()
	return p.r.Group() == "app" && s.record.own() && (s.record.Daemon || s.record.Boot != s.Own.Boot) && !p.hasProcesses()
}

// check runs a monitor, and publishes what it has found and written.
func (p replica) check(ctx context.Context) (sdk.Status, error) {
	status, err := delegate.Status(ctx, p.script(), p.resource())
	if err != nil {
		return status, err
	}
	p.note(ctx, func(s *state) {
		s.status, s.Own.Foreign = status, status.Foreign
		switch {
		case status.Primary:
			s.Own.Role = sdk.RolePrimary
		case status.State == sdk.Up:
			s.Own.Role = sdk.RoleReplica
		default:
			s.Own.Role = sdk.RoleStopped
		}
	})
	return status, nil
}

// act runs a promote, a demote or a notify. Any of them may start the server, so they run in the resource's process group,
// except after the end of the lease, when the guard keeps that empty.
func (p replica) act(ctx context.Context, action delegate.Action, variables ...string) (answer, err error) {
	ctx, cancel := delegate.MostOf(ctx, 0)
	defer cancel()
	defer p.note(ctx, func(*state) {}) // it may have written attributes
	command := p.Command(ctx, p.r, action)
	command.Env, command.Joins = append(command.Env, variables...), true
	printed := delegate.LogFrom(p.r)
	var exit program.Exit
	if sdk.Urgent(ctx) {
		exit, err = command.Run(ctx, string(delegate.ActionStop))
	} else {
		exit, err = runBeside(ctx, command)
	}
	if err != nil {
		return nil, fmt.Errorf("the %s action: %w", action, err)
	}
	return p.Failure(p.r, action, exit, printed()), nil
}

func actionFile(p sdk.Places) string { return filepath.Join(p.RunDir, "action.json") }

// runBeside runs a command beside the server. If it overruns, it alone is killed.
func runBeside(ctx context.Context, command program.Command) (program.Exit, error) {
	ctx, cancel := delegate.MostOf(ctx, command.Timeout)
	defer cancel()
	child, err := command.Spawn(ctx)
	if err != nil {
		return 0, err
	}
	_ = writeJSON(actionFile(command.Resource.Places), child.Process, runfile.Write) // it matters only if the driver dies now
	select {
	case <-child.Done:
		return child.Exit, nil
	case <-ctx.Done():
		_ = unix.Kill(-child.Process.Pid, unix.SIGKILL) // it leads a session, unless it has just ended
		return 0, context.Cause(ctx)
	}
}

// endAbandonedAction keeps a promote that has outlived its driver from finishing after the demote.
func endAbandonedAction(places sdk.Places) {
	var action procgroup.Process
	if readJSON(actionFile(places), &action) != nil || action.Pid <= 1 {
		return
	}
	if alive, _ := action.Alive(); alive {
		_ = unix.Kill(-action.Pid, unix.SIGKILL) // it may have just ended
	}
}
