package main

import (
	"fmt"

	"github.com/urfave/cli/v2"
)

func importCommand() *cli.Command {
	return &cli.Command{
		Name: "import", Usage: "translate the files of rgmanager, pacemaker or keepalived, without an agent", ArgsUsage: "FORMAT FILE...",
		Flags:  commonFlags(&cli.StringFlag{Name: "out", Usage: "the `DIR` to write to; no file in it is overwritten"}, driverDirsFlag()),
		Action: offline(atLeast(2), importFiles),
	}
}

func importFiles(c *call) error {
	return usageError(fmt.Sprintf("%q is not a format that can be imported", c.Args().First()))
}
