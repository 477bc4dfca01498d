package drivers

import (
	"context"
	"errors"

	"github.com/holdfast-ha/holdfast/sdk"
)

// adopt takes over what was started by hand in a resource's place. No trigger runs, as nothing starts.
func (s subject) adopt(ctx context.Context, grant sdk.Grant) (adoption sdk.Adoption, err error) {
	err = s.inTurn(ctx, func() error {
		var foreign bool
		err := s.call(ctx, changingUnleased, func(ctx context.Context, c sdk.Client) (err error) {
			if adoption, err = c.Adopt(ctx, s.resource); errors.Is(err, sdk.ErrUnsupported) {
				status, _ := c.Status(ctx, s.resource) // the check or the stop that follows meets the same error
				foreign, err = status.Foreign, nil
			}
			return err
		})
		if err != nil || !foreign || grant.LeaseDeadline == 0 {
			return err
		}
		s.renew(&grant)
		adoption, grant.Adopt = sdk.Adopted, true
		return s.call(ctx, changingLeased, func(ctx context.Context, c sdk.Client) error { return c.Start(ctx, s.resource, grant) })
	})
	return adoption, err
}
