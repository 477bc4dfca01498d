package script

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/holdfast-ha/holdfast/plugins/internal/shutdown"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/delegate"
)

var (
	unitForm = regexp.MustCompile(`^[A-Za-z0-9:_.\\-]+(@[A-Za-z0-9:_.\\@-]+)?$`)

	unitTypes        = []string{".service", ".socket", ".mount", ".swap", ".target", ".timer", ".path", ".automount"}
	unstartableTypes = []string{".device", ".scope", ".slice"}
)

const (
	maxUnitName = 255
	// busCheckInterval is how often a watch looks whether its connection has closed.
	busCheckInterval = time.Second
)

func unitName(r sdk.Resource) string {
	name := r.String("unit")
	if slices.Contains(unitTypes, path.Ext(name)) {
		return name
	}
	return name + ".service"
}

// unit is one call's connection to systemd, about one unit.
type unit struct {
	*dbus.Conn
	name string
}

func connect(ctx context.Context, r sdk.Resource) (unit, error) {
	conn, err := dbus.NewWithContext(ctx)
	if err != nil {
		return unit{}, fmt.Errorf("systemd cannot be reached: %w", err)
	}
	return unit{conn, unitName(r)}, nil
}

// properties are those of a unit and of its type.
type properties map[string]any

func (p properties) text(name string) string {
	text, _ := p[name].(string)
	return text
}

func (u unit) read(ctx context.Context) (properties, error) {
	found, err := u.GetAllPropertiesContext(ctx, u.name)
	if err != nil {
		return nil, fmt.Errorf("asking systemd about %s: %w", u.name, err)
	}
	return found, nil
}

func (p properties) stopped() bool {
	return p.text("ActiveState") == "inactive" || p.text("ActiveState") == "failed"
}

// populated reports whether the unit has processes: systemd drops an empty group.
func (p properties) populated() bool { return p.text("ControlGroup") != "" }

func (p properties) String() string {
	text := fmt.Sprintf("%s is %s (%s)", p.text("Id"), p.text("ActiveState"), p.text("SubState"))
	status, _ := p["ExecMainStatus"].(int32)
	switch result := p.text("Result"); {
	case result == "exit-code" && status != 0:
		return fmt.Sprintf("%s: exited with status %d", text, status)
	case result != "" && result != "success":
		return text + ": " + result
	}
	return text
}

// job queues a start, a reload or a stop, and waits for its end.
func (u unit) job(ctx context.Context, limit time.Duration, queue func(context.Context, string, string, chan<- string) (int, error)) error {
	ctx, cancel := delegate.MostOf(ctx, limit)
	defer cancel()
	ended := make(chan string, 1)
	if _, err := queue(ctx, u.name, "replace", ended); err != nil {
		return err
	}
	select {
	case result := <-ended:
		if result != "done" {
			return fmt.Errorf("the job's result is %q", result)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// systemd manages units over D-Bus.
type systemd struct{}

func (systemd) Start(ctx context.Context, r sdk.Resource) error {
	u, err := connect(ctx, r)
	if err != nil {
		return err
	}
	defer u.Close()
	if err := u.noteSpared(ctx, r); err != nil {
		return err
	}
	// Restarts are holdfast's to count, not the unit's start limit's. A unit that is not loaded gives an error.
	_ = u.ResetFailedUnitContext(ctx, u.name)
	failure := u.job(ctx, r.Duration("start_timeout"), u.StartUnitContext)
	switch p, err := u.read(ctx); {
	case err != nil:
		return errors.Join(failure, err)
	case failure != nil:
		return fmt.Errorf("%w: %s; see journalctl -u %s", failure, p, u.name)
	case p.stopped():
		return fmt.Errorf("%s right after its start; it has ended, has an unmet condition, or is a oneshot without RemainAfterExit", p)
	}
	shutdown.KeepUnit(ctx, r, u.name)
	return nil
}

func (systemd) Reread(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	u, err := connect(ctx, r)
	if err != nil {
		return err
	}
	defer u.Close()
	switch p, err := u.read(ctx); {
	case err != nil:
		return err
	case p["CanReload"] != true:
		return sdk.ErrUnsupported
	}
	if err := u.job(ctx, r.Duration("start_timeout"), u.ReloadUnitContext); err != nil {
		return fmt.Errorf("%w; see journalctl -u %s", err, u.name)
	}
	return nil
}

func (systemd) Stop(ctx context.Context, r sdk.Resource) error {
	u, err := connect(ctx, r)
	if err != nil {
		return err
	}
	defer u.Close()
	shutdown.Release(ctx, r)
	if err := u.stop(ctx, r); err != nil {
		return err
	}
	return u.stopPulled(ctx, r)
}

func (u unit) stop(ctx context.Context, r sdk.Resource) error {
	before, err := u.read(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	// It fails for a unit that systemd does not know, which the state then shows to be stopped.
	failure := u.job(ctx, r.Duration("stop_timeout"), u.StopUnitContext)
	if failure != nil {
		sdk.Logger(ctx).Warn("the unit did not stop in order", "error", failure)
	} else {
		u.endRest(ctx, r, began)
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	timeout, giveUp := delegate.MostOf(ctx, 0)
	defer giveUp()
	reportKill := sync.OnceFunc(func() {
		sdk.ReportKill(ctx, "killed the processes of %s: still running %s after its stop began", u.name, time.Since(began).Round(time.Second))
	})
	return delegate.Retry(timeout, func() error {
		p, err := u.read(ctx)
		if !before.stopped() && p.text("Result") == "timeout" { // systemd has done it
			reportKill()
		}
		switch {
		case err != nil || p.stopped() && !p.populated():
			return err
		case p.text("ActiveState") == "active" && !p.queued():
			giveUp()
			return fmt.Errorf("%s: it refuses to be stopped, or another unit has started it again", p)
		}
		if u.KillUnitWithTarget(ctx, u.name, dbus.All, int32(syscall.SIGKILL)) == nil { // the next reading decides
			reportKill()
		}
		return fmt.Errorf("%s, and is not gone after SIGKILL", p)
	})
}

// endRest gives SIGTERM, and time, to what KillMode=process and KillMode=none leave behind.
func (u unit) endRest(ctx context.Context, r sdk.Resource, began time.Time) {
	if p, err := u.read(ctx); err != nil || !p.stopped() || !p.populated() {
		return
	}
	grace := sdk.StopGrace(ctx)
	if r.Has("stop_timeout") {
		grace = r.Duration("stop_timeout") - time.Since(began)
	}
	timeout, cancel := delegate.MostOf(ctx, max(grace, 1))
	defer cancel()
	// SIGKILL follows either way.
	_ = u.KillUnitWithTarget(ctx, u.name, dbus.All, int32(syscall.SIGTERM))
	_ = delegate.Retry(timeout, func() error {
		if p, _ := u.read(ctx); p.populated() {
			return errors.New("it has processes")
		}
		return nil
	})
}

// queued reports whether a job waits or runs for the unit.
func (p properties) queued() bool {
	job, _ := p["Job"].([]any)
	return len(job) > 0 && job[0] != uint32(0)
}

func (systemd) Status(ctx context.Context, r sdk.Resource, probe bool) (sdk.Status, error) {
	u, err := connect(ctx, r)
	if err != nil {
		return sdk.Status{}, err
	}
	defer u.Close()
	switch p, err := u.read(ctx); {
	case err != nil:
		return sdk.Status{}, err
	case p.text("ActiveState") == "active" || p.text("ActiveState") == "reloading" || p.text("ActiveState") == "refreshing":
		return sdk.Status{State: sdk.Up}, nil
	case !p.stopped():
		return sdk.Status{State: sdk.Warn, Detail: p.String()}, nil
	case probe && p.populated():
		return sdk.Status{State: sdk.Warn, Detail: p.String() + ", but has processes"}, nil
	case probe:
		return sdk.Status{State: sdk.Down}, nil
	default:
		return sdk.Status{State: sdk.Down, Detail: p.String()}, nil
	}
}

func (systemd) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	u, err := connect(ctx, r)
	if err != nil {
		return err
	}
	defer u.Close()
	updates, lost := make(chan *dbus.PropertiesUpdate, 256), make(chan error, 1)
	u.SetPropertiesSubscriber(updates, lost)
	if err := u.Subscribe(); err != nil {
		return err
	}
	p, err := u.read(ctx)
	if err != nil {
		return err
	}
	changed()
	shutdown.KeepUnit(ctx, r, u.name) // it may have been adopted
	ticker := time.NewTicker(busCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case update := <-updates:
			if update.UnitName == p.text("Id") { // the keyword may be an alias
				changed()
			}
		case <-lost:
			changed()
		case <-ticker.C:
			if !u.Connected() {
				return errors.New("the connection to systemd has closed")
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (systemd) validate(ctx context.Context, r sdk.Resource, onNode bool) (v sdk.Validation) {
	switch name := unitName(r); {
	case slices.Contains(unstartableTypes, path.Ext(r.String("unit"))):
		v.Errorf("unit", "a unit of type %s cannot be started and stopped", path.Ext(r.String("unit")))
	case strings.HasSuffix(name, "@"+path.Ext(name)):
		v.Errorf("unit", "%s is a template; name an instance after the @", name)
	case !unitForm.MatchString(name) || len(name) > maxUnitName:
		v.Errorf("unit", "%.80q is not the name of a unit", r.String("unit"))
	case onNode:
		if err := inspectUnit(ctx, &v, r); err != nil {
			v.Errorf("unit", "%v", err)
		}
	}
	return v
}

func inspectUnit(ctx context.Context, v *sdk.Validation, r sdk.Resource) error {
	u, err := connect(ctx, r)
	if err != nil {
		return err
	}
	defer u.Close()
	p, err := u.read(ctx)
	if err != nil {
		return err
	}
	// A unit whose file has gone can still be running, and must stay in holdfast's care.
	if state := p.text("LoadState"); state != "loaded" && p.stopped() {
		return fmt.Errorf("systemd on this node cannot load %s: %s", u.name, state)
	}
	if p["RefuseManualStart"] == true || p["RefuseManualStop"] == true {
		return fmt.Errorf("%s refuses to be started or stopped on request", u.name)
	}
	if strings.HasPrefix(p.text("UnitFileState"), "enabled") {
		v.Warnf("unit", "%s starts at boot, whoever owns the service; run systemctl disable %[1]s", u.name)
	}
	if err := shutdown.CheckOrder(ctx, u.Conn, u.name); err != nil {
		v.Warnf("unit", "%v", err)
	}
	if triggers, _ := p["TriggeredBy"].([]string); len(triggers) > 0 {
		v.Warnf("unit", "%s can start %s at any time; disable that, or make it a resource of this service", strings.Join(triggers, ", "), u.name)
	}
	return nil
}
