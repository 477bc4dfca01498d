package drbd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

const (
	sentinelArgument = "until-the-lease-ends"
	// detachPatience covers the handler that the kernel runs first.
	detachPatience = 30 * time.Second
)

// sentinel is an idle process that the guard cuts with the service's programs. Its end tells the handler that the
// lease has ended, so that no leave to go on will come, and that the stop is waiting for the frozen writes.
type sentinel struct {
	Process procgroup.Process `json:"process"`
	// ServiceGroup is set if killing that group leaves nobody who could pass an acknowledgement on.
	ServiceGroup string `json:"service_group,omitempty"`
}

func (s sentinel) alive() bool {
	if s.Process.Pid == 0 {
		return false
	}
	alive, err := s.Process.Alive()
	return alive || err != nil
}

func (res resource) sentinel() (s sentinel) {
	_ = readJSON(res.path(markSentinel), &s)
	return s
}

func startSentinel(r sdk.Resource) (s sentinel, err error) {
	program, err := os.Executable()
	if err != nil {
		return s, err
	}
	cmd := exec.CommandContext(context.Background(), program, sentinelArgument)
	cmd.Dir = "/"
	if err := procgroup.Open(r.Places.ProcessGroup).Start(cmd); err != nil {
		return s, err
	}
	s.Process, err = procgroup.Identify(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }()
	return s, err
}

// keepSentinel is only for calls that come with a grant.
func (res resource) keepSentinel() (err error) {
	s := res.sentinel()
	if !s.alive() {
		if s, err = res.startSentinel(res.r); err != nil {
			return err
		}
	}
	if s.ServiceGroup = ""; silenceable(res.r.Siblings) {
		s.ServiceGroup = res.r.Places.ServiceGroup()
	}
	return runfile.WriteJSON(res.path(markSentinel), s)
}

// silenceable reports whether all that may use the disk is in the service's process group. A share may be served by the kernel.
func silenceable(siblings []sdk.Resource) bool {
	return !slices.ContainsFunc(siblings, func(s sdk.Resource) bool {
		switch s.Group() {
		case "ip", "disk", "fs", "sync", "task":
			return s.Type == "ocf"
		}
		return s.Type != "simple" && s.Type != "forking"
	})
}

// abandon ends the freeze of a primary whose lease has ended.
func (res resource) abandon(ctx context.Context) error {
	s, err := res.state(ctx)
	watcher := res.sentinel()
	if err != nil || !s.frozen {
		return err
	}
	if watcher.ServiceGroup == "" || watcher.alive() {
		return errors.New("it has been promoted again")
	}
	if err := procgroup.Open(watcher.ServiceGroup).Cut(); err != nil {
		return err
	}
	return res.failIO(ctx, s)
}

// failIO ends a freeze as a power loss would: the disk takes nothing more, and its metadata stay those of a crashed
// primary, which rejoins without a split brain. DRBD reports the writes that were under way as done, though
// the peer lacks them. So whoever made them must be dead.
func (res resource) failIO(ctx context.Context, s state) error {
	if err := res.unset(markAttached); err != nil {
		return err
	}
	_ = res.disconnect(ctx, s) // the peer would refuse it anyway
	detaching := res.setup(ctx, s, "detach", "--force")
	// A resume begins a new generation of the data. In the metadata, that would be a split brain.
	after, err := res.await(ctx, detachPatience, func(s state) bool { return !s.detaching })
	if err != nil {
		return err
	}
	if after.bestDisk != diskless || after.detaching {
		return errors.Join(fmt.Errorf("%s is frozen, and its disk cannot be detached", res.name), detaching)
	}
	return res.setup(ctx, after, "resume-io")
}
