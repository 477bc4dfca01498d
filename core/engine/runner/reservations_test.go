package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

func reservedInstance(reserved bool) *spec.Instance {
	in := instanceOf("fs#1 app#1")
	fs := &in.Resources[0]
	fs.Contained, fs.Reserves, fs.LiveKeywords, in.Proof = false, reserved, []string{spec.ReserveKeyword}, spec.ProofWatchdog
	if reserved {
		fs.Keywords[spec.ReserveKeyword], in.Proof = "true", spec.ProofLease
	}
	return in
}

// finds has a check say that.
func (b *bench) finds(state sdk.State, reservation sdk.Reservation) string {
	b.says = map[string]sdk.Status{"fs#1": {State: state, Reservation: reservation}}
	b.watchers["fs#1"](b.now, port.Result{Ongoing: true})
	return b.pass(0)
}

// writeSlot is the write that a call waits for.
func (b *bench) writeSlot(t *testing.T) string {
	t.Helper()
	require.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)
	b.WaitingForSlot()()
	return b.pass(0)
}

func TestAServiceThatGainsAReservationNeedsAWatchdogUntilACheckHasSeenIt(t *testing.T) {
	b := started(reservedInstance(false))
	b.Configure(reservedInstance(true))
	assert.Empty(t, b.pass(time.Minute))
	assert.Equal(t, "reload fs#1", b.writeSlot(t))
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)
	b.finds(sdk.Up, sdk.ReservationHeld)
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)

	b.finds(sdk.Up, "")
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof, "a disk that does not answer")
	assert.Empty(t, b.finds(sdk.Up, sdk.ReservationUnreliable))
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)
}

func TestADiskInUseIsRegisteredOnlyOnceTheSlotAsksForAWatchdog(t *testing.T) {
	in := reservedInstance(true)
	in.ProofChosen = true
	b := started(in)
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
	assert.Empty(t, b.finds(sdk.Up, sdk.ReservationIncomplete))
	assert.Equal(t, "reload fs#1", b.writeSlot(t))
	assert.Nil(t, b.WaitingForSlot(), "a pause comes before the next try")

	b.says["fs#1"] = sdk.Status{State: sdk.Up, Reservation: sdk.ReservationHeld}
	b.pass(mendPause)
	assert.Equal(t, "reload fs#1", b.writeSlot(t))
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
}

func TestWhatWasNotStartedByThisAgentIsNotTakenForReserved(t *testing.T) {
	b := newBench(reservedInstance(true))
	b.Adopt(b.now, started(reservedInstance(true)).Save(), true)
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)

	b = newBench(reservedInstance(true))
	b.want.Mode, b.up["fs#1"] = Passive, true
	b.pass(0)
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof, "mounted by hand")
}

func TestProvisioningComesBeforeTheReservationAndSoNeedsAWatchdog(t *testing.T) {
	b := newBench(reservedInstance(true))
	b.want.Provision = 1
	assert.Empty(t, b.pass(0))
	assert.Equal(t, "provision fs#1, start fs#1, provision app#1, start app#1", b.writeSlot(t))
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
}

func TestALostReservationIsNotMendedWhileItsDiskIsInUse(t *testing.T) {
	b := started(reservedInstance(true))
	assert.NotContains(t, b.finds(sdk.Warn, sdk.ReservationIncomplete), "reload")
	assert.Nil(t, b.WaitingForSlot())
}
