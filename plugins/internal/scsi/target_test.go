package scsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

// unit is a logical unit that follows SPC-4's rules for reservations.
type unit struct {
	keys   map[*nexus]key
	holder *nexus
	// persists is what the last registration asked for.
	persists bool

	noReservations, noPersistence, noAbort bool
}

// nexus is one login of a node.
type nexus struct {
	unit *unit
	node *node
	dead bool
}

func (n *nexus) mayWrite() bool { return n.unit.holder == nil || n.unit.keys[n] != 0 }

func (n *nexus) String() string { return n.node.name }

func (n *nexus) send(_ context.Context, command [10]byte, data []byte) error {
	if n.node.sent++; n.node.sent == n.node.freezeAt {
		n.node.whileFrozen()
	}
	switch {
	case n.dead:
		return errors.New("the path is dead")
	case n.unit.noReservations:
		return errRefused
	case command[0] == reserveIn:
		n.unit.answer(command[1], data)
		return nil
	}
	return n.unit.obey(n, command[1], key(binary.BigEndian.Uint64(data)), key(binary.BigEndian.Uint64(data[8:])), data[20] == 1)
}

func (u *unit) answer(action byte, data []byte) {
	switch {
	case action == readKeys:
		binary.BigEndian.PutUint32(data[4:], uint32(8*len(u.keys)))
		for i, k := range slices.Sorted(maps.Values(u.keys)) {
			binary.BigEndian.PutUint64(data[8+8*i:], uint64(k))
		}
	case action == readReservation && u.holder != nil:
		data[7], data[21] = 16, registrantsOnly
		binary.BigEndian.PutUint64(data[8:], uint64(u.keys[u.holder]))
	case action == reportCapabilities && !u.noPersistence:
		if data[2] = 1; u.persists {
			data[3] = 1
		}
	}
}

func (u *unit) obey(n *nexus, action byte, own, other key, persist bool) error {
	switch {
	case persist && u.noPersistence, action == preemptAndAbort && u.noAbort:
		return errRefused
	case action != registerAnew && (own != u.keys[n] || own == 0), action == reserve && u.holder != nil && u.holder != n:
		return errConflict
	case action == register || action == registerAnew:
		if u.keys[n], u.persists = other, persist; other == 0 {
			delete(u.keys, n)
		}
	case action == reserve:
		u.holder = n
	case action == release:
		if u.holder == n {
			u.holder = nil
		}
	case !slices.Contains(slices.Collect(maps.Values(u.keys)), other):
		return errConflict
	default:
		takes := u.holder != nil && u.keys[u.holder] == other
		maps.DeleteFunc(u.keys, func(m *nexus, k key) bool { return k == other && (m != n || !takes) })
		if takes {
			u.holder = n
		}
	}
	if u.keys[u.holder] == 0 {
		u.holder = nil
	}
	return nil
}

// node sees each unit by two paths, and names a partition as "a/1".
type node struct {
	t        *testing.T
	name     string
	dir      string
	paths    map[string][]*nexus
	keywords map[string]string
	unfenced bool
	// whileFrozen is what the world does before the node's command number freezeAt arrives.
	sent, freezeAt int
	whileFrozen    func()
}

type units map[string]*unit

func newUnits(ids ...string) units {
	all := units{}
	for _, id := range ids {
		all[id] = &unit{keys: map[*nexus]key{}}
	}
	return all
}

func (all units) node(t *testing.T, name string) *node {
	n := &node{t: t, name: name, dir: t.TempDir(), paths: map[string][]*nexus{}, keywords: map[string]string{"scsireserv": "true"}}
	for id, u := range all {
		n.paths[id] = []*nexus{{unit: u, node: n}, {unit: u, node: n}}
	}
	return n
}

func (n *node) disksBeneath(device string) ([]string, error) {
	id, _, _ := strings.Cut(device, "/")
	if n.paths[id] == nil {
		return nil, fmt.Errorf("%s %w, as it is no SCSI disk", device, errUnsupported)
	}
	return []string{id}, nil
}

func (n *node) pathsTo(id string) (paths []path) {
	for _, p := range n.paths[id] {
		paths = append(paths, p)
	}
	return paths
}

// writable counts the paths through which the node could write.
func (n *node) writable() (count int) {
	for _, paths := range n.paths {
		for _, p := range paths {
			if p.mayWrite() {
				count++
			}
		}
	}
	return count
}

func (n *node) resource(id string) Reservation {
	v := Of(sdk.Resource{Service: "db", ID: id, Keywords: n.keywords, Unfenced: n.unfenced, Places: sdk.Places{SharedRunDir: n.dir}})
	v.machine = n
	return v
}

func listing(devices ...string) Devices {
	return func(context.Context) ([]string, error) { return devices, nil }
}

func grant(token uint64) sdk.Grant { return sdk.Grant{Cluster: "c", FencingToken: token} }

func (n *node) take(token uint64, devices ...string) error {
	return n.resource("fs#1").Take(n.t.Context(), grant(token), listing(devices...))
}

func (n *node) mend(token uint64, devices ...string) error {
	return n.resource("fs#1").Mend(n.t.Context(), grant(token), listing(devices...))
}

func (n *node) release() { require.NoError(n.t, n.resource("fs#1").Release(n.t.Context())) }

func (n *node) check(inUse ...string) sdk.Status {
	status := sdk.Status{State: sdk.Up}
	n.resource("fs#1").Check(n.t.Context(), &status, listing(inUse...))
	return status
}

func (n *node) validate(devices ...string) (v sdk.Validation) {
	n.resource("fs#1").Validate(n.t.Context(), &v, true, listing(devices...))
	return v
}
