package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestProbesAreEvaluatedForEachOfTheirNodes(t *testing.T) {
	settings := settingsOf(t, "[probe#up]\ntype = link\ninterface = eth1\ninterface@n2 = bond0 eth9\nfall@n2 = 1\nnodes = n1 n2\n"+
		"[probe#data]\ntype = disk\npath = /srv/{nodename}\nmin_free = 10%\nmin_free@n2 = 1g\n")
	data := spec.Probe{Name: "data", Type: spec.ProbeDisk, Interval: 10 * time.Second, Timeout: 10 * time.Second, Fall: 3, Rise: 3,
		Path: "/srv/n2", MinFree: 1 << 30, Writable: true}
	up := spec.Probe{Name: "up", Type: spec.ProbeLink, Interval: time.Second, Timeout: 2 * time.Second, Fall: 1, Rise: 3,
		Targets: []string{"bond0", "eth9"}}
	assert.Equal(t, []spec.Probe{data, up}, settings.Nodes["n2"].Probes)
	data.Path, data.MinFree, data.MinFreePercent = "/srv/n3", 0, 10
	assert.Equal(t, []spec.Probe{data}, settings.Nodes["n3"].Probes)
}

func TestFaultyProbesAreRefusedWithTheirPlace(t *testing.T) {
	for text, want := range map[string]string{
		"fall = 2":                              "type: is required",
		"type = pong":                           "ping",
		"type = exec":                           "command: is required for type = exec",
		"type = exec\ncommand = true\nrise = 0": "rise: must be at least 1",
		"type = exec\ncommand = true\ninterval = 0":    "interval: must be at least 100ms",
		"type = exec\ncommand = true\ntimeout = 0":     "timeout: must be longer than 0",
		"type = ping\ntarget = gw\nurl = http://a":     "url: does not belong to type = ping, which takes target",
		"type = ping\ntarget = 192.0.2.1,192.0.2.2":    "is not an IP address or a host name",
		"type = ping\ntarget = 192.0.2.300":            "is not an IP address or a host name",
		"type = tcp\ntarget = db":                      `"db" is not HOST:PORT`,
		"type = http\nurl = example.org":               "begin with http:// or https://",
		"type = http\nurl = http://me:secret@example":  "would see the password",
		"type = dns\nname = a.test\nserver = ns":       "server: must be an IP address",
		"type = disk\npath = srv":                      "path: must be the absolute path",
		"type = disk\npath = /\nmin_free = 100%":       "min_free: must be a size",
		"type = disk\npath = /\nmin_free = NaN%":       "min_free: must be a size",
		"type = link\nnodes = n1 n2\ninterface@n1 = a": "is set for other nodes, but not for n2",
	} {
		facts := factsOf(t, "[probe#p]\n"+text)
		settings, problems := facts.Cluster.Settings(facts)
		assertProblems(t, problems, want)
		assert.NotEmpty(t, settings.Nodes["n2"].Probes[0].Invalid, text)
	}
}

func TestAServiceNamesOnlyProbesThatExist(t *testing.T) {
	facts := factsOf(t, "[probe#uplink]\ntype = link\ninterface = eth1")
	assertProblems(t, checkIn(t, facts, fileOf("web", ha+"probes = Uplink")))
	assertProblems(t, checkIn(t, facts, fileOf("web", ha+"probes = uplnk")), "probes: cluster.conf has no [probe#uplnk] ... probe#uplink")
	assert.ErrorContains(t, facts.Cluster.CheckLevel(facts, clusterAt(spec.Level1)).Err(), "type: this keyword needs 2")
}
