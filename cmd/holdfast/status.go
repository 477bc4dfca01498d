package main

import (
	"context"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name: "status", Usage: "show nodes and services, and the resources of selected services",
		ArgsUsage: "[SELECTOR...]", Flags: commonFlags(appFlag()),
		Action: online(atLeast(0), func(c *call) error {
			ctx, cancel := context.WithTimeout(c.ctx, answerTimeout)
			defer cancel()
			status, err := c.fetchStatus(ctx, c.selector())
			if err != nil {
				return err
			}
			return show(c, status, renderStatus)
		}),
	}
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
