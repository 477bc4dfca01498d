package container

import (
	"context"
	"errors"
	"strconv"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
)

func (driver) Reread(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	if !r.Has("reload") {
		return sdk.ErrUnsupported
	}
	c, s, err := find(ctx, r)
	if err != nil {
		return err
	}
	if !c.owns(s) || !s.active() {
		return errors.New("the container is not running")
	}
	_, err = c.run(ctx, changing, "kill", "--signal", strconv.Itoa(int(delegate.SignalNamed(r.String("reload")))), s.ID)
	return err
}
