package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func timelineCommand() *cli.Command {
	return &cli.Command{
		Name: "timeline", Usage: "show which node ran what, when, and why", ArgsUsage: "[SERVICE]",
		Flags:  commonFlags(&cli.UintFlag{Name: "lines", Aliases: []string{"n"}, Value: 100, Usage: "go back as far as the last `N` events"}),
		Action: online(arity{0, 1}, showTimeline),
	}
}

func showTimeline(c *call) error {
	answer, err := c.agent.GetTimeline(c.ctx, &agentv1.GetTimelineRequest{Service: c.Args().First(), Last: c.lines()})
	if err == nil {
		_, err = showAnswer(c, answer, renderTimeline)
	}
	return err
}

func renderTimeline(t *text, ownership report.Ownership) {
	if len(ownership.Spans) == 0 {
		t.line("The events that are kept tell of no start or stop.")
		return
	}
	rows := [][]cell{cells(bold, "FROM", "FOR", "SERVICE", "NODE", "PHASE", "REASON")}
	for _, span := range ownership.Spans {
		from, length := "earlier", "-"
		if !span.From.IsZero() {
			from = span.From.Local().Format(time.DateTime + ".000")
		}
		if span.To.IsZero() {
			length = "until now"
		} else if !span.From.IsZero() {
			length = span.To.Sub(span.From).Round(time.Millisecond).String()
		}
		rows = append(rows, cells(plain, from, length, string(span.Service), span.Node, string(span.Phase), span.Reason))
	}
	t.table(rows)
}
