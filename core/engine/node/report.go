package node

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// loadInterval is how old a reported load may be.
const loadInterval = 30 * time.Second

// reporting is what the node says of itself.
type reporting struct {
	drivers      []cluster.DriverVersion
	load         cluster.Load
	loadAt       boottime.Time
	resetCounted bool
	// looked is the snapshot of which wantsLoad is true or false.
	looked    *placement.Snapshot
	wantsLoad bool
	consents  consents
}

func (n *Node) publishedReport(path spec.Path) *cluster.Instance {
	report, _ := n.view.Entry(kv.InstanceKey(path, n.config.Name)).Record.(*cluster.Instance)
	return report
}

// compose works out the instance's report. It is nil if there should be none.
func (in *instance) compose(service *view.Service) {
	n := in.node
	if !n.services.mood.informed {
		return
	}
	n.services.unwritten[in.path], n.writer.stale = true, true
	if service == nil || !n.concerns(in.path) && in.runner.Empty() {
		in.report = nil
		return
	}
	published := n.publishedReport(in.path)
	if published != nil && published.Epoch != n.member.epoch {
		published = nil
	}
	checked := in.probed == in.asked && in.looked()
	if in.freshBoot && checked && (service.Policy == nil || service.Policy.Orchestrate != spec.OrchestrateStart ||
		published != nil && published.FreshBoot && published.Probe == service.Intent.Probe && n.services.decisions[in.path] == nil) {
		in.freshBoot = false
	}
	report := &cluster.Instance{
		Epoch: n.member.epoch, Revision: in.revision, Phase: cluster.Idle, Token: in.token, Avail: spec.Undefined,
		Unfit: in.unfit, FreshBoot: in.freshBoot, Handled: in.handled, Errand: in.errand, Provisioned: in.runner.Provisioned, Restored: in.restored,
		Failures: in.runner.History.Failures(), Destroys: in.destroys, Stays: in.release == "" && in.slot() != nil && !in.due(in.stayUntil),
	}
	if in.probed.epoch == n.member.epoch {
		report.Probe = in.probed.number
	}
	if in.runner.Spec() != nil {
		in.runner.Report(report)
		holdings := in.runner.Holdings()
		report.Claims, report.Proof = holdings.Claims, holdings.Proof
	} else if earlier := n.publishedReport(in.path); earlier != nil {
		report.Copies = earlier.Copies // a node that cannot read the file may still have the newest data
	}
	if len(report.Failures) == 0 {
		report.Failures = nil // as it is read back
	}
	report.Fit()
	switch {
	case checked:
	case published == nil && report.Phase == cluster.Idle && in.slot() == nil:
		report = n.publishedReport(in.path) // there is nothing to tell yet
	case published == nil:
	case published.Phase == report.Phase && published.Token == report.Token && published.Errand == report.Errand && len(published.Failures) >= len(report.Failures) &&
		reflect.DeepEqual(published.Devices, report.Devices):
		report = published // checks under way would only make it flicker
	case report.Obstacle == "" && report.Phase == cluster.Idle:
		report.Obstacle = published.Obstacle
	}
	in.report = report
}

// reportOps is empty if Consul has the instance's report.
func (in *instance) reportOps() []kv.Op {
	key, published := kv.InstanceKey(in.path, in.node.config.Name), in.node.publishedReport(in.path)
	switch {
	case in.report == published || reflect.DeepEqual(in.report, published):
		return nil
	case in.report == nil:
		return []kv.Op{kv.Delete(key)}
	}
	return []kv.Op{kv.Put(key, in.report)}
}

func (n *Node) proposeReports(b *batch) {
	s := &n.services
	for _, path := range slices.Sorted(maps.Keys(s.unwritten)) {
		if b.full() {
			return
		}
		in := s.instances[path]
		if ops := in.reportOps(); ops != nil {
			n.propose(b, &proposal{subject: "report " + string(path), ops: ops})
		} else if !in.slotPending() {
			delete(s.unwritten, path)
		}
	}
	report := &cluster.NodeReport{Version: n.config.Version, Drivers: n.reporting.drivers, Load: n.reporting.load, FenceChecks: n.fencing.results()}
	report.FenceReadings = n.ownReadings()
	report.Consents = n.consents()
	if reset := n.config.LastReset; reset != nil {
		report.LastReset = cluster.Shorten(reset.Reason)
	}
	if key := kv.NodeReportKey(n.config.Name); !reflect.DeepEqual(cluster.Record(report), n.view.Entry(key).Record) {
		n.propose(b, &proposal{subject: "node report", ops: []kv.Op{kv.Put(key, report)}})
	}
}

// tendReport samples the load, but only while some service is placed by it.
func (n *Node) tendReport() {
	r := &n.reporting
	if n.planned != r.looked {
		r.looked = n.planned
		r.wantsLoad = slices.ContainsFunc(n.planned.Services, func(s *placement.Service) bool {
			return s.Policy != nil && (s.Policy.Placement == spec.PlaceLoadAvg || s.Policy.Placement == spec.PlaceScore)
		})
	}
	if !r.wantsLoad {
		r.load, r.loadAt = cluster.Load{}, 0
	} else if n.due(r.loadAt) {
		r.load, r.loadAt, n.writer.stale = n.ports.Host.Load(), n.now.Add(loadInterval), true
		n.due(r.loadAt)
	}
}
