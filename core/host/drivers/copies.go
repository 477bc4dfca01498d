package drivers

import (
	"context"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// readCopy with detach first ends what the service is receiving, so that a lost owner cannot add to the answer.
func (s subject) readCopy(ctx context.Context, detach bool) (found sdk.Copy, err error) {
	if detach {
		lift, err := s.barReceives(ctx, "change of owner")
		if lift(); err != nil {
			return found, err
		}
	}
	err = s.call(ctx, looking, func(ctx context.Context, c sdk.Client) error {
		found, err = c.ReadCopy(ctx, s.whole)
		return err
	})
	return found, err
}

func (s subject) promote(ctx context.Context, grant sdk.Grant) (found sdk.Copy, err error) {
	lift, err := s.barReceives(ctx, spec.ActionStart)
	defer lift()
	if err != nil {
		return found, err
	}
	err = s.inTurn(ctx, func() error {
		return s.call(ctx, raising, func(ctx context.Context, c sdk.Client) error {
			found, err = c.Promote(ctx, s.whole, grant)
			return err
		})
	})
	return found, err
}
