package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func TestTheFirstMatchingScopeWinsWhateverTheLineOrder(t *testing.T) {
	f := fileOf("web", `nodes = n1 n2
drpnodes = n3
[env]
a = plain
a@drpnodes = drp
a@flex_primary = primary
a@nodes = nodes
a@n2 = own
b = plain
b@flex_primary = primary
b@drp_flex_primary = drp
b@m1.example.org = dotted
c = plain
c@n1 =
`)
	for key, want := range map[string][]string{
		"env.a": {"nodes", "own", "drp", "plain"},
		"env.b": {"primary", "plain", "drp", "dotted"},
		"env.c": {"", "plain", "plain", "plain"},
	} {
		facts := factsOf(t, "")
		for i, node := range facts.Nodes {
			got, err := f.Eval(facts, node.Name, key)
			require.NoError(t, err)
			assert.Equal(t, want[i], got, "%s on %s", key, node.Name)
		}
	}
}

const referring = `nodes = n1 n2 n3
id = 7c0e41d2-9a1b-4c3d-8e5f-0a1b2c3d4e5f
[env]
devs = sda sdb
word = hello World
m1 = mine
[fs#1]
mnt = /srv/{short_name}
[app#x.1]
user = www
start = `

var references = map[string]string{
	"{name} {svcname} {short_name}":             "web.eu web.eu web",
	"{namespace} {kind} {path}":                 "test svc test/svc/web.eu",
	"{fqdn} {domain}":                           "web.eu.test.svc.lab test.svc.lab",
	"{id}":                                      "7c0e41d2-9a1b-4c3d-8e5f-0a1b2c3d4e5f",
	"{nodename} {short_nodename}":               "m1.example.org m1",
	"{clustername} {clusterid} {#clusternodes}": "lab c-1 4",
	"{rid} {rgroup} {rindex}":                   "app#x.1 app x.1",
	"{var} {private_var}":                       "/var/lib/holdfast /var/lib/holdfast/var/test:web.eu",
	"{etc} {initd}":                             "/etc/holdfast /etc/holdfast/namespaces/test/svc/web.eu.d",
	"{user} {nodes} {DEFAULT.priority}":         "www n1 n2 n3 50",
	"{fs#1.mnt}/x {app#x.1.user}":               "/srv/web/x www",
	"{node.env} {env} {node.labels.az}":         "PRD PRD East",
	"{node.labels.rack}":                        "r-m1",
	"{#nodes} {nodes[0]} {env.devs[1]}":         "3 n1 sdb",
	"{upper:name} {lower:env.word}":             "WEB.EU hello world",
	"{capitalize:env.word} {title:env.word}":    "Hello world Hello World",
	"{swapcase:env.word}":                       "HELLO wORLD",
	"{env.{short_nodename}}":                    "mine",
	"$({#nodes}//2+1)":                          "2",
	"${HOME} ${USER} {a,b} {} {print $1} $(ls)": "${HOME} ${USER} {a,b} {} {print $1} $(ls)",
}

const labelled = "[node]\nenv = PRD\n[labels]\nrack = r-{short_nodename}\n"

func TestReferences(t *testing.T) {
	for text, want := range references {
		got, err := fileOf("test/svc/web.eu", referring+text).Eval(factsOf(t, labelled), "m1.example.org", "app#x.1.start")
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
}

func TestAnInheritedValueIsExpandedForEachResource(t *testing.T) {
	in := instanceOf(t, "mnt = /srv/{rindex}\n[fs#a]\n[fs#b]")
	assert.Equal(t, "/srv/a", in.Resources[0].String("mnt"))
	assert.Equal(t, "/srv/b", in.Resources[1].String("mnt"))
}

func TestFaultyReferences(t *testing.T) {
	for text, want := range map[string]string{
		"{env.a}\n[env]\na = {b}\nb = {a}": "web.conf:7: [env] a: references form a loop: env.a -> env.b -> env.a",
		"{nodes[2]}":                       "web.conf:5: [app#1] user: {nodes[2]} is out of range",
		"$(1/0)":                           "web.conf:5: [app#1] user: division by zero",
		"{disk#1.exposed_devs[0]}":         "known only once that resource is up",
		"{env.typo}":                       "web.conf:5: warning: [app#1] user: {env.typo} names nothing",
	} {
		assertProblems(t, check(t, ha+"[app#1]\nuser = "+text), want)
	}
	assertProblems(t, check(t, "nodes = {drpnodes}\ndrpnodes = {nodes}\norchestrate = no"), "[DEFAULT] nodes: references form a loop")
}

// chain is a file whose app has a value that is depth references from its end.
func chain(depth, fanOut int, end string) string {
	text := ha + "[app#1]\nuser = {env.k1}\n[env]\n"
	for i := 1; i < depth; i++ {
		text += fmt.Sprintf("k%d = %s\n", i, strings.Repeat(fmt.Sprintf("{env.k%d}", i+1), fanOut))
	}
	return text + fmt.Sprintf("k%d = %s\n", depth, end)
}

func TestReferencesNestThirtyTwoDeep(t *testing.T) {
	assert.Equal(t, "end", instanceOf(t, chain(32, 1, "end")).Resources[0].String("user"))
	assertProblems(t, check(t, chain(33, 1, "end")), "nested more than 32 deep")
	assertProblems(t, check(t, chain(2000, 1, "end")), "nested more than 32 deep")
}

func TestBlowUpIsRefused(t *testing.T) {
	assertProblems(t, check(t, chain(30, 10, "x")), "limit of 256 KiB a value")
	assert.Empty(t, instanceOf(t, chain(30, 10, "")).Resources[0].String("user"), "10^29 references to nothing are each read once")

	large := strings.Repeat("x", 200<<10)
	for _, text := range []string{"user = " + large + "\n", "user = {env.large}\n[env]\nlarge = " + large + "\n"} {
		for i := range 250 {
			text += fmt.Sprintf("[app#%d]\n", i)
		}
		assertProblems(t, check(t, ha+text), "web.conf:4: [DEFAULT] user: ... 4 MiB a file")
	}
}

func TestSizeLimits(t *testing.T) {
	assertProblems(t, check(t, ha+strings.Repeat("#", 256<<10)), "web.conf: the file is larger than the limit of 256 KiB")
	text := ha
	for i := range spec.MaxResources + 1 {
		text += fmt.Sprintf("[app#%d]\n", i)
	}
	assertProblems(t, check(t, text), "[app#256] a service may have at most 256 resources")

	text = "orchestrate = no\nnodes ="
	for i := range maxSpelledNodes + 1 {
		text += fmt.Sprintf(" n%d", i)
	}
	assertProblems(t, checkIn(t, Facts{}, fileOf("web", text)),
		"web.conf:2: [DEFAULT] nodes: the file names more than the limit of 256 nodes")
}

func FuzzReferences(f *testing.F) {
	for text := range references {
		f.Add(referring+text, labelled)
	}
	f.Add(ha+"domain = a\n[fs#1]\nref = a\n[share#1]\ntype = nfs\nopts = {client#a}",
		"[fs#a]\nmnt = /{name}\n[client#a]\ntarget = {node.env}\n[domain#a]\n"+
			"nodes = az=east:1\n[fence#a]\nagent = a\noption.b@n1 = {level}")
	f.Add("nodes = {flex_primary}\nnodes@n1 = {nodes}\ntopology = flex\nflex_min = {flex_target}",
		"[node]\nenv = {node.labels.a}\n[labels]\na = {node.env}")
	f.Add(inn+"start@encapnodes = {nodename}\n[DEFAULT]\ncomp_modules = a\nrestore_from = vault web "+snapshotID, vault)
	f.Fuzz(func(t *testing.T, text, clusterText string) {
		for _, facts := range []Facts{factsOf(t, ""), {}} {
			facts.Cluster, _ = ParseCluster("", clusterText)
			file := fileOf("web", text)
			problems := checkIn(t, facts, file)
			require.Equal(t, problems, checkIn(t, facts, file))
			for _, problem := range problems {
				require.NotEmpty(t, problem.File)
				require.NotEmpty(t, problem.Message)
			}
			if problems.Failed() || len(facts.Nodes) == 0 {
				continue
			}
			// What was accepted can be read by each of the service's nodes.
			policy, problems := file.Policy(facts)
			require.NoError(t, problems.Err())
			for _, node := range policy.Nodes {
				_, problems = file.Instance(t.Context(), facts, node, fakeDrivers{}, false)
				require.NoError(t, problems.Err())
			}
		}
	})
}
