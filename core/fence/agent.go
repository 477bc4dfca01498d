package fence

import (
	"context"
	"encoding/xml"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/spec"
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
var saysOff = regexp.MustCompile(`(?im)^status: *off\s*$`)

// agent is a fence agent, set up for one target.
type agent struct {
	device spec.FenceDevice
	target string
}

func (a agent) ask(ctx context.Context, what action) (ending, error) {
	input, secrets, err := a.input(what)
	if err != nil {
		return ending{}, err
	}
	ended, err := execute(ctx, []string{a.device.Agent}, input, a.device.Timeout)
	ended.secrets = secrets
	return ended, err
}

func (a agent) do(ctx context.Context, what action) error {
	ended, err := a.ask(ctx, what)
	if err != nil {
		return err
	}
	return ended.failure()
}

// switchOff succeeds once the agent has seen the power off, which is what its exit status 0 says.
func (a agent) switchOff(ctx context.Context) error {
	ended, err := a.ask(ctx, actionOff)
	if err != nil || ended.code == 0 {
		return err
	}
	// Some controllers refuse to switch off what is off.
	ctx, cancel := context.WithTimeout(ctx, secondLookLimit)
	defer cancel()
	if status, err := a.ask(ctx, actionStatus); err == nil && status.code == exitOff && saysOff.MatchString(status.stdout) {
		return nil
	}
	return ended.failure()
}

// check prefers status to monitor, which passes even if the target's plug is wrong.
func (a agent) check(ctx context.Context) error {
	ended, err := a.ask(ctx, actionStatus)
	if err == nil && !ended.answers() && a.lacksStatus(ctx) {
		ended, err = a.ask(ctx, actionMonitor)
	}
	if err != nil || ended.answers() {
		return err
	}
	return ended.failure()
}

// answers reports whether a status or monitor reached the device, be the power on or off.
func (e ending) answers() bool {
	return e.code == 0 || e.code == exitOff && (saysOff.MatchString(e.stdout) || e.stderr == "")
}

func (a agent) lacksStatus(ctx context.Context) bool {
	type offer struct {
		Name action `xml:"name,attr"`
	}
	var metadata struct {
		Actions []offer `xml:"actions>action"`
	}
	ended, err := execute(ctx, []string{a.device.Agent}, fmt.Sprintf("action=%s\n", actionMetadata), a.device.Timeout)
	return err == nil && xml.Unmarshal([]byte(ended.stdout), &metadata) == nil &&
		slices.Contains(metadata.Actions, offer{actionMonitor}) && !slices.Contains(metadata.Actions, offer{actionStatus})
}
