package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// targets are what the end of the lease ends.
type targets struct {
	sharedRunDir string
	// items are the services that may be running, with what to cut of each.
	items map[spec.Path][]sdk.Cut
	// drivers may have a start under way.
	drivers []procgroup.Process
}

func armedItems(records map[spec.Path]*port.Record) map[spec.Path][]sdk.Cut {
	items := map[spec.Path][]sdk.Cut{}
	for service, record := range records {
		if record.Armed {
			items[service] = record.Cuts
		}
	}
	return items
}

func (t *targets) set(change item) {
	if change.Armed {
		t.items[change.Service] = change.Cuts
	} else {
		delete(t.items, change.Service)
	}
}

// cut removes the addresses first, since that is quickest and clients see it.
func (t *targets) cut() error {
	var failures []error
	for _, addresses := range []bool{true, false} {
		for service, cuts := range t.items {
			for _, cut := range cuts {
				var err error
				switch {
				case addresses && cut.Address.IsValid():
					err = address.Cut(t.sharedRunDir, cut.Address)
				case !addresses && cut.ProcessGroup != "":
					err = procgroup.Open(cut.ProcessGroup).Cut()
				}
				if err != nil {
					failures = append(failures, fmt.Errorf("%s: %w", service, err))
				}
			}
		}
	}
	return errors.Join(failures...)
}

// killDrivers ends the drivers' process groups, which may outlive their leaders.
func (t *targets) killDrivers() {
	for _, driver := range t.drivers {
		present, err := procgroup.Identify(driver.Pid)
		if present == driver || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
			_ = syscall.Kill(-driver.Pid, syscall.SIGKILL) // the group may be gone
		}
	}
	t.drivers = nil
}

// forgetEndedDrivers keeps their process ids from being killed once they are reused.
func (t *targets) forgetEndedDrivers() {
	t.drivers = slices.DeleteFunc(t.drivers, func(driver procgroup.Process) bool {
		alive, err := driver.Alive()
		return err == nil && !alive
	})
}
