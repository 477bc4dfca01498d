// Package fence cuts a node's power through fence agents and stonith commands.
package fence

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// Operator works fence devices. Who may fence whom, and when, is for its caller to decide.
type Operator struct{ Log hclog.Logger }

func (o Operator) log(target string, device spec.FenceDevice) hclog.Logger {
	if o.Log == nil {
		return hclog.NewNullLogger()
	}
	return o.Log.With("target", target, "device", device.Name)
}

// Fence tries levels in order until every device of one has the target off, and
// returns those devices' names. Devices that ask for it are then switched on
// again in the background. After a failure, none is.
func (o Operator) Fence(ctx context.Context, target string, levels [][]spec.FenceDevice) (how string, err error) {
	if len(levels) == 0 {
		return "", fmt.Errorf("%s has no fence device", target)
	}
	var causes error
	var off []spec.FenceDevice
	for i, level := range levels {
		names, err := o.switchOff(ctx, target, level)
		off = append(off, level[:len(names)]...)
		if err == nil {
			go o.powerOn(context.WithoutCancel(ctx), target, off)
			return spec.LevelName(level), nil
		}
		if err = fmt.Errorf("level %d: %w", i+1, err); causes != nil {
			err = fmt.Errorf("%w; %w", causes, err)
		}
		if causes = err; ctx.Err() != nil {
			break
		}
	}
	return "", fmt.Errorf("%s is not fenced: %w", target, causes)
}

// switchOff names the devices that are off, up to the first that fails. They go
// one by one, because two outlets of a power switch may share its only session.
func (o Operator) switchOff(ctx context.Context, target string, level []spec.FenceDevice) (names []string, err error) {
	if len(level) == 0 {
		return nil, errors.New("it has no device")
	}
	for _, device := range level {
		log := o.log(target, device)
		log.Info("switching the node off")
		if len(device.Command) > 0 {
			err = runStonith(ctx, device)
		} else {
			err = agent{device, target}.switchOff(ctx)
		}
		if err != nil {
			log.Warn("the device failed", "error", err)
			return names, fmt.Errorf("%s: %w", device.Name, err)
		}
		log.Info("the device has the node off")
		names = append(names, device.Name)
	}
	return names, nil
}

func (o Operator) powerOn(ctx context.Context, target string, devices []spec.FenceDevice) {
	for _, device := range devices {
		if !device.PowerOn || device.Fabric || len(device.Command) > 0 {
			continue
		}
		if err := (agent{device, target}).switchOn(ctx); err != nil {
			o.log(target, device).Warn("the node is fenced, but could not be switched on again", "error", err)
		} else {
			o.log(target, device).Info("switched the node on again")
		}
	}
}

// Check tests a device, changes nothing, and returns what it says of the target's power.
func (o Operator) Check(ctx context.Context, target string, device spec.FenceDevice) (power cluster.Power, err error) {
	if len(device.Command) > 0 {
		err = checkStonith(ctx, device)
	} else {
		power, err = agent{device, target}.check(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", device.Name, err)
	}
	o.log(target, device).Debug("the device answers", "power", power)
	return power, nil
}
