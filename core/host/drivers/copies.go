package drivers

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// readCopy describes the node's copy. With detach it first ends incoming syncs, so that a lost owner cannot change the copy afterwards.
func (s subject) readCopy(ctx context.Context, detach bool) (found sdk.Copy, err error) {
	if detach {
		lift, err := s.blockReceives(ctx, "change of owner")
		if lift(); err != nil {
			return found, err
		}
	}
	err = s.call(ctx, reading, func(ctx context.Context, c sdk.Client) error {
		found, err = c.ReadCopy(ctx, s.resource)
		return err
	})
	return found, err
}

func (s subject) promote(ctx context.Context, grant sdk.Grant) (found sdk.Copy, err error) {
	lift, err := s.blockReceives(ctx, spec.ActionStart)
	defer lift()
	if err != nil {
		return found, err
	}
	err = s.inTurn(ctx, func() error {
		return s.call(ctx, changingLeased, func(ctx context.Context, c sdk.Client) error {
			found, err = c.Promote(ctx, s.resource, grant)
			return err
		})
	})
	return found, err
}
