package runner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/sdk"
)

// mirroring is about to start, under the token 2, on a copy that the last owner sent.
func mirroring() *bench {
	in := instanceOf("ip#1 fs#1 app#1 sync#1")
	in.Find("sync#1").Copies = true
	b := newBench(in)
	b.copy = sdk.Copy{State: sdk.CopyWhole, Mirror: true, Version: sdk.Version{Token: 1, Position: 1}}
	b.want.Grant = &sdk.Grant{FencingToken: 2}
	b.want.Ownership = &Ownership{Grant: *b.want.Grant, Recorded: true}
	return b
}

func (b *bench) giveUp(cause cluster.ReleaseCause) string {
	b.want.Mode, b.want.Grant, b.want.Ownership.Release = Passive, nil, cause
	return b.pass(0)
}

func TestACopyIsPromotedBeforeTheProgramsAndSentAfterThem(t *testing.T) {
	b := mirroring()
	assert.Equal(t, "start ip#1, start fs#1, promote sync#1, start app#1, run sync#1", b.pass(0))
	assert.Empty(t, b.pass(time.Minute))
}

func TestNoProgramStartsOnACopyThatIsNotPromoted(t *testing.T) {
	b := mirroring()
	b.fails["promote sync#1"] = true
	assert.Equal(t, "start ip#1, start fs#1, promote sync#1, stop fs#1, stop ip#1", b.pass(0))
	verdict, _ := b.GaveUp()
	assert.Equal(t, "sync#1: its copy cannot be put to use: it broke", verdict.Reason)
}

func TestEveryWayOfGivingUpMakesALastSync(t *testing.T) {
	const stop = "stop sync#1, stop app#1, run sync#1, stop sync#1, stop fs#1, stop ip#1"
	for _, cause := range []cluster.ReleaseCause{cluster.ReleaseStopped, cluster.ReleaseMoved, cluster.ReleaseDrained} {
		b := mirroring()
		b.pass(0)
		assert.Equal(t, stop, b.giveUp(cause))
		assert.Zero(t, b.report().Copies[0].Ahead, "the report that goes with the release")
	}
	b := mirroring()
	b.pass(0)
	b.crash("app#1")
	assert.Equal(t, stop, b.pass(0))
}

func TestAStopThatTheLeaseCutShortSyncsBeforeItsRelease(t *testing.T) {
	b := mirroring()
	b.pass(0)
	ownership := b.want.Ownership
	b.want.Ownership, b.want.Grant = nil, nil
	b.Interrupt(b.now)
	assert.NotContains(t, b.pass(0), "run")
	b.want.Ownership = ownership
	assert.Equal(t, "run sync#1, stop sync#1", b.giveUp(cluster.ReleaseDrained))
	assert.Equal(t, cluster.Idle, b.Phase())
}

func TestAFailedLastSyncRefusesNoStop(t *testing.T) {
	b := mirroring()
	b.pass(0)
	b.fails["run sync#1"] = true
	b.giveUp(cluster.ReleaseStopped)
	assert.Empty(t, b.Refusal())
	assert.Equal(t, uint64(2), b.report().Copies[0].Ahead.Token)
}

func TestAFirstSyncWaitsForDataAndIsRepeatedForWhoLacksIt(t *testing.T) {
	b := mirroring()
	b.copy = sdk.Copy{State: sdk.CopyBlank, Mirror: true}
	b.want.Lacking = map[string][]cluster.Peer{"sync#1": {{Node: "n2", Since: 1}}}
	assert.NotContains(t, b.pass(time.Minute), "run")
	b.copy.State, b.fails["run sync#1"] = sdk.CopyWhole, true
	assert.Equal(t, "run sync#1", b.pass(copyInterval))
	b.fails["run sync#1"] = false
	assert.Equal(t, "run sync#1", b.pass(time.Hour))
	b.want.Lacking["sync#1"] = []cluster.Peer{{Node: "n2", Since: 2}}
	assert.Equal(t, "run sync#1", b.pass(0))
}

func TestADiskThatHangsHoldsTheOthersUpOnlyBriefly(t *testing.T) {
	b := mirroring()
	b.want = Want{Mode: Passive}
	b.pass(0)
	b.want.Ended, b.hangs["read copy sync#1"] = 1, true
	b.pass(copyOverdue / 2)
	assert.Zero(t, b.report().CopiesAfter)
	b.pass(copyOverdue)
	report := b.report()
	assert.Equal(t, cluster.Token(1), report.CopiesAfter)
	assert.Equal(t, sdk.CopyUnreadable, report.Copies[0].State)
	assert.Equal(t, b.copy.Version, report.Copies[0].Version)
}

func TestACopyThatHasLostItsFilesIsNeitherStartedOnNorSent(t *testing.T) {
	b := mirroring()
	b.want.Ownership.Chosen = cluster.Copies{{Resource: "sync#1", Copy: b.copy}}
	b.copy.State = sdk.CopyPartial
	assert.Equal(t, "start ip#1, start fs#1, stop fs#1, stop ip#1", b.pass(0))

	b = mirroring()
	b.pass(0)
	b.copy.State = sdk.CopyPartial
	b.crash("app#1")
	assert.NotContains(t, b.pass(0), "run")
}

func TestACopyIsNotStartedOnUntilItHasBeenReadAgain(t *testing.T) {
	chosen := func() *bench {
		b := mirroring()
		b.want.Ownership.Chosen = cluster.Copies{{Resource: "sync#1", Copy: b.copy}}
		mode := b.want.Mode
		b.want.Mode = Passive
		b.pass(0)
		b.want.Mode = mode
		return b
	}
	t.Run("a read that fails ends the start", func(t *testing.T) {
		b := chosen()
		b.fails["read copy sync#1"] = true
		assert.Equal(t, "start ip#1, start fs#1, stop fs#1, stop ip#1", b.pass(0))
	})
	t.Run("a copy that has vanished with its history ends the start", func(t *testing.T) {
		b := chosen()
		b.copy = sdk.Copy{State: sdk.CopyBlank, Mirror: true}
		assert.Equal(t, "start ip#1, start fs#1, stop fs#1, stop ip#1", b.pass(0))
		verdict, _ := b.GaveUp()
		assert.Equal(t, "sync#1: its copy cannot be put to use: its files and its history are gone", verdict.Reason)
	})
	t.Run("new paths may be blank", func(t *testing.T) {
		b := chosen()
		in := instanceOf("ip#1 fs#1 app#1 sync#1")
		in.Find("sync#1").Copies, in.Find("sync#1").Keywords = true, map[string]string{"src": "/new"}
		b.Configure(in)
		b.copy = sdk.Copy{State: sdk.CopyBlank, Mirror: true}
		assert.Contains(t, b.pass(0), "promote sync#1, start app#1")
	})
	t.Run("a slow read is waited for", func(t *testing.T) {
		b := chosen()
		b.hangs["read copy sync#1"] = true
		assert.Equal(t, "start ip#1, start fs#1", b.pass(2*copyOverdue))
		b.release()
		assert.Equal(t, "promote sync#1, start app#1, run sync#1", b.pass(0))
	})
	t.Run("a read that hangs ends the start", func(t *testing.T) {
		b := chosen()
		b.hangs["read copy sync#1"] = true
		assert.Equal(t, "start ip#1, start fs#1, stop fs#1, stop ip#1", b.pass(2*time.Minute))
	})
}

func TestACopyThatVanishesWithItsHistoryIsPartialEvenAfterARestart(t *testing.T) {
	b := mirroring()
	earlier := cluster.Copies{{Resource: "sync#1", Copy: b.copy}}
	b.RecallCopies(earlier)
	b.want.Mode, b.want.Ownership, b.copy = Passive, nil, sdk.Copy{State: sdk.CopyBlank, Mirror: true}
	b.pass(0)
	earlier[0].State, earlier[0].Detail = sdk.CopyPartial, "its files and its history are gone"
	assert.Equal(t, earlier, b.report().Copies)
}

func TestAnEarlierReportCountsThoughConsulShowsItOnlyAfterARead(t *testing.T) {
	for state, hangs := range map[sdk.CopyState]bool{sdk.CopyUnreadable: true, sdk.CopyPartial: false} {
		b := mirroring()
		earlier := cluster.Copies{{Resource: "sync#1", Copy: b.copy}}
		b.want.Mode, b.want.Ownership, b.copy = Passive, nil, sdk.Copy{State: sdk.CopyBlank, Mirror: true}
		b.hangs["read copy sync#1"] = hangs
		b.pass(2 * copyOverdue)
		b.RecallCopies(earlier)
		b.pass(0)
		assert.Equal(t, state, b.report().Copies[0].State)
		assert.Equal(t, earlier[0].Version, b.report().Copies[0].Version)
	}
}

func TestAPromotionDoesNotWaitForWhatStartsAfterAProgram(t *testing.T) {
	b := mirroring()
	in := instanceOf("fs#1 app#1 ip#1 app#2 sync#1")
	in.Find("sync#1").Copies, in.Find("app#2").Standby = true, true
	b.Configure(in)
	assert.Equal(t, "start fs#1, promote sync#1, start app#1, start ip#1, start app#2, run sync#1", b.pass(0))
}

func TestARestartInPlaceLooksAtTheCopyAgain(t *testing.T) {
	b := mirroring()
	b.want.Ownership.Chosen = cluster.Copies{{Resource: "sync#1", Copy: b.copy}}
	b.pass(0)
	b.copy.State = sdk.CopyPartial
	b.Interrupt(b.now)
	assert.NotContains(t, b.pass(0), "start app#1")
}

func TestAProgramIsNotRestartedOnACopyThatItsLastSyncHasLeft(t *testing.T) {
	b := mirroring()
	in := instanceOf("app#1 sync#1")
	in.Find("sync#1").Copies, in.Find("app#1").Restart, in.Find("app#1").RestartWindow = true, 1, time.Hour
	b.Configure(in)
	b.pass(0)
	b.copy.Ahead = sdk.Version{}
	b.CopyChanged("sync#1")
	b.hangs["promote sync#1"] = true
	b.crash("app#1")
	assert.NotContains(t, b.pass(time.Second), "start app#1")
	b.release()
	assert.Contains(t, b.pass(0), "start app#1")
	assert.Equal(t, cluster.Running, b.Phase())
}

func TestFilesThatVanishWhileALastSyncWaitsForTheGuardAreNotSent(t *testing.T) {
	b := mirroring()
	b.pass(0)
	b.want.Ownership.Recorded = false
	b.crash("app#1")
	require.NotContains(t, b.pass(0), "run")
	b.copy.State, b.want.Ownership.Recorded = sdk.CopyPartial, true
	assert.Equal(t, "stop fs#1, stop ip#1", b.pass(0))
}

func TestACopyThatCannotBeReadIsNotSentAfterAFailedStart(t *testing.T) {
	b := mirroring()
	b.copy.Ahead = sdk.Version{Token: 1}
	b.fails["start app#1"], b.hangs["stop app#1"] = true, true
	b.pass(0)
	b.copy.State, b.hangs["stop app#1"] = sdk.CopyUnreadable, false
	b.release()
	assert.Equal(t, "stop fs#1, stop ip#1", b.pass(0))
}

func TestAFlexServiceWaitsForItsReceiversReportsBeforeItSyncsAgain(t *testing.T) {
	b := mirroring()
	b.want.Flex = true
	b.pass(0)
	b.want.Lacking = map[string][]cluster.Peer{"sync#1": {{Node: "n2", Since: 1}}}
	assert.Empty(t, b.pass(firstSyncRetry/2))
	assert.Equal(t, "run sync#1", b.pass(firstSyncRetry))
}
