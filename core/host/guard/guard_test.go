package guard

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const moment = 100 * time.Millisecond

func TestDeadlineCutsAddressesProgramsAndDrivers(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		h := newHost(t)
		h.groups = root
		client := h.leased()
		web, db, driver := h.run(client, "web"), h.run(client, "test/svc/db"), h.driver(client)
		require.True(t, web.up() && db.up() && alive(driver))

		deadline := h.extend(client, moment)
		h.wait("the cut begins", func() bool { return !alive(driver) || !web.up() })
		require.GreaterOrEqual(t, boottime.Now(), deadline)
		web.awaitCut()
		db.awaitCut()
		h.awaitEnd("the driver", driver)
	})
}

func TestCutIsRepeatedUntilThereIsALeaseButSparesNewDrivers(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web := h.run(client, "web")
	h.extend(client, -time.Second)
	web.awaitCut()

	stopper := h.driver(client)
	web.start()
	web.awaitCut()
	require.True(t, alive(stopper), "it is needed for the ordered stop")

	h.extend(client, time.Hour)
	web.start()
	require.Never(t, func() bool { return !web.up() }, 2*moment, moment/10)
}

func TestOnlyArmedServicesAreCut(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	armed, standby, removed := h.run(client, "armed"), h.run(client, "standby"), h.run(client, "removed")
	require.NoError(t, client.Record(standby.path, &port.Record{Cuts: standby.record.Cuts}))
	require.NoError(t, client.Record(removed.path, nil))
	h.extend(client, 0)
	armed.awaitCut()
	h.extend(client, 0) // answered once the whole cut is over
	require.True(t, standby.up() && removed.up())
}

func TestLateRenewalDoesNotUndoTheCut(t *testing.T) {
	h := newHost(t)
	h.config.Lease = time.Minute // the client's timeout
	client := h.leased()
	web, guard := h.run(client, "web"), h.guard()
	deadline := h.extend(client, moment)
	require.NoError(t, guard.Signal(syscall.SIGSTOP))
	h.wait("the deadline passes", func() bool { return boottime.Now() > deadline })
	time.AfterFunc(moment, func() { _ = guard.Signal(syscall.SIGCONT) })
	h.extend(client, time.Hour)
	web.awaitCut()
}

func TestAddressLifetimeFollowsTheDeadline(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web := h.run(client, "web")
	for _, lease := range []time.Duration{2 * time.Hour, 30 * time.Second} {
		h.extend(client, lease)
		h.wait(fmt.Sprint("the lifetime nears ", lease), func() bool { return (web.lifetime() - lease).Abs() <= 2*time.Second })
	}
}

func TestOnlyAKillEndsTheGuard(t *testing.T) {
	h := newHost(t)
	h.config.Lease = time.Minute // the client replaces a guard that takes a third of that to answer
	client := h.leased()
	guard := h.guard()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR2} {
		require.NoError(t, guard.Signal(signal))
		h.extend(client, time.Hour)
	}
	require.Equal(t, guard, h.guard())
}

func TestSecondGuardIsRefused(t *testing.T) {
	h := newHost(t)
	h.leased()
	require.ErrorContains(t, (&guard{files: h.files}).recall(), "another guard is running")
}

func TestDeadOrFrozenGuardIsReplacedAndKnowsAll(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"dead": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			client := h.leased()
			web, driver, first := h.run(client, "web"), h.driver(client), h.guard()
			require.NoError(t, first.Signal(signal))
			h.wait("the guard is replaced", func() bool {
				_, err := client.Extend(boottime.Now().Add(time.Hour))
				return err == nil && !alive(first)
			})
			require.True(t, web.up() && alive(driver))

			h.extend(client, 0)
			web.awaitCut()
			h.awaitEnd("the driver", driver)
		})
	}
}

func TestGuardOfAnotherBuildIsReplaced(t *testing.T) {
	h := newHost(t)
	web := h.run(h.leased(), "web")
	h.kill(h.guard())
	binary, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	earlier := &Client{config: h.config, files: h.files}
	earlier.config.Guard.Path = filepath.Join(t.TempDir(), "holdfast")
	require.NoError(t, os.WriteFile(earlier.config.Guard.Path, binary, 0o700))
	conn, err := earlier.launch()
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	old := h.guard()

	h.connect()
	h.awaitEnd("the old guard", old)
	require.True(t, alive(h.guard()) && web.up())
}

func TestAgentCutsWhileTheGuardIsFrozen(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web, driver := h.run(client, "web"), h.driver(client)
	require.NoError(t, h.guard().Signal(syscall.SIGSTOP))
	client.Cut()
	web.awaitCut()
	h.awaitEnd("the driver", driver)
}

func TestCrashedAgentLosesItsDriversAndIsRevived(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web, driver := h.run(client, "web"), h.driver(client)
	client.hangUp()
	h.awaitEnd("the driver", driver)
	agent := h.awaitAgent(procgroup.Process{})
	h.kill(agent)
	h.awaitAgent(agent)
	require.True(t, web.up())
}

func TestReviverDoesNotOversleepAnUnreapedAgent(t *testing.T) {
	r := reviver{hello: &hello{Lease: 500 * time.Millisecond}}
	r.running.Store(true)
	require.Less(t, r.revive(nil), r.hello.Lease/10)
}

func TestNextAgentInheritsRecordsAndDeadline(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web, deadline, guard := h.run(client, "test/svc/web"), h.extend(client, time.Hour), h.guard()
	client.Part(Restarting)
	require.Never(t, func() bool { _, err := os.Stat(h.config.Dirs.State + "/agent"); return err == nil }, 5*moment, moment/10)

	h.config.Lease = time.Minute // or a slow answer would get the guard replaced
	_, inherited := h.connect()
	require.Equal(t, Inheritance{Records: map[spec.Path]*port.Record{web.path: web.record}, Deadline: deadline}, inherited)
	require.Equal(t, guard, h.guard())
	require.True(t, web.up())
}

func TestGuardEndsWithAnAgentThatLeavesNothing(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	guard := h.guard()
	client.Part(Leaving)
	h.awaitEnd("the guard", guard)
	_, inherited := h.connect()
	require.Zero(t, inherited.Deadline)
}

func TestExitingAgentLeavesAGuardEvenIfItsOwnHasJustDied(t *testing.T) {
	for _, goodbye := range []Goodbye{Restarting, Leaving} {
		h := newHost(t)
		client := h.leased()
		web := h.run(client, "web")
		h.extend(client, 2*moment)
		h.kill(h.guard())
		client.Part(goodbye)
		web.awaitCut()
		require.True(t, alive(h.guard()))
	}
}

func TestAgentThatCannotStartAGuardCuts(t *testing.T) {
	h := newHost(t)
	web := h.run(h.leased(), "web")
	h.kill(h.guard())
	h.config.Guard.Path = filepath.Join(t.TempDir(), "missing")
	_, _, err := Connect(h.config)
	require.ErrorIs(t, err, os.ErrNotExist)
	web.awaitCut()
}

func TestGuardWhoseDirectoryWasRemovedCutsWhatTheNextAgentCannotKnow(t *testing.T) {
	h := newHost(t)
	client := h.leased()
	web, old := h.run(client, "web"), h.guard()
	h.extend(client, 2*moment)
	client.Part(Leaving)
	require.NoError(t, os.RemoveAll(h.config.Dirs.Run))

	h.leased()
	web.awaitCut()
	h.wait("one guard is left", func() bool { return !alive(old) || h.guard() == old })
	require.FileExists(t, h.files.socket())
}

func TestIdleGuardForgetsDriversThatHaveEnded(t *testing.T) {
	h := newHost(t)
	driver := h.driver(h.leased())
	h.kill(driver)
	idle := guard{targets: targets{drivers: []procgroup.Process{driver}}}
	idle.enforce()
	require.Empty(t, idle.drivers, "its id may come to name a stranger's process group")
}

func TestDamagedRecordIsNamed(t *testing.T) {
	h := newHost(t)
	require.NoError(t, os.MkdirAll(h.files.records(), 0o700))
	require.NoError(t, os.WriteFile(h.files.record("web"), []byte("{"), 0o600))
	_, _, err := Connect(h.config)
	require.ErrorContains(t, err, h.files.record("web"))
}

// An upgraded agent reads what the last release wrote. Never edit the samples, and
// leave new fields out while they are zero.
func TestStoredRecordsDecodeWhole(t *testing.T) {
	samples := files("testdata/format-1")
	records, err := samples.readRecords()
	require.NoError(t, err)
	require.True(t, records["db"].Armed)
	for service, record := range records {
		stored, err := os.ReadFile(samples.record(service))
		require.NoError(t, err)
		again, err := json.Marshal(record)
		require.NoError(t, err)
		require.JSONEq(t, string(stored), string(again))
	}
}
