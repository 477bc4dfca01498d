package operations

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

type finding struct{ Severity, Check, Node, Service, Message, Fix string }

func diagnose(t *testing.T, n *lab.Node) (findings []finding, status int) {
	t.Helper()
	result := n.CLI("doctor", "-o", "json")
	var diagnosis struct{ Findings []finding }
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &diagnosis), result.Stderr)
	// A busy machine may really be slow, or short of room.
	aboutSpeed := func(f finding) bool { return regexp.MustCompile(` takes \d|is nearly`).MatchString(f.Message) }
	return slices.DeleteFunc(diagnosis.Findings, aboutSpeed), result.Status
}

func TestDoctorNamesEachFaultAndItsFix(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	nodes := leaderLast(l)
	first, second, third := nodes[0], nodes[1], nodes[2]
	program := lab.Local + "/server"
	for _, n := range nodes {
		require.NoError(t, os.Symlink(l.Binary("labserver"), n.LocalPath("server")))
	}
	l.Apply("web", web(program, first, second))
	l.WaitUp("web", first)
	l.WaitOK("the doctor to find nothing", func() error {
		if findings, status := diagnose(t, third); len(findings) > 0 || status != 0 {
			return fmt.Errorf("it ends with status %d, and finds %q", status, findings)
		}
		return nil
	})

	waitFor := func(want finding) {
		t.Helper()
		l.WaitOK(fmt.Sprint("the finding ", want), func() error {
			findings, _ := diagnose(t, first)
			for _, f := range findings {
				if f.Severity == want.Severity && f.Check == want.Check && f.Node == want.Node &&
					f.Service == want.Service && f.Fix != "" && contains(f.Message, want.Message) == nil {
					return nil
				}
			}
			return fmt.Errorf("it finds %q", findings)
		})
	}

	t.Log("A service's file system runs out of space, and then of inodes.")
	data := lab.Local + "/data"
	l.Apply("cache", fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\n[fs#1]\ntype = tmpfs\ndev = none\nmnt = %s\n"+
		"mnt_opt = size=4m,nr_inodes=20\n", second, data))
	l.WaitUp("cache", second)
	second.Sh("head -c 8M /dev/zero > " + data + "/big || true")
	waitFor(finding{Severity: "problem", Check: "disk", Node: second.Name, Service: "cache", Message: data + " is full"})
	second.Sh("cd " + data + " && rm big && touch $(seq 30) || true")
	waitFor(finding{Severity: "problem", Check: "disk", Node: second.Name, Service: "cache", Message: "is out of inodes"})
	first.Holdfast("delete", "cache")

	t.Log("A program vanishes from the standby, long after the file was checked there.")
	require.NoError(t, os.Remove(second.LocalPath("server")))
	waitFor(finding{Severity: "problem", Check: "standby", Node: second.Name, Service: "web", Message: program})
	waitFor(finding{Severity: "problem", Check: "failover", Node: first.Name, Service: "web", Message: "nowhere to go"})

	t.Log("A disk is missing and cannot be fenced, and the one fence device is dead.")
	l.Apply("cluster",
		fmt.Sprintf("[fence#pdu]\nnodes = %s\nagent = %s\n", third, l.WriteFile("fence_dead", "#!/bin/sh\necho no answer >&2; exit 1\n")))
	l.Apply("db", fmt.Sprintf("[DEFAULT]\nnodes = %s %s\n[fs#1]\ntype = ext4\ndev = /dev/absent\nmnt = %s/db\n", first, second, lab.Local))
	waitFor(finding{Severity: "problem", Check: "fencing", Service: "db", Message: second.Name})
	waitFor(finding{Severity: "problem", Check: "standby", Node: second.Name, Service: "db", Message: "/dev/absent"})
	waitFor(finding{Severity: "problem", Check: "fence-device", Node: third.Name, Message: "no answer"})

	t.Log("A Consul server gets Consul's default timings, and a node leaves.")
	second.StopConsul()
	second.Start("consul", "agent", "-config-file", second.StateDir+"/../consul.json", "-hcl", "performance { raft_multiplier = 5 }")
	waitFor(finding{Severity: "warning", Check: "consul", Node: second.Name, Message: "election timeout is 5s"})
	third.StopAgent()
	waitFor(finding{Severity: "warning", Check: "witness", Message: "2 members"})
	result := first.CLI("doctor")
	assert.Equal(t, 1, result.Status)
	t.Log(result.Stdout)
	assert.Regexp(t, `^problem: .*\n  fix: `, result.Stdout)
}
