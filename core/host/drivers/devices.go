package drivers

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/host/storage"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// deviceUse is the devices that a call may write to, and the identities that are held for it.
type deviceUse struct {
	names []string
	held  []sdk.Claim
	// triggered says that an earlier try of the call has run the triggers that precede it.
	triggered bool
	// whole says that the disks are reserved, which leaves no part of them to another service.
	whole bool
}

func deviceUseOf(call port.Call) deviceUse {
	use := deviceUse{held: call.Devices, triggered: call.Triggered, whole: call.Resource.WantsReservation()}
	switch {
	case call.Resource.Standby && !call.Resource.LocalDisk():
	case call.Kind == port.CallProvision && call.Leader:
		use.names = call.Resource.ProvisionedDevices()
	case call.Kind == port.CallStart, call.Kind == port.CallIdentify, call.Kind == port.CallReload && use.whole:
		use.names = call.Resource.StartedDevices()
	}
	return use
}

// check fails with a [port.UnclaimedError] if the names stand for anything that is not held.
func (u deviceUse) check(ctx context.Context, triggered bool) error {
	if len(u.names) == 0 {
		return nil
	}
	found, err := storage.Identify(ctx, u.names)
	if u.whole {
		found = storage.WholeDisks(found)
	}
	if err == nil && slices.ContainsFunc(found, func(identity sdk.Claim) bool { return !slices.Contains(u.held, identity) }) {
		return &port.UnclaimedError{Devices: found, Triggered: triggered}
	}
	return err
}

// firePre runs the triggers that come before a driver's call. They too may write
// to the devices, or make them appear.
func (s subject) firePre(ctx context.Context, action spec.Action, grant *sdk.Grant) error {
	hooks := s.hooks[action]
	renew := func() {
		if len(s.devices.names) > 0 { // looking at a disk can take a while
			s.renew(grant)
		}
	}
	due := len(hooks.BlockingPre)+len(hooks.Pre) > 0 && !s.devices.triggered
	err := s.devices.check(ctx, s.devices.triggered)
	if renew(); err != nil || !due {
		return err
	}
	for _, t := range []trigger{{action, hooks.BlockingPre, true, false}, {action, hooks.Pre, false, false}} {
		if err := s.fire(ctx, t, grant); err != nil {
			return err
		}
	}
	defer renew()
	return s.devices.check(ctx, true)
}

// targets asks the driver afresh what unprovisioning a resource would destroy here.
func (s subject) targets(ctx context.Context) ([]cluster.Target, error) {
	var verdict sdk.Validation
	err := s.call(ctx, validating, func(ctx context.Context, c sdk.Client) (err error) {
		verdict, err = c.Validate(ctx, s.resource, true)
		return err
	})
	if err != nil {
		return nil, err
	}
	return storage.Targets(ctx, s.resource.ID, verdict.Destroys)
}

// consent fails if another service names one of the targets, as this node resolves the name.
func (h *Host) consent(ctx context.Context, survey *port.Survey) error {
	var names []storage.Name
	for _, other := range survey.Others {
		instance, texts := other.Running, []string(nil)
		if instance == nil {
			var problems config.Problems
			if instance, problems = other.File.Instance(ctx, survey.Facts, other.Node, h, false); problems.Failed() {
				texts = storage.PathsIn(other.File.Source().Text) // a resource whose driver is missing is not in the instance
			}
			h.describeDisabled(ctx, instance)
		}
		for _, text := range append(texts, storage.NamesIn(instance)...) {
			names = append(names, storage.Name{Service: other.Service, Node: other.Node, Text: text})
		}
	}
	return storage.Each(ctx, names, func(name storage.Name, identities []sdk.Claim) error {
		for _, at := range survey.Targets {
			if at.Harms(identities, at.Node == survey.Node) {
				return at.Refusal(fmt.Sprintf("%s names %s on %s", name.Service, name.Text, name.Node))
			}
		}
		return nil
	})
}

// describeDisabled fills in the devices of disabled storage, which keep their data.
func (h *Host) describeDisabled(ctx context.Context, instance *spec.Instance) {
	for i := range instance.Resources {
		if r := &instance.Resources[i]; r.Disabled && r.Storage() {
			verdict, _ := h.Validate(ctx, r.Driver, r.Resource, false) // the paths in its keywords count anyway
			r.Claims, r.Devices, r.OrderKey = verdict.Claims, verdict.Devices, verdict.OrderKey
		}
	}
}

// keptIn lists where a resource keeps data that the receives of a service must not replace.
func keptIn(r *spec.Resource, receiver string, companions []spec.Path) (paths []string) {
	stranger := r.Service != receiver && !slices.Contains(companions, spec.Path(r.Service))
	if r.Promotable() || stranger && !r.OnlyReads {
		paths = append(paths, r.DataPaths...)
	}
	if stranger && r.Storage() { // a bind mount's source, or an image
		paths = append(paths, r.String("dev"), r.String("file"))
	}
	if r.Service != receiver {
		paths = append(append(paths, r.DataDir), r.Overwrites...)
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) || strings.HasPrefix(path, "/dev/") })
}

// Spare fails if a receive would replace a replica, or data that one of the node's other services keeps.
// Companions are the services that run only with the receiver's, and so may work in its copy.
func Spare(ctx context.Context, r *spec.Resource, instances []*spec.Instance, companions []spec.Path) error {
	targets, err := storage.Targets(ctx, r.ID, r.Overwrites)
	if err != nil {
		return err
	}
	var names []storage.Name
	for _, instance := range instances {
		for i := range instance.Resources {
			for _, path := range keptIn(&instance.Resources[i], r.Service, companions) {
				names = append(names, storage.Name{Service: spec.Path(instance.Resources[i].Service), Text: path})
			}
		}
	}
	return storage.Each(ctx, names, func(name storage.Name, identities []sdk.Claim) error {
		for _, target := range targets {
			if target.Harms(identities, true) {
				return fmt.Errorf("a copy to %s would replace %s, where %s keeps its data on %s; move one of them",
					target.Name, name.Text, name.Service, r.Node)
			}
		}
		return nil
	})
}
