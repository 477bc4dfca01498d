package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func settingsOf(t *testing.T, text string) *spec.Settings {
	t.Helper()
	facts := factsOf(t, text)
	settings, problems := facts.Cluster.Settings(facts)
	require.Empty(t, problems)
	return settings
}

func TestNodeSettings(t *testing.T) {
	settings := settingsOf(t,
		"[cluster]\nname = Shop\n[node]\nenv@n2 = prd\nallow_envs@n2 = dev\nmax_parallel@n2 = 4\n[labels]\naz = west\nrack@n2 = r1")
	assert.Equal(t, "shop", settings.Name)
	assert.Equal(t, spec.NodeSettings{Env: "TST", MaxParallel: 10, Labels: map[string]string{"az": "west"}}, settings.Nodes["n1"])
	assert.Equal(t, spec.NodeSettings{Env: "PRD", AllowEnvs: []string{"DEV"}, MaxParallel: 4,
		Labels: map[string]string{"az": "east", "rack": "r1"}}, settings.Nodes["n2"])

	var absent *ClusterFile
	settings, problems := absent.Settings(Facts{ClusterName: "lab", Nodes: []NodeFacts{{Name: "n1"}}})
	require.Empty(t, problems)
	assert.Equal(t, &spec.Settings{Name: "lab", Nodes: map[string]spec.NodeSettings{"n1": {Env: "TST", MaxParallel: 10}},
		Domains: map[string]spec.Domain{}}, settings)
}

func TestDomains(t *testing.T) {
	assert.Equal(t, spec.Domain{Members: []spec.DomainMember{{Node: "n3", Priority: 1},
		{Node: "n1", Priority: 20}, {Node: "n2", Priority: 20}}, Ordered: true, Restricted: true},
		settingsOf(t, "[domain#rack]\nnodes = n3 n*:20\nordered = yes\nrestricted = yes").Domains["rack"])
}

func TestFenceDevicesComeInLevels(t *testing.T) {
	settings := settingsOf(t, `[stonith#n1]
cmd = /bin/off {nodename}
[fence#pdu-a]
agent = fence_apc
nodes = n1
level = 2
[fence#pdu-b]
agent = fence_apc
nodes = n1
level = 2
[fence#ipmi]
agent = fence_ipmilan
nodes = n1 n2
option.ip = {nodename}-bmc
option.ip@n2 = 10.0.9.2
password_file = /etc/holdfast/{nodename}.secret
power_on = true
`)
	var names [][]string
	for i, level := range settings.Nodes["n1"].FenceLevels {
		names = append(names, nil)
		for _, device := range level {
			names[i] = append(names[i], device.Name)
		}
	}
	require.Equal(t, [][]string{{"fence#ipmi"}, {"fence#pdu-a", "fence#pdu-b"}, {"stonith#n1"}}, names)
	assert.Equal(t, "n1-bmc", settings.Nodes["n1"].FenceLevels[0][0].Options["ip"])
	assert.Equal(t, []string{"/bin/off", "n1"}, settings.Nodes["n1"].FenceLevels[2][0].Command)
	assert.Equal(t, [][]spec.FenceDevice{{{
		Name: "fence#ipmi", Agent: "fence_ipmilan", Options: map[string]string{"ip": "10.0.9.2"},
		SecretFiles: map[string]string{"password": "/etc/holdfast/n2.secret"},
		PowerOn:     true, Timeout: time.Minute, CheckInterval: time.Hour,
	}}}, settings.Nodes["n2"].FenceLevels)
	assert.Empty(t, settings.Nodes["n3"].FenceLevels)
}

func TestFaultsInClusterConf(t *testing.T) {
	const fence = "[fence#a]\nagent = a\nnodes = n1 n2\n"
	for text, want := range map[string]string{
		"[fence#a]":                             "cluster.conf:1: [fence#a] agent: is required",
		"[fence#a]\nagent = a -x":               "without arguments",
		"[fense#a]":                             `did you mean "fence"?`,
		"[fence]":                               "needs a name",
		fence + "lvel = 2":                      `cluster.conf:4: [fence#a] lvel: unknown keyword; did you mean "level"?`,
		fence + "level = 0":                     "at least 1",
		fence + "option.password = hunter2":     "set secret_file.password",
		fence + "option.action = on":            "holdfast chooses the action",
		fence + "option.ip = a\n  action=on":    "must be one line",
		fence + "password_file = hunter2":       "absolute path",
		fence + "option.plug@n1 = 1":            "warning: ... not for n2",
		"[stonith#n1]":                          "command: is required",
		"[stonith#n9]\ncommand = a":             "warning: ... n9 is not a node",
		"[domain#a]\nnodes = n1:0\nordered = 1": "from 1 to 100",
		"[domain#a]\nnodes = n1:2":              "warning: ... without ordered = true",
		"[client#a]\ntarget = a b":              "cannot hold spaces",
		"[node]\nmax_parallel = 0":              "at least 1",
		"[node]\nenv@drpnodes = a":              "only a service has drpnodes",
		"[node#n1]":                             "KEYWORD@NODE",
		"[cluster]\nname = a b":                 "not a valid name",
		"name = a":                              "no DEFAULT section",
		"[fs#a]\nref = b":                       "cannot refer to another",
		"[hb#1]\ntype = unicast":                "warning: ... has no effect",
	} {
		facts := factsOf(t, "")
		facts.Cluster, _ = ParseCluster("", text)
		_, problems := facts.Cluster.Settings(facts)
		assertProblems(t, problems, want)
		for _, problem := range problems {
			assert.NotContains(t, problem.Message, "hunter2")
		}
	}
}

func TestALoopThroughALabelIsAnError(t *testing.T) {
	facts := factsOf(t, "[node]\nenv = {node.labels.a}\n[labels]\na = {node.env}")
	_, problems := facts.Cluster.Settings(facts)
	assert.ErrorContains(t, problems.Err(), "references form a loop")
	assert.ErrorContains(t, checkIn(t, facts, fileOf("web", ha+"[app#1]\nuser = {node.labels.a}")).Err(), "references form a loop")
}

func TestSharedResources(t *testing.T) {
	facts := factsOf(t, "[app#daemon]\ntype = simple\nstart = /bin/d {name} {env.port}\n"+
		"user = d\nrestart = 4\n[fs#data]\nmnt = /a\ndev = sda\n[fs#bad]\nmnt = /a\ndve = x")
	r := instanceOn(t, facts, "n1", "restart = 1\n[env]\nport = 80\n[app#1]\nref = Daemon\nuser = www").Resources[0]
	assert.Equal(t, map[string]string{"start": "/bin/d web 80", "user": "www"}, r.Keywords)
	assert.Equal(t, []any{"simple", 4}, []any{r.Type, r.Restart})

	using := func(path spec.Path, ref string) *File { return fileOf(path, ha+"[fs#1]\nref = "+ref) }
	assertProblems(t, checkIn(t, facts, using("a", "data"), using("b", "fs#data")), "b and a both claim device sda")
	assertProblems(t, checkIn(t, facts, using("a", "dta")), `a.conf:5: [fs#1] ref: cluster.conf has no [fs#dta]; did you mean "fs#data"?`)
	assertProblems(t, checkIn(t, facts, using("a", "bad")), "cluster.conf:11: [fs#bad] dve: unknown keyword")
}

func TestNamedClients(t *testing.T) {
	facts := factsOf(t, "[client#office]\ntarget = *.example.org\noptions = ro,sync\n[client#admins]\ntarget = @admins")
	const share = "[share#1]\ntype = nfs\nopts = "
	r := instanceOn(t, facts, "n1", share+"{client#office} {client#admins} {client#office.target}(rw)").Resources[0]
	assert.Equal(t, "*.example.org(ro,sync) @admins *.example.org(rw)", r.String("opts"))
	assertProblems(t, checkIn(t, facts, fileOf("web", ha+share+"{client#ofice}")),
		`web.conf:6: [share#1] opts: ... did you mean "client#office"?`)
}
