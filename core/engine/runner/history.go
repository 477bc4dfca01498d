package runner

import (
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// MaxFailures bounds a history, and with it how many restarts can be counted.
const MaxFailures = spec.MaxFailureCount + 1

// History holds a service's recent failures on this node. They age by the node's
// own boot clock, so no change of the wall clock moves them.
type History struct {
	boot    string
	cleared uint64
	// failures is replaced, never changed, since reports share it.
	failures []cluster.Failure
}

// Failures are those that still count, the oldest first.
func (h *History) Failures() []cluster.Failure { return h.failures }

// Recall takes back the failures that an earlier run of the agent reported. How
// old those of an earlier boot are cannot be known, so they count from this one.
func (h *History) Recall(now boottime.Time, wall time.Time, failures []cluster.Failure) {
	var recalled []cluster.Failure
	for _, failure := range failures {
		if failure.Boot != h.boot {
			failure.Boot, failure.At = h.boot, 0
			if failure.Lasts != 0 {
				failure.Expires = shownTime(wall.Add(time.Duration(failure.Lasts) - now.Sub(0)))
			}
		}
		recalled = append(recalled, failure)
	}
	h.failures = append(recalled, h.failures...)
}

// Clear drops the failures from before the intent's latest `clear`.
func (h *History) Clear(cleared uint64) {
	h.cleared = cleared
	h.drop(func(f cluster.Failure) bool { return f.Cleared != cleared })
}

// RuleOut records the failure for which the node was reset before this boot.
func (h *History) RuleOut(now boottime.Time, wall time.Time, resource, reason string, lasts time.Duration) {
	h.add(now, wall, resource, reason, lasts)
	h.ruleOutHere(now, resource, reason, false)
}

func (h *History) drop(void func(cluster.Failure) bool) {
	if slices.ContainsFunc(h.failures, void) {
		h.failures = slices.DeleteFunc(slices.Clone(h.failures), void)
	}
}

// expire drops the failures that are too old, and returns when the next will be.
func (h *History) expire(now boottime.Time) boottime.Time {
	h.drop(func(f cluster.Failure) bool { return now >= expiry(f) })
	next := never
	for _, failure := range h.failures {
		next = min(next, expiry(failure))
	}
	return next
}

func expiry(f cluster.Failure) boottime.Time {
	if f.Lasts == 0 {
		return never
	}
	return f.At.Add(time.Duration(f.Lasts))
}

// shownTime gives a time that reads the same after a trip through JSON.
func shownTime(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }

func (h *History) add(now boottime.Time, wall time.Time, resource, reason string, lasts time.Duration) {
	lasts = max(lasts, time.Second)
	kept := h.failures[max(0, len(h.failures)-MaxFailures+1):]
	h.failures = append(slices.Clip(kept), cluster.Failure{
		Resource: resource, Reason: reason, Cleared: h.cleared,
		Boot: h.boot, At: now, Lasts: cluster.Duration(lasts), Expires: shownTime(wall.Add(lasts)),
	})
}

// ruleOutHere makes a resource's last failure rule this node out.
func (h *History) ruleOutHere(now boottime.Time, resource, reason string, forever bool) {
	h.failures = slices.Clone(h.failures)
	for i, failure := range slices.Backward(h.failures) {
		if failure.Resource == resource {
			h.failures[i].Final, h.failures[i].Reason = true, strings.TrimPrefix(reason, resource+": ")
			if forever {
				h.failures[i].At, h.failures[i].Lasts, h.failures[i].Expires = now, 0, time.Time{}
			}
			return
		}
	}
}

// count is the number of failures within window, of one resource or, for "", of all.
func (h *History) count(now boottime.Time, resource string, window time.Duration) int {
	n := 0
	for _, failure := range h.failures {
		if (resource == "" || failure.Resource == resource) && now.Sub(failure.At) < window {
			n++
		}
	}
	return n
}
