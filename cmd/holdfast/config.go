package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// rewriteAttempts bounds how often set and unset start over because somebody else was first.
const rewriteAttempts = 20

func configCommand() *cli.Command {
	subcommands := []*cli.Command{
		{Name: "show", Usage: "print a file as it was applied", ArgsUsage: "SERVICE", Action: online(exactly(1), showConfig),
			Flags: commonFlags(&cli.Uint64Flag{
				Name: "revision", Usage: "print the earlier revision with this `NUMBER`", DefaultText: "the present one",
			})},
		historyCommand(), rollbackCommand(),
		{
			Name: "get", Usage: "print a key's value, such as that of nodes or ip#1.name", ArgsUsage: "SERVICE KEY",
			Flags: commonFlags(&cli.BoolFlag{Name: "eval", Usage: "resolve scopes, references and defaults"},
				&cli.StringFlag{Name: "node", Usage: "resolve them for this `NODE`"}),
			Action: online(exactly(2), getKey),
		},
		{
			Name: "set", Usage: "set keys, in one change", ArgsUsage: "SERVICE KEY=VALUE...",
			Flags: commonFlags(restartFlag()), Action: offline(atLeast(2), setKeys),
		},
		{
			Name: "unset", Usage: "remove keys, in one change", ArgsUsage: "SERVICE KEY...", Flags: commonFlags(restartFlag()),
			Action: online(atLeast(2), func(c *call) error { return rewrite(c, config.Unset) }),
		},
		{
			Name: "edit", Usage: "change a file in $VISUAL or $EDITOR",
			ArgsUsage: "SERVICE", Flags: commonFlags(restartFlag()), Action: online(exactly(1), editConfig),
		},
	}
	return &cli.Command{Name: "config", Usage: "read and change a stored file; the name cluster means cluster.conf", Subcommands: subcommands}
}

func (c *call) fetchConfig() (*agentv1.GetConfigResponse, error) {
	return c.agent.GetConfig(c.ctx, &agentv1.GetConfigRequest{Service: c.Args().First()})
}

func showConfig(c *call) error {
	type document struct {
		Name string `json:"name"`
		Text string `json:"text"`
	}
	stored, err := c.fetchConfig()
	if err != nil {
		return err
	}
	if number := c.Uint64("revision"); number != 0 {
		earlier, err := c.fetchRevision(number)
		if err != nil {
			return err
		}
		stored.Text = earlier.GetText()
	}
	return show(c, document{stored.GetService(), string(stored.GetText())}, func(t *text, d document) { t.verbatim(d.Text) })
}

func getKey(c *call) error {
	type document struct {
		Name  string `json:"name"`
		Key   string `json:"key"`
		Value string `json:"value"`
	}
	key := c.Args().Get(1)
	stored, err := c.agent.GetConfig(c.ctx, &agentv1.GetConfigRequest{
		Service: c.Args().First(), Key: key, Evaluate: c.Bool("eval") || c.IsSet("node"), Node: c.String("node"),
	})
	if err != nil {
		return err
	}
	return show(c, document{stored.GetService(), key, stored.GetValue()}, func(t *text, d document) { t.verbatim(d.Value + "\n") })
}

func setKeys(c *call) error {
	for _, assignment := range c.Args().Tail() {
		if !strings.Contains(assignment, "=") {
			return usageError(fmt.Sprintf("%q is not KEY=VALUE; quote a value that has spaces", assignment))
		}
	}
	if err := c.connect(); err != nil {
		return err
	}
	return rewrite(c, func(text, assignment string) (string, error) {
		key, value, _ := strings.Cut(assignment, "=")
		return config.Set(text, strings.TrimSpace(key), strings.TrimSpace(value))
	})
}

// rewrite changes the stored text once for each argument after the first.
func rewrite(c *call, change func(text, argument string) (string, error)) error {
	for attempt := 1; ; attempt++ {
		stored, err := c.fetchConfig()
		if err != nil {
			return err
		}
		text := string(stored.GetText())
		for _, argument := range c.Args().Tail() {
			if text, err = change(text, argument); err != nil {
				return fmt.Errorf("%s: %w", stored.GetFileName(), err)
			}
		}
		application, err := c.replace(stored, stored.GetFileName(), []byte(text))
		switch {
		case err == nil:
			return c.concludeApply(application, false)
		case status.Code(err) != codes.Aborted || attempt == rewriteAttempts:
			return err
		}
	}
}

// replace applies a text, provided that the stored one is still that of config.
func (c *call) replace(stored *agentv1.GetConfigResponse, fileName string, text []byte) (report.Application, error) {
	file := &agentv1.File{Name: fileName, Service: stored.GetService(), Text: text, Replaces: append([]byte{}, stored.GetText()...)}
	return c.apply(&agentv1.ApplyRequest{Files: []*agentv1.File{file}})
}

func editConfig(c *call) error {
	stored, err := c.fetchConfig()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "holdfast-edit")
	if err != nil {
		return err
	}
	draft := filepath.Join(dir, stored.GetFileName())
	if strings.Contains(stored.GetService(), "/") { // where `apply` would take it for this service
		draft = filepath.Join(dir, "namespaces", stored.GetService()+".conf")
	}
	err = editDraft(c, stored, draft)
	if text, unread := readAtMost(draft, ini.MaxSize); err != nil && unread == nil && !bytes.Equal(text, stored.GetText()) {
		return fmt.Errorf("%s\nYour text is kept in %s", status.Convert(c.explained(err)).Message(), draft)
	}
	return cmp.Or(err, os.RemoveAll(dir))
}

func editDraft(c *call, stored *agentv1.GetConfigResponse, draft string) error {
	if err := os.MkdirAll(filepath.Dir(draft), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(draft, stored.GetText(), 0o600); err != nil {
		return err
	}
	// By custom the variable is shell text. Ctrl-C is the editor's to answer.
	name := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi")
	editor := exec.CommandContext(c.Context.Context, "/bin/sh", "-c", name+` "$1"`, "sh", draft)
	if runtime.GOOS == "windows" {
		name = cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "notepad")
		editor = exec.CommandContext(c.Context.Context, "cmd", append(append([]string{"/c"}, strings.Fields(name)...), draft)...)
	}
	editor.Stdin, editor.Stdout, editor.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := editor.Run(); err != nil {
		return fmt.Errorf("the editor %s failed, so nothing was changed: %w", name, err)
	}
	text, err := readAtMost(draft, ini.MaxSize)
	if err != nil {
		return err
	}
	application, err := c.replace(stored, stored.GetFileName(), text)
	if err != nil {
		return err
	}
	return c.concludeApply(application, false)
}
