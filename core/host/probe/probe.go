// Package probe makes one run of a probe on this machine.
package probe

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

const (
	// closeLimit keeps a process that is stuck in the kernel from holding the agent up.
	closeLimit = time.Second
	maxExcerpt = 200
)

// Runner is safe for concurrent use.
type Runner struct {
	node, group, sharedRunDir string
}

// NewRunner keeps the probes' processes in groups beneath this one, and ends those that an earlier agent left there.
func NewRunner(node, group, sharedRunDir string) *Runner {
	// Not Kill, which would wait for a tether that has yet to be started.
	_ = procgroup.Open(group).Cut() // a probe's next run tries again, and reports it
	return &Runner{node: node, group: group, sharedRunDir: sharedRunDir}
}

// Close ends the probes' processes. The contexts of all runs must have ended.
func (r *Runner) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	_ = program.Clear(ctx, procgroup.Open(r.group)) // the next agent tries again
}

// Run returns nil if the probe passes. It returns at the probe's timeout, or a second later if a process cannot be killed.
func (r *Runner) Run(ctx context.Context, p spec.Probe) error {
	if p.Invalid != "" {
		return errors.New(p.Invalid)
	}
	switch p.Type {
	case spec.ProbeExec:
		exit, said, err := r.execute(ctx, p, p.Command)
		if err != nil || exit.Code() == 0 {
			return err
		}
		return errors.New(strings.TrimSuffix(fmt.Sprintf("%s %s: %s", filepath.Base(p.Command[0]), exit, said), ": "))
	case spec.ProbeDisk:
		return r.checkDisk(ctx, p)
	case spec.ProbeAttribute:
		return r.checkAttributes(p.Targets)
	}
	return tryTargets(ctx, p)
}

// execute returns the command's last line. While a process of the probe's last run outlives its SIGKILL, no other is started.
func (r *Runner) execute(ctx context.Context, p spec.Probe, argv []string, env ...string) (program.Exit, string, error) {
	places := sdk.Places{
		RunDir: filepath.Join(r.sharedRunDir, "probes", p.Name), SharedRunDir: r.sharedRunDir, ProcessGroup: filepath.Join(r.group, p.Name),
	}
	account := map[string]string{"user": p.User, "group": p.Group}
	command := program.Command{
		Resource: sdk.Resource{ID: "probe#" + p.Name, Node: r.node, Places: places, Keywords: account}, Argv: argv, Env: env, Timeout: p.Timeout,
	}
	exit, output, err := command.Capture(ctx, "probe")
	output = strings.TrimSpace(program.Mask(command.Resource, output))
	words := strings.FieldsFunc(output[strings.LastIndexByte(output, '\n')+1:], func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) })
	return exit, fmt.Sprintf("%.*s", maxExcerpt, strings.Join(words, " ")), err
}
