package operations

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The lab has no systemd, so this stands in for `systemctl enable --now holdfast`.
const systemctl = `#!/bin/sh
	[ ! -e /run/started ] || exit 0
	touch /run/started
	setsid holdfast agent --lease 30s </dev/null >>"$HOLDFAST_STATE_DIR/../holdfast.log" 2>&1 &`

func TestTheExampleSetsAClusterUpFromGit(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "git")
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{Consul: lab.NoConsul, NoAgent: true}})
	n1, n2, repository := l.Node("n1"), l.Node("n2"), filepath.Join(l.Dir, "shop")
	require.NoError(t, os.CopyFS(repository, os.DirFS(filepath.Join(checkout(t), "docs", "examples", "cluster"))))
	require.NoError(t, os.Chmod(l.WriteFile("systemctl", systemctl), 0o755))
	edit := func(name, pattern, replacement string) {
		text, err := os.ReadFile(filepath.Join(repository, name))
		require.NoError(t, err)
		require.Regexp(t, pattern, string(text))
		text = regexp.MustCompile(pattern).ReplaceAll(text, []byte(replacement))
		require.NoError(t, os.WriteFile(filepath.Join(repository, name), text, 0o644))
	}
	run := func(n *lab.Node, script string) lab.Result {
		return n.Run("sh", "-ec", fmt.Sprintf("cd %s; PATH=%s:$PATH; %s", repository, l.Dir, script))
	}
	// must is patient with a Consul that is changing its servers, which costs nothing if the commands can be run twice.
	must := func(n *lab.Node, script string) string {
		var result lab.Result
		l.WaitOK(script, func() error { result = run(n, script); return result.Err() })
		return result.Stdout
	}
	const commit = "git add -A; git -c user.name=lab -c user.email=lab@example.com commit -q --allow-empty -m change"
	for _, n := range l.Nodes() {
		edit("nodes", `(?m)^`+n.Name+` .*`, n.Name+" "+n.IP+" "+n.Holdfast("node", "key"))
	}
	edit("services/web.conf", `\[ip#1\]\nname = .*`, lab.LeaseSuffices()+"[ip#1]\nname = "+webIP)
	edit("services/web.conf", `start = .*`, "start = "+l.Binary("labserver"))
	must(n1, `printf '[DEFAULT]\norchestrate = ha\n[app#1]\ntype = simple\nstart = sleep 3600\n' > services/blog.conf; git init -q; `+commit)

	for _, n := range l.Nodes() {
		must(n, "./setup-node.sh")
	}
	l.WaitMembers()
	must(n1, "holdfast cluster consul --wait")
	l.WaitOK("a deployment to fail", func() error { return contains(run(n2, "./deploy.sh").Stderr, "lacks the secret web/token") })
	must(n1, "echo hunter2 | holdfast secret set web/token")
	require.Contains(t, must(n2, "./deploy.sh"), "web: running on ")
	owner := l.WaitUp("web")
	program := owner.Process("labserver")

	t.Log("a second run changes nothing")
	for _, n := range l.Nodes() {
		require.Contains(t, must(n, "./setup-node.sh"), n.Name+": unchanged")
	}
	require.Contains(t, n1.CLI("cluster", "init", "--node", "other").Stderr, "belongs to a cluster already")
	require.Contains(t, n2.CLI("cluster", "init").Stderr, "belongs to a cluster already")
	require.NotRegexp(t, "created|updated|deleted", must(n2, "./deploy.sh"))
	must(n2, "git archive HEAD | holdfast plan --prune --exit-code -")
	must(n2, "holdfast plan --exit-code --name web - < services/web.conf")
	require.True(t, program.Alive())

	t.Log("a commit changes one service, and removes another")
	edit("services/web.conf", webIP, "10.77.0.101")
	must(n2, "rm services/blog.conf; "+commit)
	plan := run(n2, "holdfast plan --prune --exit-code .")
	require.Equal(t, 3, plan.Status, plan.Stderr)
	require.Contains(t, plan.Stdout, "  -name = "+webIP+"\n  +name = 10.77.0.101\n")
	require.Contains(t, plan.Stdout, "blog: would be deleted, and stopped on n2")
	require.Contains(t, run(n2, "holdfast apply --prune --restart .").Stderr, "nothing was changed; give --yes")
	require.Contains(t, run(n2, "holdfast apply --prune --yes services/web.conf").Stderr, "takes a directory")
	edit("services/web.conf", "orchestrate = ha", "orchestrate = ha\nparents = blog")
	require.Contains(t, run(n2, "holdfast apply --prune --yes --restart .").Stderr, "would delete blog, which web needs")
	edit("services/web.conf", "\nparents = blog", "")
	require.NotContains(t, must(n2, "holdfast plan --prune --app other ."), "blog")
	require.Equal(t, webIP, n2.Holdfast("config", "get", "web", "ip#1.name"))
	must(n2, "./deploy.sh")
	require.True(t, owner.HasAddress("10.77.0.101"), "the wait ended before the change was in force")
	require.False(t, program.Alive())
	require.Len(t, owner.Processes("labserver"), 1)
	require.NotContains(t, n2.Holdfast("status"), "blog")

	t.Log("a member needs no other to find that it has joined")
	absent := l.Node("n3")
	join := "holdfast cluster join " + absent.IP + " " + absent.Holdfast("node", "key")
	absent.PowerOff()
	require.Contains(t, must(n2, join), "n2: unchanged")
}
