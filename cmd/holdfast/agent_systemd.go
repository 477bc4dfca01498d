//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/holdfast-ha/holdfast/core/agent"
	"github.com/holdfast-ha/holdfast/core/engine/node"
)

// extendStopTimeout keeps systemd from killing an agent that is still handing over:
// no fixed limit fits any number of stops that may each take their whole grace.
func extendStopTimeout(ctx context.Context, running *agent.Agent) {
	const interval, extension = time.Second, time.Minute
	for ; ; time.Sleep(interval) {
		var acting bool
		if running.OnLoop(ctx, func(n *node.Node) { acting = n.Acting() }) != nil {
			return
		}
		if acting {
			_, _ = daemon.SdNotify(false, fmt.Sprint("EXTEND_TIMEOUT_USEC=", extension.Microseconds())) // there may be no systemd
		}
	}
}
