// Package delegate serves drivers that leave the work to something else, such as
// an init script or systemd. It remembers which resources holdfast started, since
// such a manager cannot tell them from those that an admin did.
package delegate

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// Manager starts, stops and checks a resource, whoever it belongs to.
type Manager interface {
	Start(ctx context.Context, r sdk.Resource) error
	// Stop returns nil only when nothing is left.
	Stop(ctx context.Context, r sdk.Resource) error
	// Status is a probe where the resource is not expected to run. What is not
	// installed or configured is then down.
	Status(ctx context.Context, r sdk.Resource, probe bool) (sdk.Status, error)
}

// phase is how far holdfast has got with starting a resource.
type phase string

const (
	phaseNone     phase = ""
	phaseStarting phase = "starting"
	phaseFailed   phase = "failed"
	phaseStarted  phase = "started"
)

// record is written before anything starts, and removed after a verified stop.
type record struct {
	Phase phase `json:"phase"`
	// Starter is a script's start action, which outlives a killed driver.
	Starter procgroup.Process `json:"starter,omitzero"`
}

func recordPath(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "delegated.json") }

func load(r sdk.Resource) (rec record, err error) {
	content, err := os.ReadFile(recordPath(r))
	if errors.Is(err, fs.ErrNotExist) {
		// The record may have been lost. Nobody else starts anything in the group.
		if pids, _ := procgroup.Open(r.Places.ProcessGroup).Pids(); r.Started || len(pids) > 0 {
			rec.Phase = phaseStarted
		}
		return rec, nil
	}
	if err == nil && json.Unmarshal(content, &rec) != nil {
		rec = record{Phase: phaseStarted} // damaged, but proof of a start all the same
	}
	return rec, err
}

func (rec record) save(r sdk.Resource) error { return runfile.WriteJSON(recordPath(r), rec) }

// Start is [sdk.Driver.Start]. A resource that is found broken is started over:
// that is how a crashed owner's files on a shared disk make it look.
func Start(ctx context.Context, m Manager, r sdk.Resource, grant sdk.Grant) error {
	if err := program.SaveToken(r, grant); err != nil {
		return err
	}
	rec, err := load(r)
	if err != nil {
		return err
	}
	if rec.Starter.Pid != 0 {
		if err := rec.Starter.Wait(ctx); err != nil {
			return err
		}
	}
	switch status, err := m.Status(ctx, r, rec.Phase == phaseNone); {
	case err != nil:
		return err
	case status.State == sdk.Up && rec.Phase == phaseNone && !grant.Adopt:
		return errors.New("it is running already, though holdfast did not start it; stop it or adopt it")
	case status.State == sdk.Up:
		return record{Phase: phaseStarted}.save(r)
	}
	if err := (record{Phase: phaseStarting}).save(r); err != nil {
		return err
	}
	switch err := m.Start(ctx, r); {
	case err == nil:
		return record{Phase: phaseStarted}.save(r)
	case ctx.Err() != nil:
		return err // the start may still be under way
	case rec.Phase == phaseStarted:
		return errors.Join(err, rec.save(r))
	default:
		return errors.Join(err, record{Phase: phaseFailed}.save(r))
	}
}

// Stop is [sdk.Driver.Stop].
func Stop(ctx context.Context, m Manager, r sdk.Resource) error {
	if rec, err := load(r); err != nil || rec.Phase == phaseNone {
		return err
	}
	if err := m.Stop(ctx, r); err != nil {
		return err
	}
	return errors.Join(ForgetDaemons(r), os.RemoveAll(recordPath(r)))
}

// Status is [sdk.Driver.Status].
func Status(ctx context.Context, m Manager, r sdk.Resource) (sdk.Status, error) {
	rec, err := load(r)
	if err != nil {
		return sdk.Status{}, err
	}
	status, err := m.Status(ctx, r, rec.Phase == phaseNone)
	status.Foreign = rec.Phase == phaseNone && (status.State == sdk.Up || status.State == sdk.Warn)
	return status, err
}
