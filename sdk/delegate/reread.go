package delegate

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/program"
)

// ActionReload has a script's daemon read its configuration again.
const ActionReload Action = "reload"

// RunReload runs a reload command in the resource's process group, as it may start the daemon's next process.
// If it overruns, it alone is killed. The output is masked.
func RunReload(ctx context.Context, command program.Command) (program.Exit, string, error) {
	ctx, cancel := MostOf(ctx, command.Timeout)
	defer cancel()
	printed := LogFrom(command.Resource)
	command.Joins = true
	child, err := command.Spawn(ctx)
	if err != nil {
		return 0, "", fmt.Errorf("the reload command: %w", err)
	}
	select {
	case <-child.Done:
		return child.Exit, program.MaskLogged(command.Resource, printed()), nil
	case <-ctx.Done():
		_ = unix.Kill(-child.Process.Pid, unix.SIGKILL) // it leads a session, unless it has just ended
		return 0, "", fmt.Errorf("the reload command: %w", context.Cause(ctx))
	}
}

// SignalNamed reads a name such as HUP or SIGUSR2. It returns 0 for any other text.
func SignalNamed(name string) syscall.Signal {
	return unix.SignalNum("SIG" + strings.TrimPrefix(name, "SIG"))
}
