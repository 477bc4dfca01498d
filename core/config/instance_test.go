package config

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestDriversGetConvertedValuesUnderCurrentNames(t *testing.T) {
	in := instanceOf(t, "[ip#1]\nipname = 10.0.0.1\nname@n2 = 10.0.0.2\ndev = eth0\nipdev@n1 = eth1\n"+
		"[vg#1]\nsize = 1,5G\nalways_on = nodes\n[disk#2]\ntype = LVM\nsize = 2MB\n[app#1]\ntimeout = 1d30m\n[sync#i0]\ndisable = true")
	require.Len(t, in.Resources, 4)
	assert.Equal(t, map[string]string{"name": "10.0.0.1", "dev": "eth1", "check_carrier": "true"}, in.Resources[0].Keywords)
	assert.Equal(t, []string{"vg", "2000000"}, []string{in.Resources[1].Type, in.Resources[1].String("size")})
	assert.Equal(t, []string{"vg", "1610612736"}, []string{in.Resources[2].Type, in.Resources[2].String("size")})
	assert.True(t, in.Resources[2].Standby)
	assert.Equal(t, []string{"forking", "24h30m0s"}, []string{in.Resources[3].Type, in.Resources[3].String("timeout")})
	assert.Empty(t, in.Resources[0].Siblings, "each call gets them anew")
}

func TestInheritance(t *testing.T) {
	in := instanceOf(t, "restart@n1 = 2\nuser = www\noptional = false\ntype = simple\npriority = 7\ntimeout = 90\n"+
		"[app#1]\noptional = true\n[app#2]\nrestart = 5\nuser =")
	first, second := in.Resources[0], in.Resources[1]
	assert.Equal(t, map[string]string{"user": "www", "timeout": "1m30s"}, first.Keywords, "priority in DEFAULT is the service's")
	assert.Equal(t, []int{2, 5}, []int{first.Restart, second.Restart})
	assert.False(t, second.Has("user"), "an empty value counts as set")
	assert.False(t, first.Optional, "DEFAULT wins")
	assert.Equal(t, "forking", first.Type)

	assert.True(t, instanceOf(t, "disable = true\n[ip#1]\ndisable = false").Resources[0].Disabled)
	assert.True(t, instanceOf(t, "disable = false\n[ip#1]\ndisable = true").Resources[0].Disabled)
}

func TestAFileAsPeopleSaveItGivesTheSameInstance(t *testing.T) {
	const clean = "[DEFAULT]\nnodes = n1 n2\nrecovery = restart\n[app#web]\ntype = simple\nstart@n1 = /bin/Serve\nmonitor = false\n"
	const saved = "\ufeff [Default] \r\n\tNodes\t=\tN1  n2 \r\n\tRECOVERY=Restart\r\n" +
		"\r\n[ App#Web ]\r\nType : SIMPLE\r\nStart@N1 = /bin/Serve\t\r\nmonitor = No"
	assert.Equal(t, instanceOf(t, clean), instanceOf(t, saved))
	assert.Equal(t, policyOf(t, clean), policyOf(t, saved))
}

// steps writes resources that start together with + between them.
func steps(in *spec.Instance) string {
	var text strings.Builder
	for i, r := range in.Resources {
		if i > 0 {
			text.WriteString(map[bool]string{true: "+", false: " "}[r.Step == in.Resources[i-1].Step])
		}
		text.WriteString(r.ID)
	}
	return text.String()
}

func TestStartOrder(t *testing.T) {
	const (
		stack = "[task#1]\n[app#1]\n[container#1]\n[share#a]\ntype = smb\n" +
			"[fs#1]\nmnt = /a\n[vg#1]\n[sync#1]\ntype = array\n[ip#1]\nname = ::1\n"
		nfs  = "[share#b]\ntype = nfs\n"
		rest = " container#1 app#1 task#1"
	)
	for text, want := range map[string]string{
		stack:                             "ip#1 sync#1 vg#1 fs#1 share#a" + rest,
		stack + nfs:                       "sync#1 vg#1 fs#1 share#b ip#1 share#a" + rest,
		"order = sets\n" + stack + nfs:    "ip#1 sync#1 vg#1 fs#1 share#a share#b" + rest,
		"order = storage-first\n" + stack: "sync#1 vg#1 fs#1 ip#1 share#a" + rest,

		"[app#2]\n[app#10]":                    "app#10 app#2",
		"[fs#1]\nmnt = /a/b\n[fs#2]\nmnt = /a": "fs#2 fs#1",

		"[app#1]\nsubset = b\n[app#2]\nsubset = a\n[app#3]":                                                  "app#3 app#2 app#1",
		"[app#1]\nsubset = G\n[app#2]\nsubset = g\n[app#3]\n[subset#app:g]\nparallel = true":                 "app#3 app#1+app#2",
		"subset = g\n[app#1]\n[app#2]\n[vg#1]\n[vg#2]\n[subset#disk:g]\nparallel = true":                     "vg#1+vg#2 app#1 app#2",
		"subset = g\n[app#1]\n[app#2]\n[subset#app.forking:g]\nparallel = true":                              "app#1+app#2",
		"[app#1]\n[app#2]\n[subset#app]\nparallel = true":                                                    "app#1+app#2",
		"subset = g\n[fs#1]\nmnt = /a/b\n[fs#2]\nmnt = /a\n[subset#fs:g]\nparallel = true":                   "fs#2 fs#1",
		"subset = g\n[fs#1]\nmnt = /a\n[fs#2]\nmnt = /b\n[fs#3]\nmnt = /b/c\n[subset#fs:g]\nparallel = true": "fs#1+fs#2 fs#3",
	} {
		assert.Equal(t, want, steps(instanceOf(t, text)), text)
	}
}

func TestRecoveryChangesOnlyDefaults(t *testing.T) {
	type outcome struct {
		monitor        bool
		restart, limit int
		actions        []spec.MonitorAction
	}
	move := []spec.MonitorAction{spec.MonitorSwitch}
	for text, want := range map[string]outcome{
		"[app#1]":                                                {},
		"recovery = restart\n[app#1]":                            {true, 3, 10, move},
		"recovery = relocate\n[app#1]":                           {true, 0, 0, move},
		"recovery = disable\n[app#1]":                            {true, 0, 0, []spec.MonitorAction{spec.MonitorDisable}},
		"recovery = restart\n[app#1]\noptional = true":           {false, 0, 10, move},
		"recovery = restart\n[app#1]\ntags = noaction":           {false, 0, 10, move},
		"recovery = restart\n[task#1]":                           {false, 0, 10, move},
		"orchestrate = ha\n[app#1]":                              {true, 3, 10, move},
		"orchestrate = start\n[app#1]":                           {},
		"orchestrate = ha\nrecovery = none\n[app#1]":             {},
		"orchestrate = ha\nmonitor = false\n[app#1]":             {},
		"orchestrate = ha\n[app#1]\n[app#2]\nrestart@n2 = 1":     {},
		"orchestrate = ha\nmonitor_action = freezestop\n[app#1]": {true, 3, 10, []spec.MonitorAction{spec.MonitorFreezeStop}},
		"[app#1]\nstandby = true":                                {restart: 2},
		"monitor_action = freezestop reboot\n[app#1]":            {actions: []spec.MonitorAction{spec.MonitorFreezeStop, spec.MonitorReboot}},
		"failure_limit = 100\n[app#1]\nrestart = 100":            {restart: 100, limit: 100},
		"recovery = restart\nmonitor_action = none\nfailure_limit = 0\n[app#1]\nmonitor = false\nrestart = 0": {},
	} {
		in := instanceOf(t, text)
		assert.Equal(t, want, outcome{in.Resources[0].Monitor, in.Resources[0].Restart, in.FailureLimit, in.MonitorActions}, text)
	}
	in := instanceOf(t, "recovery = restart\n[app#1]")
	assert.Equal(t, []time.Duration{900 * time.Second, 500 * time.Millisecond, 6 * time.Hour},
		[]time.Duration{in.Resources[0].RestartWindow, in.Resources[0].RestartDelay, in.FailureWindow})
}

func TestTimeoutsAndSchedules(t *testing.T) {
	in := instanceOf(t, "timeout = 5m\nstop_timeout = 30\nmonitor_schedule = @5s")
	assert.Equal(t, spec.Timeouts{
		Start: 5 * time.Minute, Stop: 30 * time.Second, Status: time.Minute, Provision: 5 * time.Minute, Unprovision: 5 * time.Minute,
		Sync: 5 * time.Minute, WaitSyncs: 10 * time.Minute,
	}, in.Timeouts)
	assert.Equal(t, []string{"@10m", "@5s"}, []string{in.StatusSchedule, in.MonitorSchedule})
}

func TestProof(t *testing.T) {
	const cuttable, disk = "[ip#1]\nname = ::1\n[app#1]\ntype = simple\n", "[fs#1]\nmnt = /a\n"
	for text, want := range map[string]spec.Proof{
		cuttable:                           spec.ProofLease,
		cuttable + disk:                    spec.ProofWatchdog,
		cuttable + "[app#2]":               spec.ProofWatchdog,
		cuttable + disk + "disable = true": spec.ProofLease,
		cuttable + disk + "standby = true": spec.ProofLease,
		"fencing = lease\n" + disk:         spec.ProofLease,
		"fencing = watchdog\n" + cuttable:  spec.ProofWatchdog,
		"fencing = device\n" + cuttable:    spec.ProofDevice,
		"stonith = true\n" + cuttable:      spec.ProofDevice,
	} {
		assert.Equal(t, want, instanceOf(t, text).Proof, text)
	}
	assert.True(t, spec.ProofOperator.Covers(spec.ProofDevice))
	assert.False(t, spec.ProofWatchdog.Covers(spec.ProofDevice))
	assert.False(t, spec.ProofDevice.Covers("unknown"))
}

func TestHooks(t *testing.T) {
	in := instanceOf(t, "stop_requires = app#1\n[app#1]\n[app#2]\nstart_requires = app#1(Stdby Up, warn)\n"+
		"blocking_pre_start = /bin/echo 'a b' > c\npost_stop = a | b")
	assert.Empty(t, in.Resources[0].Hooks)
	assert.Equal(t, map[spec.Action]spec.Hooks{
		spec.ActionStart: {Requires: []spec.Requirement{{Resource: "app#1", Statuses: []spec.Status{spec.StandbyUp, spec.Warn}}},
			BlockingPre: []string{"/bin/echo", "a b", ">", "c"}},
		spec.ActionStop: {Requires: []spec.Requirement{{Resource: "app#1", Statuses: []spec.Status{spec.Up, spec.StandbyUp}}},
			Post: []string{"/bin/sh", "-c", "a | b"}},
	}, in.Resources[1].Hooks)
}

func TestWhatADriverFindsOnTheNodeRulesOutOnlyThatNode(t *testing.T) {
	text := ha + "[app#1]\nuser = absent"
	assertProblems(t, check(t, text))
	_, problems := fileOf("web", text).Instance(t.Context(), factsOf(t, ""), "n1", fakeDrivers{}, true)
	assertProblems(t, problems, "web.conf:5: [app#1] user: no such user")
}

func TestDependsOn(t *testing.T) {
	in := instanceOf(t, "[ip#1]\nname = ::1\n[fs#1]\nmnt = /a/\n[fs#2]\nmnt = /a/b\n[fs#3]\nmnt = /ab\n[app#1]\n[app#2]\n[task#1]")
	// A driver's order key need not be the mount point.
	in.Resources[1].OrderKey = "/z//a"
	got := map[string]string{}
	for _, r := range in.Resources {
		for _, base := range in.Resources {
			if r.DependsOn(&base) {
				got[r.ID] += base.ID + " "
			}
		}
	}
	assert.Equal(t, map[string]string{"fs#2": "fs#1 ", "app#1": "ip#1 fs#1 fs#2 fs#3 ", "app#2": "ip#1 fs#1 fs#2 fs#3 "}, got)
}

func TestChangeTo(t *testing.T) {
	const share = "[share#1]\ntype = nfs\nopts = a\n"
	before := instanceOf(t, share).Resources[0]
	for line, want := range map[string]spec.Change{"restart = 4": spec.Unchanged,
		"opts = b": spec.NeedsReload, "standby = true": spec.NeedsRestart} {
		assert.Equal(t, want, before.ChangeTo(&instanceOf(t, share+line).Resources[0]), line)
	}
	assert.Equal(t, spec.NeedsRestart, instanceOf(t, "[app#1]\nuser = a").Resources[0].ChangeTo(&instanceOf(t, "[app#1]").Resources[0]))
}
