package probing

import (
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// spread is how long a fault, or its end, is given to reach this node after another has reported it.
const spread = time.Second

// other is a node that fails a probe which this one passes, or the reverse.
type other struct {
	// failure is the number of the failure that the two compare: the other's, or this node's.
	failure uint64
	// seenAt is when the other was first seen in its present state.
	seenAt boottime.Time
	// from is when a run here may begin that shows the difference, and confirmed is set once one has.
	from      boottime.Time
	confirmed bool
}

// watchOthers brings others up to the view.
func (p *probe) watchOthers() {
	for name, result := range p.view().ProbeResults(p.spec.Name) {
		o, failing := p.others[name], result.State == cluster.ProbeFailing
		if name == p.Config.Name || result.State == p.result.State || result.State == cluster.ProbePending ||
			p.result.State == cluster.ProbePending {
			if o != nil {
				delete(p.others, name)
				p.writer.Review()
			}
			continue
		}
		failure := result.PassedAfter[p.Config.Name]
		if failing {
			failure = result.Failure
		}
		switch {
		case o == nil || failing && o.failure != failure:
			p.others[name] = &other{failure: failure, seenAt: p.Now(), from: p.Now().Add(spread)}
		case o.failure != failure:
			*o = other{failure: failure, seenAt: o.seenAt, from: max(p.Now(), o.seenAt.Add(spread))}
		default:
			continue
		}
		p.writer.Review()
	}
}

// steady reports whether the latest runs bear the state out.
func (p *probe) steady() bool {
	return p.result.State == cluster.ProbePassing && p.passes > 0 || p.result.State == cluster.ProbeFailing && p.failures >= p.spec.Fall
}

// comparable is false until the failing node has failed `fall` times and, if that is this node, the other has passed since.
func (p *probe) comparable(o *other) bool {
	return o.failure != 0 && (p.result.State == cluster.ProbePassing || o.failure == p.result.Failure)
}

// comparisonAt is when to run out of turn, so that a move does not wait for the interval.
func (p *probe) comparisonAt() boottime.Time {
	at := loop.Never
	for _, o := range p.others {
		if p.steady() && p.comparable(o) && !o.confirmed {
			at = min(at, o.from)
		}
	}
	return at
}

// compare takes a run that has just been counted, and reports whether it changes what the node says of others.
func (p *probe) compare(began boottime.Time) (changed bool) {
	for _, o := range p.others {
		was := o.confirmed
		o.confirmed = p.steady() && p.comparable(o) && began >= o.from
		if changed = changed || o.confirmed != was; o.confirmed && p.result.State == cluster.ProbeFailing {
			p.countFlap()
		}
	}
	return changed
}

// comparisons are [cluster.ProbeResult.PassedAfter] and [cluster.ProbeResult.FailedAfter].
func (p *probe) comparisons() (passedAfter map[string]uint64, failedAfter []string) {
	for name, o := range p.others {
		switch {
		case !o.confirmed:
		case p.result.State == cluster.ProbeFailing:
			failedAfter = append(failedAfter, name)
		case passedAfter == nil:
			passedAfter = map[string]uint64{name: o.failure}
		default:
			passedAfter[name] = o.failure
		}
	}
	slices.Sort(failedAfter)
	return passedAfter, failedAfter
}
