package main

import (
	"fmt"
	"strconv"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func historyCommand() *cli.Command {
	return &cli.Command{
		Name: "history", Usage: "list a file's revisions", ArgsUsage: "SERVICE", Flags: commonFlags(),
		Action: online(exactly(1), func(c *call) error {
			answer, err := c.fetchRevision(0)
			if err == nil {
				_, err = showAnswer(c, answer, renderRevisions)
			}
			return err
		}),
	}
}

func renderRevisions(t *text, history report.Revisions) {
	rows := [][]cell{cells(bold, "REVISION", "APPLIED", "BY")}
	for _, revision := range history.Revisions {
		rows = append(rows, cells(plain, fmt.Sprint(revision.Number), localTime(revision.AppliedAt), revision.AppliedBy))
	}
	t.table(rows)
}

func (c *call) fetchRevision(number uint64) (*agentv1.GetHistoryResponse, error) {
	return c.agent.GetHistory(c.ctx, &agentv1.GetHistoryRequest{Service: c.Args().First(), Revision: number})
}

func rollbackCommand() *cli.Command {
	return &cli.Command{
		Name: "rollback", Usage: "apply an earlier revision again, by default the last", ArgsUsage: "SERVICE [REVISION]",
		Flags: commonFlags(restartFlag()), Action: offline(arity{1, 2}, rollBack),
	}
}

func rollBack(c *call) error {
	number, err := strconv.ParseUint(c.Args().Get(1), 10, 64)
	if c.NArg() == 2 && (err != nil || number == 0) {
		return usageError(fmt.Sprintf("%q is not the number of a revision", c.Args().Get(1)))
	}
	if err := c.connect(); err != nil {
		return err
	}
	config, err := c.fetchConfig()
	if err != nil {
		return err
	}
	if c.NArg() == 1 {
		if number, err = previousRevision(c); err != nil {
			return err
		}
	}
	earlier, err := c.fetchRevision(number)
	if err != nil {
		return err
	}
	application, err := c.replace(config, config.GetFileName(), earlier.GetText())
	if err != nil {
		return err
	}
	return c.concludeApply(application, false)
}

func previousRevision(c *call) (uint64, error) {
	answer, err := c.fetchRevision(0)
	if err != nil {
		return 0, err
	}
	history, err := decode[report.Revisions](answer.GetDocument())
	if err != nil {
		return 0, err
	}
	if len(history.Revisions) < 2 {
		return 0, fmt.Errorf("%s has no earlier revision", history.Name)
	}
	return history.Revisions[len(history.Revisions)-2].Number, nil
}
