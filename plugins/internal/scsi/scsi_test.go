package scsi

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestATakerLocksTheOwnerOutAndAStopLeavesNothing(t *testing.T) {
	disks := newUnits("a", "b")
	old, taker := disks.node(t, "old"), disks.node(t, "taker")
	require.NoError(t, old.take(5, "a", "b"))
	assert.Equal(t, sdk.ReservationHeld, old.check().Reservation)
	assert.Equal(t, []int{4, 0}, []int{old.writable(), taker.writable()})

	require.NoError(t, taker.take(9, "a", "b"))
	assert.Equal(t, sdk.Warn, old.check().State)
	assert.ErrorIs(t, old.take(5, "a", "b"), errLost, "a repeated start")
	assert.ErrorIs(t, old.mend(5, "a", "b"), errLost)
	old.release()
	assert.ErrorIs(t, old.take(5, "a", "b"), errReplaced, "a restart in place")
	old.release()
	assert.Equal(t, []int{0, 4}, []int{old.writable(), taker.writable()})

	taker.release()
	assert.Empty(t, disks["a"].keys)
	assert.Empty(t, disks["b"].keys)
}

func TestAnOwnerThatIsFrozenBeforeAnyCommandNeitherWritesNorPreemptsAfterTheTakeover(t *testing.T) {
	for _, takerStops := range []bool{false, true} {
		for at, frozen := 1, true; frozen; at++ {
			disks := newUnits("a", "b")
			first, old, taker := disks.node(t, "first"), disks.node(t, "old"), disks.node(t, "taker")
			require.NoError(t, first.take(2, "a", "b"))
			frozen, taker.unfenced = false, true
			old.freezeAt, old.whileFrozen = at, func() {
				frozen = true
				require.NoError(t, taker.take(9, "a", "b"))
				if takerStops {
					taker.release()
				}
			}
			// The whole life of an owner. It has its disks mounted from a start that succeeds until its stop.
			for range 2 {
				if old.take(5, "a", "b") == nil {
					old.check()
					require.True(t, !frozen || old.writable() == 0, "it writes if frozen at command %d", at)
				}
				old.release()
			}
			if frozen {
				require.Equal(t, []int{0, 0, 4}, []int{first.writable(), old.writable(), taker.writable()}, "frozen at command %d", at)
				require.True(t, disks["a"].persists)
			} else {
				require.Greater(t, at, 50)
			}
		}
	}
}

func TestAnOldOwnerThatWakesDuringTheTakeoverDoesNotWin(t *testing.T) {
	for at, woke := 1, true; woke; at++ {
		disks := newUnits("a")
		old, taker := disks.node(t, "old"), disks.node(t, "taker")
		woke = false
		taker.freezeAt, taker.whileFrozen = at, func() { woke, _ = true, old.take(5, "a") }
		require.NoError(t, taker.take(9, "a"), "at command %d", at)
		require.Equal(t, []int{0, 2}, []int{old.writable(), taker.writable()}, "at command %d", at)
	}
}

func TestResourcesOnOneDiskShareItsReservation(t *testing.T) {
	disks := newUnits("a")
	n, taker := disks.node(t, "n"), disks.node(t, "taker")
	second := func() error { return n.resource("fs#2").Take(t.Context(), grant(5), listing("a/2")) }
	require.NoError(t, n.take(5, "a/1"))
	require.NoError(t, second())
	require.NoError(t, n.resource("fs#2").Release(t.Context()))
	assert.Equal(t, sdk.ReservationHeld, n.check().Reservation)

	require.NoError(t, taker.take(9, "a"))
	taker.release()
	require.ErrorIs(t, second(), errLost)
	assert.Empty(t, disks["a"].keys, "the first is still mounted")
}

func TestOnlyMendingRegistersWhatARunningResourceHasGained(t *testing.T) {
	disks := newUnits("a", "b")
	n, stranger := disks.node(t, "n"), disks.node(t, "stranger")
	n.paths["a"][0].dead = true
	require.NoError(t, n.take(5, "a"))
	devices := []string{"a"}
	for _, c := range []struct {
		detail string
		change func()
	}{
		{"is not registered", func() { n.paths["a"][0].dead = false }},
		{"is not registered", func() { n.paths["a"][1] = &nexus{unit: disks["a"], node: n} }},
		{"another machine's key", func() { disks["a"].keys[stranger.paths["a"][0]] = 7 }},
		{"the disk b is not reserved", func() { devices = []string{"a", "b"} }},
		{"not known to be reserved", func() { require.NoError(t, os.RemoveAll(n.dir)) }},
	} {
		require.Equal(t, sdk.ReservationHeld, n.check(devices...).Reservation)
		c.change()
		for range 2 {
			found := n.check(devices...)
			require.Equal(t, sdk.Status{State: sdk.Up, Reservation: sdk.ReservationIncomplete, Detail: found.Detail}, found)
			require.Contains(t, found.Detail, c.detail)
		}
		require.NoError(t, n.mend(5, devices...))
	}
	assert.Equal(t, []int{4, 0}, []int{n.writable(), stranger.writable()})
	assert.Equal(t, sdk.ReservationUnreliable, n.check("a", "local").Reservation)

	n.keywords = nil
	require.NoError(t, n.mend(5, devices...))
	assert.Empty(t, disks["a"].keys, "the key of the earlier login goes too")
}

func TestADiskThatTheLastOwnerAddsDuringTheTakeoverIsReservedToo(t *testing.T) {
	disks := newUnits("a", "b")
	n := disks.node(t, "n")
	require.NoError(t, n.resource("fs#1").Take(t.Context(), grant(5), func(context.Context) ([]string, error) {
		if disks["a"].holder == nil {
			return []string{"a"}, nil
		}
		return []string{"a", "b"}, nil
	}))
	assert.NotNil(t, disks["b"].holder)
}

func TestACheckTellsALostReservationFromADiskThatIsAway(t *testing.T) {
	disks := newUnits("a")
	n := disks.node(t, "n")
	require.NoError(t, n.take(5, "a"))
	n.paths["a"][0].dead, n.paths["a"][1].dead = true, true
	assert.Equal(t, sdk.Status{State: sdk.Up}, n.check())

	n.paths["a"][1].dead = false
	*disks["a"] = *newUnits("a")["a"]
	lost := sdk.Status{State: sdk.Warn, Reservation: sdk.ReservationIncomplete, Detail: "the disk a has lost its reservation"}
	assert.Equal(t, lost, n.check())
	assert.Empty(t, disks["a"].keys)
}

func TestDisksThatLackAFeature(t *testing.T) {
	disks := newUnits("good", "plain", "forgetful", "gentle")
	disks["plain"].noReservations, disks["forgetful"].noPersistence, disks["gentle"].noAbort = true, true, true
	n := disks.node(t, "n")
	assert.Equal(t, sdk.Validation{Reserves: true}, n.validate("good"))
	for _, device := range []string{"plain", "local"} {
		v := n.validate("good", device)
		require.True(t, v.Failed())
		assert.Contains(t, v.Problems[0].Message, device+" has no SCSI reservations")
		assert.True(t, sdk.IsCondition(n.take(5, device)))
		n.release()
	}

	v := n.validate("forgetful")
	assert.False(t, v.Reserves || v.Failed())
	require.NoError(t, n.take(5, "forgetful"))
	assert.Equal(t, sdk.ReservationUnreliable, n.check().Reservation)
	n.release()

	require.ErrorContains(t, n.take(5, "gentle"), "set no_preempt_abort = true", "at the first start, with nobody to preempt")
	taker := disks.node(t, "taker")
	taker.keywords["no_preempt_abort"] = "true"
	require.NoError(t, taker.take(9, "gentle"))
	assert.False(t, n.paths["gentle"][0].mayWrite())
}

func TestAFixedKeyLocksOutANodeThatHasTheSameButIsNoProof(t *testing.T) {
	disks := newUnits("a")
	old, taker := disks.node(t, "old"), disks.node(t, "taker")
	old.keywords["prkey"], taker.keywords["prkey"] = "0xAB12", "ab12"
	assert.False(t, old.validate("a").Reserves)
	require.NoError(t, old.take(5, "a"))
	require.NoError(t, taker.take(9, "a"))
	old.release()
	assert.Equal(t, []int{0, 2}, []int{old.writable(), taker.writable()})
	assert.Equal(t, "reserved with the key 0xab12", taker.check().Detail)

	for _, bad := range []string{"0", "0xg", "0x12345678123456789"} {
		old.keywords["prkey"] = bad
		v := old.validate("a")
		assert.True(t, v.Failed(), bad)
	}
}

func TestAVolumeOfAReservedGroupNeedsNoReservationOfItsOwn(t *testing.T) {
	group := sdk.Resource{ID: "disk#1", Type: "vg", Keywords: map[string]string{"name": "my-vg", "scsireserv": "true"}}
	reserves := func(devices ...string) bool {
		var v sdk.Validation
		Of(sdk.Resource{Siblings: []sdk.Resource{group}}, devices...).Validate(t.Context(), &v, false, nil)
		return v.Reserves
	}
	assert.True(t, reserves("/dev/my-vg/data", "/dev/mapper/my--vg-log"))
	assert.False(t, reserves("/dev/my-vg/data", "/dev/sdc"))
	assert.False(t, reserves("/dev/my-vg2/data"))
	assert.False(t, reserves())
}

func TestAPathThatDiesDuringAMendFailsNothing(t *testing.T) {
	for at, died := 1, true; died; at++ {
		disks := newUnits("a")
		n := disks.node(t, "n")
		require.NoError(t, n.take(5, "a"))
		n.paths["a"][1] = &nexus{unit: disks["a"], node: n}
		died = false
		n.freezeAt, n.whileFrozen = n.sent+at, func() { died, n.paths["a"][0].dead = true, true }
		require.NoError(t, n.mend(5, "a"), "at command %d", at)
		n.freezeAt, n.paths["a"][0].dead = 0, false
		require.Equal(t, n.writable() == 2, n.check().Reservation == sdk.ReservationHeld, "at command %d", at)
	}

	n := newUnits("a").node(t, "n")
	n.paths["a"][0].dead, n.paths["a"][1].dead = true, true
	require.Error(t, n.mend(7, "a"), "it has never held the reservation")
}

func TestAVolumeIsReservedOnlyIfItsGroupIs(t *testing.T) {
	disks := newUnits("a")
	n, taker := disks.node(t, "n"), disks.node(t, "taker")
	r := n.resource("fs#1").r
	r.Siblings = []sdk.Resource{{ID: "disk#1", Type: "vg", Keywords: map[string]string{"name": "vg", "scsireserv": "true"}}}
	volume := Of(r, "/dev/vg/data")
	volume.machine = n
	check := func() sdk.Reservation {
		status := sdk.Status{State: sdk.Up}
		volume.Check(t.Context(), &status, nil)
		return status.Reservation
	}
	disks["a"].noAbort = true
	require.Error(t, n.resource("disk#1").Take(t.Context(), grant(5), listing("a")))
	require.ErrorContains(t, volume.Take(t.Context(), grant(5), nil), "disk#1 has not reserved")
	assert.Equal(t, sdk.ReservationUnreliable, check())

	disks["a"].noAbort = false
	require.NoError(t, n.resource("disk#1").Take(t.Context(), grant(5), listing("a")))
	require.NoError(t, volume.Take(t.Context(), grant(5), nil))
	assert.Equal(t, sdk.ReservationHeld, check())

	require.NoError(t, taker.take(9, "a"))
	require.ErrorIs(t, volume.Take(t.Context(), grant(5), nil), errLost)
}
