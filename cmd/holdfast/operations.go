package main

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func operationsCommand() *cli.Command {
	return &cli.Command{
		Name: "operations", Usage: "list the latest commands on services and nodes, and how each ended", ArgsUsage: "[SELECTOR...]",
		Flags: commonFlags(appFlag(),
			&cli.StringFlag{Name: "node", Usage: "list the drains, freezes and thaws of `NODE`"},
			&cli.Uint64Flag{Name: "id", Usage: "show only the operation `ID`, and fail if it has"},
			&cli.BoolFlag{Name: "wait", Usage: "first wait for those that are under way"}, timeoutFlag(0)),
		Action: online(atLeast(0), listOperations),
	}
}

func listOperations(c *call) error {
	ctx, cancel := c.untilTimeout()
	defer cancel()
	request := &agentv1.ListOperationsRequest{Selector: c.selector(), Node: c.String("node"), Id: c.Uint64("id"), Wait: c.Bool("wait")}
	stream, err := c.agent.ListOperations(ctx, request)
	var answer *agentv1.ListOperationsResponse
	if err == nil {
		answer, err = stream.Recv()
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("stopped waiting; the operations carry on")
	}
	if err != nil {
		return err
	}
	list, err := showAnswer(c, answer, renderOperations)
	unsuccessful := func(o report.Operation) bool { return o.State == report.Failed || o.State == report.Superseded }
	if err == nil && request.GetId() != 0 && slices.ContainsFunc(list.Operations, unsuccessful) {
		return errShown
	}
	return err
}

func renderOperations(t *text, list report.Operations) {
	rows := [][]cell{cells(bold, "ID", "ON", "COMMAND", "BY", "BEGAN", "TOOK", "STATE", "")}
	for _, o := range list.Operations {
		took := "-"
		if !o.Ended.IsZero() { // two nodes' clocks may disagree
			took = max(0, o.Ended.Sub(o.Began)).Round(100 * time.Millisecond).String()
		}
		row := cells(plain, strconv.FormatUint(o.ID, 10), o.Subject(), o.Command, cmp.Or(o.By, "-"), localTime(o.Began), took)
		rows = append(rows, append(row, cell{string(o.State), stateColours[o.State]}, cell{text: withRemedy(o.Message, o.Remedy)}))
	}
	t.table(rows)
	if list.Agent.Trouble != "" {
		t.paint(yellow, "This may be out of date: %s", list.Agent.Trouble)
	}
}
