package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// admin types commands on one node, and logs what they print.
type admin struct {
	t    *testing.T
	lab  *lab.Lab
	node *lab.Node
}

func (a admin) check(result lab.Result, status int, line string, expected []string) string {
	a.t.Helper()
	output := result.Stdout + result.Stderr
	a.t.Logf("%s$ holdfast %s\n%s", a.node, line, output)
	require.Equal(a.t, status, result.Status, line)
	for _, pattern := range expected {
		assert.Regexp(a.t, "(?m)"+pattern, output, line)
	}
	return output
}

// does runs a line that must succeed, and print matches of the patterns.
func (a admin) does(line string, expected ...string) string {
	a.t.Helper()
	return a.check(a.node.CLI(strings.Fields(line)...), 0, line, expected)
}

// comesTo repeats a line that only looks until it ends so, since the node's view follows what other nodes do.
func (a admin) comesTo(status int, line string, expected ...string) string {
	a.t.Helper()
	var result lab.Result
	a.lab.WaitOK(fmt.Sprintf("`%s` to end with status %d and print %q", line, status, expected), func() error {
		result = a.node.CLI(strings.Fields(line)...)
		output := result.Stdout + result.Stderr
		lacks := func(pattern string) bool { return !regexp.MustCompile("(?m)" + pattern).MatchString(output) }
		if result.Status != status || slices.ContainsFunc(expected, lacks) {
			return fmt.Errorf("exit status %d\n%s", result.Status, output)
		}
		return nil
	})
	return a.check(result, status, line, expected)
}

func (a admin) isRefused(line string, expected ...string) {
	a.t.Helper()
	a.check(a.node.CLI(strings.Fields(line)...), 1, line, expected)
}

func (a admin) edits(service, script string, status int, expected ...string) string {
	a.t.Helper()
	editor := a.lab.WriteFile("editor", "#!/bin/sh\n"+script+"\n")
	return a.check(a.node.Run("env", "EDITOR="+editor, "TMPDIR="+a.lab.Dir, "holdfast", "config", "edit", service),
		status, "config edit "+service, expected)
}

// begins leaves a line running. The function that it returns waits for a text, presses
// Ctrl-C and checks the end.
func (a admin) begins(line string) (waitFor func(text string), interrupt func(status int, expected ...string)) {
	output, err := os.CreateTemp(a.lab.Dir, "output")
	require.NoError(a.t, err)
	defer output.Close()
	cmd, ended := a.node.Command(a.t.Context(), "holdfast", strings.Fields(line)...), make(chan error, 1)
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(a.t, a.node.Spawn(cmd))
	go func() { ended <- cmd.Wait() }()
	read := func() string {
		text, _ := os.ReadFile(output.Name())
		return string(text)
	}
	waitFor = func(text string) {
		a.lab.WaitOK(fmt.Sprintf("`%s` to print %q", line, text), func() error {
			if !strings.Contains(read(), text) {
				return fmt.Errorf("it has printed:\n%s", read())
			}
			return nil
		})
	}
	return waitFor, func(status int, expected ...string) {
		require.NoError(a.t, cmd.Process.Signal(os.Interrupt))
		<-ended
		a.check(lab.Result{Stdout: read(), Status: cmd.ProcessState.ExitCode()}, status, line, expected)
	}
}

func documentOf[D any](a admin, line string) (document D) {
	a.t.Helper()
	require.NoError(a.t, json.Unmarshal([]byte(a.node.Holdfast(strings.Fields(line+" -o json")...)), &document))
	return document
}

func sleeperFile(general, seconds string) string {
	return "[DEFAULT]\nnodes = *\norchestrate = ha\nrecovery = restart\n" + general + "\n" +
		lab.LeaseSuffices() + "[app#1]\ntype = simple\nstart = /bin/sleep " + seconds + "\n"
}

func TestCommandsOnServices(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	a := admin{t, l, n3}
	me, err := user.Current()
	require.NoError(t, err)
	socket, err := os.Stat(filepath.Join(n3.StateDir, "agent.sock"))
	require.NoError(t, err)
	require.Equal(t, os.ModeSocket|0o600, socket.Mode())

	a.does("status", "There are no services")
	followEvents, endEvents := a.begins("events -f")
	followStatus, endStatus := a.begins("mon -o json")
	web := newService(l, "web", 0)
	talker := l.WriteFile("talker", "#!/bin/sh\nprintf '\\033[31mhello\\007 from %s\\n' $(uname -n)\nexec sleep 1001\n")
	web.general, web.more = "app = shop", "[app#2]\ntype = simple\nsubset = talk\nstart = "+talker
	web.run(n1, n2, n3)
	l.Apply("cache", sleeperFile("app = shop", "1002"))
	l.WaitUp("cache", n1)
	a.comesTo(0, "status --check cache")
	followLogs, endLogs := a.begins("logs web -f")
	followLogs("n1 app#2 | hello from n1")
	a.comesTo(0, "status", `^SERVICE +STATUS +n1 +n2 +n3$`, `^web +up +up +down +down$`)
	a.comesTo(0, "status web", `^web on n1 +running +up$`, `├─ ip#1 .* up`)

	a.does("switch web --to n2", "^web: running on n2$")
	require.True(t, n2.HasAddress(web.ip))
	followEvents("web: switch --to n2 (by " + me.Username + ")")
	followStatus(`"running_on":["n2"]`)
	followLogs("n2 app#2 | hello from n2")
	a.does("explain web", `^n2 \(owner\) +2`)
	a.isRefused("switch web --to n9", "n9 is not a node")
	a.isRefused("start web --to n3", "already runs on n2")
	a.isRefused("start wbe", "there is no service wbe")
	a.does("giveback web", "running on n1")
	endEvents(0)
	endStatus(0)
	endLogs(0)

	server, talk := web.process(n1), n1.Process("sleep", "1001")
	a.does("restart web --subset talk", "restarted app#2")
	require.False(t, talk.Alive())
	a.does("stop web --rid app#2", "stopped app#2")
	require.Empty(t, n1.Processes("sleep", "1001"))
	a.does("status", "web: stopped by hand: app#2")
	a.does("start web --rid app#2", "started app#2")
	a.isRefused("restart web --rid fs", "its resources are app#1, app#2, ip#1")
	require.True(t, server.Alive())
	a.does("restart web", "running on n1")
	require.False(t, server.Alive())

	a.does("freeze web,cache", "^cache: frozen$", "^web: frozen$")
	a.does("status", `^web +up, frozen`)
	a.does("unfreeze *", "^cache: thawed$", "^web: thawed$")
	stops := documentOf[report.Results](a, "stop --app shop --force").Results
	require.Len(t, stops, 2)
	for i, name := range []string{"cache", "web"} {
		require.Equal(t, report.Result{Name: name, State: report.Done, Message: "stopped", Operation: stops[i].Operation}, stops[i])
	}
	web.requireNowhere(t, l.Nodes()...)
	a.does("start web --to n3", "running on n3")
	a.does("start cache --no-wait", "start is accepted")
	a.comesTo(0, "status --check cache")

	assert.NotContains(t, a.comesTo(0, "logs web -n 3", "^n1 app#2 . hello from n1$", "^n3 app#2 . hello from n3$"), "\x1b")
	assert.Equal(t, 4, strings.Count(a.does("events --service web -n 4", `\(took `), "\n"))

	gate := filepath.Join(l.Dir, "gate")
	slow := l.WriteFile("slow", "#!/bin/sh\nuntil [ -e "+gate+" ]; do sleep 0.05; done\n")
	l.Apply("slow", "[DEFAULT]\nnodes = n1\n[app#1]\ntype = simple\nstart = /bin/sleep 1003\n"+
		"blocking_pre_start = "+slow+"\nblocking_pre_stop = /bin/test -e "+gate)
	a.comesTo(0, "status slow")
	followStart, endStart := a.begins("start slow")
	followStart("slow: starting on n1")
	endStart(1, "stopped waiting; the command carries on, unless you run `holdfast abort slow`")
	a.isRefused("start slow --timeout 1s", "stopped waiting after 1s")
	a.isRefused("restart slow", "a start is under way")
	a.does("status", "slow: a start is under way")
	a.does("abort slow")
	l.WriteFile("gate", "")
	a.does("start slow", "running on n1")

	require.NoError(t, os.Remove(gate))
	a.isRefused("stop slow", "its stop failed on n1: .*remedy: holdfast clear slow")
	a.does("status", `^slow .* stop failed`)
	a.isRefused("clear slow", "its stop failed on n1: .*--assume-stopped")
	l.WriteFile("gate", "")
	a.does("clear slow", "cleared")
	require.Empty(t, n1.Processes("sleep", "1003"))

	a.does("delete **", "^cache: deleted$", "^slow: deleted$", "^web: deleted$")
	require.Empty(t, n3.Status().Services)
	web.requireNowhere(t, l.Nodes()...)
}

func TestCommandsOnConfiguration(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Node("n1"), l.Node("n2")
	a := admin{t, l, n2}
	web := newService(l, "web", 0)
	web.general = "# the shop"
	file := l.WriteFile("web.conf", web.text(l.Nodes()...))
	a.does("plan "+file, "web: would be created")
	bad := l.WriteFile("bad.conf", "[app#1]\nstartt = /bin/true\n")
	a.isRefused("apply "+file+" "+bad, `bad.conf:2: .*startt.*"start"`, "nothing was changed")
	a.isRefused("apply "+file+" /missing.conf", "missing.conf: no such file", "nothing was changed")
	require.Empty(t, n2.Status().Services)
	a.does("apply "+file, "web: created")
	a.does("apply "+file, "web: unchanged")
	l.WaitUp("web", n1)
	require.Equal(t, n2.Run("cat", file).Stdout, a.does("config show web"))
	a.isRefused("apply "+l.WriteFile("twin.conf", web.text(l.Nodes()...)), "twin and web both claim")
	waitSays(l, n2, "running", "status", "web")

	server := web.process(n1)
	a.does("config set web app#2.type=simple app#2.start=/bin/cat app#2.disable=true comment=x", "updated to revision 2")
	a.does("config get web app#2.type", `\Asimple\n\z`)
	a.does("config unset web comment")
	a.isRefused("config get web comment", "does not set comment")
	a.does("config get web placement --eval", "nodes order")
	a.isRefused("config set web orchestrate=maybe", "web.conf:3: .*orchestrate")
	a.isRefused("config set web ip#1.name=10.77.0.101", "n1: restart ip#1, which interrupts app#1", "give --restart")
	moved := l.WriteFile("web.conf", strings.Replace(a.does("config show web", "# the shop"), web.ip, "10.77.0.101", 1))
	a.does("plan "+moved, "n1: restart ip#1, which interrupts app#1", "give --restart")
	require.True(t, server.Alive())
	a.does("apply --restart "+moved, "updated to revision 4")
	l.Wait("the new address", func() bool { return n1.HasAddress("10.77.0.101") && !n1.HasAddress(web.ip) && !server.Alive() })

	var admins sync.WaitGroup
	for i := range 6 {
		admins.Go(func() {
			assert.NoError(t, l.Nodes()[i%3].CLI("config", "set", "web", fmt.Sprintf("env.key%d=%d", i, i)).Err())
		})
	}
	admins.Wait()
	waitSays(l, n2, `"revision": 10`, "status", "-o", "json")
	a.does("config show web", "key0", "key1", "key2", "key3", "key4", "key5")

	a.edits("web", `sed -i 's/the shop/our shop/' "$1"`, 0, "updated to revision 11")
	a.edits("web", "", 0, "unchanged")
	for script, cause := range map[string]string{
		`echo 'mine = 1' >>"$1"; holdfast config set web comment=theirs`: "somebody else has changed it",
		`echo '[mine' >>"$1"`:          "the files have errors",
		`echo '# mine' >>"$1"; exit 3`: "the editor .* failed",
	} {
		kept := regexp.MustCompile(`kept in (\S+)`).FindStringSubmatch(a.edits("web", script, 1, cause))
		require.Len(t, kept, 2)
		assert.Contains(t, n2.Must("cat", kept[1]), "mine")
	}
	assert.NotContains(t, a.does("config show web", "our shop", "theirs"), "mine")

	a.edits("cluster", `printf '[domain#east]\nnodes = n2 n3\n' >"$1"`, 0, "cluster: created")
	a.does("config set cluster cluster.name=shop", "cluster: updated")
	require.Equal(t, "shop", documentOf[report.Status](a, "status").Cluster)
	a.does("apply " + l.WriteFile("east.conf", sleeperFile("domain = east", "1004")))
	a.isRefused("apply "+l.WriteFile("cluster.conf", "[cluster]\nname = shop\n"),
		`east.conf \(as stored\):5: .*no \[domain#east\]`, "would make a stored service invalid")
	a.does("config get cluster domain#east.nodes", "n2 n3")

	n2.AddAddress("10.77.0.105/24")
	a.does("apply --adopt "+l.WriteFile("old.conf", "[DEFAULT]\nnodes = n1 n2\n[ip#1]\nname = 10.77.0.105\n"),
		"warning: .*orchestrate", "old: running on n2")

	saved := filepath.Join(l.Dir, "snapshot.json")
	added := l.WriteFile("added.conf", sleeperFile("hard_affinity = web", "1005"))
	a.comesTo(0, "status --check web")
	forecast := a.does("simulate --fail n1 --apply "+added+" --save "+saved, "lose +web +n1", "web would run on n2", "added would run on n2")
	require.Equal(t, forecast, a.does("simulate --state-dir /missing --fail n1 --apply "+added+" --snapshot "+saved))
	a.isRefused("simulate --drain n9", "n9")

	var many []string
	for i := range 40 {
		many = append(many, l.WriteFile(fmt.Sprintf("many%02d.conf", i), "[DEFAULT]\nnodes = n1\norchestrate = no\n"))
	}
	application := documentOf[report.Application](a, "apply "+strings.Join(many, " "))
	require.Equal(t, 2, application.Transactions)
	require.Len(t, documentOf[report.Status](a, "status many*").Services, 40)
	require.Len(t, documentOf[report.Results](a, "delete many*").Results, 40)
	require.Len(t, n2.Status().Services, 3)
}

func TestCommandsOnNodes(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{})
	owner := follower(l)
	heir, third := l.Except(owner)[0], l.Except(owner)[1]
	a := admin{t, l, heir}
	web := newService(l, "web", 0)
	web.run(owner, heir, third)

	key := third.Holdfast("node", "key")
	a.does("node label site=east rack=1", heir.Name+": labelled")
	a.does("node label " + heir.Name + " rack-")
	a.does("node list", "^"+heir.Name+" +up .* site=east$", regexp.QuoteMeta(key))
	a.isRefused("node allow n4 "+key, "that is the key of "+third.Name)
	a.isRefused("node allow n4 nonsense", "key")
	a.does("node allow n4 " + heir.Holdfast("node", "key", "--state-dir", filepath.Join(l.Dir, "n4")))
	require.Equal(t, "never joined", heir.Status().Node("n4").State)
	a.comesTo(0, "driver list", "^app +n1 ", "^ip +n3 ")
	a.does("driver show ip", "netmask")
	a.isRefused("driver show tape", "there is no driver tape")

	a.does("node freeze", heir.Name+": frozen")
	a.does("explain web", "^"+heir.Name+" +ruled out +freeze .*holdfast node thaw")
	a.does("node thaw")
	a.does("freeze web")
	a.isRefused("node drain "+owner.Name, "it still holds web: .*frozen.*holdfast thaw web")
	a.does("thaw web")
	a.does("node drain "+owner.Name, owner.Name+": drained")
	web.requireNowhere(t, owner)
	a.does("status", "up, drained")
	l.WaitUp("web", heir)

	undisturbed, run := web.undisturbed(t, heir), documentOf[report.Status](a, "status").Agent.Run
	a.does("node restart-agent", "the agent has restarted")
	require.NotEqual(t, run, documentOf[report.Status](a, "status").Agent.Run)
	undisturbed()

	a.isRefused("cluster recover")
	a.isRefused("node confirm-down "+owner.Name, "is not down")
	a.isRefused("node fence --test "+owner.Name, "has no fence device")
	a.does("config set cluster stonith#" + owner.Name + ".command=/missing/switch")
	a.isRefused("node fence --test "+owner.Name, "fails its test")
	pulled := filepath.Join(l.Dir, "pulled")
	a.does("config set cluster stonith#" + owner.Name + ".command=" + l.WriteFile("switch", "#!/bin/sh\ntouch "+pulled+"\n"))
	a.does("node fence --test "+owner.Name, "passes its test")
	require.NoFileExists(t, pulled)
	owner.PowerOff()
	a.does("node fence "+owner.Name, owner.Name+": fenced")
	require.FileExists(t, pulled)
	a.does("node confirm-down "+owner.Name, "confirmed down")
	confirmed := documentOf[report.Results](a, "node confirm-down "+owner.Name).Results[0]
	a.does(fmt.Sprint("operations --id ", confirmed.Operation), "node confirm-down .* done +confirmed down")
	require.NotZero(t, confirmed.Operation)
	require.NotContains(t, a.does("operations --node "+owner.Name, "node fence .* done +fenced"), "is not down", "a refusal is no operation")
	require.Equal(t, "down", heir.Status().Node(owner.Name).State)

	heir.StopConsul()
	waitSays(l, heir, "Consul does not answer", "status")
	a.comesTo(0, "status", "This view is .* old", "^web +up")
	require.NotNil(t, documentOf[report.Status](a, "status").Agent.ViewAge)
	a.isRefused("events", "Consul, which does not answer")
	a.isRefused("logs web", "Consul, which does not answer")
}
