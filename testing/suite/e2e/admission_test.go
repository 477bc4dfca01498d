package e2e

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/backup"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// atOnce runs a command on each of the first nodes, and counts those that succeed.
func atOnce(t *testing.T, l *lab.Lab, refusal string, commands ...[]string) (accepted int) {
	t.Helper()
	results := make([]lab.Result, len(commands))
	var running sync.WaitGroup
	for i, args := range commands {
		running.Go(func() { results[i] = l.Nodes()[i].CLI(args...) })
	}
	running.Wait()
	for _, result := range results {
		if result.Status == 0 {
			accepted++
		} else {
			require.Contains(t, result.Stdout+result.Stderr, refusal)
		}
	}
	return accepted
}

func TestOfAppliesAtOnceThatConflictOneIsStored(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	apply := func(name, text string) []string {
		return []string{"apply", l.WriteFile(name+".conf", "[DEFAULT]\nnodes = *\norchestrate = no\n"+text)}
	}
	domain := []string{"apply", l.WriteFile("with/cluster.conf", "[domain#east]\nnodes = n1")}
	noDomain := []string{"apply", l.WriteFile("without/cluster.conf", "[cluster]\nname = lab")}
	for round := range 8 {
		name := func(prefix string) string { return fmt.Sprint(prefix, round) }
		address := fmt.Sprint("[ip#1]\nname = 10.77.0.", 100+round)
		require.Equal(t, 1, atOnce(t, l, "both claim", apply(name("a"), address), apply(name("b"), address), apply(name("c"), address)))
		require.Equal(t, 1, atOnce(t, l, "a cycle", apply(name("d"), "parents = "+name("e")), apply(name("e"), "parents = "+name("d"))))
		require.Equal(t, 3, atOnce(t, l, "", apply(name("f"), ""), apply(name("g"), ""), apply(name("h"), "")), "these do not conflict")

		l.Holdfast(apply("zoned", "")...)
		l.Holdfast(domain...)
		l.WaitOK("the domain to reach n2", func() error { return l.Node("n2").CLI("config", "get", "cluster", "domain#east.nodes").Err() })
		require.Equal(t, 1, atOnce(t, l, "has no [domain#east]", noDomain, apply("zoned", "domain = east")))
	}
}

// addresses are numbered from first, and so are their sections.
func addresses(first, count int, more string) string {
	var text strings.Builder
	for i := first; i < first+count; i++ {
		fmt.Fprintf(&text, "[ip#%[1]d]\nname = 10.77.0.%[1]d\n%s\n", i, more)
	}
	return text.String()
}

func TestTheLargestServiceThatIsAcceptedChangesAndFailsOver(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--lease", "10s"}}})
	owner := follower(l)
	other := l.Except(owner)[0]
	head := fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\nrecovery = restart\n%s\n[subset#ip]\nparallel = true\n",
		owner, other, lab.LeaseSuffices())
	flags := strings.NewReplacer("[ip#", "[fs#", "name =", "type = flag\n#").Replace(addresses(1, 208, ""))
	holds := func(n *lab.Node, first int) {
		l.Wait(fmt.Sprintf("%s to hold the 48 addresses from %d", n, first), func() bool {
			listing := n.Must("ip", "-brief", "address")
			for i := first; i < first+48; i++ {
				if !strings.Contains(listing, fmt.Sprintf("10.77.0.%d/", i)) {
					return false
				}
			}
			return true
		})
		l.WaitUp("wide", n)
	}
	l.Apply("wide", head+addresses(100, 48, "")+flags)
	holds(owner, 100)

	for text, why := range map[string]string{
		addresses(100, 49, ""): "at most 48 addresses",
		addresses(100, 48, "") + flags + "[fs#more]\ntype = flag":     "at most 256 resources",
		"[task#1]\ncommand = true\nschedule = @2sec":                  `schedule "@2sec"`,
		"[sync#1]\nsrc = /srv/a/\ndst = /srv/a/\nschedule@n2 = 25:00": `schedule "25:00"`,
	} {
		for _, verb := range []string{"validate", "apply"} {
			result := owner.CLI(verb, l.WriteFile("wide.conf", head+text))
			require.Equal(t, 1, result.Status)
			require.Contains(t, result.Stdout+result.Stderr, why)
		}
	}

	owner.Holdfast("switch", "wide")
	owner, other = other, owner
	holds(owner, 100)
	owner.Holdfast("apply", "--restart", l.WriteFile("wide.conf", head+addresses(150, 48, "")))
	holds(owner, 150)
	// Disabled resources are left up, so the slot now has 96 claims.
	owner.Holdfast("apply", "--restart", l.WriteFile("wide.conf", head+addresses(100, 48, "")+addresses(150, 48, "disable = true")))
	holds(owner, 100)
	owner.PowerOff()
	holds(other, 100)
}

func TestAStoredFileThatApplyWouldRefuseIsRestoredAndRuns(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	web := newService(l, "web", 0)
	web.run(first(l, owner)...)
	file := l.Dir + "/backup"
	owner.Holdfast("cluster", "backup", file)
	packed, err := os.ReadFile(file)
	require.NoError(t, err)
	saved, err := backup.Unpack(packed)
	require.NoError(t, err)
	saved.Files["web"] += "[task#1]\ncommand = true\nschedule = */5 * * * *\n"
	saved.Files["wide"], saved.Intents["wide"] = cluster.Text(addresses(150, 49, "")), cluster.Intent{Home: owner.Name}
	packed, err = saved.Pack(time.Now())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, packed, 0o600))

	undisturbed := web.undisturbed(t, owner)
	owner.Holdfast("cluster", "restore", file)
	waitSays(l, owner, "not cron's syntax", "doctor")
	waitSays(l, owner, "at most 48 addresses", "doctor")
	undisturbed()
	owner.PowerOff()
	l.WaitUp("web", l.Except(owner)...)
}
