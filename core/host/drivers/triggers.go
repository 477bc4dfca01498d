package drivers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// triggerPurpose ends the name of a trigger's process group.
const triggerPurpose = "trigger"

// inTurn keeps a resource's actions, triggers included, from overlapping.
func (s subject) inTurn(ctx context.Context, action func() error) error {
	turn := s.host.turns.get(keyOf(s.resource), func() *semaphore.Weighted { return semaphore.NewWeighted(1) })
	if err := turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer turn.Release(1)
	return action()
}

// trigger is one command of an action's hooks.
type trigger struct {
	action          spec.Action
	argv            []string
	blocking, after bool
}

// keyword names the trigger as a service file does.
func (t trigger) keyword() string {
	name := "pre_" + string(t.action)
	if t.after {
		name = "post_" + string(t.action)
	}
	if t.blocking {
		return "blocking_" + name
	}
	return name
}

// act makes a driver call between its triggers. The grant, if the action takes
// one, is renewed in place as they go.
func (s subject) act(ctx context.Context, action spec.Action, grant *sdk.Grant, send func(context.Context, sdk.Client) error) error {
	return s.actThen(ctx, action, grant, send, func(ctx context.Context) (context.Context, error) { return ctx, nil })
}

// actThen is act, with more to do between the driver's call and the triggers that
// firePost it. Those get the context that it returns.
func (s subject) actThen(ctx context.Context, action spec.Action, grant *sdk.Grant, send func(context.Context, sdk.Client) error,
	then func(context.Context) (context.Context, error),
) error {
	kind := changingLeased
	if action == spec.ActionStop || action == spec.ActionUnprovision {
		kind = changingUnleased
	}
	hooks := s.hooks[action]
	return s.inTurn(ctx, func() error {
		lift, err := s.blockReceives(ctx, action)
		defer lift()
		if err != nil {
			return err
		}
		if action == spec.ActionStop && s.resource.Places.ProcessGroup != "" {
			// An agent that died under a trigger left that trigger's children.
			if err := program.ClearErrands(ctx, s.commandResource(true), triggerPurpose); err != nil {
				return fmt.Errorf("ending an earlier trigger: %w", err)
			}
		}
		finish, owed := func() {}, false
		if action == spec.ActionRun {
			_, owed = s.unfinished()
			if finish, err = s.beginRun(); err != nil {
				return err
			}
		}
		if err := s.firePre(ctx, action, grant); err != nil {
			// A blocking trigger that says no has called the run off. One that was cut short may have done its work.
			if !owed && ctx.Err() == nil && errors.As(err, new(refusal)) {
				finish()
			}
			return err
		}
		if enforce := s.host.config.Cap; enforce != nil && kind == changingLeased {
			enforce(spec.Path(s.resource.Service), s.resource.ID)
			defer enforce(spec.Path(s.resource.Service), s.resource.ID)
		}
		if err := s.call(ctx, kind, send); err != nil {
			return err
		}
		ctx, err := then(ctx)
		if err != nil {
			return err
		}
		s.renew(grant)
		if err := s.firePost(ctx, action, hooks, grant); err != nil {
			return err
		}
		if ctx.Err() == nil && (grant == nil || boottime.Now() < grant.LeaseDeadline) {
			finish()
		}
		return nil
	})
}

// firePost fires the triggers that come after an action.
func (s subject) firePost(ctx context.Context, action spec.Action, hooks spec.Hooks, grant *sdk.Grant) error {
	if err := s.fire(ctx, trigger{action, hooks.BlockingPost, true, true}, grant); err != nil {
		return err
	}
	return s.fire(ctx, trigger{action, hooks.Post, false, true}, grant)
}

// refusal is the error of a command that chose to exit with a status other than 0.
type refusal struct{ error }

// renew gives a grant the deadline that the lease has now.
func (s subject) renew(grant *sdk.Grant) {
	if current := s.host.config.LeaseDeadline; grant != nil && current != nil {
		grant.LeaseDeadline = current()
	}
}

// fire runs a trigger, and returns an error only if that ends the action.
func (s subject) fire(ctx context.Context, t trigger, grant *sdk.Grant) error {
	if len(t.argv) == 0 {
		return nil
	}
	command := program.Command{Resource: s.commandResource(grant != nil), Argv: t.argv}
	switch {
	case grant != nil:
		command.Env = []string{"HOLDFAST_FENCING_TOKEN=" + strconv.FormatUint(grant.FencingToken, 10)}
	case t.action == spec.ActionRun:
		command.Env = []string{"HOLDFAST_TASK_ERROR=the run did not finish"}
	case s.cause != "":
		command.Env = []string{"HOLDFAST_STOP_CAUSE=" + string(s.cause)}
	}
	if deadline, bounded := ctx.Deadline(); bounded && !t.blocking {
		// One that hangs must leave the action time to succeed.
		command.Timeout = max(time.Until(deadline)/2, time.Millisecond).Round(time.Millisecond)
	}
	var err error
	switch {
	case grant == nil || boottime.Now() < grant.LeaseDeadline:
		err = s.run(ctx, command, triggerPurpose)
		s.renew(grant)
	case t.action == spec.ActionRun && t.after:
		// ErrLeaseEnded would invite the caller to do the job a second time.
		err = errors.New("not run, as the node's lease has ended")
	default:
		return fmt.Errorf("%s: %w", t.keyword(), sdk.ErrLeaseEnded)
	}
	// A container that has ended must not keep what ran in it from being stopped.
	if err != nil && t.blocking && (grant != nil || !program.ContainerGone(s.resource)) {
		return fmt.Errorf("%s: %w", t.keyword(), err)
	}
	if err != nil {
		s.log().Warn("a trigger failed", "trigger", t.keyword(), "error", err)
		if warnings, wanted := ctx.Value(warningsKey{}).(*[]string); wanted {
			*warnings = append(*warnings, fmt.Sprintf("%s failed: %v", t.keyword(), err))
		}
	}
	return nil
}

// warningsKey is that of a call's [port.Result.Warnings], in its context.
type warningsKey struct{}

func (s subject) command(ctx context.Context, argv []string) error {
	r := s.commandResource(false)
	r.Container = "" // it is the service's command, not the resource's
	return s.run(ctx, program.Command{Resource: r, Argv: argv}, "command")
}

func (s subject) run(ctx context.Context, command program.Command, purpose string) error {
	if s.resource.Places.ProcessGroup == "" {
		return errors.New("only an agent runs commands")
	}
	exit, err := command.Run(hclog.WithContext(ctx, s.log()), purpose)
	if err == nil && exit.Code() != 0 {
		if err = fmt.Errorf("%s %s", command.Argv[0], exit); exit.Code() > 0 {
			return refusal{err}
		}
	}
	return err
}

// commandResource is the resource as the agent's own commands see it. They run
// as the agent's user, whatever the driver's keywords say. Those that need the
// lease go where the guard cuts; the others must work while it does.
func (s subject) commandResource(leased bool) sdk.Resource {
	r := s.resource
	r.Keywords = map[string]string{"log_size": r.String("log_size")}
	if leased {
		r.Places.ProcessGroup = beneath(s.host.StartTriggerCut(spec.Path(r.Service)).ProcessGroup, r.ID)
	}
	return r
}

func (s subject) log() hclog.Logger {
	return s.host.config.Log.With("service", s.resource.Service, "resource", s.resource.ID)
}
