// Package drivers finds, launches and supervises the driver plugins, and runs the triggers
// around their calls. A driver runs only while a service that this node may take needs it.
package drivers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// Config says where drivers are and where their resources keep things.
type Config struct {
	// Dirs are searched in order for holdfast-driver-NAME.
	Dirs []string
	// RunDir, StateDir and GroupRoot are all empty where there is no agent.
	RunDir, StateDir, GroupRoot string
	Log                         hclog.Logger
	// Launched, if set, is told of a driver process before its first start, reload,
	// run or provision, so that the guard can kill its process group. An error
	// fails that call.
	Launched func(procgroup.Process) error
	// Changed, if set, is called when a driver was added, replaced or removed, or
	// has become usable.
	Changed func()
	// LeaseDeadline, if set, gives the deadline that the guard holds now. It renews
	// a grant between the steps of an action with triggers. Without it, such an
	// action must reach its last step within the lease that it began under.
	LeaseDeadline func() boottime.Time
	// Cap, if set, is called before and after each call that may start a program.
	Cap func(service spec.Path, resourceID string)
}

// Host runs the drivers of one node. It is safe for concurrent use.
type Host struct {
	config    Config
	socketDir string
	idleLimit time.Duration
	// open ends when the host is closed.
	open    context.Context
	close   context.CancelFunc
	changes chan struct{}
	drivers table[string, *driver]
	// turns keep the actions on one resource from overlapping.
	turns     table[resourceKey, *semaphore.Weighted]
	receivers table[spec.Path, *receiver]
	gates     table[spec.Path, *gate]
	// pausing lets one service be frozen at a time.
	pausing chan struct{}
	// mounts is kept up to date once following has been done.
	mounts    atomic.Pointer[mountState]
	following sync.Once
	// updating orders the changes of mounts.
	updating sync.Mutex
	// withStorage has the resources of each service that may mount a disk.
	withStorage table[spec.Path, []spec.Resource]
	watchers    table[spec.Path, watcher]
	created     boottime.Time
	fstab       string
}

// table is a map whose values are made on first use. It is safe for concurrent use.
type table[K comparable, V any] struct{ entries sync.Map }

func (t *table[K, V]) get(key K, create func() V) V {
	value, found := t.entries.Load(key)
	if !found {
		value, _ = t.entries.LoadOrStore(key, create())
	}
	return value.(V)
}

func (t *table[K, V]) values(yield func(V) bool) {
	t.entries.Range(func(_, value any) bool { return yield(value.(V)) })
}

var _ config.Drivers = (*Host)(nil)

var errClosed = errors.New("the drivers have been shut down")

// NewHost removes what the drivers of an earlier run left. It launches none.
func NewHost(config Config) (*Host, error) {
	if config.Log == nil {
		config.Log = hclog.NewNullLogger()
	}
	config.Dirs = append([]string(nil), config.Dirs...)
	paths := []*string{&config.RunDir, &config.StateDir, &config.GroupRoot}
	for i := range config.Dirs {
		paths = append(paths, &config.Dirs[i])
	}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		var err error
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, err
		}
	}
	h := &Host{config: config, idleLimit: time.Minute, changes: make(chan struct{}, 1), pausing: make(chan struct{}, 1)}
	h.created, h.fstab = boottime.Now(), "/etc/fstab"
	if err := h.makeSocketDir(); err != nil {
		return nil, fmt.Errorf("making the directory for the drivers' sockets: %w", err)
	}
	h.thawLeftovers()
	h.open, h.close = context.WithCancel(context.Background())
	if config.Changed != nil {
		h.watchDirs()
	}
	return h, nil
}

func (h *Host) makeSocketDir() (err error) {
	if h.config.RunDir == "" {
		h.socketDir, err = os.MkdirTemp("", "holdfast")
		return err
	}
	h.socketDir = filepath.Join(h.config.RunDir, "driver-sockets")
	killRecorded(h.socketDir, h.config.Log)
	if err := os.RemoveAll(h.socketDir); err != nil {
		return err
	}
	return os.MkdirAll(h.socketDir, 0o700)
}

// Close ends the drivers, and so the calls in flight. What they started runs on.
func (h *Host) Close() {
	h.close()
	h.thawLeftovers()
	for d := range h.drivers.values {
		d.close()
		d.saving.Wait()
	}
	_ = os.RemoveAll(h.socketDir) // the next run tries again
}

func (h *Host) driver(name string) *driver {
	return h.drivers.get(name, func() *driver { return newDriver(h, name) })
}

// Manifests describes the usable drivers, by name.
func (h *Host) Manifests() []sdk.Manifest {
	var manifests []sdk.Manifest
	for _, found := range h.describeAll() {
		if found.err == nil {
			manifests = append(manifests, found.manifest)
		}
	}
	return manifests
}

// Versions lists every installed driver by name, the unusable ones with the reason.
func (h *Host) Versions() []cluster.DriverVersion {
	var versions []cluster.DriverVersion
	for _, found := range h.describeAll() {
		version := cluster.DriverVersion{Name: found.file.name, Version: found.manifest.Version, Protocol: found.manifest.Protocol}
		if found.err != nil {
			version.Error = found.err.Error()
		}
		versions = append(versions, version)
	}
	return versions
}

func (h *Host) describeAll() []description {
	names := installed(h.config.Dirs)
	all := make([]description, len(names))
	var describing sync.WaitGroup
	for i, name := range names {
		describing.Go(func() { all[i] = h.driver(name).describe() })
	}
	describing.Wait()
	return all
}
