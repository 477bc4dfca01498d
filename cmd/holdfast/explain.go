package main

import (
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func explainCommand() *cli.Command {
	return &cli.Command{
		Name: "explain", Usage: "say why a service is where it is, and what it waits for", ArgsUsage: "SERVICE", Flags: commonFlags(),
		Action: online(exactly(1), func(c *call) error {
			answer, err := c.agent.Explain(c.ctx, &agentv1.ExplainRequest{Service: c.Args().First()})
			if err == nil {
				_, err = showAnswer(c, answer, renderExplanation)
			}
			return err
		}),
	}
}

func renderExplanation(t *text, e report.Explanation) {
	renderTrouble(t, e.Agent)
	t.paint(bold, "%s (%s): %s", e.Path, e.Status, e.Why)
	if wait := e.Decision.Wait; wait != nil && wait.Remedy != "" {
		t.paint(yellow, "Remedy: %s", wait.Remedy)
	}
	renderActions(t, e.Actions)
	if e.Leader != "" {
		t.line("It is a subgroup of %s, and runs where that does.", e.Leader)
	}
	for _, failures := range e.Failures {
		t.paint(yellow, "%s", describeFailures(failures))
	}
	if len(e.Nodes) == 0 {
		return
	}
	t.gap()
	rows := [][]cell{cells(bold, "NODE", "RANK", "RULE", "REASON")}
	for _, verdict := range e.Nodes {
		name, rank := cell{text: verdict.Node}, cell{strconv.Itoa(verdict.Rank), green}
		if verdict.Holds {
			name.text += " (owner)"
		}
		if verdict.Rank == 0 {
			rank = cell{"ruled out", red}
		}
		rows = append(rows, []cell{name, rank, {text: string(verdict.Rule)}, {text: withRemedy(verdict.Reason, verdict.Remedy)}})
	}
	t.table(rows)
}
