package instance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/runner"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// A disk and its partition have different identities, so no key's compare-and-set can
// keep them apart. A node writes the identities that it wants in its report instead, and
// takes them once a view that shows them shows no rival. A view is the state of one
// moment, so of two rivals at least the later sees the other.

// rivalRetry is how often an instance that waits for others looks again.
const rivalRetry = 50 * time.Millisecond

// rival is another instance that has, wants or is about to destroy a device.
type rival struct {
	service  spec.Path
	node     string
	identity sdk.Claim
	// wanting rivals do not have it yet, and passing ones may soon have done with it.
	wanting, passing bool
	// twin is the same service's standby disk on another node.
	twin bool
}

func (r rival) String() string {
	return fmt.Sprintf("%s holds it on %s (%s)", r.service, r.node, r.identity)
}

// rivals lists who else has any of the identities that an instance of a service found on a node.
func (s *Services) rivals(own *view.Service, node string, identities []sdk.Claim) (rivals []rival) {
	for service := range s.view().Services {
		path := service.Path
		flex := service.Policy != nil && service.Policy.Topology == spec.Flex
		if path == own.Path && !flex {
			continue // its slot keeps its instances apart
		}
		add := func(r rival, theirs []sdk.Claim) {
			r.service, r.identity = path, cluster.Clash(identities, theirs, r.node == node)
			if r.identity != "" && (path != own.Path || r.node != node) {
				rivals = append(rivals, r)
			}
		}
		for _, slot := range service.Slots {
			if slot.Held() && path != own.Path {
				add(rival{node: slot.Owner}, slot.Claims) // an earlier release has only these
			}
		}
		for name, report := range service.Instances {
			if len(report.Devices) == 0 || !s.counts(service, name, report) {
				continue
			}
			passing := report.Phase == cluster.Starting || report.Phase == cluster.Stopping || report.Phase == cluster.Idle
			for _, devices := range report.Devices {
				add(rival{node: name, passing: passing && !devices.Standby}, devices.Held)
				add(rival{node: name, passing: true, wanting: true}, devices.Wanted)
			}
		}
	}
	slices.SortStableFunc(rivals, func(a, b rival) int { return a.compare(b.service, b.node) })
	return rivals
}

// twins lists the nodes on which the service has any of the identities as a standby disk. A lost node counts, as nothing stops those.
func twins(service *view.Service, node string, identities []sdk.Claim) (twins []rival) {
	// Copies of one another hold the same file system.
	identities = slices.DeleteFunc(slices.Clone(identities), func(identity sdk.Claim) bool {
		return strings.HasPrefix(string(identity), string(sdk.DeviceClaim("UUID="))) && !strings.Contains(string(identity), "/")
	})
	for _, name := range slices.Sorted(maps.Keys(service.Instances)) {
		for _, devices := range service.Instances[name].Devices {
			twin := rival{service: service.Path, node: name, twin: true}
			if twin.identity = cluster.Clash(identities, devices.Held, false); twin.identity == "" {
				twin.identity, twin.wanting, twin.passing = cluster.Clash(identities, devices.Wanted, false), true, true
			}
			if twin.identity != "" && name != node && devices.Standby {
				twins = append(twins, twin)
			}
		}
	}
	return twins
}

func (r rival) compare(service spec.Path, node string) int {
	return slices.Compare([]string{string(r.service), r.node}, []string{string(service), node})
}

// counts reports whether what a node says of its devices still stands. A lost node's does until its slot is taken.
func (s *Services) counts(service *view.Service, name string, report *cluster.Instance) bool {
	return s.follower.IsLive(name) || slices.ContainsFunc(service.Slots, func(slot *cluster.Slot) bool {
		return slot.Held() && slot.Owner == name && slot.Epoch == report.Epoch
	})
}

// destroyers lists the other services that are about to destroy any of the identities.
func (s *Services) destroyers(own spec.Path, identities []sdk.Claim) (rivals []rival) {
	for _, path := range s.view().Provisionings() {
		service := s.view().Service(path)
		if path == own || !unprovisioning(service) {
			continue
		}
		for _, target := range targetsOf(service) {
			if target.Harms(identities, target.Node == s.Config.Name) {
				rivals = append(rivals, rival{service: path, node: target.Node, identity: identities[0], passing: true})
			}
		}
	}
	return rivals
}

// settleDevices grants or refuses the devices that the runner waits for.
func (in *instance) settleDevices(service *view.Service) {
	s := in.set
	if !s.state.informed || s.state.inSafeMode {
		return
	}
	for _, claim := range in.runner.AwaitedDevices() {
		fresh := slices.DeleteFunc(slices.Clone(claim.Wanted), func(c sdk.Claim) bool { return slices.Contains(claim.Held, c) })
		rivals := append(s.rivals(service, s.Config.Name, fresh), s.destroyers(in.path, fresh)...)
		if claim.Standby {
			rivals = append(twins(service, s.Config.Name, fresh), rivals...)
		}
		lasting := slices.IndexFunc(rivals, func(r rival) bool { return !r.passing })
		switch written := in.wrote(claim); {
		case len(rivals) == 0 && written && !claim.Withheld:
			claim.Grant()
		case len(rivals) == 0:
			claim.Withheld = false
		case claim.InUse && in.runner.Phase() == cluster.Running:
			in.Event(cluster.Event{
				Kind: cluster.EventFailure, Resource: claim.Resource,
				Message: fmt.Sprintf("its device is in use twice: %s; stop one of them", rivals[0]),
			})
			claim.Grant() // it keeps a third away
		case lasting >= 0 || s.Now() >= claim.Since.Add(in.runner.Spec().Timeouts.Start):
			claim.Refuse(refusalBy(rivals[max(lasting, 0)]))
		default:
			claim.Withheld = slices.ContainsFunc(rivals, func(r rival) bool { return !r.wanting || r.compare(in.path, s.Config.Name) < 0 })
		}
		if len(claim.Wanted) > 0 {
			in.due(s.Now().Add(rivalRetry))
		}
	}
}

func refusalBy(r rival) error {
	// A signature that two of a service's nodes see is more likely one disk than a copy.
	if cluster.IsAnonymous(r.identity) && (!r.twin || !strings.Contains(string(r.identity), "/")) {
		return fmt.Errorf("its disk has no id, and cannot be told from one that %s holds on %s; give each a serial number",
			r.service, r.node)
	}
	if r.twin {
		return fmt.Errorf("a standby disk must be each node's own, but %s has this one too (%s); remove standby from it", r.node, r.identity)
	}
	return fmt.Errorf("its device is in use under another name: %s", r)
}

// wrote reports whether the view shows a claim in this node's report.
func (in *instance) wrote(claim *runner.DeviceClaim) bool {
	report := in.set.publishedReport(in.path)
	return report != nil && report.Epoch == in.set.member.Epoch() &&
		slices.ContainsFunc(report.Devices, func(devices cluster.ResourceDevices) bool {
			return devices.Resource == claim.Resource && slices.Equal(devices.Wanted, claim.Wanted)
		})
}
