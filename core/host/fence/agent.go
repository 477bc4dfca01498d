package fence

import (
	"cmp"
	"context"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

type action string

// There is no reboot: with method=cycle it can succeed before the power is cut.
const (
	actionOff      action = "off"
	actionOn       action = "on"
	actionStatus   action = "status"
	actionMonitor  action = "monitor"
	actionMetadata action = "metadata"
)

const (
	exitOff = 2
	// secondLookLimit keeps a dead device from holding up the next level twice.
	secondLookLimit = 5 * time.Second
)

// saysOff backs up exitOff, which is also how shells and Python end on a broken script.
var saysOff = lazyregexp.New(`(?im)^status: *off\s*$`)

// agent is a fence agent, set up for one target.
type agent struct {
	device spec.FenceDevice
	target string
}

// call is an agent with its options and environment, ready to be asked.
type call struct {
	metadata metadata
	device   spec.FenceDevice
	options  map[string]string
	env      []string
	// secrets are hidden in what the agent prints.
	secrets []string
	tools   map[string]tool
	// cleanups follow the run.
	cleanups []func() error
}

func (c *call) close() {
	for _, cleanup := range c.cleanups {
		_ = cleanup()
	}
}

func (c *call) ask(ctx context.Context, what action) (ending, error) {
	ended, err := execute(ctx, []string{c.device.Agent}, c.env, c.input(what), c.device.Timeout)
	ended.secrets = c.secrets
	return ended, err
}

func (a agent) switchOn(ctx context.Context) error {
	c, err := a.prepare(ctx)
	defer c.close()
	if err != nil {
		return err
	}
	ended, err := c.ask(ctx, actionOn)
	return cmp.Or(err, ended.failure())
}

// switchOff succeeds once the agent has seen the power off, which is what its exit status 0 says.
func (a agent) switchOff(ctx context.Context) error {
	c, err := a.prepare(ctx)
	defer c.close()
	if err != nil {
		return err
	}
	ended, err := c.ask(ctx, actionOff)
	if err != nil || ended.code == 0 {
		return err
	}
	// Some controllers refuse to switch off what is off.
	ctx, cancel := context.WithTimeout(ctx, secondLookLimit)
	defer cancel()
	if status, err := c.ask(ctx, actionStatus); err == nil && status.code == exitOff && saysOff.MatchString(status.stdout) {
		return nil
	}
	return ended.failure()
}

// check prefers status to monitor, which passes even if the target's plug is wrong.
func (a agent) check(ctx context.Context) (cluster.Power, error) {
	c, err := a.prepare(ctx)
	defer c.close()
	if err != nil {
		return "", err
	}
	what := actionStatus
	if c.metadata.offers(actionMonitor) && !c.metadata.offers(actionStatus) {
		what = actionMonitor
	}
	switch ended, err := c.ask(ctx, what); {
	case err != nil || !ended.answers():
		return "", cmp.Or(err, ended.failure())
	case what == actionMonitor:
		return "", nil
	case ended.code == exitOff:
		return cluster.PowerOff, nil
	}
	return cluster.PowerOn, nil
}

// answers reports whether a status or monitor reached the device, be the power on or off.
func (e ending) answers() bool {
	return e.code == 0 || e.code == exitOff && (saysOff.MatchString(e.stdout) || e.stderr == "")
}
