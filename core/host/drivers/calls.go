package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// queryTimeout bounds the calls for which a service file sets no timeout.
const queryTimeout = time.Minute

// withTimeout ends after timeout, unless that is zero.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// complete returns a resource as its driver gets it.
func (h *Host) complete(instance *spec.Instance, r *spec.Resource) sdk.Resource {
	resource := r.Resource
	resource.Standby = r.Standby || r.Primary
	resource.Places = h.Places(spec.Path(r.Service), r.ID)
	resource.Places.ProcessGroup = beneath(h.ServiceGroup(spec.Path(r.Service)), r.SubsetGroup, r.ID)
	if instance == nil {
		return resource
	}
	resource.Siblings = make([]sdk.Resource, 0, len(instance.Resources))
	for _, other := range instance.Resources {
		if other.ID != r.ID && !other.Disabled && !other.Primary {
			other.Siblings, other.Places = nil, sdk.Places{}
			resource.Siblings = append(resource.Siblings, other.Resource)
		}
	}
	slices.SortFunc(resource.Siblings, func(a, b sdk.Resource) int { return cmp.Compare(a.ID, b.ID) })
	return resource
}

// markKept gives unprovision = false to the siblings that set it, so that no other resource destroys their data.
func markKept(siblings []sdk.Resource, instance *spec.Instance) {
	for i, sibling := range siblings {
		if slices.ContainsFunc(instance.Resources, func(r spec.Resource) bool { return r.ID == sibling.ID && !r.Unprovision }) {
			siblings[i].Keywords = map[string]string{"unprovision": "false"}
			maps.Copy(siblings[i].Keywords, sibling.Keywords)
		}
	}
}

// subject is the resource of a call, with its driver and its triggers.
type subject struct {
	host     *Host
	driver   *driver
	resource sdk.Resource
	hooks    map[spec.Action]spec.Hooks
	devices  deviceUse
	cause    port.StopCause
}

func (h *Host) subject(instance *spec.Instance, r *spec.Resource) subject {
	return subject{host: h, driver: h.driver(r.Driver), resource: h.complete(instance, r), hooks: r.Hooks}
}

func (s subject) call(ctx context.Context, kind requestKind, send func(context.Context, sdk.Client) error) error {
	return s.driver.call(ctx, request{kind: kind, key: keyOf(s.resource), send: send})
}

// Validate fills in a resource's Places and asks its driver. A driver asked on
// the node stays up until the service is forgotten, so that a failover pays no launch.
func (h *Host) Validate(ctx context.Context, driver string, r sdk.Resource, onNode bool) (verdict sdk.Validation, err error) {
	ctx, cancel := withTimeout(ctx, queryTimeout)
	defer cancel()
	s := h.subject(nil, &spec.Resource{Resource: r, Driver: driver, SubsetGroup: r.Places.ProcessGroup})
	if onNode {
		s.driver.addUser(spec.Path(r.Service))
	}
	err = s.call(ctx, validating, func(ctx context.Context, c sdk.Client) error {
		verdict, err = c.Validate(ctx, s.resource, onNode)
		return err
	})
	return verdict, err
}

// Do makes a runner's call, other than a reset, and returns when it has ended.
// A watch calls ongoing at each change.
func (h *Host) Do(ctx context.Context, instance *spec.Instance, call port.Call, ongoing func()) (result port.Result) {
	if call.Resource == nil || call.Kind == port.CallSurvey {
		return h.doForService(ctx, instance, call)
	}
	var warnings []string
	ctx = context.WithValue(ctx, warningsKey{}, &warnings)
	defer func() { result.Warnings = warnings }()
	s := h.subject(instance, call.Resource)
	s.resource.Started, s.resource.Unfenced, s.devices = call.Started, call.Unfenced, deviceUseOf(call)
	if s.resource.Topology = call.Topology; call.Resource.Promotable() {
		if result, done := s.doForReplica(ctx, call, ongoing); done {
			return result
		}
	}
	if call.Kind == port.CallStart {
		s.noteStart()
		h.followMounts() // it must know what was mounted before
	}
	if instance != nil && call.Resource.Storage() {
		h.withStorage.entries.Store(spec.Path(call.Resource.Service), instance.Resources)
	}
	if instance != nil && (call.Kind == port.CallTargets || call.Kind == port.CallUnprovision) {
		markKept(s.resource.Siblings, instance)
	}
	if call.Kind == port.CallStart && call.Resource.DataDir != "" {
		return s.startWithData(ctx, instance, call)
	}
	ctx, cancel := withTimeout(ctx, call.Timeout)
	defer cancel()
	switch call.Kind {
	case port.CallStart:
		result.Err = s.act(ctx, spec.ActionStart, &call.Grant, func(ctx context.Context, c sdk.Client) error {
			return c.Start(ctx, s.resource, call.Grant)
		})
	case port.CallStop:
		result.Kills, result.Err = s.stop(ctx, call)
		if len(call.Resource.Hooks) > 0 || slices.ContainsFunc(call.Resource.Cuts, func(c sdk.Cut) bool { return c.ProcessGroup != "" }) {
			mounts, _ := tether.Mounts() // a tether that does not answer has failed the stop
			result.Mounts = disksOf(h.mountsOf(instance, mounts))
		}
	case port.CallStatus:
		result.Err = s.call(ctx, reading, func(ctx context.Context, c sdk.Client) (err error) {
			result.Status, err = c.Status(ctx, s.resource)
			return err
		})
	case port.CallReload:
		previous := h.complete(instance, cmp.Or(call.Previous, call.Resource))
		result.Err = s.inTurn(ctx, func() error {
			if err := s.devices.check(ctx, false); err != nil {
				return err
			}
			s.renew(&call.Grant)
			return s.call(ctx, changingLeased, func(ctx context.Context, c sdk.Client) error {
				return c.Reload(ctx, previous, s.resource, call.Grant)
			})
		})
	case port.CallReread:
		result.Err = s.inTurn(ctx, func() error {
			return s.call(ctx, changingLeased, func(ctx context.Context, c sdk.Client) error { return c.Reread(ctx, s.resource, call.Grant) })
		})
	case port.CallAdopt:
		result.Adoption, result.Err = s.adopt(ctx, call.Grant)
	case port.CallKill:
		result.Kills, result.Err = s.kill(ctx)
	case port.CallWatch:
		result.Err = s.call(ctx, watching, func(ctx context.Context, c sdk.Client) error { return c.Watch(ctx, s.resource, ongoing) })
	case port.CallRun:
		result.Err = s.act(ctx, spec.ActionRun, &call.Grant, func(ctx context.Context, c sdk.Client) error {
			return s.runJob(ctx, c, instance, call.Grant)
		})
	case port.CallReadCopy:
		result.Copy, result.Err = s.readCopy(ctx, call.Detach)
	case port.CallPromote:
		result.Copy, result.Err = s.promote(ctx, call.Grant)
	case port.CallInfo:
		result.Info, result.Err = h.info(ctx, instance, call.Resource)
	case port.CallProvision:
		result.Created, result.Err = s.provision(ctx, instance, call.Resource, call.Leader)
	case port.CallUnprovision:
		result.Err = s.unprovision(ctx, instance, call.Resource, call.Leader)
	case port.CallIdentify:
		result.Err = s.devices.check(ctx, false)
	case port.CallTargets:
		result.Targets, result.Err = s.targets(ctx)
	case port.CallCommand:
		result.Err = s.command(ctx, call.Command)
	default:
		result.Err = fmt.Errorf("no driver makes a %s call", call.Kind)
	}
	return result
}

func (h *Host) doForService(ctx context.Context, instance *spec.Instance, call port.Call) (result port.Result) {
	ctx, cancel := withTimeout(ctx, call.Timeout)
	defer cancel()
	switch call.Kind {
	case port.CallSurvey:
		result.Err = h.consent(ctx, call.Survey)
	case port.CallAwaitMounts:
		result = h.awaitMounts(ctx, instance, call)
	case port.CallUnmount:
		result = h.unmount(ctx, instance, call)
	default:
		result.Err = fmt.Errorf("the %s call names no resource", call.Kind)
	}
	return result
}

// provision creates what a resource needs, within the instance's timeout. If
// the driver cannot provision, there is nothing to create, and only the triggers run.
func (s subject) provision(ctx context.Context, instance *spec.Instance, r *spec.Resource, leader bool) (created bool, err error) {
	ctx, cancel := withTimeout(ctx, instance.Timeouts.Provision)
	defer cancel()
	provision := func(ctx context.Context, c sdk.Client) (_ bool, err error) {
		created, err = c.Provision(ctx, s.resource, leader)
		// If the driver cannot provision, an admin has made the resource. It counts as new, so that it is restored if it is empty.
		return created || errors.Is(err, sdk.ErrUnsupported), unlessUnsupported(err)
	}
	err = s.act(ctx, spec.ActionProvision, nil, func(ctx context.Context, c sdk.Client) error {
		if instance.Restore == nil || r.DataDir == "" || !leader {
			_, err := provision(ctx, c)
			return err
		}
		return s.restoreMarker().around(func() (bool, error) { return provision(ctx, c) })
	})
	return created, err
}

func (s subject) unprovision(ctx context.Context, instance *spec.Instance, r *spec.Resource, leader bool) error {
	ctx, cancel := withTimeout(ctx, instance.Timeouts.Unprovision)
	defer cancel()
	return s.act(ctx, spec.ActionUnprovision, nil, func(ctx context.Context, c sdk.Client) error {
		if err := unlessUnsupported(c.Unprovision(ctx, s.resource, leader)); err != nil || r.DataDir == "" {
			return err
		}
		return s.restoreMarker().drop()
	})
}

func unlessUnsupported(err error) error {
	if errors.Is(err, sdk.ErrUnsupported) {
		return nil
	}
	return err
}

// info returns a driver's facts about a resource, or [sdk.ErrUnsupported].
func (h *Host) info(ctx context.Context, instance *spec.Instance, r *spec.Resource) (facts map[string]string, err error) {
	ctx, cancel := withTimeout(ctx, queryTimeout)
	defer cancel()
	s := h.subject(instance, r)
	err = s.call(ctx, reading, func(ctx context.Context, c sdk.Client) error {
		facts, err = c.Info(ctx, s.resource)
		return err
	})
	return facts, err
}
