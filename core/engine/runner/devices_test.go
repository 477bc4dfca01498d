package runner

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// diskBench has a disk under fs#1, which shows only once that is up if it is late.
type diskBench struct {
	*bench
	disk sdk.Claim
	late bool
}

func newDiskBench() *diskBench {
	in := instanceOf("fs#1 app#1")
	in.Find("fs#1").Devices = []string{"/dev/data"}
	b := &diskBench{bench: newBench(in), disk: "disk:a"}
	b.env = b
	return b
}

func (b *diskBench) Call(call port.Call, done func(boottime.Time, port.Result)) func() {
	looks := call.Kind == port.CallIdentify || call.Kind == port.CallStart && !b.late
	if !looks || call.Resource.ID != "fs#1" || slices.Contains(call.Devices, b.disk) {
		return b.bench.Call(call, done)
	}
	b.queue = append(b.queue, func() { done(b.now, port.Result{Err: &port.UnclaimedError{Devices: []sdk.Claim{b.disk}}}) })
	return func() {}
}

func (b *diskBench) awaited(t *testing.T) *DeviceClaim {
	require.Len(t, b.AwaitedDevices(), 1)
	return b.AwaitedDevices()[0]
}

func TestStartWaitsForItsDisksForAsLongAsItTakes(t *testing.T) {
	b := newDiskBench()
	assert.Empty(t, b.pass(time.Hour))
	b.awaited(t).Grant()
	assert.Equal(t, "start fs#1, start app#1", b.pass(0))
	assert.Equal(t, cluster.Running, b.Phase())
	assert.Equal(t, []cluster.ResourceDevices{{Resource: "fs#1", Held: []sdk.Claim{"disk:a"}}}, b.report().Devices)
}

func TestRestartInPlaceAsksOnlyForAnotherDisk(t *testing.T) {
	b := newDiskBench()
	b.pass(0)
	b.awaited(t).Grant()
	b.pass(0)
	b.Interrupt(b.now)
	assert.Equal(t, "stop app#1, stop fs#1, start fs#1, start app#1", b.pass(0))

	b.disk = "disk:b"
	b.Restart(nil)
	assert.Equal(t, "stop app#1, stop fs#1", b.pass(0))
	assert.Equal(t, []sdk.Claim{"disk:b"}, b.awaited(t).Wanted)
}

func TestRefusedDiskIsNeitherStartedNorStopped(t *testing.T) {
	b := newDiskBench()
	b.pass(0)
	b.awaited(t).Refuse(errors.New("taken"))
	assert.Empty(t, b.pass(0))
	verdict, gaveUp := b.GaveUp()
	assert.True(t, gaveUp)
	assert.Contains(t, verdict.Reason, "taken")
}

func TestDiskThatAStartBringsIsClaimedBeforeItIsUsed(t *testing.T) {
	b := newDiskBench()
	b.late = true
	assert.Equal(t, "start fs#1", b.pass(0))
	b.awaited(t).Refuse(errors.New("taken"))
	assert.Equal(t, "stop fs#1", b.pass(0))
}

func TestDiskOfAnInstanceAdoptedWithoutIdentitiesIsClaimedAsItRuns(t *testing.T) {
	b := newDiskBench()
	saved := port.Saved{Spec: *b.Spec(), Phase: cluster.Running, Started: []string{"fs#1", "app#1"}}
	b.Runner, b.up["fs#1"], b.up["app#1"] = New(b, "boot"), true, true
	b.Adopt(b.now, saved, true)
	assert.Empty(t, b.pass(0))
	require.True(t, b.awaited(t).InUse)
	b.awaited(t).Grant()
	assert.Empty(t, b.pass(time.Minute))
	assert.Equal(t, []sdk.Claim{"disk:a"}, b.report().Devices[0].Held)
}

func TestCheckThatAStartCutsShortIsMadeUpWhenTheStartIsCalledOff(t *testing.T) {
	b := newDiskBench()
	b.hangs["status fs#1"], b.want.Hold = true, true
	b.pass(0)
	b.want.Hold = false
	b.pass(0)
	b.awaited(t)
	b.want.Mode = Passive
	b.release()
	b.pass(0)
	assert.True(t, b.Probed(), "no node may start the service until this one has looked")
}

func TestStandbyDiskIsClaimedWithoutASlotUntilItStops(t *testing.T) {
	b := newDiskBench()
	b.unit("fs#1").Standby, b.want.Mode = true, Passive
	b.pass(0)
	b.awaited(t).Grant()
	assert.Equal(t, "start fs#1", b.pass(0))
	b.ForgetVerdict()
	assert.Equal(t, []cluster.ResourceDevices{{Resource: "fs#1", Held: []sdk.Claim{"disk:a"}, Standby: true}}, b.report().Devices)

	b.want.Mode = Off
	assert.Equal(t, "stop fs#1", b.pass(0))
	assert.Empty(t, b.report().Devices)
}
