package script

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// systemd starts a unit's dependencies with it, but leaves them running when it stops.

var (
	pulls    = []string{"Wants", "Requires", "BindsTo", "Upholds"}
	pulledBy = []string{"WantedBy", "RequiredBy", "BoundBy", "UpheldBy", "TriggeredBy"}
	// bootTargets are required by nearly every unit, and lead to all of the node's own.
	bootTargets = []string{"sysinit.target", "basic.target"}
)

func (p properties) names(kinds []string) (names []string) {
	for _, kind := range kinds {
		some, _ := p[kind].([]string)
		names = append(names, some...)
	}
	return names
}

// pulled returns the units that run and that only this one needs, directly or not. Those in spared count as needed.
func (u unit) pulled(ctx context.Context, spared []string) (map[string]properties, error) {
	root, err := u.read(ctx)
	if err != nil {
		return nil, err
	}
	seen := map[string]properties{root.text("Id"): root}
	read := func(name string) (p properties, err error) {
		if p = seen[name]; p == nil {
			p, err = unit{u.Conn, name}.read(ctx)
			seen[name] = p
		}
		return p, err
	}
	found := map[string]properties{}
	for next := root.names(pulls); len(next) > 0; next = next[1:] {
		name := next[0]
		if seen[name] != nil || !slices.Contains(unitTypes, path.Ext(name)) ||
			slices.Contains(bootTargets, name) || slices.Contains(spared, name) {
			continue
		}
		p, err := read(name)
		if err != nil {
			return nil, err
		}
		if next = append(next, p.names(pulls)...); (!p.stopped() || p.queued()) && p["Perpetual"] != true {
			found[name] = p
		}
	}
	for before := -1; before != len(found); {
		before = len(found)
		for name, p := range found {
			for _, user := range p.names(pulledBy) {
				if other, err := read(user); err != nil {
					return nil, err
				} else if user != root.text("Id") && found[user] == nil && (!other.stopped() || other.queued()) {
					delete(found, name)
					break
				}
			}
		}
	}
	return found, nil
}

// sparedFile lists the dependencies that ran by themselves before the start. It outlasts the run directory.
func sparedFile(r sdk.Resource) string { return filepath.Join(r.Places.StateDir, "spared-units") }

func (u unit) noteSpared(ctx context.Context, r sdk.Resource) error {
	running, err := u.pulled(ctx, nil)
	if err != nil {
		return err
	}
	text := strings.Join(slices.Sorted(maps.Keys(running)), "\n")
	if err := errors.Join(os.MkdirAll(r.Places.StateDir, 0o700), os.WriteFile(sparedFile(r), []byte(text), 0o600)); err != nil {
		sdk.Logger(ctx).Warn("what ran before the unit cannot be recorded", "error", err)
		_ = os.Remove(sparedFile(r)) // half a list would spare too little
	}
	return nil
}

// stopPulled stops what the unit's start brought up, the latest first. Without a record
// of the start, as for an adopted unit, only a target's members are known to be that.
func (u unit) stopPulled(ctx context.Context, r sdk.Resource) error {
	text, err := os.ReadFile(sparedFile(r))
	switch {
	case errors.Is(err, fs.ErrNotExist) && path.Ext(u.name) != ".target":
		return nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	spared := strings.Fields(string(text))
	for _, sibling := range r.Siblings {
		if sibling.Type == r.Type {
			spared = append(spared, unitName(sibling))
		}
	}
	running, err := u.pulled(ctx, spared)
	if err != nil {
		return err
	}
	began := func(name string) uint64 {
		at, _ := running[name]["InactiveExitTimestampMonotonic"].(uint64)
		return at
	}
	for _, name := range slices.SortedFunc(maps.Keys(running), func(a, b string) int { return cmp.Compare(began(b), began(a)) }) {
		if err := (unit{u.Conn, name}).stop(ctx, r); err != nil {
			return err
		}
	}
	if err := os.Remove(sparedFile(r)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
