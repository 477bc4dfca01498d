package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

// restoreMarker is a file that exists while this node may have created a resource, and has not restored its data yet.
type restoreMarker string

func (s subject) restoreMarker() restoreMarker {
	return restoreMarker(filepath.Join(s.resource.Places.StateDir, "awaits-restore"))
}

func (n restoreMarker) noted() bool {
	_, err := os.Lstat(string(n))
	return err == nil
}

func (n restoreMarker) note() error {
	dir := filepath.Dir(string(n))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(string(n), nil, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

func (n restoreMarker) drop() error {
	if err := os.Remove(string(n)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// around writes the file before provisioning, as the driver's answer may be lost, and removes it if nothing was created.
func (n restoreMarker) around(provision func() (created bool, err error)) error {
	earlier := n.noted()
	if err := n.note(); err != nil {
		return err
	}
	if created, err := provision(); created || earlier || err != nil {
		return err
	}
	return n.drop()
}

// Repository reaches a store. restic runs outside the service's group, where its
// memory would count against the caps of the programs.
func (h *Host) Repository(store spec.Store) snapshot.Repository {
	store.PasswordFile, store.SecretFiles = valuefile.Locate(h.SharedRunDir(), store.PasswordFile), maps.Clone(store.SecretFiles)
	for variable, file := range store.SecretFiles {
		store.SecretFiles[variable] = valuefile.Locate(h.SharedRunDir(), file)
	}
	return snapshot.Repository{
		Store: store, Group: beneath(h.config.GroupRoot, "@stores"), CacheDir: beneath(h.config.StateDir, "cache", "restic"),
	}
}

// RestoreCut names the group in which restic writes a service's data.
func (h *Host) RestoreCut(service spec.Path) sdk.Cut {
	return sdk.Cut{ProcessGroup: beneath(h.config.GroupRoot, "@restores", service.Flat()+".svc")}
}

// startWithData is a start that fills a new resource before its triggers, and
// fails for one whose restore is unfinished. The restore has a timeout of its own.
func (s subject) startWithData(outer context.Context, instance *spec.Instance, call port.Call) (result port.Result) {
	began, dir := time.Now(), call.Resource.DataDir
	ctx, cancel := withTimeout(outer, call.Timeout)
	defer cancel()
	if instance.Restore != nil && call.Leader && call.Resource.StartProvisions && call.Resource.Provision {
		state, err := snapshot.Inspect(ctx, dir)
		if err == nil && state == snapshot.Missing {
			err = s.restoreMarker().note()
		}
		if err != nil {
			return port.Result{Err: err}
		}
	}
	start := func(ctx context.Context, c sdk.Client) error { return c.Start(ctx, s.resource, call.Grant) }
	// owed stays set if the driver fails with the resource up, as a check would then pass it.
	owed := instance.Restore != nil && s.restoreMarker().noted()
	result.Err = s.actThen(ctx, spec.ActionStart, &call.Grant, start, func(ctx context.Context) (context.Context, error) {
		restore, err := s.owesRestore(ctx, instance, call)
		if owed = restore || err != nil; !restore {
			return ctx, err
		}
		left := call.Timeout - time.Since(began)
		if result.Restored, err = s.restore(outer, instance, call); err != nil {
			return ctx, err
		}
		owed = false
		cancel()
		ctx, cancel = withTimeout(outer, cmp.Or(max(left, 0), call.Timeout))
		// A second start gives the top directory the owner and mode that the keywords ask for.
		s.renew(&call.Grant)
		return ctx, s.call(ctx, changingLeased, start)
	})
	cancel()
	var unclaimed *port.UnclaimedError
	if result.Err != nil && owed && !errors.Is(result.Err, sdk.ErrLeaseEnded) && !errors.As(result.Err, &unclaimed) {
		result.Err = fmt.Errorf("%w: %v", port.ErrUnrestored, result.Err) //nolint:errorlint // its timeout is not the call's
	}
	return result
}

func (s subject) owesRestore(ctx context.Context, instance *spec.Instance, call port.Call) (bool, error) {
	dir := call.Resource.DataDir
	switch state, err := snapshot.Inspect(ctx, dir); {
	case err != nil && instance.Restore != nil:
		return false, err
	case state == snapshot.Unfinished && instance.Restore == nil:
		return false, errors.New("a restore was left unfinished; " + snapshot.GiveUpAdvice(dir))
	case state == snapshot.Unfinished && !call.Leader:
		return false, errors.New("the leading instance has yet to finish its restore")
	case state == snapshot.Unfinished:
		return true, nil
	case state == snapshot.Blank && instance.Restore != nil && call.Leader && (call.Inherited || s.restoreMarker().noted()):
		return true, nil
	}
	// It has data, perhaps from a sync, or is about to be used as it is.
	if !s.restoreMarker().noted() {
		return false, nil
	}
	return false, s.restoreMarker().drop()
}

func (s subject) restore(ctx context.Context, instance *spec.Instance, call port.Call) (bool, error) {
	limit := instance.Timeouts.Provision
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took longer than provision_timeout, %s", limit))
	defer cancel()
	if s.renew(&call.Grant); boottime.Now() >= call.Grant.LeaseDeadline {
		return false, sdk.ErrLeaseEnded
	}
	from := instance.Restore
	s.log().Info("restoring", "store", from.Store.Name, "snapshot", from.Snapshot)
	repository := s.host.Repository(from.Store)
	repository.Group = s.host.RestoreCut(spec.Path(s.resource.Service)).ProcessGroup
	held, err := repository.Restore(ctx, from, s.resource.ID, call.Resource.DataDir)
	if err != nil {
		return false, err
	}
	if !held {
		s.log().Warn("the resource stays empty, as the snapshot has nothing of it", "snapshot", from.Snapshot)
	}
	return held, s.restoreMarker().drop()
}

// Snapshot saves an instance that runs here. Its resources are filled into the source.
func (h *Host) Snapshot(ctx context.Context, instance *spec.Instance, store spec.Store, source snapshot.Source) error {
	source.Resources, source.Exclude = instance.Resources, instance.Snapshots.Exclude
	source.Paused = func(ctx context.Context, work func(context.Context) error) error {
		return h.whilePaused(ctx, source.Service, instance, work)
	}
	source.Verify = func(ctx context.Context, r *spec.Resource) error {
		result := h.Do(ctx, instance, port.Call{Kind: port.CallStatus, Resource: r, Timeout: instance.Timeouts.Status}, nil)
		if state := result.Status.State; result.Err == nil && state != sdk.Up && state != sdk.NotApplicable {
			return fmt.Errorf("it is not up: %s", cmp.Or(result.Status.Detail, string(state)))
		}
		return result.Err
	}
	return h.Repository(store).Create(ctx, source)
}
