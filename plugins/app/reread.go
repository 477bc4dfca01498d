package app

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// signalPatience is how long a program is watched after its signal, which ends one that does not handle it.
const signalPatience = 200 * time.Millisecond

func (d *driver) Reread(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	if !actionReload.set(r) {
		return sdk.ErrUnsupported
	}
	main, err := mainProcess(r)
	if err != nil {
		return err
	}
	signal := delegate.SignalNamed(r.String(string(actionReload)))
	if signal == 0 {
		return runReload(ctx, r, main)
	}
	if main.Pid == 0 {
		return errors.New("it has no process to send the signal to")
	}
	if err := main.Signal(signal); err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, signalPatience)
	defer cancel()
	// A forking daemon may hand over to a new process.
	wait := procgroup.Open(r.Places.ProcessGroup).WaitEmpty
	if r.Type == typeSimple {
		wait = main.Wait
	}
	if wait(patience) == nil {
		return fmt.Errorf("the program %s when it was sent %s", d.app(r).exitOf(ctx, main), r.String(string(actionReload)))
	}
	return nil
}

// mainProcess is the oldest of a forking app, which may have none.
func mainProcess(r sdk.Resource) (procgroup.Process, error) {
	s, err := look(r)
	if err != nil || s.mainAlive {
		return s.Main, err
	}
	members, err := s.group.ByAge()
	if len(members) == 0 || r.Type == typeSimple {
		return procgroup.Process{}, err
	}
	return members[0], err
}

func runReload(ctx context.Context, r sdk.Resource, main procgroup.Process) error {
	command := actionReload.command(r)
	if main.Pid != 0 && r.Container == "" {
		command.Env = []string{"MAINPID=" + strconv.Itoa(main.Pid)}
	}
	exit, output, err := delegate.RunReload(ctx, command)
	if err != nil {
		return err
	}
	err = outcome(actionReload, exit, nil)
	if output = strings.TrimSpace(output); err != nil && output != "" {
		return fmt.Errorf("%w: %s", err, oneLine(output[strings.LastIndexByte(output, '\n')+1:]))
	}
	return err
}
