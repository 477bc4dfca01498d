package runner

import (
	"encoding/json"
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// The rule that this file keeps: a failure says nothing about a resource that has been changed since, and no other edit voids it.

// Definition is a digest of all in the files that bears on whether a resource works here: its own settings,
// those of what it rests on, and the service's limits. It is "none" for a resource that the service lacks.
func (r *Runner) Definition(id string) string {
	if digest, known := r.definitions[id]; known {
		return digest
	}
	resource := r.spec.Find(id)
	if resource == nil {
		return "none"
	}
	hash := fnv.New64a()
	encoder := json.NewEncoder(hash)
	for i := range r.spec.Resources {
		if base := &r.spec.Resources[i]; base == resource || resource.DependsOn(base) && !base.Disabled {
			settings := spec.Resource{
				Resource: base.Resource, Hooks: base.Hooks, Caps: base.Caps, Disabled: base.Disabled, Optional: base.Optional, NoStatus: base.NoStatus,
			}
			_ = encoder.Encode(settings) // plain values
		}
	}
	_ = encoder.Encode(spec.Instance{
		Timeouts: spec.Timeouts{Start: r.spec.Timeouts.Start, Status: r.spec.Timeouts.Status}, Caps: r.spec.Caps, SubsetCaps: r.spec.SubsetCaps,
	})
	if r.definitions == nil {
		r.definitions = map[string]string{}
	}
	r.definitions[id] = strconv.FormatUint(hash.Sum64(), 36)
	return r.definitions[id]
}

// forgetAmended notes the definition of each new failure, and drops those whose resources have another by now.
// A freezestop stays, as the file asks for an operator.
func (r *Runner) forgetAmended() {
	h := &r.History
	if slices.ContainsFunc(h.failures, func(f cluster.Failure) bool { return f.Definition == "" }) {
		h.failures = slices.Clone(h.failures)
		for i, failure := range h.failures {
			if failure.Definition == "" {
				h.failures[i].Definition = r.Definition(failure.Resource)
			}
		}
	}
	h.drop(func(f cluster.Failure) bool { return f.Lasts != 0 && f.Definition != r.Definition(f.Resource) })
}

// retryAmended takes up a failed start or stop once what failed has been changed, and reports whether it did.
func (r *Runner) retryAmended(now boottime.Time) bool {
	if r.phase != cluster.StartFailed && r.phase != cluster.StopFailed {
		return false
	}
	for id, definition := range r.failedAs {
		if r.Definition(id) != definition {
			r.Retry(now)
			return true
		}
	}
	for _, u := range r.units {
		if u.stopFailed || r.phase == cluster.StartFailed && u.faulty() {
			if r.failedAs == nil {
				r.failedAs = map[string]string{}
			}
			r.failedAs[u.ID] = r.Definition(u.ID)
		}
	}
	return false
}
