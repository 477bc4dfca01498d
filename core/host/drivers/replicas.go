package drivers

import (
	"cmp"
	"context"

	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

// doForReplica makes the calls that only a promotable resource has, and those that mean something else for its primary role.
func (s subject) doForReplica(ctx context.Context, call port.Call, ongoing func()) (result port.Result, done bool) {
	ctx, cancel := withTimeout(ctx, call.Timeout)
	defer cancel()
	r := s.resource
	change := func(kind requestKind, send func(context.Context, sdk.Client) error) error {
		return s.inTurn(ctx, func() error {
			if err := s.devices.check(ctx, false); err != nil {
				return err
			}
			s.renew(&call.Grant)
			return s.call(ctx, kind, send)
		})
	}
	switch role := call.Resource.Primary; {
	case call.Kind == port.CallReadReplica:
		result.Err = s.call(ctx, reading, func(ctx context.Context, c sdk.Client) (err error) {
			result.Replica, err = c.ReadReplica(ctx, r)
			return err
		})
	case call.Kind == port.CallWatchReplica:
		result.Err = s.call(ctx, watching, func(ctx context.Context, c sdk.Client) error { return c.WatchReplica(ctx, r, ongoing) })
	case call.Kind == port.CallInform:
		result.Err = s.call(ctx, reading, func(ctx context.Context, c sdk.Client) error { return c.Inform(ctx, r) })
	case call.Kind == port.CallFollow:
		result.Err = change(changingUnleased, func(ctx context.Context, c sdk.Client) error { return c.Follow(ctx, r) })
	case call.Kind == port.CallDetach:
		result.Err = change(changingUnleased, func(ctx context.Context, c sdk.Client) error { return c.Detach(ctx, r) })
	case call.Kind == port.CallConfirm:
		result.Err = change(changingLeased, func(ctx context.Context, c sdk.Client) (err error) {
			result.Replica.Version, err = c.Confirm(ctx, r, call.Grant, call.Confirming)
			return err
		})
	case !role:
		return result, false
	case call.Kind == port.CallStart:
		result.Err = change(changingLeased, func(ctx context.Context, c sdk.Client) error {
			return c.PromoteReplica(ctx, r, call.Grant, call.Confirming)
		})
	case call.Kind == port.CallStop:
		result.Err = change(changingUnleased, func(ctx context.Context, c sdk.Client) error {
			ctx, killed := sdk.WithStop(ctx, call.Urgent)
			defer func() { result.Kills = append(result.Kills, killed()...) }()
			return c.Demote(ctx, r)
		})
	case call.Kind == port.CallStatus:
		result.Err = s.call(ctx, reading, func(ctx context.Context, c sdk.Client) (err error) {
			result.Status, err = c.Status(ctx, r)
			return err
		})
		if found := result.Status; !found.Primary {
			result.Status = sdk.Status{State: sdk.Down, Condition: found.Condition}
			if call.Started {
				result.Status.Detail = cmp.Or(found.Detail, "it is no longer the primary")
			}
		}
	case call.Kind == port.CallInfo:
		result.Err = sdk.ErrUnsupported
	case call.Kind == port.CallReload, call.Kind == port.CallAdopt: // the replica's call has done it
	default:
		return result, false
	}
	return result, true
}
