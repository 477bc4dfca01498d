package instance

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/engine/writer"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

func (s *Services) publishedReport(path spec.Path) *cluster.Instance {
	report, _ := s.view().Entry(kv.InstanceKey(path, s.Config.Name)).Record.(*cluster.Instance)
	return report
}

// compose works out the instance's report. It is nil if there should be none.
func (in *instance) compose(service *view.Service) {
	s := in.set
	if !s.state.informed {
		return
	}
	s.unwritten[in.path] = true
	s.writer.Review()
	if service == nil || !s.concerns(in.path) && in.runner.Empty() {
		in.report = nil
		return
	}
	published := s.publishedReport(in.path)
	if published != nil && published.Epoch != s.member.Epoch() {
		published = nil
	}
	checked := in.probed == in.asked && in.looked()
	if in.freshBoot && checked && (service.Policy == nil || service.Policy.Orchestrate != spec.OrchestrateStart ||
		published != nil && published.FreshBoot && published.Probe == service.Intent.Probe && s.plan.Of(in.path) == nil) {
		in.freshBoot = false
	}
	report := &cluster.Instance{
		Epoch: s.member.Epoch(), Revision: in.revision, Phase: cluster.Idle, Token: in.token, Avail: spec.Undefined,
		Unfit: in.unfit, FreshBoot: in.freshBoot, Handled: in.handled, Provisioning: in.provisioning,
		Provisioned: in.runner.Provisioned, Restored: in.restored,
		Failures: in.runner.History.Failures(), Destroys: in.destroys, Stays: in.release == "" && in.slot() != nil && !in.due(in.stayUntil),
	}
	if in.probed.epoch == s.member.Epoch() {
		report.Probe = in.probed.number
	}
	if !in.runner.Escalating() {
		report.Escalation = in.escalation
	}
	if in.runner.Spec() != nil {
		in.runner.Report(report)
		report.Condition, report.Waiting = in.condition(), in.waiting(service)
		if s.view().Level() < spec.Level2 && in.idle() && report.Unfit == "" {
			report.Unfit = report.Condition // or an older member would wait for this node to start the service
		}
		holdings := in.runner.Holdings()
		report.Claims, report.Proof = holdings.Claims, holdings.Proof
	} else if earlier := s.publishedReport(in.path); earlier != nil {
		report.Copies = earlier.Copies // a node that cannot read the file may still have the newest data
		for _, c := range earlier.Replicas {
			unread := sdk.Replica{State: sdk.CopyUnreadable, Detail: cmp.Or(in.unfit, "it has yet to be read")}
			unread.Role, unread.Version, unread.Facts = c.Role, c.Version, c.Facts
			report.Replicas = append(report.Replicas, cluster.Replica{
				Resource: c.Resource, Replication: c.Replication, Replica: unread, After: lastToken(service),
			})
		}
	}
	if len(report.Failures) == 0 {
		report.Failures = nil // as it is read back
	}
	report.Fit()
	switch {
	case checked:
	case published == nil && report.Phase == cluster.Idle && in.slot() == nil:
		report = s.publishedReport(in.path) // there is nothing to tell yet
	case published == nil:
	case published.Phase == report.Phase && published.Token == report.Token && published.Provisioning == report.Provisioning &&
		published.Action == report.Action && published.Escalation == report.Escalation && (published.Unattended || !report.Unattended) &&
		len(published.Failures) >= len(report.Failures) && reflect.DeepEqual(published.Devices, report.Devices) &&
		reflect.DeepEqual(published.Replicas, report.Replicas):
		report = published // checks under way would only make it flicker
	case report.Obstacle == "" && report.Phase == cluster.Idle:
		report.Obstacle, report.Doubtful = published.Obstacle, published.Doubtful
	}
	in.report = report
}

// reportOps is empty if Consul has the instance's report.
func (in *instance) reportOps() []kv.Op {
	key, published := kv.InstanceKey(in.path, in.set.Config.Name), in.set.publishedReport(in.path)
	switch {
	case in.report == published || reflect.DeepEqual(in.report, published):
		return nil
	case in.report == nil:
		return []kv.Op{kv.Delete(key)}
	}
	return append([]kv.Op{kv.Put(key, in.report)}, in.probeOps(published)...)
}

// reportIsInterim is true while a start or a stop goes on that does not wait for what the report says.
func (in *instance) reportIsInterim() bool {
	published := in.set.publishedReport(in.path)
	if in.report == nil || published == nil {
		return false
	}
	oneOfMany := in.set.busy && in.report.Token != published.Token
	return (in.admitted || in.runner.Acting() || oneOfMany) && reflect.DeepEqual(in.report.Replicas, published.Replicas) &&
		reflect.DeepEqual(in.report.Devices, published.Devices) && in.report.Provisioning == published.Provisioning
}

// ProposeReports writes the reports that Consul lacks. It is false if the batch filled up first.
func (s *Services) ProposeReports(b *writer.Batch) bool {
	for _, path := range slices.Sorted(maps.Keys(s.unwritten)) {
		if b.Full() {
			return false
		}
		in := s.instances[path]
		if ops := in.reportOps(); ops != nil {
			b.Propose(&writer.Proposal{Subject: "report " + string(path), Ops: ops, Interim: in.reportIsInterim()})
		} else if !in.slotPending() {
			delete(s.unwritten, path)
		}
	}
	if len(s.unwritten) == 0 {
		s.unwritten = map[spec.Path]bool{} // a map that was once large stays slow to go through
	}
	return true
}
