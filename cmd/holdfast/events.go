package main

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func historyFlags(what string, own ...cli.Flag) []cli.Flag {
	return commonFlags(append(own,
		&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "go on printing until Ctrl-C"},
		&cli.UintFlag{Name: "lines", Aliases: []string{"n"}, Value: 100, Usage: "begin with the last `N` " + what})...)
}

func (c *call) lines() uint32 { return uint32(min(c.Uint("lines"), math.MaxInt32)) }

func eventsCommand() *cli.Command {
	return &cli.Command{
		Name: "events", Usage: "show the cluster's history",
		Flags:  historyFlags("events", &cli.StringFlag{Name: "service", Usage: "only the events of this `SERVICE`"}),
		Action: online(exactly(0), showEvents),
	}
}

func showEvents(c *call) error {
	stream, err := c.agent.Events(c.ctx, &agentv1.EventsRequest{Service: c.String("service"), Last: c.lines(), Follow: c.Bool("follow")})
	if err != nil {
		return err
	}
	return c.untilInterrupted(receive(stream, func(answer *agentv1.EventsResponse) error {
		for _, document := range answer.GetDocuments() {
			event, err := decode[report.Event](document)
			if err == nil {
				err = showItem(c, event, renderEvent)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))
}

func renderEvent(t *text, event report.Event) {
	message := event.Message
	if subject := strings.TrimSpace(event.Service + " " + event.Resource); subject != "" {
		message = subject + ": " + message
	}
	if event.Took > 0 {
		message += fmt.Sprintf(" (took %s)", max(time.Duration(event.Took).Round(time.Millisecond), time.Millisecond))
	}
	if event.By != "" {
		message += " (by " + event.By + ")"
	}
	t.paint(map[cluster.EventKind]colour{
		cluster.EventFailure: red, cluster.EventFence: yellow, cluster.EventLease: yellow,
		cluster.EventWarning: yellow, cluster.EventKill: yellow,
	}[event.Kind],
		"%s %s %-7s %s", event.Time.Local().Format(time.DateTime+".000"), event.Node, event.Kind, message)
}

func logsCommand() *cli.Command {
	return &cli.Command{
		Name: "logs", Usage: "show a service's events, and its programs' output on every live node", ArgsUsage: "SERVICE",
		Flags: historyFlags("events, and lines of each resource"), Action: online(exactly(1), showLogs),
	}
}

func showLogs(c *call) error {
	stream, err := c.agent.Logs(c.ctx, &agentv1.LogsRequest{Service: c.Args().First(), Last: c.lines(), Follow: c.Bool("follow")})
	if err != nil {
		return err
	}
	var incomplete error
	err = receive(stream, func(answer *agentv1.LogsResponse) error {
		line, err := decode[report.LogLine](answer.GetDocument())
		if err != nil {
			return err
		}
		if line.Error != "" {
			incomplete = errShown
		}
		return showItem(c, line, renderLogLine)
	})
	return c.untilInterrupted(cmp.Or(err, incomplete))
}

func renderLogLine(t *text, line report.LogLine) {
	switch {
	case line.Error != "":
		complain(line.Node + ": " + line.Error)
	case line.Event != nil:
		renderEvent(t, *line.Event)
	default:
		t.line("%s %s | %s", line.Node, line.Resource, line.Text)
	}
}
