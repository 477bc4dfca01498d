package storage

import (
	"context"
	"fmt"
	"os"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast-ha/holdfast/sdk"
)

// machine is this node during one inspection.
type machine struct {
	ctx        context.Context
	boot       string
	mounts     []*mountinfo.Info
	signatures map[device]signature
	groups     map[string][]string
}

// inspect gives up with ctx, since a dead disk or server may never answer.
func inspect[Answer any](ctx context.Context, what string, question func(*machine) (Answer, error)) (answer Answer, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return answer, err
	}
	m := &machine{ctx: ctx, boot: fmt.Sprintf("%.13s", boot), signatures: map[device]signature{}, groups: map[string][]string{}}
	if m.mounts, err = mountinfo.GetMounts(nil); err != nil {
		return answer, fmt.Errorf("reading the mount table: %w", err)
	}
	type result struct {
		answer Answer
		err    error
	}
	done := make(chan result, 1)
	go func() {
		answer, err := question(m)
		done <- result{answer, err}
	}()
	select {
	case r := <-done:
		return r.answer, r.err
	case <-ctx.Done():
		return answer, fmt.Errorf("looking at %s: %w", what, ctx.Err())
	}
}

// local is an identity that means something only to this kernel.
func (m *machine) local(kind, id string) sdk.Claim { return sdk.Claim(kind + ":" + m.boot + ":" + id) }
