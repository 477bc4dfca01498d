package importer_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// keywordOf reads a value from the service a that an import has made.
func keywordOf(t *testing.T, result *importer.Result, key string) string {
	i := slices.IndexFunc(result.Files, func(f importer.File) bool { return f.Path == "a.conf" })
	require.GreaterOrEqual(t, i, 0)
	document, _ := ini.Read(result.Files[i].Text())
	if i := slices.IndexFunc(document.Entries, func(e ini.Entry) bool { return e.Key == key }); i >= 0 {
		return document.Entries[i].Value
	}
	return ""
}

// failsAProbe runs the commands of the probes that the service a has on n1, as an agent would.
func failsAProbe(t *testing.T, result *importer.Result, env ...string) bool {
	heeded := strings.Fields(keywordOf(t, result, "probes"))
	file, problems := config.ParseCluster(importer.ClusterFile, result.Files[0].Text())
	require.NoError(t, problems.Err())
	settings, problems := file.Settings(config.Facts{Nodes: []config.NodeFacts{{Name: "n1"}, {Name: "n2"}}})
	require.NoError(t, problems.Err())
	return slices.ContainsFunc(settings.Nodes["n1"].Probes, func(p spec.Probe) bool {
		command := exec.CommandContext(t.Context(), p.Command[0], p.Command[1:]...)
		command.Env = append(os.Environ(), env...)
		return slices.Contains(heeded, p.Name) && command.Run() != nil
	})
}

func TestTheBestNodeLosesTheServiceWhenItWouldHaveLostTheElection(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		lead, scripts, text := random.IntN(50)+1, random.IntN(3)+1, ""
		var weights []int
		var reversed []bool
		for i := range scripts {
			weights, reversed = append(weights, (random.IntN(9)-4)*10), append(reversed, random.IntN(4) == 0)
			text += fmt.Sprintf("vrrp_script s%d {\nscript \"printenv UP%[1]d\"\nweight %d %s\n}\n",
				i, weights[i], map[bool]string{true: "reverse"}[reversed[i]])
		}
		text += fmt.Sprintf("vrrp_instance a {\n@n1 priority %d\n@n2 priority 80\ntrack_script {\n%s}\n}",
			80+lead, "s0\ns1\ns2\n"[:3*scripts])
		result, err := translate("keepalived", unchecked, input(text))
		require.NoError(t, err)
		require.Equal(t, "n1 n2", keywordOf(t, result, "preferred_owners"))

		// priority follows keepalived.conf(5), and is negative for a fault.
		priority := func(base int, failing uint) (_ int, env []string) {
			for i, weight := range weights {
				up := (failing>>i&1 == 0) != reversed[i]
				if up {
					env = append(env, fmt.Sprintf("UP%d=1", i))
				}
				switch counts := up == (weight > 0); {
				case weight == 0 && up == reversed[i]:
					base -= 1000
				case counts && reversed[i]:
					base -= weight
				case counts:
					base += weight
				}
			}
			return base, env
		}
		for failing := range uint(1) << scripts {
			own, env := priority(80+lead, failing)
			other, _ := priority(80, 0)
			assert.Equal(t, max(own, 1) < other || own < -500, failsAProbe(t, result, env...), "%v with\n%s", env, text)
		}
	}
}

func TestATrackedProcessIsMatchedAsKeepalivedDoes(t *testing.T) {
	sandbox.NeedProgram(t, "pgrep")
	name := fmt.Sprint("/opt/a.b/tracked", os.Getpid())
	process := exec.CommandContext(t.Context(), "sleep", "1000", "2000")
	process.Args[0] = name
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	for definition, found := range map[string]bool{
		"process " + name + "\nfull_command":                      true,
		"process " + name[:len(name)-1] + "\nfull_command":        false,
		"process " + strings.Replace(name, "a.b", "...", 1):       false,
		"process \"" + name + " 1000 2000\"\nfull_command":        true,
		"process " + name + " 1000":                               false,
		"process " + name + " 1000\nparam_match partial":          true,
		"process " + name + " 100\nparam_match partial":           false,
		"process " + name + " 100\nparam_match initial":           true,
		"process " + name + "\nparam_match":                       false,
		"process " + name + "\nquorum 2":                          false,
		"process " + name + "\nquorum_max 1":                      true,
		"process " + name + "\nquorum_max 0":                      false,
		"process sleep":                                           true,
		"process slee.":                                           false,
		"process " + name + " 3000\nweight 0 reverse\ndelay 0.5 ": true,
	} {
		result, err := translate("keepalived", unchecked,
			input("vrrp_track_process p {\n"+definition+"\n}\nvrrp_instance a {\ntrack_process { p }\n}"))
		require.NoError(t, err)
		assert.Equal(t, found, !failsAProbe(t, result), definition)
	}
}

func TestEachCauseOfAStopRunsItsHook(t *testing.T) {
	const all = "notify_backup \"echo backup\"\nnotify_fault \"echo fault\"\nnotify_stop \"echo stop\"\n"
	for hooks, want := range map[string]string{
		all:                                  "move=backup probe=backup fault=fault stop=stop",
		all + "track_interface { eth1 }":     "move=backup probe=fault fault=fault stop=stop",
		"notify_backup \"echo backup\"":      "move=backup probe=backup fault=backup stop=backup",
		"notify_fault \"echo fault\"":        "move= probe= fault=fault stop=",
		"notify \"echo told\"\npriority 120": "move=BACKUP probe=BACKUP fault=FAULT stop=STOP",
	} {
		result, err := translate("keepalived", unchecked, input("vrrp_instance a {\n"+hooks+"\n}"))
		require.NoError(t, err)
		script := `for HOLDFAST_STOP_CAUSE in move probe fault stop; do echo $HOLDFAST_STOP_CAUSE=$(eval "$0"); done`
		output, err := exec.CommandContext(t.Context(), "sh", "-c", script, keywordOf(t, result, "post_stop")).Output()
		require.NoError(t, err)
		got := regexp.MustCompile(`told INSTANCE a (\w+) 120`).ReplaceAllString(string(output), "$1")
		assert.Equal(t, want, strings.Join(strings.Fields(got), " "))
	}
}

func TestAScriptGetsTheArgumentsThatKeepalivedGaveIt(t *testing.T) {
	const told = "[INSTANCE][a][MASTER][100]"
	for _, test := range []struct {
		script, want string
		shell        bool
	}{
		{"printf [%s] http://h/?a=1&b=2", "[http://h/?a=1&b=2]" + told, false},
		{"printf [%s] pa$word 'a | b'", "[pa$word][a | b]" + told, false},
		{"/bin/sh -c 'printf [%s] $0 $3'", "[INSTANCE][100]", false},
		{"true|true && printf [%s] $(echo x)", "[x]" + told, true},
		{"A=x printf [%s]", told, true},
	} {
		result, err := translate("keepalived", unchecked, input("vrrp_instance a {\nnotify \""+test.script+"\"\n}"))
		require.NoError(t, err)
		output, err := exec.CommandContext(t.Context(), "sh", "-c", keywordOf(t, result, "post_start")).Output()
		assert.NoError(t, err, test.script)
		assert.Equal(t, test.want, string(output), test.script)
		assert.Equal(t, test.shell, strings.Contains(strings.Join(notes(result), ""), "under a shell"), test.script)
	}
}

func TestAnIncludeFromOutsideTheCopyIsReported(t *testing.T) {
	local := filepath.Join(t.TempDir(), "priority.conf")
	require.NoError(t, os.WriteFile(local, []byte("priority 150\n"), 0o644))
	result, err := translate("keepalived", unchecked, input("vrrp_instance a {\ninclude "+local+"\n}"))
	require.NoError(t, err)
	assert.Regexp(t, "in:2: include is read from this machine", notes(result))
}

func TestRoutesComeAndGoAndLeaveTheNodesOwn(t *testing.T) {
	sandbox.NeedRoot(t, "a network namespace")
	sandbox.NeedProgram(t, "ip")
	result, err := translate("keepalived", unchecked, input(`vrrp_instance a {
		virtual_routes {
			0.0.0.0/0 gw 192.0.2.7
			default via 192.0.2.1 dev d0
			src 192.0.2.2 to 198.51.100.0/24 via 192.0.2.8 or 192.0.2.9 dev d0 no_track
			blackhole 203.0.113.0/24 table 9
			inet6 default dev d0 metric 5
		}
	}`))
	require.NoError(t, err)
	const script = `ip link add d0 up type veth peer d1; ip link set d1 up; ip addr add 192.0.2.2/24 dev d0; ip route add default via 192.0.2.1
		show() { ip route show table all | grep 'default\|proto [1k][8e][^r]\|nexthop'; echo; }
		show; sh -c "$0"; sh -c "$0"; show; sh -c "$1"; show
		ip addr flush d0; sh -c "$0" || echo refused`
	output, err := exec.CommandContext(t.Context(), "unshare", "--net", "sh", "-ec", script,
		keywordOf(t, result, "blocking_post_start"), keywordOf(t, result, "pre_stop")).CombinedOutput()
	require.NoError(t, err, string(output))
	tables := strings.Split(string(output), "\n\n")
	assert.Len(t, strings.Split(tables[1], "\n"), 8, tables[1])
	assert.Regexp(t, `(?s)via 192.0.2.7.*default via 192.0.2.1 dev d0 (linkdown )?\n`, tables[1], "the node's own comes last")
	assert.Equal(t, strings.Fields(tables[0])[:5], strings.Fields(tables[2])[:5])
	assert.NotContains(t, tables[2], "\n")
	assert.Contains(t, tables[3], "refused")
}

func TestDefaultsAndTuningAreNoLosses(t *testing.T) {
	result, err := translate("keepalived", unchecked, input(`global_defs {
		notification_email { root@example.org }
		smtp_server 192.0.2.25
		vrrp_rt_priority 10
	}
	static_routes { }
	vrrp_instance a {
		interface eth0
		advert_int 2
		@n1 priority 2
		@n2 priority 1
		smtp_alert off
		virtual_rules { }
		virtual_routes { }
		track_bfd { }
		virtual_ipaddress { 192.0.2.1 }
	}`))
	require.NoError(t, err)
	for _, note := range result.Notes {
		assert.Equal(t, importer.Unneeded, note.Kind, note.String())
	}
}
