package drbd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

const mendInterval = 3 * time.Second

func (d *driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	cmd := exec.CommandContext(ctx, "drbdsetup", "events2", d.open(r).name)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(events); lines.Scan(); {
		// The present state comes first, and ends with this line.
		if line := lines.Text(); line == "exists -" || !strings.HasPrefix(line, "exists ") {
			changed()
		}
	}
	if err := cmd.Wait(); ctx.Err() == nil {
		return errors.Join(errors.New("drbdsetup has stopped reporting events"), err)
	}
	return nil
}

func (d *driver) WatchReplica(ctx context.Context, r sdk.Resource, changed func()) error {
	ctx, cancel := context.WithCancel(ctx)
	var mending sync.WaitGroup
	defer mending.Wait()
	defer cancel()
	mending.Go(func() {
		res, told := d.open(r), ""
		for sleep.For(ctx, mendInterval) == nil {
			err := res.locked(ctx, func() error { return res.mend(ctx) })
			if err != nil && ctx.Err() == nil && err.Error() != told {
				sdk.Logger(ctx).Warn("cannot keep the primary connected and fenced", "error", err)
				changed() // DRBD reports no change of an option, and an unsafe one ends the peer's being in sync
			}
			told = fmt.Sprint(err)
		}
	})
	return d.Watch(ctx, r, changed)
}

// mend sees to what a primary cannot be restarted for. DRBD never connects again by itself after a split brain or a
// refusal, and its options and helper can be changed by hand.
func (res resource) mend(ctx context.Context) error {
	if !res.sentinel().alive() {
		return nil
	}
	s, err := res.state(ctx)
	if err != nil || !s.primary || s.disk == diskless {
		return err
	}
	if err := res.takeFencing(ctx, s); err != nil || !s.standAlone {
		return err
	}
	return res.connect(ctx)
}
