package config

import (
	"encoding/json"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	// maxNameBytes bounds the part of a report that cannot be shortened.
	maxNameBytes = 64 << 10
	// A subset gives a process group its name.
	maxSubsetBytes = 128
	// maxSiblingBytes bounds what drivers hold of a service. No file reaches it without references.
	maxSiblingBytes = 64 << 20
	// maxSettingsBytes bounds cluster.conf as evaluated for all nodes.
	maxSettingsBytes = 64 << 20
	// maxContainers bounds encapnodes.
	maxContainers = 512
)

// checkLimits reports the first resource that is beyond each limit.
func (e *evaluator) checkLimits(in *spec.Instance) {
	// An id is in a report twice, a tag has a line of its own, and a claim is also a key, escaped.
	const perTag, perClaimByte, perCopy = 12, 8, 512
	claims, names := map[sdk.Claim]bool{}, 0
	for _, r := range in.Resources {
		s, claimsBefore, namesBefore := e.byName[r.ID], len(claims), names
		tags, _ := json.Marshal(r.Tags) // plain strings
		names += 2*len(r.ID) + len(r.Type) + len(r.Subset) + len(r.Container) + len(tags) + perTag*len(r.Tags)
		if r.Copies {
			names += perCopy
		}
		for _, claim := range r.Claims {
			if !claims[claim] {
				claims[claim], names = true, names+perClaimByte*len(claim)
			}
		}
		if claimsBefore <= spec.MaxClaims && len(claims) > spec.MaxClaims {
			e.found.refusef(storable, s.place,
				"a service may have at most %d addresses and devices; move some to another service", spec.MaxClaims)
		}
		if namesBefore <= maxNameBytes && names > maxNameBytes {
			e.found.refusef(runnable, s.place,
				"the ids, subsets, tags and devices of the service are too long for a node to report; shorten them, or split the service")
		}
		if len(r.Subset) > maxSubsetBytes {
			e.found.refusef(runnable, e.lookup(s, "subset").at, "may have at most %d bytes", maxSubsetBytes)
		}
	}
}

// checkSiblingBytes bounds the memory of the drivers, which get each resource together with its siblings.
func (e *evaluator) checkSiblingBytes(enabled []sdk.Resource) {
	counted, size := map[string]bool{}, 0
	for _, r := range enabled {
		for _, text := range r.Keywords {
			if !counted[text] {
				counted[text], size = true, size+len(text)
			}
		}
	}
	if size*len(enabled) > maxSiblingBytes {
		e.found.refusef(runnable, place{file: e.fileName}, "each of the %d resources would be sent with %d KiB of values that differ, "+
			"more than the limit of %d MiB in all; take references such as {rid} out of long values, or split the service",
			len(enabled), size>>10, maxSiblingBytes>>20)
	}
}

// settingsBytes estimates the memory of a node's settings, beyond the text that they share with the file.
func (e *evaluator) settingsBytes(settings spec.NodeSettings) int {
	const perEntry = 64
	entries := len(settings.Labels) + len(settings.AllowEnvs)
	for _, level := range settings.FenceLevels {
		for _, device := range level {
			entries += 4 + len(device.Options) + len(device.SecretFiles) + len(device.Command)
		}
	}
	for _, probe := range settings.Probes {
		entries += 4 + len(probe.Command) + len(probe.Targets)
	}
	return e.produced + perEntry*entries
}
