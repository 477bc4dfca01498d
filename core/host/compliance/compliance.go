// Package compliance runs a service's compliance modules.
package compliance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// Name stands for the modules where a resource's id would, as in the log.
const Name = "compliance"

const maxDetail = 200

// verdicts are by exit status.
var verdicts = map[int]cluster.Verdict{0: cluster.Compliant, 1: cluster.Noncompliant, 2: cluster.Inapplicable}

// Run checks each module in turn and, with fix, has it mend what it finds. The
// resource's log gets the output of this run in place of the last one's.
func Run(ctx context.Context, r sdk.Resource, c *spec.Compliance, fix, active bool) []cluster.ModuleResult {
	var results []cluster.ModuleResult
	var log strings.Builder
	for _, path := range c.Modules {
		m := module{log: &log, command: program.Command{
			Resource: r, Argv: []string{path}, Timeout: c.Timeout, Env: []string{"HOLDFAST_ACTIVE=" + strconv.FormatBool(active)},
		}}
		result := m.judge(ctx, fix)
		result.Module = strings.ToValidUTF8(filepath.Base(path), "?")
		result.Detail = strings.ToValidUTF8(result.Detail[:min(len(result.Detail), maxDetail)], "")
		results = append(results, result)
	}
	// The results matter more than the log, which a full disk may not take.
	if os.MkdirAll(filepath.Dir(r.Places.LogFile), 0o700) == nil {
		_ = os.WriteFile(r.Places.LogFile, []byte(log.String()), 0o600)
	}
	return results
}

type module struct {
	command program.Command
	log     *strings.Builder
}

func (m module) judge(ctx context.Context, fix bool) cluster.ModuleResult {
	found := m.call(ctx, "check")
	if found.Verdict != cluster.Noncompliant {
		return found
	}
	// A module that has no test of its own for this answers n/a.
	switch fixable := m.call(ctx, "fixable"); fixable.Verdict {
	case cluster.Undecided:
		found.Detail = fixable.Detail
		return found
	case cluster.Noncompliant:
		return found
	}
	if !fix {
		found.Fixable = true
		return found
	}
	switch fixing := m.call(ctx, "fix"); fixing.Verdict {
	case cluster.Undecided:
		return fixing
	case cluster.Noncompliant:
		found.Detail = strings.TrimSuffix("its fix failed: "+fixing.Detail, ": ")
		return found
	}
	after := m.call(ctx, "check")
	after.Fixed = after.Verdict == cluster.Compliant
	return after
}

func (m module) call(ctx context.Context, action string) cluster.ModuleResult {
	command := m.command
	command.Argv = []string{command.Argv[0], action}
	exit, output, err := command.Capture(ctx, "module")
	verdict, known := verdicts[exit.Code()]
	output = strings.TrimSpace(output)
	last := program.Mask(command.Resource, output[strings.LastIndexByte(output, '\n')+1:])
	result := cluster.ModuleResult{Verdict: verdict, Detail: strings.TrimSpace(last)}
	switch {
	case err != nil:
		result = cluster.ModuleResult{Verdict: cluster.Undecided, Detail: action + ": " + err.Error()}
	case !known:
		result = cluster.ModuleResult{Verdict: cluster.Undecided, Detail: strings.TrimSuffix(action+" "+exit.String()+": "+result.Detail, ": ")}
	}
	fmt.Fprintf(m.log, "%s %s: %s\n", command.Argv[0], action, result.Verdict)
	if output != "" {
		fmt.Fprintln(m.log, output)
	}
	return result
}
