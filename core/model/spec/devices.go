package spec

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// ReserveKeyword asks a driver to reserve a resource's disks. The file format fixes its name.
const ReserveKeyword = "scsireserv"

// WantsReservation reports whether the resource has that keyword.
func (r *Resource) WantsReservation() bool { return r.Bool(ReserveKeyword) && !r.Standby }

func (r *Resource) claimedDevices() (names []string) {
	for _, claim := range r.Claims {
		if name, isDevice := strings.CutPrefix(string(claim), string(sdk.DeviceClaim(""))); isDevice {
			names = append(names, name)
		}
	}
	return names
}

// StartedDevices names the devices that the resource uses while it runs.
func (r *Resource) StartedDevices() []string {
	if len(r.Devices) > 0 {
		return slices.Clone(r.Devices)
	}
	return r.claimedDevices()
}

// ProvisionedDevices adds those that only provisioning goes by, such as the disks to make a volume group of.
func (r *Resource) ProvisionedDevices() []string {
	return appendNew(nil, slices.Concat(r.Devices, r.claimedDevices()))
}

// Claims lists what the instance's resources claim, each once.
func (in *Instance) Claims() []sdk.Claim {
	var claims []sdk.Claim
	for _, r := range in.Resources {
		claims = appendNew(claims, r.Claims)
	}
	return claims
}

func appendNew[T comparable](list, more []T) []T {
	for _, element := range more {
		if !slices.Contains(list, element) {
			list = append(list, element)
		}
	}
	return list
}

// LocalDisk reports whether the resource is a disk that runs on each node, and so must be each node's own. No slot holds its claims.
func (r *Resource) LocalDisk() bool { return r.Standby && r.Stage == sdk.StageDisk && !r.Promotable() }
