// Package shutdown keeps systemd from stopping a resource's units at shutdown
// before the agent has stopped the resource in its turn.
//
// A transient unit that runs nothing is ordered between the agent's unit and the
// resource's. Ordering those two directly would take a reload of systemd, and would
// make the agent's own stop of a unit wait for the agent to end.
package shutdown

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
)

const (
	// atOnce is the mode of a job that does not wait for the jobs of other units.
	atOnce = "ignore-dependencies"
	// timeout keeps a busy systemd from holding up a start or a stop.
	timeout = 5 * time.Second
)

// Applies reports whether systemd runs this machine.
func Applies() bool {
	info, err := os.Lstat("/run/systemd/system")
	return err == nil && info.IsDir()
}

func orderingUnit(r sdk.Resource) string {
	return fmt.Sprintf("holdfast-order-%.8x.service", sha256.Sum256(fmt.Appendf(nil, "%s %s %s", r.Node, r.Service, r.ID)))
}

// withSystemd only logs a failure, which is no reason to keep a service down.
func withSystemd(ctx context.Context, failure string, act func(context.Context, *dbus.Conn) error) {
	if !Applies() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := dbus.NewWithContext(limited)
	if err == nil {
		defer conn.Close()
		err = act(limited, conn)
	}
	if err != nil && ctx.Err() == nil {
		sdk.Logger(ctx).Warn(failure, "error", err)
	}
}

const unordered = "at shutdown, systemd may stop the resource before its service is handed over"

// KeepUnit keeps a unit, if it is active, until [Release] or the end of the agent.
func KeepUnit(ctx context.Context, r sdk.Resource, unit string) {
	withSystemd(ctx, unordered, func(ctx context.Context, conn *dbus.Conn) error {
		if state, err := property[string](ctx, conn, unit, "ActiveState"); err != nil || state == "inactive" {
			return err
		}
		return keep(ctx, conn, r, []string{unit})
	})
}

// KeepProcesses is like [KeepUnit], for the scopes and services that hold these processes.
func KeepProcesses(ctx context.Context, r sdk.Resource, pids ...int) {
	withSystemd(ctx, unordered, func(ctx context.Context, conn *dbus.Conn) error {
		var units []string
		agent := agentUnit(ctx, conn)
		for _, pid := range pids {
			unit := unitOf(ctx, conn, pid)
			if unit != "" && unit != agent {
				units = append(units, unit)
			}
		}
		return keep(ctx, conn, r, units)
	})
}

// unitOf is empty for a process that no unit would stop.
func unitOf(ctx context.Context, conn *dbus.Conn, pid int) string {
	object, err := conn.GetUnitByPID(ctx, uint32(pid))
	if err != nil || pid <= 1 {
		return ""
	}
	found, _ := conn.GetUnitPathPropertiesContext(ctx, object)
	if name, _ := found["Id"].(string); name != "init.scope" && (path.Ext(name) == ".service" || path.Ext(name) == ".scope") {
		return name
	}
	return ""
}

func agentUnit(ctx context.Context, conn *dbus.Conn) string {
	if unit := unitOf(ctx, conn, os.Getpid()); unit != "" {
		return unit
	}
	return "holdfast.service"
}

func property[T string | []string](ctx context.Context, conn *dbus.Conn, unit, name string) (value T, _ error) {
	found, err := conn.GetUnitPropertyContext(ctx, unit, name)
	if err == nil {
		value, _ = found.Value.Value().(T)
	}
	return value, err
}

// CheckOrder fails for a unit that starts after the agent's, and so stops before it.
// To order it the other way too would make a cycle, which systemd breaks by dropping any stop.
func CheckOrder(ctx context.Context, conn *dbus.Conn, unit string) error {
	name, err := property[string](ctx, conn, unit, "Id") // it may be an alias
	if err != nil {
		return err
	}
	later := []string{agentUnit(ctx, conn)}
	for i := 0; i < len(later); i++ {
		next, err := property[[]string](ctx, conn, later[i], "Before")
		if err != nil {
			return err
		}
		if slices.Contains(next, name) {
			return fmt.Errorf("%s is ordered after %s, so a shutdown stops it before its service is handed over; take that out of its After=",
				name, later[i])
		}
		later = append(later, slices.DeleteFunc(next, func(unit string) bool { return slices.Contains(later, unit) })...)
	}
	return nil
}

func keep(ctx context.Context, conn *dbus.Conn, r sdk.Resource, units []string) error {
	name := orderingUnit(r)
	kept, err := property[[]string](ctx, conn, name, "After")
	if err != nil {
		return err
	}
	missing := false
	for i, unit := range units {
		if units[i], err = property[string](ctx, conn, unit, "Id"); err != nil {
			return err
		}
		missing = missing || !slices.Contains(kept, units[i])
	}
	if !missing {
		return nil
	}
	for _, unit := range units {
		if err := CheckOrder(ctx, conn, unit); err != nil {
			return err
		}
	}
	if err := release(ctx, conn, r); err != nil {
		return err
	}
	properties := []dbus.Property{
		dbus.PropDescription(fmt.Sprintf("Order of %s of %s at shutdown", r.ID, r.Service)),
		dbus.PropType("oneshot"), dbus.PropRemainAfterExit(true), dbus.PropExecStart([]string{"/bin/true"}, false),
		dbus.PropAfter(units...), dbus.PropBefore(agentUnit(ctx, conn), "shutdown.target"), dbus.PropConflicts("shutdown.target"),
		{Name: "DefaultDependencies", Value: godbus.MakeVariant(false)},
		{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
	}
	// systemd takes a moment to forget an earlier unit of the name.
	return delegate.Retry(ctx, func() error {
		_, err := conn.StartTransientUnitContext(ctx, name, atOnce, properties, nil)
		return err
	})
}

// Release leaves the resource's units to systemd. During a shutdown, a request to stop one waits for this.
func Release(ctx context.Context, r sdk.Resource) {
	withSystemd(ctx, "cannot stop "+orderingUnit(r), func(ctx context.Context, conn *dbus.Conn) error { return release(ctx, conn, r) })
}

func release(ctx context.Context, conn *dbus.Conn, r sdk.Resource) error {
	if state, err := property[string](ctx, conn, orderingUnit(r), "ActiveState"); err != nil || state == "inactive" {
		return err
	}
	ended := make(chan string, 1)
	if _, err := conn.StopUnitContext(ctx, orderingUnit(r), atOnce, ended); err != nil {
		return err
	}
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
