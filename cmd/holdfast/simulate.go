package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

const maxSnapshot = 512 << 20

func simulateCommand() *cli.Command {
	return &cli.Command{
		Name: "simulate", Usage: "show what would move where, and what would stay down",
		Flags: commonFlags(
			&cli.StringSliceFlag{Name: "fail", Usage: "suppose that this `NODE` loses power"},
			&cli.StringSliceFlag{Name: "drain", Usage: "suppose that this `NODE` is drained"},
			&cli.StringSliceFlag{Name: "fail-probe", Usage: "suppose that this `PROBE` fails on all nodes or, as PROBE@NODE, on one"},
			&cli.StringSliceFlag{Name: "apply", Usage: "suppose that this `FILE` is applied first"},
			&cli.StringFlag{Name: "snapshot", Usage: "start from a saved `FILE`, without an agent"},
			&cli.StringFlag{Name: "save", Usage: "write the state that it starts from to `FILE`"},
			driverDirsFlag(),
		),
		Action: offline(exactly(0), simulate),
	}
}

func simulate(c *call) error {
	if c.IsSet("driver-dir") && !c.IsSet("snapshot") {
		return usageError("--driver-dir needs --snapshot; an agent uses its own drivers")
	}
	files, problems := readFiles(c.StringSlice("apply"))
	if err := problems.Err(); err != nil {
		return err
	}
	answer, err := c.forecast(&agentv1.SimulateRequest{
		Fail: list(c.Context, "fail"), Drain: list(c.Context, "drain"), Apply: files, Save: c.IsSet("save"),
		FailProbes: list(c.Context, "fail-probe"),
	})
	if err != nil {
		return err
	}
	if c.IsSet("save") { // it holds the services' files, which may hold secrets
		if err := writePrivate(c.String("save"), append(answer.GetSnapshot(), '\n')); err != nil {
			return fmt.Errorf("saving %s: %w", c.String("save"), err)
		}
	}
	simulation, err := decode[report.Simulation](answer.GetDocument())
	if err != nil {
		return err
	}
	c.tellProblems(simulation.Problems)
	if err := show(c, simulation, renderSimulation); err != nil || simulation.Valid {
		return err
	}
	return errors.New("the files have errors, so nothing was simulated")
}

func dryRunFlag() cli.Flag {
	return &cli.BoolFlag{Name: "dry-run", Usage: "change nothing, and show what would stop and start"}
}

// dryRun simulates a command, and fails if that would.
func dryRun(c *call, request *agentv1.SimulateRequest) error {
	answer, err := c.agent.Simulate(c.ctx, request)
	if err != nil {
		return err
	}
	simulation, err := showAnswer(c, answer, renderSimulation)
	if err == nil && simulation.Forecast != nil && len(simulation.Refusals) > 0 {
		return errShown
	}
	return err
}

func (c *call) forecast(request *agentv1.SimulateRequest) (*agentv1.SimulateResponse, error) {
	if !c.IsSet("snapshot") {
		if err := c.connect(); err != nil {
			return nil, err
		}
		return c.agent.Simulate(c.ctx, request)
	}
	saved, err := readSnapshot(c.String("snapshot"))
	if err != nil {
		return nil, err
	}
	host, err := c.localDrivers()
	if err != nil {
		return nil, err
	}
	defer host.Close()
	answer, err := admission.Simulate(c.ctx, saved, request, host)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.String("snapshot"), err)
	}
	return answer, nil
}

func readSnapshot(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("%s is larger than the limit of %d MiB", name, maxSnapshot>>20)
	if info, err := file.Stat(); err == nil && info.Size() > maxSnapshot {
		return nil, tooLarge
	}
	saved, err := io.ReadAll(io.LimitReader(file, maxSnapshot+1)) // a pipe has no size
	if len(saved) > maxSnapshot {
		return nil, tooLarge
	}
	return saved, err
}

func renderSimulation(t *text, simulation report.Simulation) {
	if simulation.Forecast == nil {
		return
	}
	if len(simulation.Steps) == 0 {
		t.line("Nothing would start, stop or move.")
	} else {
		renderSteps(t, simulation.Forecast)
	}
	t.gap()
	for _, refusal := range simulation.Refusals {
		t.paint(red, "%s: the command would fail: %s", refusal.Service, refusal.Reason)
	}
	for _, unmet := range simulation.Unmet {
		if unmet.Down {
			t.paint(red, "%s would stay down: %s", unmet.Service, withRemedy(unmet.Reason, unmet.Remedy))
		} else {
			t.paint(yellow, "%s would run, but not as it should: %s", unmet.Service, withRemedy(unmet.Reason, unmet.Remedy))
		}
	}
	for _, note := range simulation.Notes {
		t.paint(faint, "Note: %s", note)
	}
	t.trim()
}

func renderSteps(t *text, forecast *report.Forecast) {
	rows, touched := [][]cell{cells(bold, "ROUND", "STEP", "SERVICE", "NODE", "REASON")}, map[spec.Path]bool{}
	for _, step := range forecast.Steps {
		rows = append(rows, cells(plain, strconv.Itoa(step.Round), string(step.Kind), string(step.Service), step.Node, step.Reason))
		touched[step.Service] = true
	}
	t.table(rows)
	t.gap()
	for _, service := range forecast.Services {
		if touched[service.Path] && len(service.RunningOn) > 0 {
			t.paint(green, "%s would run on %s", service.Path, strings.Join(service.RunningOn, ", "))
		}
	}
}
