package node

import (
	"reflect"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// loadInterval is how old a reported load may be.
const loadInterval = 30 * time.Second

type loadSampler struct {
	sample cluster.Load
	nextAt boottime.Time
	wanted bool
}

// sampleLoad samples only while some service is placed by the load.
func (n *Node) sampleLoad() {
	load := &n.load
	if !load.wanted {
		load.sample, load.nextAt = cluster.Load{}, 0
	} else if n.loop.Due(load.nextAt) {
		load.sample, load.nextAt = n.loop.Ports.Host.Load(), n.loop.Now().Add(loadInterval)
		n.writer.Review()
		n.loop.Due(load.nextAt)
	}
}

// proposeReport writes what the node says of itself, if that has changed.
func (n *Node) proposeReport(b *writer.Batch) {
	config := &n.loop.Config
	report := &cluster.NodeReport{
		Version: config.Version, Drivers: n.services.Drivers(), Load: n.load.sample, Probes: n.prober.Results(),
		FenceChecks: n.fencer.Checks(), FenceReadings: n.fencer.Readings(), Consents: n.services.Consents(),
	}
	if reset := config.LastReset; reset != nil {
		report.LastReset = cluster.Shorten(reset.Reason)
	}
	if key := kv.NodeReportKey(config.Name); !reflect.DeepEqual(cluster.Record(report), n.View().Entry(key).Record) {
		b.Propose(&writer.Proposal{Subject: "node report", Ops: []kv.Op{kv.Put(key, report)}})
	}
}
