package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show nodes and services, and the resources of selected services",
		ArgsUsage: "[SELECTOR...]",
		Flags:     commonFlags(appFlag(), &cli.BoolFlag{Name: "check", Usage: "exit with 1 unless every selected service is known to be up"}),
		Action: online(atLeast(0), func(c *call) error {
			ctx, cancel := context.WithTimeout(c.ctx, answerTimeout)
			defer cancel()
			status, err := c.fetchStatus(ctx, c.selector())
			if err != nil {
				return err
			}
			if err := show(c, status, renderStatus); err != nil || !c.Bool("check") {
				return err
			}
			return checkUp(status)
		}),
	}
}

func checkUp(status report.Status) error {
	switch {
	case status.Agent.Trouble != "":
		return fmt.Errorf("%s is out of touch with the cluster, and cannot tell what is up; ask another node", status.Agent.Node)
	case len(status.Services) == 0:
		return errors.New("there is no service to check")
	}
	var faults []string
	for _, service := range status.Services {
		switch {
		case service.Status == spec.Up, service.Status == spec.NotApplicable && len(service.RunningOn) > 0: // it has nothing to test
		case service.Status == spec.NotApplicable:
			faults = append(faults, string(service.Path)+" (not running)")
		default:
			faults = append(faults, fmt.Sprintf("%s (%s)", service.Path, service.Status))
		}
	}
	if len(faults) > 0 {
		return errors.New("not up: " + strings.Join(faults, ", ") + "; `holdfast explain SERVICE` says why")
	}
	return nil
}

// answerTimeout is how long status waits for an agent that is frozen.
const answerTimeout = 15 * time.Second

func (c *call) fetchStatus(ctx context.Context, selector *agentv1.Selector) (report.Status, error) {
	stream, err := c.agent.Status(ctx, &agentv1.StatusRequest{Selector: selector})
	if err != nil {
		return report.Status{}, err
	}
	answer, err := stream.Recv()
	if err != nil {
		return report.Status{}, err
	}
	return decode[report.Status](answer.GetDocument())
}

func monCommand() *cli.Command {
	return &cli.Command{
		Name: "mon", Usage: "show the status, and again at each change", ArgsUsage: "[SELECTOR...]", Flags: commonFlags(appFlag()),
		Action: online(atLeast(0), monitor),
	}
}

func monitor(c *call) error {
	const clearScreen = "\x1b[H\x1b[2J"
	stream, err := c.agent.Status(c.ctx, &agentv1.StatusRequest{Selector: c.selector(), Follow: true})
	if err != nil {
		return err
	}
	return c.untilInterrupted(receive(stream, func(answer *agentv1.StatusResponse) error {
		status, err := decode[report.Status](answer.GetDocument())
		if err != nil {
			return err
		}
		return showItem(c, status, func(t *text, status report.Status) {
			if onTerminal() {
				t.write(plain, clearScreen)
			}
			t.paint(faint, "%s, seen from %s at %s", status.Cluster, status.Agent.Node, time.Now().Format(time.TimeOnly))
			renderStatus(t, status)
			t.gap()
		})
	}))
}
