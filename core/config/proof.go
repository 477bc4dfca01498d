package config

import (
	"slices"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func (e *evaluator) proof(resources []spec.Resource) spec.Proof {
	fencing := e.filled(e.file.defaults, "fencing")
	switch {
	case e.read(e.file.defaults, "stonith").bool():
		if fencing.text != "auto" && spec.Proof(fencing.text) != spec.ProofDevice {
			e.found.errorf(fencing.at, "contradicts stonith = true, which means fencing = device")
		}
		return spec.ProofDevice
	case spec.Proof(fencing.text) == spec.ProofFabric:
		if i := slices.IndexFunc(resources, spec.Resource.OutlivesFabric); i >= 0 {
			e.found.errorf(fencing.at, "a fabric device leaves the node running, and with it %s; use fencing = auto", resources[i].ID)
			return spec.ProofWatchdog
		}
		return spec.ProofFabric
	case fencing.text != "auto":
		return spec.Proof(fencing.text)
	case slices.ContainsFunc(resources, spec.Resource.OutlivesCut):
		return spec.ProofWatchdog
	}
	return spec.ProofLease
}

// whyNotLease completes a warning about a service that only its disks, or only its triggers, keep from failing over on the lease.
func whyNotLease(instances []outline) string {
	why := ""
	for _, in := range instances {
		if in.uncut && !in.unreservable && in.proof == spec.ProofWatchdog {
			return ". For SCSI disks, scsireserv = true does instead"
		}
		if in.uncut {
			return ""
		}
		if in.triggered != "" {
			why = ". The guard cannot undo the triggers of " + in.triggered +
				"; if it can cut all that the service leaves behind, set fencing = lease"
		}
	}
	return why
}
