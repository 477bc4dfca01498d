package cluster

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// An identity is a claim that says what a device or a file is, whatever its name.
// That of a part, such as a partition, extends that of its whole after a slash.
// One thing has several, and two things are the same if any of theirs meet.

// Kinds of identity that are compared in a way of their own.
const (
	// Anonymous begins the identity of a disk that has no world-wide id: its size
	// and serial number, and then its signature, unless it is blank.
	Anonymous = "anonymous-disk:"
	// Tree begins the identity of a path.
	Tree = "path:"
	// Image precedes the identity of a path that serves as a disk.
	Image = "image-"
)

// ResourceDevices are the identities of the devices that one resource uses.
type ResourceDevices struct {
	Resource string      `json:"resource"`
	Held     []sdk.Claim `json:"held,omitempty"`
	// Wanted become Held once their node has seen them written, and no rival.
	Wanted []sdk.Claim `json:"wanted,omitempty"`
	// Standby devices are in use on each of the service's nodes, so they must be each node's own.
	Standby bool `json:"standby,omitempty"`
}

// Destruction is what an unprovision would destroy on one node.
type Destruction struct {
	Provisioning uint64   `json:"errand"`
	Targets      []Target `json:"targets,omitempty"`
	// Error says why the node cannot tell.
	Error string `json:"error,omitempty"`
}

// Target is one thing that would be destroyed.
type Target struct {
	Resource   string      `json:"resource"`
	Name       string      `json:"name"`
	Identities []sdk.Claim `json:"identities"`
}

// Consent is a node's answer to an unprovision: whether another service names any of its targets there.
type Consent struct {
	// Question is a hash of the provisioning, its targets and the versions of the files.
	Question uint64 `json:"question"`
	Refusal  string `json:"refusal,omitempty"`
}

// Within reports whether an identity is another, or that of a part of it.
func Within(part, whole sdk.Claim) bool {
	rest, begins := strings.CutPrefix(string(part), string(whole))
	return begins && (rest == "" || rest[0] == '/')
}

// IsAnonymous reports whether an identity may be that of several disks.
func IsAnonymous(identity sdk.Claim) bool { return strings.HasPrefix(string(identity), Anonymous) }

// Clash returns one of the wanted identities that meets one of those held, or "".
func Clash(wanted, held []sdk.Claim, sameNode bool) sdk.Claim {
	for _, w := range wanted {
		anonymous := IsAnonymous(w)
		if anonymous && sameNode {
			continue // the kernel tells its own disks apart
		}
		// What was held blank may have been written since. What is blank now is not one that had a signature.
		blank := anonymous && !strings.Contains(string(w), "/")
		for _, h := range held {
			if Within(w, h) || !blank && Within(h, w) {
				return w
			}
		}
	}
	return ""
}

// Harms reports whether destroying the target destroys any of what the identities stand for.
// A directory may lose a subdirectory that is another service's own.
func (t Target) Harms(identities []sdk.Claim, sameNode bool) bool {
	for i, identity := range identities {
		if !strings.HasPrefix(string(identity), Tree) && Clash(identities[i:i+1], t.Identities, sameNode) != "" {
			return true
		}
		path := strings.TrimPrefix(string(identity), Image)
		if strings.HasPrefix(path, Tree) &&
			slices.ContainsFunc(t.Identities, func(own sdk.Claim) bool { return Within(sdk.Claim(path), own) }) {
			return true
		}
	}
	return false
}

// Identities counts those that a report has.
func (in *Instance) Identities() (count int) {
	for _, devices := range in.Devices {
		count += len(devices.Held) + len(devices.Wanted)
	}
	if in.Destroys != nil {
		count += in.Destroys.Identities()
	}
	return count
}

// Identities counts those of all targets.
func (d *Destruction) Identities() (count int) {
	for _, target := range d.Targets {
		count += len(target.Identities)
	}
	return count
}
