package main

import (
	"context"
	"embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
)

// completionTimeout is how long a Tab waits for the agent.
const completionTimeout = time.Second

//go:embed completions
var completions embed.FS

// shellCommands print what packages install beside the program.
func shellCommands() []*cli.Command {
	return []*cli.Command{{
		Name: "completion", Usage: "print the completion script for a shell", ArgsUsage: "bash|zsh|fish", Flags: commonFlags(),
		Action: offline(exactly(1), func(c *call) error {
			script, err := completions.ReadFile("completions/" + c.Args().First())
			if err != nil {
				return usageError("the shell must be bash, zsh or fish")
			}
			_, err = os.Stdout.Write(script)
			return err
		}),
	}, {
		Name: "complete", Usage: "list what the last word of a command line could be", Hidden: true, Flags: commonFlags(), Action: complete,
	}, {
		Name: "man", Usage: "print the manual page", Hidden: true, Action: printManual,
	}, keywordsCommand()}
}

func complete(c *cli.Context) error {
	words := c.Args().Slice()
	if len(words) == 0 {
		return usageError("an argument is missing")
	}
	found := false
	for _, candidate := range candidates(c, words[:len(words)-1], words[len(words)-1]) {
		if strings.HasPrefix(candidate, words[len(words)-1]) {
			fmt.Println(candidate)
			found = true
		}
	}
	if !found {
		return errShown // the shell offers files
	}
	return nil
}

func candidates(c *cli.Context, before []string, current string) (names []string) {
	command := &cli.Command{Subcommands: c.App.Commands}
	flag, arguments := "", 0
	for _, word := range before {
		switch sub := command.Command(word); {
		case flag != "":
			if slices.Contains([]string{"state-dir", "context", "address", "token-file", "ca-file"}, flag) {
				_ = c.Set(flag, word) // these take any string
			}
			flag = ""
		case strings.HasPrefix(word, "-"):
			if name := strings.TrimLeft(word, "-"); takesValue([]*cli.Command{command}, name) {
				flag = name
			}
		case sub != nil:
			command = sub
		default:
			arguments++
		}
	}
	wanted, _, _ := strings.Cut(command.ArgsUsage, " ")
	switch {
	case flag == "o" || flag == "output":
		return []string{"text", "json"}
	case slices.Contains([]string{"to", "node", "fail", "drain"}, flag):
		_, nodes := clusterNames(c)
		return nodes
	case flag != "":
	case strings.HasPrefix(current, "-"):
		for _, flag := range command.VisibleFlags() {
			names = append(names, "--"+flag.Names()[0])
		}
	case len(command.Subcommands) > 0:
		return commandNames(command.Subcommands)
	case arguments > 0 && !strings.Contains(wanted, "..."):
	case strings.Contains(wanted, "SELECTOR") || strings.Contains(wanted, "SERVICE"):
		names, _ = clusterNames(c)
	case strings.Contains(wanted, "NODE"):
		_, names = clusterNames(c)
	case strings.Contains(wanted, "|"):
		return strings.Split(wanted, "|")
	}
	return names
}

// clusterNames is empty if the agent does not answer.
func clusterNames(cliContext *cli.Context) (services, nodes []string) {
	ctx, cancel := context.WithTimeout(cliContext.Context, completionTimeout)
	defer cancel()
	c := &call{Context: cliContext, ctx: ctx}
	if c.connect() != nil {
		return nil, nil
	}
	defer c.disconnect()
	status, _ := c.fetchStatus(ctx, nil)
	for _, service := range status.Services {
		services = append(services, string(service.Path))
	}
	for _, node := range status.Nodes {
		nodes = append(nodes, node.Name)
	}
	return services, nodes
}
