package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"filippo.io/age"
	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

func secretCommand() *cli.Command {
	return &cli.Command{
		Name: "secret", Usage: "keep passwords and keys for all nodes, encrypted",
		Subcommands: append(valueCommands{valuefile.Secret}.all(), &cli.Command{
			Name: "keygen", Usage: "write a private key that can open backups, and print its public key", ArgsUsage: "FILE",
			Flags: commonFlags(), Action: offline(exactly(1), generateKey),
		}),
	}
}

func configMapCommand() *cli.Command {
	return &cli.Command{
		Name: "configmap", Usage: "keep the values of configs_environment for all nodes", Subcommands: valueCommands{valuefile.Config}.all(),
	}
}

// valueCommands are those that secrets and config maps have in common.
type valueCommands struct{ kind valuefile.Kind }

func (v valueCommands) all() []*cli.Command {
	const name = "[NAMESPACE:]OBJECT/KEY"
	return []*cli.Command{
		// The check of the arguments would quote one too many, which may be the value.
		{Name: "set", Usage: "store standard input as a value", ArgsUsage: name, Flags: commonFlags(), Action: offline(atLeast(1), v.set)},
		{Name: "list", Usage: "list the values, and what uses each", Flags: commonFlags(), Action: online(exactly(0), v.list)},
		{Name: "show", Usage: "print a value", ArgsUsage: name, Flags: commonFlags(), Action: online(exactly(1), v.show)},
		{
			Name: "delete", Usage: "remove a value that nothing uses", ArgsUsage: name,
			Flags: commonFlags(&cli.BoolFlag{Name: "force", Usage: "remove it even if a file names it"}), Action: online(exactly(1), v.delete),
		},
	}
}

func (v valueCommands) plain() bool { return v.kind == valuefile.Config }

func (v valueCommands) set(c *call) error {
	name, err := v.kind.Parse(c.Args().First())
	if c.NArg() > 1 {
		return usageError("the value comes from standard input, as in `" + v.kind.Command() + " set db/password < FILE`")
	} else if err != nil {
		return usageError(err.Error())
	}
	value, err := v.readValue(c, name)
	if err != nil {
		return err
	}
	if err := c.connect(); err != nil {
		return err
	}
	answer, err := c.agent.SetSecret(c.ctx, &agentv1.SetSecretRequest{Name: name.String(), ConfigMap: v.plain(), Value: value})
	if err == nil {
		_, err = showAnswer(c, answer, renderValueChange)
	}
	return err
}

// readValue reads one byte past the limit at most. On a terminal it asks for a secret, and does not echo it.
func (v valueCommands) readValue(c *call, name valuefile.Name) ([]byte, error) {
	input := int(os.Stdin.Fd())
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, valuefile.MaxSize+1)) }
	if state, err := term.GetState(input); err == nil && v.plain() {
		fmt.Fprintf(os.Stderr, "Type the value of %s, and then Ctrl-D:\n", name)
	} else if err == nil {
		fmt.Fprintf(os.Stderr, "The value of %s: ", name)
		defer fmt.Fprintln(os.Stderr)
		defer func() { _ = term.Restore(input, state) }() // or Ctrl-C would leave the echo off
		read = func() ([]byte, error) { return term.ReadPassword(input) }
	}
	type result struct {
		value []byte
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := read()
		done <- result{value, err}
	}()
	select {
	case got := <-done:
		return got.value, got.err
	case <-c.ctx.Done():
		return nil, errors.New("interrupted; nothing was changed")
	}
}

func renderValueChange(t *text, change report.ValueChange) {
	t.line("%s: %s", change.Name, describeChange(report.FileChange{Kind: change.Kind, Stored: true, Revision: change.Revision}))
	if len(change.Outdated) > 0 {
		t.paint(yellow, "Still running with the old value: %s", strings.Join(change.Outdated, ", "))
		t.line("Next: holdfast restart %s", shellquote.Join(change.Outdated...))
	}
}

func (v valueCommands) list(c *call) error {
	answer, err := c.agent.ListSecrets(c.ctx, &agentv1.ListSecretsRequest{ConfigMap: v.plain()})
	if err != nil {
		return err
	}
	_, err = showAnswer(c, answer, func(t *text, list report.Values) {
		if len(list.Values) == 0 {
			t.line("There is none; `%s set OBJECT/KEY` stores one.", v.kind.Command())
			return
		}
		rows := [][]cell{cells(bold, "NAME", "REVISION", "SET", "BY", "USED BY")}
		for _, value := range list.Values {
			rows = append(rows, cells(plain, value.Name, strconv.FormatUint(value.Revision, 10), value.SetAt.Local().Format(time.DateTime),
				value.SetBy, strings.Join(value.UsedBy, ", ")))
		}
		t.table(rows)
	})
	return err
}

func (v valueCommands) show(c *call) error {
	type document struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	}
	answer, err := c.agent.GetSecret(c.ctx, &agentv1.GetSecretRequest{Name: c.Args().First(), ConfigMap: v.plain()})
	if err != nil {
		return err
	}
	if c.json && !utf8.Valid(answer.GetValue()) {
		return errors.New("the value is not text, so JSON cannot hold it; leave -o json out")
	}
	return show(c, document{c.Args().First(), string(answer.GetValue())}, func(t *text, d document) {
		if t.verbatim(d.Value); onTerminal() && !strings.HasSuffix(d.Value, "\n") {
			t.line("")
		}
	})
}

func (v valueCommands) delete(c *call) error {
	answer, err := c.agent.DeleteSecret(c.ctx, &agentv1.DeleteSecretRequest{
		Name: c.Args().First(), ConfigMap: v.plain(), Force: c.Bool("force"),
	})
	if err == nil {
		_, err = showAnswer(c, answer, renderValueChange)
	}
	return err
}

func generateKey(c *call) error {
	type document struct {
		Key string `json:"key"`
	}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(c.Args().First(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists, and may be all that opens a backup; name another file", c.Args().First())
	} else if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "# public key: %s\n%s\n", identity.Recipient(), identity)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return show(c, document{identity.Recipient().String()}, func(t *text, d document) { t.line("%s", d.Key) })
}
