package spec

import (
	"slices"

	"github.com/holdfast-ha/holdfast/sdk"
)

// hasTriggers reports whether commands surround any of the resource's actions. What they
// mount, raise or start is unknown to the guard, which therefore cannot cut it.
func (r Resource) hasTriggers() bool {
	return slices.ContainsFunc(hookActions, func(action Action) bool { return r.Hooks[action].hasTriggers() })
}

func (h Hooks) hasTriggers() bool { return len(slices.Concat(h.triggers()...)) > 0 }

func (h Hooks) triggers() [][]string { return [][]string{h.BlockingPre, h.Pre, h.BlockingPost, h.Post} }

// Surrounds reports whether there are triggers both before and after the action.
func (h Hooks) Surrounds() bool {
	return len(h.BlockingPre)+len(h.Pre) > 0 && len(h.BlockingPost)+len(h.Post) > 0
}

// outlivesCut reports whether something of the resource can be left on a node whose lease has ended.
func (r Resource) outlivesCut() bool { return !r.Disabled && !r.Standby && !r.Contained }

// outlivesFabric is outlivesCut for a node that has lost its storage too.
func (r Resource) outlivesFabric() bool {
	return r.outlivesCut() && (r.hasTriggers() || r.Stage != sdk.StageDisk && r.Stage != sdk.StageFS)
}

func (e *evaluator) proof(resources []Resource) Proof {
	fencing := e.filled(e.file.defaults, "fencing")
	switch {
	case e.read(e.file.defaults, "stonith").bool():
		if fencing.text != "auto" && Proof(fencing.text) != ProofDevice {
			e.found.errorf(fencing.at, "contradicts stonith = true, which means fencing = device")
		}
		return ProofDevice
	case Proof(fencing.text) == ProofFabric:
		if i := slices.IndexFunc(resources, Resource.outlivesFabric); i >= 0 {
			e.found.errorf(fencing.at, "a fabric device leaves the node running, and with it %s; use fencing = auto", resources[i].ID)
			return ProofWatchdog
		}
		return ProofFabric
	case fencing.text != "auto":
		return Proof(fencing.text)
	case slices.ContainsFunc(resources, Resource.outlivesCut):
		return ProofWatchdog
	}
	return ProofLease
}

// whyNotLease completes a warning about a service that only its triggers keep from failing over on the lease.
func whyNotLease(instances []nodeInstance) string {
	why := ""
	for _, in := range instances {
		for _, r := range in.Resources {
			switch {
			case !r.outlivesCut():
			case !r.hasTriggers():
				return ""
			default:
				why = ". The guard cannot undo the triggers of " + r.ID +
					"; if it can cut all that the service leaves behind, set fencing = lease"
			}
		}
	}
	return why
}
