package managed

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
)

const howToClose = `acl { enabled = true, default_policy = "deny" }`

const idleService = "[DEFAULT]\norchestrate = ha\nnodes = n1\n[app#1]\ntype = simple\nstart = /bin/sleep 600\n"

// notAllowingOpen takes back what the lab allows by default.
var notAllowingOpen = []string{"HOLDFAST_ALLOW_OPEN_CONSUL="}

func waitNoAgent(l *lab.Lab, n *lab.Node) {
	l.Wait("the agent and its guard to end", func() bool { return len(n.Processes("holdfast")) == 0 })
}

func TestAConsulWithoutACLsIsRefused(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true, Env: notAllowingOpen}})
	n := l.Node("n1")
	agent := []string{"agent", "--node", "n1", "--listen", n.IP}
	refused(t, n, howToClose, agent...)
	refused(t, n, "--allow-open-consul", append(agent, "--check")...)
	refused(t, n, howToClose, "cluster", "init", "--consul", "127.0.0.1:1,127.0.0.1:8500")
	unclear := n.Run("env", "HOLDFAST_ALLOW_OPEN_CONSUL=maybe", "holdfast", "agent", "--listen", n.IP)
	require.Contains(t, unclear.Stderr, "HOLDFAST_ALLOW_OPEN_CONSUL: ")
	n.Must("env", "HOLDFAST_ALLOW_OPEN_CONSUL=true", "holdfast", "agent", "--listen", n.IP, "--check")

	t.Log("Consul comes up after the agent")
	n.StopConsul()
	n.StartAgent()
	n.WaitLog("connection refused")
	n.StartConsul()
	n.WaitLog(howToClose)
	waitNoAgent(l, n)
	l.WaitConsul()
	keys, _, err := n.Consul().KV().Keys("", "", nil)
	require.NoError(t, err)
	require.Empty(t, keys)

	t.Log("what `cluster init` was allowed holds for the agent")
	n.Holdfast("cluster", "init", "--node", "n1", "--consul", "127.0.0.1:8500", "--allow-open-consul")
	refused(t, n, howToClose, "agent", "--allow-open-consul=false")
	n.Start("holdfast", "agent")
	l.WaitMembers(n)
}

func TestACLsThatLetAnyoneAtTheKeysAreRefused(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 2, NodeConfig: lab.NodeConfig{Consul: lab.NoConsul, NoAgent: true, Env: notAllowingOpen}})
	n := l.Node("n1")
	e := startExisting(t, l, n, l.Node("n2"))
	token := e.issue("token", e.policy("ha"))
	create := e.initWith(n.IP+":8501", "ha", "token")
	n.Holdfast(create...)
	_, err := e.admin.KV().Put(&api.KVPair{Key: "ha/state/services/db/file"}, nil)
	require.NoError(t, err)

	waitVerdict := func(what string, open bool) {
		l.Wait("the verdict on "+what, func() bool {
			// The environment's token is holdfast's, and not a stranger's.
			result := n.Run("env", "CONSUL_HTTP_TOKEN="+token.SecretID, "holdfast", "agent", "--check")
			return strings.Contains(result.Stderr, howToClose) == open && (result.Status != 0) == open
		})
	}
	giveAnonymous := func(rules string) {
		policy, _, err := e.admin.ACL().PolicyCreate(&api.ACLPolicy{Name: uuid.NewString(), Rules: rules}, nil)
		require.NoError(t, err)
		anonymous, _, err := e.admin.ACL().TokenRead("00000000-0000-0000-0000-000000000002", nil)
		require.NoError(t, err)
		anonymous.Policies = []*api.ACLLink{{ID: policy.ID}}
		_, _, err = e.admin.ACL().TokenUpdate(anonymous, nil)
		require.NoError(t, err)
	}
	const harmless = `key_prefix "other/" { policy = "write" }`
	for _, rules := range []string{
		`key_prefix "" { policy = "read" }`, `key_prefix "ha/live/" { policy = "write" }`,
		`key "ha/state/services/db/file" { policy = "read" }`,
	} {
		giveAnonymous(rules)
		waitVerdict(rules, true)
		giveAnonymous(harmless)
		waitVerdict(harmless, false)
	}

	_, err = e.admin.Agent().UpdateDefaultACLToken(token.SecretID, nil)
	require.NoError(t, err)
	waitVerdict("a default token that may write", true)
	_, err = e.admin.Agent().UpdateDefaultACLToken(e.issue("weak", harmless).SecretID, nil)
	require.NoError(t, err)
	waitVerdict("a harmless default token", false)
	giveAnonymous(`key_prefix "" { policy = "read" }`)
	waitVerdict("an anonymous token behind a harmless default one", true)
}

// The tokens are named before they exist, as the manual has it.
func TestACLsAreTurnedOnUnderARunningCluster(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true, Env: notAllowingOpen}})
	n, secret, root := l.Node("n1"), uuid.NewString(), uuid.NewString()
	settings := "consul-token-file = " + l.WriteFile("token", secret)
	n.Config.AgentFlags = []string{
		"--config", l.WriteFile("agent.conf", settings+"\nallow-open-consul = true"), "--lease", lab.LongLease.String(),
	}
	n.StartAgent()
	l.WaitMembers(n)
	n.Holdfast("apply", l.WriteFile("idle.conf", idleService))
	program := l.WaitUp("idle", n).Process("sleep")
	restartConsul := func(policy string) {
		n.StopConsul()
		n.Start("consul", "agent", "-config-file", n.StateDir+"/../consul.json",
			"-hcl", fmt.Sprintf("acl { enabled = true, default_policy = %q, tokens { master = %q, agent = %[2]q } }", policy, root))
	}
	restartConsul("allow")
	admin := localConsul(t, n, root).ACL()
	l.WaitOK("a token", func() error {
		rules := manual.Read(t, "cluster-membership.md").Block("hcl")
		policy, _, err := admin.PolicyCreate(&api.ACLPolicy{Name: uuid.NewString(), Rules: rules}, nil)
		if err == nil {
			_, _, err = admin.TokenCreate(&api.ACLToken{SecretID: secret, Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
		}
		return err
	})
	l.WriteFile("agent.conf", settings)
	refused(t, n, howToClose, "node", "restart-agent")
	restartConsul("deny")
	l.WaitOK("a restart of the agent", func() error { return n.CLI("node", "restart-agent").Err() })
	n.Holdfast("node", "label", "rack=a")
	require.True(t, program.Alive())
	require.NotContains(t, n.Log(), "will not start again")
}

// An upgrade from a release that refused nothing is like the loss of the setting.
func TestTheRefusalOfAnOpenConsulCutsNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1, NodeConfig: lab.NodeConfig{NoAgent: true, Env: notAllowingOpen}})
	n := l.Node("n1")
	n.Config.AgentFlags = []string{"--config", l.WriteFile("agent.conf", "allow-open-consul = true"), "--lease", lab.LongLease.String()}
	n.StartAgent()
	l.WaitMembers(n)
	n.Holdfast("apply", l.WriteFile("idle.conf", idleService))
	program := l.WaitUp("idle", n).Process("sleep")
	l.WriteFile("agent.conf", "")

	agent := n.Agent()
	refused(t, n, "allow-open-consul = true", "node", "restart-agent")
	require.True(t, agent.Alive())
	waitWarned := func(times int) {
		l.Wait("the new agent to warn", func() bool { return strings.Count(n.Log(), "will not start again") == times })
		l.Wait("it to resume", func() bool { return strings.Count(n.Log(), "joined in epoch 1") == times+1 })
		l.WaitUp("idle", n)
	}
	agent.Signal(unix.SIGUSR2)
	l.Wait("the agent to end", func() bool { return !agent.Alive() })
	n.StartAgent()
	waitWarned(1)
	n.Agent().Kill()
	waitWarned(2)
	require.True(t, program.Alive())
	require.Contains(t, n.CLI("doctor").Stdout, "without a token")

	n.StopAgent()
	waitNoAgent(l, n)
	refused(t, n, howToClose, "agent", "--node", "n1", "--listen", n.IP)
}
