package main

import (
	"cmp"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func snapshotCommand() *cli.Command {
	store := &cli.StringFlag{Name: "store", Usage: "the store's `NAME`, unless cluster.conf has just one"}
	return &cli.Command{Name: "snapshot", Usage: "save services' data and files in a store, for restore_from", Subcommands: []*cli.Command{
		{Name: "init", Usage: "make a new store's repository", Flags: commonFlags(store), Action: online(exactly(0), initStore)},
		serviceCommand("create", agentv1.Verb_VERB_SNAPSHOT, "save running services' file systems and files", store),
		{
			Name: "list", Usage: "list a store's snapshots", ArgsUsage: "[SERVICE]",
			Flags: commonFlags(store), Action: online(arity{0, 1}, listSnapshots),
		},
		{
			Name: "config", Usage: "print a snapshot's service file, with restore_from set to that snapshot", ArgsUsage: "SNAPSHOT",
			Flags:  commonFlags(store, &cli.BoolFlag{Name: "verbatim", Usage: "print the file just as it was saved"}),
			Action: online(exactly(1), showSnapshotConfig),
		},
	}}
}

func initStore(c *call) error {
	answer, err := c.agent.InitStore(c.ctx, &agentv1.InitStoreRequest{Store: c.String("store")})
	if err != nil {
		return err
	}
	return c.done(answer.GetStore(), "made the repository "+answer.GetRepository())
}

func listSnapshots(c *call) error {
	answer, err := c.agent.ListSnapshots(c.ctx, &agentv1.ListSnapshotsRequest{Store: c.String("store"), Service: c.Args().First()})
	if err == nil {
		_, err = showAnswer(c, answer, renderSnapshots)
	}
	return err
}

func renderSnapshots(t *text, list report.Snapshots) {
	rows := [][]cell{cells(bold, "SNAPSHOT", "SERVICE", "TIME", "NODE", "RESOURCES")}
	for _, s := range list.Snapshots {
		rows = append(rows, cells(plain, s.ID, string(s.Service), localTime(s.Time), s.Node, cmp.Or(strings.Join(s.Resources, " "), "-")))
	}
	t.table(rows)
}

func showSnapshotConfig(c *call) error {
	type document struct {
		Name string `json:"name"`
		Text string `json:"text"`
	}
	answer, err := c.agent.GetSnapshotConfig(c.ctx, &agentv1.GetSnapshotConfigRequest{
		Store: c.String("store"), Snapshot: c.Args().First(), Verbatim: c.Bool("verbatim"),
	})
	if err != nil {
		return err
	}
	return show(c, document{answer.GetService(), string(answer.GetText())}, func(t *text, d document) { t.verbatim(d.Text) })
}
