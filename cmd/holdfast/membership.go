package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/backup"
	"github.com/holdfast-ha/holdfast/core/api/report"
	membershipv1 "github.com/holdfast-ha/holdfast/proto/holdfast/membership/v1"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name: "revoke", Usage: "lock a node out at once, even one that runs",
		ArgsUsage: "NAME", Flags: commonFlags(), Action: online(exactly(1), revokeNode),
	}
}

func removeCommand() *cli.Command {
	return &cli.Command{
		Name: "remove", Usage: "lock out and forget a node that runs nothing",
		ArgsUsage: "NAME", Flags: commonFlags(), Action: online(exactly(1), removeNode),
	}
}

func exportCommand() *cli.Command {
	return &cli.Command{
		Name: "export", Usage: "print the allow list, to edit and load", Flags: commonFlags(), Action: online(exactly(0), exportAllowList),
	}
}

func loadCommand() *cli.Command {
	return &cli.Command{
		Name: "load", Usage: "replace the allow list", ArgsUsage: "FILE",
		Flags: commonFlags(&cli.BoolFlag{Name: "revoke", Usage: "allow a list that takes keys away"}), Action: online(exactly(1), loadAllowList),
	}
}

func consulCommand() *cli.Command {
	return &cli.Command{
		Name: "consul", Usage: "show the servers and clients of the managed Consul",
		Flags: commonFlags(&cli.BoolFlag{Name: "wait", Usage: "first wait until no change to it is pending, and new nodes are up"},
			timeoutFlag(2*time.Minute)),
		Action: offline(exactly(0), describeConsul),
	}
}

func backupCommand() *cli.Command {
	return &cli.Command{
		Name: "backup", Usage: "save all configuration", ArgsUsage: "FILE", Action: online(exactly(1), backUp),
		Flags: commonFlags(&cli.StringSliceFlag{Name: "recipient", Usage: "encrypt the secrets for this public `KEY` too"}),
	}
}

func restoreCommand() *cli.Command {
	return &cli.Command{
		Name: "restore", Usage: "bring a backup's configuration back", ArgsUsage: "FILE",
		Flags: commonFlags(restartFlag(), &cli.BoolFlag{Name: "thaw", Usage: "let new services start at once, if they were started when saved"},
			&cli.StringFlag{Name: "identity", Usage: "open the secrets with the private key in `FILE`"}),
		Action: online(exactly(1), restore),
	}
}

func (c *call) membership() membershipv1.MembershipServiceClient {
	return membershipv1.NewMembershipServiceClient(c.conn)
}

// notedResults is what [call.done] prints, and more.
type notedResults struct {
	report.Results
	Notes []string `json:"notes,omitempty"`
	// Join is the command for a node that has been allowed.
	Join string `json:"join,omitempty"`
}

func (c *call) showNoted(name, message string, document notedResults) error {
	result := report.Result{Name: name, State: report.Done, Message: message}
	document.Results.Results = []report.Result{result}
	return show(c, document, func(t *text, d notedResults) {
		renderResult(t, result)
		renderNotes(t, d.Notes)
		if d.Join != "" {
			t.line("On %s, run:", name)
			t.line("  %s", d.Join)
		}
	})
}

func renderNotes(t *text, notes []string) {
	for _, note := range notes {
		t.line("%s", note)
	}
}

func (c *call) doneWithNotes(name, message string, notes []string) error {
	return c.showNoted(name, message, notedResults{Notes: notes})
}

// invite ends `node allow`.
func (c *call) invite(name string) error {
	member, err := c.membership().Introduce(c.ctx, &membershipv1.IntroduceRequest{})
	if err != nil {
		return err
	}
	address := member.GetAddress()
	if strings.HasPrefix(address, "[") { // a shell would take it for a pattern
		address = "'" + address + "'"
	}
	return c.showNoted(name, "allowed", notedResults{Join: fmt.Sprintf("holdfast cluster join %s %s", address, member.GetKey())})
}

func revokeNode(c *call) error {
	name := strings.ToLower(c.Args().First())
	answer, err := c.membership().RevokeNode(c.ctx, &membershipv1.RevokeNodeRequest{Node: name})
	if err != nil {
		return err
	}
	return c.doneWithNotes(name, "revoked", answer.GetNotes())
}

func removeNode(c *call) error {
	name := strings.ToLower(c.Args().First())
	answer, err := c.membership().RemoveNode(c.ctx, &membershipv1.RemoveNodeRequest{Node: name})
	if err != nil {
		return err
	}
	return c.doneWithNotes(name, "removed", answer.GetNotes())
}

func exportAllowList(c *call) error {
	type document struct {
		Text string `json:"text"`
	}
	answer, err := c.membership().ExportAllowList(c.ctx, &membershipv1.ExportAllowListRequest{})
	if err != nil {
		return err
	}
	return show(c, document{answer.GetText()}, func(t *text, d document) { t.verbatim(d.Text) })
}

// readAtMost reads one byte past the limit, which is enough for the parser to refuse.
func readAtMost(name string, limit int64) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit+1))
}

func loadAllowList(c *call) error {
	name := strings.ToValidUTF8(c.Args().First(), "?")
	list, err := readAtMost(c.Args().First(), backup.MaxAllowList)
	if err != nil {
		return err
	}
	answer, err := c.membership().LoadAllowList(c.ctx,
		&membershipv1.LoadAllowListRequest{FileName: name, Text: list, Revoke: c.Bool("revoke")})
	switch {
	case err != nil:
		return err
	case len(answer.GetChanges()) == 0:
		return c.done(name, "unchanged")
	}
	return c.doneWithNotes(name, "loaded", append(answer.GetChanges(), answer.GetNotes()...))
}

func describeConsul(c *call) error {
	const askInterval = 200 * time.Millisecond
	ctx, cancel := c.untilTimeout()
	defer cancel()
	for told := ""; ; time.Sleep(askInterval) {
		description, err := c.askConsul()
		if waiting := c.Bool("wait") && ctx.Err() == nil; waiting && (errors.Is(err, errNoAgent) || err == nil && description.Pending != "") {
			if description.Pending != told && description.Pending != "" && !c.json {
				fmt.Fprintln(os.Stderr, printable(description.Pending))
			}
			told = description.Pending
			continue
		}
		if err == nil {
			err = show(c, description, renderConsul)
		}
		if err == nil && (len(description.Nodes) == 0 || c.Bool("wait") && description.Pending != "") {
			return errShown
		}
		return err
	}
}

func (c *call) askConsul() (report.Consul, error) {
	if err := c.connect(); err != nil {
		return report.Consul{}, err
	}
	answer, err := c.membership().DescribeConsul(c.ctx, &membershipv1.DescribeConsulRequest{})
	if err != nil {
		return report.Consul{}, err
	}
	return decode[report.Consul](answer.GetDocument())
}

func renderConsul(t *text, description report.Consul) {
	if description.Trouble != "" {
		renderConsulTrouble(t, description)
		return
	}
	rows := [][]cell{cells(bold, "NODE", "ROLE", "CONSUL")}
	var down []string
	for _, node := range description.Nodes {
		state := cell{"up", green}
		if !node.Alive {
			state, down = cell{"down", red}, append(down, node.Name)
		}
		rows = append(rows, append(cells(plain, node.Name, node.Role), state))
	}
	if len(description.Nodes) > 0 {
		t.table(rows)
		t.line("Consul can do without %s.", count(description.Tolerates, "more server"))
	}
	if description.Pending != "" {
		t.paint(yellow, "Pending: %s", description.Pending)
	} else if len(down) > 0 {
		t.paint(yellow, "To see why it is down on %s, run `holdfast cluster consul` there.", strings.Join(down, ", "))
	}
}

func renderConsulTrouble(t *text, description report.Consul) {
	t.paint(red, "Consul does not answer: %s", description.Trouble)
	if len(description.LastLines) > 0 {
		t.line("The last lines of %s:", description.Log)
	} else if description.Log != "" {
		t.line("Its log is %s.", description.Log)
	}
	for _, line := range description.LastLines {
		t.paint(faint, "  %s", line)
	}
	if description.Remedy != "" {
		t.paint(yellow, "Remedy: %s", description.Remedy)
	}
}

func repairConsul(c *call) error {
	answer, err := c.membership().RepairConsul(c.ctx, &membershipv1.RepairConsulRequest{})
	if err != nil {
		return err
	}
	var notes []string
	if aside := answer.GetSetAside(); aside != "" {
		notes = []string{"Its old data is kept in " + aside + "; remove that when you no longer need it."}
	}
	return c.doneWithNotes(answer.GetNode(), "Consul is repaired, and up to date", notes)
}

func backUp(c *call) error {
	name := c.Args().First()
	// A new file takes the old one's place, which must not happen to a device.
	if old, err := os.Lstat(name); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name the file to write", name)
	}
	answer, err := c.membership().Backup(c.ctx, &membershipv1.BackupRequest{Recipients: c.StringSlice("recipient")})
	if err != nil {
		return err
	}
	if err := writePrivate(name, answer.GetArchive()); err != nil {
		return err
	}
	return c.doneWithNotes(name, answer.GetSummary(), answer.GetNotes())
}

func restore(c *call) error {
	type document struct {
		report.Application
		Notes []string `json:"notes,omitempty"`
	}
	archive, err := readAtMost(c.Args().First(), backup.MaxSize)
	if err != nil {
		return err
	}
	var identity []byte
	if c.IsSet("identity") {
		if identity, err = readAtMost(c.String("identity"), valuefile.MaxSize); err != nil {
			return err
		}
	}
	answer, err := c.membership().Restore(c.ctx, &membershipv1.RestoreRequest{
		Archive: archive, Thaw: c.Bool("thaw"), Restart: c.Bool("restart"), Identity: identity,
	})
	if err != nil {
		return err
	}
	application, err := decode[report.Application](answer.GetDocument())
	if err != nil {
		return err
	}
	c.tellProblems(application.Problems)
	err = show(c, document{application, answer.GetNotes()}, func(t *text, d document) {
		renderApplication(t, d.Application, false)
		renderNotes(t, d.Notes)
	})
	return cmp.Or(failureOf(application, "the backup's files have errors here, so none was stored"), err)
}
