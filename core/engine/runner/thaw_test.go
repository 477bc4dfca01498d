package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// byHand is a machine on which app#1 has been replaced.
type byHand struct {
	*bench
	adoption sdk.Adoption
	works    bool
}

func (h *byHand) Call(call port.Call, done func(boottime.Time, port.Result)) func() {
	return h.bench.Call(call, func(now boottime.Time, result port.Result) {
		if call.Kind == port.CallAdopt && call.Resource.ID == "app#1" {
			result.Adoption, h.up["app#1"], h.adoption = h.adoption, h.works, sdk.NothingToAdopt
		}
		done(now, result)
	})
}

func (b *bench) freeze(frozen bool) string {
	b.want.Frozen, b.want.Manual = frozen, frozen
	return b.pass(time.Minute)
}

// endedWhileFrozen has a program that may be restarted three times.
func endedWhileFrozen(adoption sdk.Adoption, works bool) *bench {
	in := instanceOf("ip#1 app#1")
	in.Resources[1].Restart = 3
	b := started(in)
	b.env = &byHand{b, adoption, works}
	b.freeze(true)
	b.crash("app#1")
	b.pass(time.Minute)
	return b
}

func TestAThawAdoptsWhatWasRestartedByHandAndCountsNothing(t *testing.T) {
	b := endedWhileFrozen(sdk.Adopted, true)
	assert.True(t, b.report().Unattended)
	assert.Equal(t, "adopt ip#1, adopt app#1", b.freeze(false))
	assert.Equal(t, spec.Up, b.report().Avail)
	assert.Empty(t, b.report().Failures)
	assert.False(t, b.report().Unattended)
}

func TestAThawRestartsWhatNothingHasReplaced(t *testing.T) {
	b := endedWhileFrozen(sdk.NothingToAdopt, false)
	assert.Equal(t, "adopt ip#1, adopt app#1, stop app#1, start app#1", b.freeze(false))
}

func TestAThawIsRefusedForWhatCannotBeAdopted(t *testing.T) {
	b := endedWhileFrozen(sdk.NothingToAdopt, false)
	b.fails["adopt app#1"] = true
	assert.Equal(t, "adopt ip#1, adopt app#1", b.freeze(false))
	assert.Equal(t, "app#1: it broke; mend or stop that by hand", b.ThawRefusal())
	assert.True(t, b.report().Unattended)

	b.freeze(true)
	clear(b.fails)
	assert.Equal(t, "adopt ip#1, adopt app#1, stop app#1, start app#1", b.freeze(false))
}

func TestAThawStartsNothingThatMayHaveBeenReplacedButAStopGoesOn(t *testing.T) {
	b := endedWhileFrozen(sdk.Unknowable, false)
	assert.Equal(t, "adopt ip#1, adopt app#1", b.freeze(false))
	assert.Regexp(t, "no check tells.*`holdfast restart .*--rid app#1", b.ThawRefusal())

	b = endedWhileFrozen(sdk.Unknowable, false)
	b.want.Mode = Off
	assert.Equal(t, "adopt app#1, stop app#1, adopt ip#1, stop ip#1", b.pass(time.Minute))
}

func TestAThawIsRefusedForAReplacementThatDoesNotWork(t *testing.T) {
	b := endedWhileFrozen(sdk.Adopted, false)
	assert.Equal(t, "adopt ip#1, adopt app#1", b.freeze(false))
	assert.Contains(t, b.ThawRefusal(), "does not work")
}

func TestWhatTheGuardCannotCutIsAdoptedOnlyUnderAStrongerProof(t *testing.T) {
	for proof, refused := range map[spec.Proof]bool{spec.ProofLease: true, spec.ProofWatchdog: false} {
		b := endedWhileFrozen(sdk.Unconfined, true)
		b.spec.Proof = proof
		b.freeze(false)
		assert.Equal(t, refused, b.ThawRefusal() != "", proof)
	}
}

func TestAStopDuringAFreezeEndsWhatWasStartedByHandOrFails(t *testing.T) {
	b := endedWhileFrozen(sdk.Adopted, true)
	b.want.Mode, b.fails["adopt app#1"] = Off, true
	assert.Equal(t, "adopt app#1", b.pass(time.Minute))
	assert.Equal(t, cluster.StopFailed, b.Phase())
	assert.True(t, b.StopRefused())

	clear(b.fails)
	b.Retry(b.now)
	assert.Equal(t, "adopt app#1, stop app#1, adopt ip#1, stop ip#1", b.pass(time.Minute))
	assert.True(t, b.Empty())
}

func TestAThawFindsWhatWasStartedByHandOnAnIdleNode(t *testing.T) {
	b := newBench(instanceOf("app#1"))
	b.want.Mode = Passive
	b.freeze(true)
	b.up["app#1"] = true
	b.freeze(false)
	assert.Contains(t, b.report().Obstacle, "app#1 is up")
}

func TestTheLeaseIsNoProofWhileAProgramMayHaveBeenReplaced(t *testing.T) {
	in := instanceOf("ip#1 app#1")
	in.Proof, in.Resources[1].Cuts = spec.ProofLease, []sdk.Cut{{ProcessGroup: "/web/app#1"}}
	b := started(in)
	b.env = &byHand{b, sdk.Adopted, true}
	b.freeze(true)
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
	b.crash("app#1")
	b.pass(time.Minute)
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof)
	b.up["app#1"] = true
	b.Probe()
	b.pass(time.Minute)
	assert.Equal(t, spec.ProofWatchdog, b.Holdings().Proof, "though its check passes again")
	b.freeze(false)
	assert.Equal(t, spec.ProofLease, b.Holdings().Proof)
}
