package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

const manualHead = `.TH HOLDFAST 8 "" "holdfast %s"
.SH NAME
holdfast \- %s
.SH SYNOPSIS
.B holdfast
.I COMMAND
[\fIFLAG\fR...] [\fIARGUMENT\fR...]
.SH DESCRIPTION
Every node runs \fBholdfast agent\fR. The other commands talk to the agent of the node where they are run.
Flags may come before or after arguments. These are common:
.TP
\fB\-\-state\-dir\fR \fIDIR\fR
the agent's state directory; also HOLDFAST_STATE_DIR
.TP
\fB\-o\fR, \fB\-\-output\fR \fIFORMAT\fR
text or json
.TP
\fB\-\-address\fR \fIHOST\fR[:\fIPORT\fR],..., \fB\-\-token\-file\fR \fIFILE\fR, \fB\-\-ca\-file\fR \fIFILE\fR
use the network API of these nodes, in turn; also HOLDFAST_ADDRESS, HOLDFAST_API_TOKEN and HOLDFAST_CA_FILE
.TP
\fB\-\-context\fR \fINAME\fR
take those from a saved context; also HOLDFAST_CONTEXT
.SH COMMANDS
`

const manualFoot = `.SH EXIT STATUS
0 for done, 1 for failed or refused, 2 for wrong usage.
.SH FILES
.TP
.I /etc/holdfast/agent.conf
the agent's flags, under systemd
.TP
.I /var/lib/holdfast
the state directory
.TP
.I /usr/share/doc/holdfast
the full manual
`

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n", "\n\\&", "`", "")

func roff(text string) string { return `\&` + roffEscapes.Replace(text) }

func printManual(c *cli.Context) error {
	fmt.Printf(manualHead, version, c.App.Usage)
	printCommands("", c.App.Commands)
	_, err := fmt.Print(manualFoot)
	return err
}

func printCommands(prefix string, commands []*cli.Command) {
	for _, command := range commands {
		if command.Hidden {
			continue
		}
		if printCommands(prefix+command.Name+" ", command.Subcommands); len(command.Subcommands) > 0 {
			continue
		}
		fmt.Printf(".TP\n\\fB%s\\fR %s\n%s\n", roff(prefix+command.Name), roff(command.ArgsUsage), roff(command.Usage))
		if command.Description != "" {
			fmt.Printf(".IP\n%s\n", roff(command.Description))
		}
		for _, flag := range command.VisibleFlags() {
			if name := flag.Names()[0]; !slices.Contains(strings.Fields("output state-dir help address token-file ca-file context"), name) {
				names, usage, _ := strings.Cut(flag.String(), "\t")
				fmt.Printf(".RS\n.TP\n\\fB%s\\fR\n%s\n.RE\n", roff(names), roff(strings.TrimSuffix(usage, " (default: false)")))
			}
		}
	}
}
