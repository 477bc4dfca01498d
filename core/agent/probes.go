package agent

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (p *hostPort) Probe(probe spec.Probe, done func(error)) func() {
	ctx, cancel := context.WithCancel(p.ctx)
	go func() {
		defer cancel()
		err := p.probes.Run(ctx, probe)
		p.loop.post(func() { done(err) })
	}()
	return cancel
}
