package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

// readFile reads one byte past the limit at most, which is enough for the parser to refuse.
func readFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, ini.MaxSize+1))
}

// readFiles returns the files that it could read, and a problem for each of the others.
func readFiles(names []string) (files []*agentv1.File, problems config.Problems) {
	total := 0
	for _, name := range names {
		text, err := readFile(name)
		if pathError, ok := errors.AsType[*os.PathError](err); ok {
			err = pathError.Err
		}
		if total += len(name) + len(text); total > client.MaxRequest/2 {
			return nil, config.Problems{
				{File: name, Message: fmt.Sprintf("with this one the files pass the limit of %d MiB in all", client.MaxRequest/2>>20)},
			}
		}
		if err != nil {
			problems = append(problems, config.Problem{File: name, Message: err.Error()})
		} else {
			files = append(files, &agentv1.File{Name: strings.ToValidUTF8(name, "?"), Text: text})
		}
	}
	return files, problems
}

// tellProblems puts them on standard error, unless they are part of the JSON.
func (c *call) tellProblems(problems []report.Problem) {
	for _, problem := range problems {
		if !c.json {
			fmt.Fprintln(os.Stderr, printable(problem.String()))
		}
	}
}

func validateCommand() *cli.Command {
	return &cli.Command{
		Name: "validate", Usage: "check files, without an agent", ArgsUsage: "FILE...", Flags: commonFlags(driverDirsFlag()),
		Action: offline(atLeast(1), validate),
	}
}

func validate(c *call) error {
	host, err := c.localDrivers()
	if err != nil {
		return err
	}
	defer host.Close()
	files, problems := readFiles(c.Args().Slice())
	validation := admission.Validate(c.ctx, files, host).With(problems)
	c.tellProblems(validation.Problems)
	err = show(c, validation, func(t *text, validation report.Validation) {
		if validation.Valid {
			t.paint(green, "%s valid", count(len(files), "file"))
		}
	})
	if !validation.Valid {
		return errShown
	}
	return err
}

func restartFlag() cli.Flag {
	return &cli.BoolFlag{Name: "restart", Usage: "allow a change that restarts the resources which depend on it"}
}

func applyCommand() *cli.Command {
	return &cli.Command{
		Name: "apply", Usage: "store service files and cluster.conf", ArgsUsage: "FILE...",
		Flags: waitFlags(restartFlag(), &cli.BoolFlag{
			Name: "adopt", Usage: "start the services by taking over what already runs, and wait for that",
		}),
		Action: online(atLeast(1), func(c *call) error { return applyFiles(c, false) }),
	}
}

func planCommand() *cli.Command {
	return &cli.Command{
		Name: "plan", Usage: "show what apply would do, and what it would interrupt", ArgsUsage: "FILE...", Flags: commonFlags(),
		Action: online(atLeast(1), func(c *call) error { return applyFiles(c, true) }),
	}
}

func applyFiles(c *call, dryRun bool) error {
	files, problems := readFiles(c.Args().Slice())
	application, err := c.apply(&agentv1.ApplyRequest{Files: files, Adopt: c.Bool("adopt"), DryRun: dryRun || len(problems) > 0})
	if err != nil {
		return err
	}
	if len(problems) > 0 {
		application = report.Application{Validation: application.With(problems), Changes: []report.FileChange{}}
	}
	return c.concludeApply(application, dryRun)
}

func (c *call) apply(request *agentv1.ApplyRequest) (report.Application, error) {
	request.Restart = c.Bool("restart")
	answer, err := c.agent.Apply(c.ctx, request)
	if err != nil {
		return report.Application{}, err
	}
	return decode[report.Application](answer.GetDocument())
}

// concludeApply shows an application, follows its adoptions, and fails if it did.
func (c *call) concludeApply(application report.Application, dryRun bool) error {
	c.tellProblems(application.Problems)
	render := func(t *text, application report.Application) { renderApplication(t, application, dryRun) }
	var shown, adopted error
	if !c.json {
		shown = show(c, application, render)
	}
	if !c.Bool("no-wait") {
		application.Results, adopted = c.followAdoptions(application.Changes)
	}
	if c.json {
		shown = show(c, application, render)
	}
	return cmp.Or(failureOf(application, "the files have errors, so nothing was changed"), shown, adopted)
}

// failureOf says why not all files were stored, or is nil.
func failureOf(application report.Application, ifInvalid string) error {
	switch {
	case !application.Valid:
		return errors.New(ifInvalid)
	case application.Error != "":
		return errors.New(application.Error)
	}
	return nil
}

func (c *call) followAdoptions(changes []report.FileChange) ([]report.Result, error) {
	t := &tracker{call: c}
	ctx, cancel := c.untilTimeout()
	defer cancel()
	for _, change := range changes {
		if change.Request == 0 {
			continue
		}
		t.undo = "abort " + change.Name
		stream, err := c.agent.Act(ctx, &agentv1.ActRequest{
			Verb: agentv1.Verb_VERB_START, Selector: &agentv1.Selector{Terms: []string{change.Name}}, AwaitRequest: change.Request,
		})
		if err := track(ctx, t, stream, err); err != nil {
			return t.results, err
		}
	}
	return t.results, t.verdict(nil)
}

func renderApplication(t *text, application report.Application, dryRun bool) {
	for _, change := range application.Changes {
		t.line("%s: %s", change.Name, describeChange(change))
		for _, node := range change.Nodes {
			for _, r := range node.Resources {
				if len(r.Interrupts) == 0 {
					t.line("  %s: %s %s", node.Node, r.Effect, r.ID)
				} else {
					t.paint(yellow, "  %s: %s %s, which interrupts %s", node.Node, r.Effect, r.ID, strings.Join(r.Interrupts, ", "))
				}
			}
		}
	}
	if application.Transactions > 1 {
		t.line("The files were checked together, and stored in %d transactions, as one cannot hold them all.", application.Transactions)
	}
	if dryRun && application.NeedsRestart {
		t.paint(yellow, "To apply this, give --restart.")
	}
}

func describeChange(change report.FileChange) string {
	switch {
	case change.Kind == report.Unchanged:
		return "unchanged"
	case change.Kind == report.Affected:
		return "affected by " + spec.ClusterFileName
	case !change.Stored && change.Kind == report.Update && len(change.Nodes) == 0 && change.Name != admission.ClusterName:
		return "would be updated, touching no resource that runs"
	case !change.Stored:
		return fmt.Sprintf("would be %sd", change.Kind)
	case change.Revision > 1:
		return fmt.Sprintf("%sd to revision %d", change.Kind, change.Revision)
	}
	return string(change.Kind) + "d"
}
