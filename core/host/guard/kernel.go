package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/tether"
)

// adoptPeriod is how often programs are looked for that were not started through the tether.
const adoptPeriod = 2 * time.Second

// TetherSocket is where drivers find the tether.
func TetherSocket(runDir string) string { return filepath.Join(runDir, "tether") }

// kernel gives the kernel the guard's deadline and cuts, for when neither agent nor guard can act.
type kernel struct {
	socket  string
	timeout time.Duration
	log     hclog.Logger
	ctx     context.Context
	stop    context.CancelFunc

	mu        sync.Mutex
	deadline  boottime.Time
	groups    map[string][]string
	gated     map[string]bool
	addresses map[spec.Path][]netip.Addr
	filter    address.Filter
	// unfilterable is set, until the addresses change, on a node without nftables.
	unfilterable bool
	filterFailed bool
	tether       *tether.Connection
	process      procgroup.Process
}

func newKernel(config Config, records map[spec.Path]*port.Record, deadline boottime.Time) (*kernel, error) {
	k := &kernel{
		socket: TetherSocket(config.Dirs.Run), timeout: max(config.Lease/2, time.Second), log: config.Log,
		groups: map[string][]string{}, gated: map[string]bool{}, addresses: map[spec.Path][]netip.Addr{},
		filter: address.Filter{Table: "holdfast-" + filepath.Base(config.Dirs.Run)},
	}
	k.ctx, k.stop = context.WithCancel(context.Background())
	for service, record := range records {
		k.note(service, record)
	}
	if err := k.extend(deadline); err != nil {
		k.close()
		return nil, err
	}
	go k.adopt()
	return k, nil
}

func (k *kernel) note(service spec.Path, record *port.Record) {
	delete(k.groups, string(service))
	delete(k.gated, string(service))
	delete(k.addresses, service)
	if record == nil || !record.Armed {
		return
	}
	k.gated[string(service)] = record.Saved.Spec.LeaseByDefault()
	for _, cut := range record.Cuts {
		if cut.Address.IsValid() {
			k.addresses[service] = append(k.addresses[service], cut.Address.Unmap())
		} else if cut.ProcessGroup != "" {
			k.groups[string(service)] = append(k.groups[string(service)], filepath.Clean(cut.ProcessGroup))
		}
	}
}

func (k *kernel) extend(deadline boottime.Time) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.deadline = deadline
	return errors.Join(k.tell(tether.Lease{Deadline: &deadline}), k.setFilter())
}

func (k *kernel) set(service spec.Path, record *port.Record) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	name := string(service)
	before, covered, gated := k.addresses[service], k.groups[name], k.gated[name]
	k.note(service, record)
	var err error
	if k.tether == nil || !slices.Equal(covered, k.groups[name]) || gated != k.gated[name] {
		err = k.tell(tether.Lease{Covers: map[string][]string{name: k.groups[name]}, Gated: map[string]bool{name: k.gated[name]}})
	}
	if !slices.Equal(before, k.addresses[service]) {
		k.unfilterable = false
	} else if !k.filterFailed {
		return err
	}
	return errors.Join(err, k.setFilter())
}

func (k *kernel) setFilter() error {
	if k.unfilterable || k.ctx.Err() != nil {
		return k.ctx.Err()
	}
	err := k.filter.Set(slices.Concat(slices.Collect(maps.Values(k.addresses))...), k.deadline)
	// The driver has then found the same, and asked for a stronger proof.
	if k.unfilterable = err != nil && address.CanFilter() != nil; k.unfilterable {
		err = nil
	}
	k.filterFailed = err != nil
	return err
}

// tell replaces a tether that has ended or hangs, and with it all programs that it held.
func (k *kernel) tell(change tether.Lease) (err error) {
	for range 3 {
		if err := k.ctx.Err(); err != nil {
			return err
		}
		if k.tether == nil {
			if k.tether, err = tether.Connect(k.socket, len(k.groups) > 0, k.timeout); err != nil {
				continue
			}
			change = tether.Lease{Deadline: &k.deadline, Covers: k.groups, Gated: k.gated, Whole: true}
			k.process, _ = procgroup.Identify(k.tether.Pid) // if it has ended, so does the request
		}
		if err = k.tether.Tell(change); err == nil {
			if change.Whole {
				go k.outlive(k.tether, k.process)
			}
			return nil
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			k.log.Error("the tether hangs: killing it, and so the services' programs")
			err = errors.Join(err, k.process.Signal(syscall.SIGKILL))
		}
		k.hangUp()
	}
	return fmt.Errorf("the tether: %w", err)
}

func (k *kernel) hangUp() {
	if k.tether != nil {
		_ = k.tether.Close()
		k.tether = nil
	}
}

// outlive starts the next tether at once, since no command starts without one.
func (k *kernel) outlive(connection *tether.Connection, process procgroup.Process) {
	if process.Wait(k.ctx) != nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tether != connection {
		return
	}
	if boottime.Now() < k.deadline {
		k.log.Error("the tether has ended, and with it the services' programs")
	}
	k.hangUp()
	_ = k.tell(tether.Lease{}) // the next deadline tries again, and reports it
}

// adopt tethers the programs of an earlier release, or of a driver that was built with one.
func (k *kernel) adopt() {
	known := map[string][]int{}
	for ticks := time.Tick(adoptPeriod); ; {
		present := map[string][]int{}
		for _, path := range k.unfiltered() {
			if _, err := os.Stat(path); err != nil {
				continue
			}
			group := procgroup.Open(path)
			pids, err := group.Pids()
			if err == nil && len(pids) > 0 && !slices.Equal(pids, known[path]) {
				if group, err = group.WithDescendants(); err == nil {
					err = group.Tether()
				}
			}
			if err == nil {
				present[path] = pids
			}
		}
		known = present
		select {
		case <-ticks:
		case <-k.ctx.Done():
			return
		}
	}
}

func (k *kernel) unfiltered() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tether == nil || len(k.groups) == 0 {
		return nil
	}
	groups, err := k.tether.Unfiltered()
	if err != nil {
		k.hangUp()
	}
	return groups
}

// close leaves the last deadline in force.
func (k *kernel) close() {
	k.stop()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hangUp()
	k.filter.Close()
}
