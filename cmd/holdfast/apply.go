package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/client"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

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
		Name: "validate", Usage: "check files, without an agent", ArgsUsage: inputsUsage, Flags: commonFlags(driverDirsFlag(), nameFlag()),
		Action: offline(atLeast(1), validate),
	}
}

func validate(c *call) error {
	in, err := c.inputs()
	if err != nil {
		return err
	}
	validation, err := c.validation(in)
	if err != nil {
		return err
	}
	c.tellProblems(validation.Problems)
	err = show(c, validation, func(t *text, validation report.Validation) {
		if validation.Valid {
			t.paint(green, "%s valid", count(len(in.files), "file"))
		}
	})
	if !validation.Valid {
		return errShown
	}
	return err
}

// validation leaves the check to the cluster on a workstation, which need not have drivers.
func (c *call) validation(in *inputs) (report.Validation, error) {
	e, err := c.endpoint()
	if err != nil {
		return report.Validation{}, err
	}
	if len(e.Addresses) > 0 && !c.IsSet("driver-dir") {
		if err := c.connect(); err != nil {
			return report.Validation{}, err
		}
		plan, _, err := c.plan(in)
		return plan.Validation, err
	}
	host, err := c.localDrivers()
	if err != nil {
		return report.Validation{}, err
	}
	defer host.Close()
	return admission.Validate(c.ctx, in.files, host).With(in.problems), nil
}

func restartFlag() cli.Flag {
	return &cli.BoolFlag{Name: "restart", Usage: "allow a change that restarts the resources which depend on it"}
}

func applyCommand() *cli.Command {
	return &cli.Command{
		Name: "apply", Usage: "store service files and cluster.conf", ArgsUsage: inputsUsage,
		Flags: waitFlags(append(pruneFlags(), nameFlag(), restartFlag(),
			&cli.BoolFlag{Name: "yes", Usage: "prune without asking"},
			&cli.BoolFlag{Name: "wait", Usage: "wait until the services are as their files ask"},
			&cli.BoolFlag{Name: "adopt", Usage: "start the services by taking over what already runs, and wait for that"},
		)...),
		Action: online(atLeast(1), applyFiles),
	}
}

func planCommand() *cli.Command {
	return &cli.Command{
		Name: "plan", Usage: "show what apply would do, and what it would interrupt", ArgsUsage: inputsUsage,
		Flags: commonFlags(append(pruneFlags(), nameFlag(),
			&cli.BoolFlag{Name: "exit-code", Usage: "exit with 3 if there is anything to change"})...),
		Action: online(atLeast(1), planFiles),
	}
}

func planFiles(c *call) error {
	in, err := c.inputs()
	if err != nil {
		return err
	}
	plan, _, err := c.plan(in)
	if err == nil {
		err = c.concludeApply(plan, true)
	}
	differs := func(change report.FileChange) bool { return change.Kind != report.Unchanged }
	if err == nil && c.Bool("exit-code") && slices.ContainsFunc(plan.Changes, differs) {
		return errChanges
	}
	return err
}

// plan has the cluster check the files. Its changes include the deletions of --prune.
func (c *call) plan(in *inputs) (plan report.Application, deletions []report.FileChange, err error) {
	if c.Bool("prune") || c.Bool("exit-code") {
		if err := c.catchUp(); err != nil {
			return plan, nil, err
		}
	}
	if plan, err = c.apply(&agentv1.ApplyRequest{Files: in.files, Adopt: c.Bool("adopt"), DryRun: true}); err != nil {
		return plan, nil, err
	}
	if len(in.problems) > 0 {
		plan = report.Application{Validation: plan.With(in.problems), Changes: []report.FileChange{}}
	}
	if plan.Valid && c.Bool("prune") {
		if deletions, err = c.pruned(plan); err == nil {
			err = refuseOrphans(in.files, deletions)
		}
		plan.Changes = withDeletions(plan.Changes, deletions)
	}
	return plan, deletions, err
}

// catchUp fails unless the node's view is current. A wait for no service does just that.
func (c *call) catchUp() error {
	for {
		stream, err := c.agent.AwaitApplied(c.ctx, &agentv1.AwaitAppliedRequest{})
		if err == nil {
			err = receive(stream, func(*agentv1.AwaitAppliedResponse) error { return nil })
		}
		if !errors.Is(err, client.ErrNodeLost) {
			return err
		}
	}
}

func applyFiles(c *call) error {
	if c.Bool("wait") && c.Bool("no-wait") {
		return usageError("give --wait or --no-wait, not both")
	}
	in, err := c.inputs()
	if err != nil {
		return err
	}
	var deletions []report.FileChange
	if len(in.problems) > 0 || c.Bool("prune") {
		var plan report.Application
		if plan, deletions, err = c.plan(in); err != nil {
			return err
		}
		if plan.Valid && !c.confirmPrune(deletions) {
			plan.Error = "nothing was changed; give --yes to let --prune delete " + strings.Join(namesOf(deletions), ", ")
		}
		if !plan.Valid || plan.Error != "" {
			return c.concludeApply(plan, true)
		}
	}
	application, err := c.apply(&agentv1.ApplyRequest{Files: in.files, Adopt: c.Bool("adopt")})
	if err != nil {
		return err
	}
	if application.Valid && application.Error == "" {
		application.Changes = withDeletions(application.Changes, deletions)
	}
	return c.concludeApply(application, false)
}

func (c *call) apply(request *agentv1.ApplyRequest) (report.Application, error) {
	request.Restart = c.Bool("restart")
	answer, err := c.agent.Apply(c.ctx, request)
	if err != nil {
		return report.Application{}, err
	}
	return decode[report.Application](answer.GetDocument())
}

// concludeApply shows an application, follows what comes of it, and fails if that did.
func (c *call) concludeApply(application report.Application, dryRun bool) error {
	c.tellProblems(application.Problems)
	render := func(t *text, application report.Application) { renderApplication(t, application, dryRun) }
	failure := failureOf(application, "the files have errors, so nothing was changed")
	var shown, followed error
	if !c.json {
		shown = show(c, application, render)
	}
	if !dryRun {
		t := &tracker{call: c}
		followed = t.verdict(t.followChanges(application.Changes, failure == nil))
		application.Results = t.results
	}
	if c.json {
		shown = show(c, application, render)
	}
	return cmp.Or(failure, shown, followed)
}

// followChanges goes beyond the adoptions only if all files were stored.
func (t *tracker) followChanges(changes []report.FileChange, allStored bool) error {
	ctx, cancel := t.untilTimeout()
	defer cancel()
	if err := t.followAdoptions(ctx, changes); err != nil || !allStored {
		return err
	}
	t.undo = ""
	if err := t.followDeletions(ctx, changes); err != nil || !t.Bool("wait") {
		return err
	}
	return t.awaitApplied(ctx, changes)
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

func (t *tracker) followAdoptions(ctx context.Context, changes []report.FileChange) error {
	for _, change := range changes {
		if change.Request == 0 || t.Bool("no-wait") {
			continue
		}
		t.undo = "abort " + change.Name
		stream, err := t.agent.Act(ctx, &agentv1.ActRequest{
			Verb: agentv1.Verb_VERB_START, Selector: &agentv1.Selector{Terms: []string{change.Name}}, AwaitRequest: change.Request,
		})
		if err := track(ctx, t, stream, err); err != nil {
			return err
		}
	}
	return nil
}

// awaitApplied asks again when its node is lost, which does no harm.
func (t *tracker) awaitApplied(ctx context.Context, changes []report.FileChange) error {
	request := &agentv1.AwaitAppliedRequest{Services: &agentv1.Selector{}, Affected: &agentv1.Selector{}}
	for _, change := range changes {
		switch {
		case change.Name == admission.ClusterName || change.Kind == report.Delete:
		case change.Kind == report.Affected || change.Kind == report.Unchanged && len(change.Nodes) > 0:
			request.Affected.Terms = append(request.Affected.Terms, change.Name)
		default:
			request.Services.Terms = append(request.Services.Terms, change.Name)
		}
	}
	for {
		stream, err := t.agent.AwaitApplied(ctx, request)
		if err == nil {
			err = receive(stream, func(answer *agentv1.AwaitAppliedResponse) error { return t.take(answer.GetDocuments()) })
		}
		if err != nil && ctx.Err() != nil {
			return errors.New(t.stoppedWaiting() + "; the files are stored, and `holdfast status` shows how the services stand")
		}
		if !errors.Is(err, client.ErrNodeLost) {
			return err
		}
	}
}

func renderApplication(t *text, application report.Application, dryRun bool) {
	for _, change := range application.Changes {
		if change.Kind == report.Delete && !dryRun { // its operation tells of it
			continue
		}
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
		renderDiff(t, change.Diff)
	}
	if application.Transactions > 1 {
		t.line("The files were checked together, and stored in %d transactions, as one cannot hold them all.", application.Transactions)
	}
	if dryRun && application.NeedsRestart {
		t.paint(yellow, "To apply this, give --restart.")
	}
}

var diffColours = map[byte]colour{'+': green, '-': red, '@': faint}

// renderDiff leaves out the two lines that name the files.
func renderDiff(t *text, diff string) {
	lines := slices.Collect(strings.Lines(diff))
	for _, line := range lines[min(2, len(lines)):] {
		t.paint(cmp.Or(diffColours[line[0]], plain), "  %s", strings.TrimRight(line, "\r\n"))
	}
}

func describeChange(change report.FileChange) string {
	switch {
	case change.Kind == report.Delete && len(change.RunningOn) > 0:
		return "would be deleted, and stopped on " + strings.Join(change.RunningOn, ", ")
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
