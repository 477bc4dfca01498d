package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v2"

	"github.com/holdfast-ha/holdfast/core/api/admission"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

func pruneFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "prune", Usage: "delete the services that have no file among these; their data stays"},
		&cli.StringFlag{Name: "app", Usage: "prune only the services whose app keyword is `NAME`"},
	}
}

func (c *call) checkPrune(in *inputs) error {
	switch {
	case !c.Bool("prune") && (c.IsSet("app") || c.IsSet("yes")):
		return usageError("--app and --yes go with --prune")
	case c.Bool("prune") && !in.whole && len(in.problems) == 0:
		return usageError("--prune deletes all other services, so it takes a directory or an archive, and not single files")
	}
	return nil
}

// pruned lists the services that a plan does not name.
func (c *call) pruned(plan report.Application) (deletions []report.FileChange, err error) {
	named := map[string]bool{}
	for _, change := range plan.Changes {
		if change.Kind != report.Affected && change.Name != admission.ClusterName {
			named[change.Name] = true
		}
	}
	if len(named) == 0 {
		return nil, errors.New("there is no service among the files, so --prune would delete all; if that is meant, run `holdfast delete '**'`")
	}
	status, err := c.fetchStatus(c.ctx, nil)
	for _, service := range status.Services {
		if name := string(service.Path); !named[name] && (!c.IsSet("app") || strings.EqualFold(service.App, c.String("app"))) {
			deletions = append(deletions, report.FileChange{Name: name, Kind: report.Delete, RunningOn: service.RunningOn})
		}
	}
	return deletions, err
}

// refuseOrphans keeps a deletion from leaving a service that runs on, but could never start again.
func refuseOrphans(files []*agentv1.File, deletions []report.FileChange) error {
	going := namesOf(deletions)
	for _, file := range files {
		path, _ := admission.PathOf(file) // the cluster has found the files valid
		if path == "" || len(going) == 0 {
			continue
		}
		parsed, _ := config.Parse(config.Source{Path: path, FileName: file.GetName(), Text: string(file.GetText())})
		policy, _ := parsed.Policy(config.Facts{})
		needs := slices.Concat(policy.Subgroups, policy.HardAffinity, policy.Followed())
		for _, parent := range policy.Parents {
			needs = append(needs, parent.Service)
		}
		for _, needed := range needs {
			if slices.Contains(going, string(needed)) {
				return fmt.Errorf("--prune would delete %[1]s, which %[2]s needs; add the file of %[1]s, or take it out of %[3]s",
					needed, path, file.GetName())
			}
		}
	}
	return nil
}

// withDeletions adds them to changes. What cluster.conf would do to a service that goes is of no interest.
func withDeletions(changes, deletions []report.FileChange) []report.FileChange {
	going := map[string]bool{}
	for _, deletion := range deletions {
		going[deletion.Name] = true
	}
	return append(slices.DeleteFunc(changes, func(change report.FileChange) bool { return going[change.Name] }), deletions...)
}

func namesOf(changes []report.FileChange) (names []string) {
	for _, change := range changes {
		names = append(names, change.Name)
	}
	return names
}

// confirmPrune asks on a terminal, unless the files came from there.
func (c *call) confirmPrune(deletions []report.FileChange) bool {
	if len(deletions) == 0 || c.Bool("yes") {
		return true
	}
	if !isatty.IsTerminal(os.Stdin.Fd()) || slices.Contains(c.Args().Slice(), standardInput) {
		return false
	}
	fmt.Fprintf(os.Stderr, "holdfast: this stops and deletes %s. Type yes to go on: ", strings.Join(namesOf(deletions), ", "))
	typed, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	return strings.EqualFold(strings.TrimSpace(typed), "yes")
}

func (t *tracker) followDeletions(ctx context.Context, changes []report.FileChange) error {
	names := namesOf(slices.DeleteFunc(slices.Clone(changes), func(change report.FileChange) bool { return change.Kind != report.Delete }))
	if len(names) == 0 {
		return nil
	}
	stream, err := t.agent.Act(ctx, &agentv1.ActRequest{
		Verb: agentv1.Verb_VERB_DELETE, Selector: &agentv1.Selector{Terms: names}, NoWait: t.Bool("no-wait"),
	})
	return track(ctx, t, stream, err)
}
