package main

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/report"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func driverDirsFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "driver-dir", Usage: "look for drivers in `DIR`, before those beside this binary"}
}

func driverCommand() *cli.Command {
	return &cli.Command{Name: "driver", Usage: "look at the drivers", Subcommands: []*cli.Command{
		{
			Name: "list", Usage: "list every node's drivers, or without an agent the local ones",
			Flags: commonFlags(driverDirsFlag()), Action: offline(exactly(0), listDrivers),
		},
		{
			Name: "show", Usage: "describe a driver's types and keywords", ArgsUsage: "NAME",
			Flags: commonFlags(driverDirsFlag()), Action: offline(exactly(1), showDriver),
		},
		driverTestCommand(),
	}}
}

// agentOrLocal returns the local drivers, or nil once it has connected to an agent.
func (c *call) agentOrLocal() (*driverHost, error) {
	if !c.IsSet("driver-dir") {
		if err := c.connect(); !errors.Is(err, errNoAgent) {
			return nil, err
		}
	}
	return c.localDrivers()
}

func listDrivers(c *call) error {
	host, err := c.agentOrLocal()
	if err != nil {
		return err
	}
	if host != nil {
		defer host.Close()
		return show(c, report.LocalDrivers(host.Versions()), renderDrivers)
	}
	answer, err := c.agent.ListDrivers(c.ctx, &agentv1.ListDriversRequest{})
	if err == nil {
		_, err = showAnswer(c, answer, renderDrivers)
	}
	return err
}

func renderDrivers(t *text, list report.Drivers) {
	rows := [][]cell{cells(bold, "DRIVER", "NODE", "VERSION", "PROTOCOL")}
	for _, d := range list.Drivers {
		row := cells(plain, d.Name, cmp.Or(d.Node, "(local)"), d.Version, strconv.Itoa(d.Protocol))
		if d.Error != "" {
			row = append(row[:2], cell{"-", red}, cell{"-", red}, cell{d.Error, red})
		}
		rows = append(rows, row)
	}
	t.table(rows)
}

func showDriver(c *call) error {
	host, err := c.agentOrLocal()
	if err != nil {
		return err
	}
	if host != nil {
		defer host.Close()
		driver, err := report.DescribeDriver(c.Args().First(), host.Manifests(), host.Versions())
		if err != nil {
			return err
		}
		return show(c, driver, renderDriver)
	}
	answer, err := c.agent.ShowDriver(c.ctx, &agentv1.ShowDriverRequest{Name: c.Args().First()})
	if err == nil {
		_, err = showAnswer(c, answer, renderDriver)
	}
	return err
}

func renderDriver(t *text, driver report.Driver) {
	t.paint(bold, "%s %s, protocol %d", driver.Name, driver.Version, driver.Protocol)
	t.line("%s", driver.Help)
	if len(driver.Calls) > 0 {
		t.line("Optional calls: %s", strings.Join(driver.Calls, ", "))
	}
	for _, kind := range driver.Types {
		t.gap()
		t.paint(bold, "[%s#N] type = %s%s", kind.Group, kind.Name, map[bool]string{true: " (the default)"}[kind.Default])
		t.line("%s", kind.Help)
		for _, k := range kind.Keywords {
			t.line("  %s (%s)", k.Name, strings.Join(keywordTraits(k), "; "))
			t.paint(faint, "      %s", k.Help)
		}
	}
}

func keywordTraits(k report.Keyword) []string {
	traits := []string{string(k.Kind)}
	add := func(applies bool, trait string) {
		if applies {
			traits = append(traits, trait)
		}
	}
	add(k.Required, "required")
	add(len(k.Candidates) > 0, "one of "+strings.Join(k.Candidates, ", "))
	add(k.Default != "", "default "+k.Default)
	add(k.Live, "changes live")
	add(len(k.Aliases) > 0, "also "+strings.Join(k.Aliases, ", "))
	add(k.Example != "", "for instance "+k.Example)
	return traits
}
