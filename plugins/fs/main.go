// Package fs mounts file systems, and makes directories and flags.
package fs

import (
	"context"

	"github.com/holdfast-ha/holdfast/sdk"
)

// Serve is the body of holdfast-driver-fs.
func Serve() { sdk.Serve(driver{}) }

type driver struct{}

// handler is the behaviour of one resource.
type handler interface {
	validate(ctx context.Context, v *sdk.Validation, onNode bool)
	start(ctx context.Context, adopt bool) error
	stop(ctx context.Context) error
	status(ctx context.Context) (sdk.Status, error)
	// reload applies the live keywords.
	reload(ctx context.Context) error
	provision(ctx context.Context, leader bool) (created bool, err error)
	unprovision(ctx context.Context, leader bool) error
}

func handlerOf(r sdk.Resource) handler {
	switch r.Type {
	case typeFlag:
		return flag{r}
	case typeDirectory:
		return directory{r}
	default:
		return mountOf(r)
	}
}

func (driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	v := sdk.Validation{OrderKey: orderKey(r)}
	handlerOf(r).validate(ctx, &v, onNode)
	reservation, devices := reservationOf(r)
	reservation.Validate(ctx, &v, onNode, devices)
	return v
}

func (driver) Start(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	reservation, devices := reservationOf(r)
	if err := reservation.Take(ctx, grant, devices); err != nil {
		return err
	}
	return handlerOf(r).start(ctx, grant.Adopt)
}

func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	if err := handlerOf(r).stop(ctx); err != nil {
		return err
	}
	reservation, _ := reservationOf(r)
	return reservation.Release(ctx)
}

func (driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	status, err := handlerOf(r).status(ctx)
	reservation, _ := reservationOf(r)
	reservation.Check(ctx, &status, nil)
	return status, err
}

func (driver) Reload(ctx context.Context, _, r sdk.Resource, grant sdk.Grant) error {
	reservation, devices := reservationOf(r)
	if err := reservation.Mend(ctx, grant, devices); err != nil {
		return err
	}
	return handlerOf(r).reload(ctx)
}

func (driver) Provision(ctx context.Context, r sdk.Resource, leader bool) (bool, error) {
	return handlerOf(r).provision(ctx, leader)
}

func (driver) Unprovision(ctx context.Context, r sdk.Resource, leader bool) error {
	return handlerOf(r).unprovision(ctx, leader)
}
