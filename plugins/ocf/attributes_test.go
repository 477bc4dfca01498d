package ocf

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestPacemakersPingAgentPublishesItsAttribute(t *testing.T) {
	sandbox.NeedProgram(t, agentDir+"/pacemaker/ping")
	sandbox.NeedProgram(t, "ping")
	s := stage.Open(t, "app.ocf", "agent=pacemaker:ping", "params=host_list=127.0.0.1 multiplier=100 attempts=1 pidfile="+t.TempDir()+"/pid")
	attribute := func() string {
		value, err := s.Resource.Places.Attribute("pingd")
		require.NoError(t, err)
		return value
	}
	require.NoError(t, s.Start())
	assert.Equal(t, "100", attribute())
	require.NoError(t, s.Stop())
	assert.Empty(t, attribute())
}

// site is a node on which the stand-ins are called.
type site struct {
	cluster
	run, state string
}

// sites are the nodes n1, n2 and n3 of a promotable resource named db.
type sites struct {
	t     *testing.T
	nodes map[string]*site
	down  string
}

func newSites(t *testing.T) *sites {
	s := &sites{t: t, nodes: map[string]*site{}}
	for _, name := range []string{"n1", "n2", "n3"} {
		s.nodes[name] = &site{cluster{Node: name, Own: report{Boot: newID(), Role: sdk.RoleReplica}}, t.TempDir(), t.TempDir()}
	}
	s.exchange()
	return s
}

// exchange gives each node the facts of all.
func (s *sites) exchange() {
	var topology sdk.Topology
	for _, name := range []string{"n1", "n2", "n3"} {
		n := s.nodes[name]
		facts, err := sharedAttributes{n.cluster, n.state}.written()
		require.NoError(s.t, err)
		own, err := json.Marshal(n.Own)
		require.NoError(s.t, err)
		facts[reportFact] = string(own)
		topology.Members = append(topology.Members, sdk.Member{Node: name, Live: name != s.down, Facts: facts})
		if n.Own.Role == sdk.RolePrimary {
			topology.Primary, topology.Token, topology.Promoted = name, n.Own.Promotion.Token, true
		}
	}
	for _, n := range s.nodes {
		n.Topology = topology
		require.NoError(s.t, keepJSON(clusterFile(n.run), n.cluster))
	}
}

// says returns what a command line prints, and its exit status unless that is 0.
func (s *sites) says(node, line string) string {
	env := map[string]string{
		runVariable: s.nodes[node].run, stateVariable: s.nodes[node].state, "OCF_RESOURCE_INSTANCE": "db", metaPrefix + "notify": "true",
	}
	var out strings.Builder
	words := strings.Fields(line)
	if exit := standIn(words[0], words[1:], func(name string) string { return env[name] }, &out, &out); exit != 0 {
		fmt.Fprint(&out, exit)
	}
	return strings.TrimSpace(out.String())
}

func (s *sites) do(node, line string) {
	s.t.Helper()
	require.Empty(s.t, s.says(node, line))
}

func TestTheLatestWriteOfAnyNodeCounts(t *testing.T) {
	s := newSites(t)
	const query = "crm_master --lifetime forever --quiet --get-value --node n2"
	s.do("n1", "crm_master --lifetime forever --node n2 --update -1000")
	assert.Equal(t, "-1000", s.says("n1", query), "a writer reads its own write at once")
	assert.Equal(t, "105", s.says("n2", query))
	s.exchange()
	assert.Equal(t, "-1000", s.says("n2", query))

	s.do("n3", "crm_attribute -l forever -N n2 -n master-db -v 990")
	s.exchange()
	assert.Equal(t, "990", s.says("n1", query))
	s.do("n2", "crm_master -l forever -D")
	s.exchange()
	assert.Equal(t, "105", s.says("n3", query))

	// Entries that no longer count go with their writers' next writes, and do not bring older ones back.
	for round, node := range []string{"n2", "n3", "n1", "n2"} {
		s.do(node, fmt.Sprint("crm_attribute -n round -v ", round))
		s.exchange()
		assert.Equal(t, "105", s.says("n3", query))
	}
	for _, m := range s.nodes["n1"].Topology.Members {
		assert.NotContains(t, m.Facts, "nodes/n2/master-db")
	}
}

func TestAnAttributeEndsWithItsNodesBootUnlessItIsForever(t *testing.T) {
	s := newSites(t)
	s.do("n1", "attrd_updater -p -n gtid -N n2 -U 0-1-5")
	s.do("n2", "crm_attribute -l forever -n kept -v yes")
	s.do("n2", "crm_attribute --type crm_config --name info -s replication -v n2|log.1|4")
	s.exchange()
	assert.Equal(t, `name="gtid" host="n2" value="0-1-5"`, s.says("n3", "attrd_updater -p -N n2 -n gtid -Q"))
	for _, s.down = range []string{"n2", ""} {
		s.exchange()
		assert.Equal(t, "105", s.says("n3", "attrd_updater -N n2 -n gtid -Q"))
		assert.Equal(t, "scope=nodes  name=kept value=yes", s.says("n3", "crm_attribute -N n2 -n kept"))
		assert.Equal(t, "n2|log.1|4", s.says("n3", "crm_attribute --type=crm_config --name info --query -q"))
		s.nodes["n2"].Own.Boot = newID()
	}
}

func TestAttributesAreBoundedAndSafeToEvaluate(t *testing.T) {
	s := newSites(t)
	for _, value := range []string{"$(id)", "`id`", `a"b`, `a\b`, strings.Repeat("x", maxValue+1)} {
		assert.Contains(t, s.says("n1", "attrd_updater -n a -U "+value), "the value of a must be one line")
	}
	assert.Contains(t, s.says("n1", "attrd_updater -n ../a -U 1"), "is not the name of an attribute")
	assert.Contains(t, s.says("n1", "attrd_updater -n a -N n9 -U 1"), `"n9" is not a node of the service`)
	long := strings.Repeat("x", maxValue)
	for i := range maxWritten / (maxValue + 50) {
		s.do("n1", fmt.Sprintf("attrd_updater -n a%d -U %s", i, long))
	}
	assert.Contains(t, s.says("n1", "attrd_updater -n more -U "+long), "there is no room for more")
	s.do("n1", "attrd_updater -n a0 -D")
	s.do("n1", "attrd_updater -n more -U "+long)
}

func TestScoresAreReadAsPacemakerDoes(t *testing.T) {
	s := newSites(t)
	s.do("n1", "crm_master -l forever -v 7")
	for text, want := range map[string]int64{"-INFINITY": -infinity, "+INFINITY": infinity, "2000000": infinity, "0": 0, "": 7} {
		s.do("n1", "crm_attribute --promotion --update="+text)
		score, set := sharedAttributes{s.nodes["n1"].cluster, s.nodes["n1"].state}.score("n1", "db")
		assert.True(t, set, text)
		assert.Equal(t, want, score, text)
	}
}

func TestTheStandInsDescribeTheCluster(t *testing.T) {
	s := newSites(t)
	s.down, s.nodes["n2"].Own.Role, s.nodes["n2"].Own.Promotion = "n3", sdk.RolePrimary, promotion{ID: "a", Token: 5}
	s.exchange()
	for line, want := range map[string]string{
		"crm_node -n": "n1", "crm_node --partition": "n1 n2", "crm_node -l": "1 n1 member\n2 n2 member\n3 n3 lost",
		"pacemakerd -$": "Pacemaker " + pacemakerVersion,
		"crm_resource --resource db --meta --get-parameter notify": "true",
		"crm_resource --resource db --locate":                      "resource db is running on: n1\nresource db is running on: n2 Master",
		"crm_attribute -n absent -q --default=x":                   "x",

		"cibadmin --replace": "cibadmin: holdfast's stand-in does not take \"--replace\"\n64",
		"stonith_admin -L":   "stonith_admin: holdfast has no stand-in for this command of Pacemaker\n64",
	} {
		assert.Equal(t, want, s.says("n1", line), line)
	}
	// These are the patterns of the redis and pgsql agents.
	state := s.says("n1", "crm_mon -1X")
	assert.Regexp(t, `resource.*id="db".* role="(Promoted|Master)".* active="true".* orphaned="false".* failed="false"`, state)
	assert.Regexp(t, `<node name="n2" .* online="true"`, state)
	assert.NotRegexp(t, `<node name="n3" .* online="true"`, state)
}
