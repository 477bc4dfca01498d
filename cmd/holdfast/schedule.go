package main

import (
	"cmp"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func scheduleCommand() *cli.Command {
	return &cli.Command{
		Name: "schedule", Usage: "show the last and next runs of tasks, syncs and this node's checks", ArgsUsage: "[SELECTOR...]",
		Flags: commonFlags(appFlag()),
		Action: online(atLeast(0), func(c *call) error {
			answer, err := c.agent.GetSchedule(c.ctx, &agentv1.GetScheduleRequest{Selector: c.selector()})
			if err == nil {
				_, err = showAnswer(c, answer, renderTimetable)
			}
			return err
		}),
	}
}

func localTime(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return at.Local().Format(time.DateTime)
}

func renderTimetable(t *text, timetable report.Timetable) {
	rows := [][]cell{cells(bold, "SERVICE", "WHAT", "SCHEDULE", "LAST", "ON", "NEXT", "")}
	for _, e := range timetable.Entries {
		note := cell{e.Error, yellow}
		if e.Running {
			note = cell{text: "running"}
		}
		rows = append(rows, append(cells(plain, string(e.Service), e.What, cmp.Or(e.Schedule, "-"),
			localTime(e.Last), cmp.Or(e.LastOn, "-"), localTime(e.Next)), note))
	}
	t.table(rows)
}
