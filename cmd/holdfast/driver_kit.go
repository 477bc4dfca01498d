//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

func driverTestCommand() *cli.Command {
	return &cli.Command{
		Name: "test", Usage: "check that a driver keeps the contract", ArgsUsage: "BINARY [KEYWORD=VALUE...]",
		Description: "The keywords, with type=NAME among them if the driver has several types, describe a resource\n" +
			"that is really started and stopped on this machine, many times. Without any, only the schema is checked.",
		Flags:  commonFlags(&cli.BoolFlag{Name: "verbose", Usage: "show the driver's log"}),
		Action: onThisMachine(offline(atLeast(1), testDriver)),
	}
}

type driverTestReport struct {
	Passed bool `json:"passed"`
	// Exercised says that a resource was given to start and stop.
	Exercised bool                 `json:"exercised"`
	Results   []conformance.Result `json:"results"`
}

func samplesFrom(args []string) ([]conformance.Sample, error) {
	if len(args) == 0 {
		return nil, nil
	}
	keywords := map[string]string{}
	for _, arg := range args {
		name, value, assigned := strings.Cut(arg, "=")
		if _, repeated := keywords[name]; repeated {
			return nil, usageError(name + " is given twice")
		} else if !assigned || name == "" {
			return nil, usageError(fmt.Sprintf("%q is not KEYWORD=VALUE", arg))
		}
		keywords[name] = value
	}
	kind := keywords["type"]
	delete(keywords, "type")
	return []conformance.Sample{{Type: kind, Keywords: keywords}}, nil
}

func testDriver(c *call) error {
	samples, err := samplesFrom(c.Args().Tail())
	if err != nil {
		return err
	}
	var log hclog.Logger
	if c.Bool("verbose") {
		log = hclog.New(&hclog.LoggerOptions{Output: os.Stderr, Level: hclog.Debug})
	}
	found := driverTestReport{Passed: true, Exercised: len(samples) > 0}
	for result := range conformance.Check(c.ctx, c.Args().First(), log, samples...) {
		found.Results = append(found.Results, result)
		found.Passed = found.Passed && result.Verdict != conformance.Failed
		if !c.json {
			if err := show(c, result, renderCheck); err != nil {
				return err
			}
		}
	}
	if c.ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if err := show(c, found, renderDriverVerdict); err != nil || found.Passed {
		return err
	}
	return errShown
}

func renderCheck(t *text, result conformance.Result) {
	paint := map[conformance.Verdict]colour{conformance.Passed: green, conformance.Failed: red, conformance.Skipped: faint}[result.Verdict]
	t.paint(paint, "%-8s%s", result.Verdict, strings.TrimSuffix(result.Check+": "+result.Detail, ": "))
}

func renderDriverVerdict(t *text, found driverTestReport) {
	switch {
	case !found.Passed:
		t.paint(red, "The driver does not pass.")
	case !found.Exercised:
		t.paint(yellow, "The schema is sound. To test starts and stops too, add a resource's keywords as KEYWORD=VALUE.")
	default:
		t.paint(green, "The driver passes.")
	}
}
