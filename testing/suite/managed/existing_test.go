package managed

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
)

// existing is somebody's own Consul: HTTPS alone, client certificates, and ACLs that deny by default.
type existing struct {
	*lab.Lab
	t     *testing.T
	admin *api.Client
}

func (e *existing) file(name string) string { return filepath.Join(e.Dir, name) }

func startExisting(t *testing.T, l *lab.Lab, server, client *lab.Node) *existing {
	e, root := &existing{Lab: l, t: t}, uuid.NewString()
	server.Sh(fmt.Sprintf(`cd %s; consul tls ca create; consul tls cert create -cli
		consul tls cert create -server -additional-ipaddress %s -additional-ipaddress %s`, l.Dir, server.IP, client.IP))
	for _, n := range []*lab.Node{server, client} {
		// With ACLs, a Consul 1.7.3 client sometimes panics as it starts.
		n.Start("sh", "-c", `for try in 1 2 3 4 5; do consul agent -config-file "$0"; done`, l.WriteFile(n.Name+".hcl", fmt.Sprintf(`
			data_dir = %q
			bind_addr = %q
			client_addr = "0.0.0.0"
			server = %t
			bootstrap = %[3]t
			retry_join = [%q]
			retry_interval = "100ms"
			disable_update_check = true
			performance { raft_multiplier = 1 }
			ports { http = -1, https = 8501, dns = -1, serf_wan = -1 }
			verify_incoming_https = true
			ca_file = %q
			cert_file = %q
			key_file = %q
			acl { enabled = true, default_policy = "deny", tokens { master = %q, agent = %[8]q } }`,
			n.LocalPath("consul"), n.IP, n == server, server.IP,
			e.file("consul-agent-ca.pem"), e.file("dc1-server-consul-0.pem"), e.file("dc1-server-consul-0-key.pem"), root)))
	}
	var err error
	e.admin, err = api.NewClient(&api.Config{
		Address: "https://" + server.IP + ":8501", Token: root, Transport: &http.Transport{DialContext: l.Client().Dial},
		TLSConfig: api.TLSConfig{
			CAFile: e.file("consul-agent-ca.pem"), CertFile: e.file("dc1-cli-consul-0.pem"), KeyFile: e.file("dc1-cli-consul-0-key.pem"),
		},
	})
	require.NoError(t, err)
	l.Wait("both Consul agents in the catalog", func() bool {
		nodes, _, _ := e.admin.Catalog().Nodes(nil)
		return len(nodes) == 2
	})
	return e
}

// issue writes a new token with these rules to a file.
func (e *existing) issue(file, rules string) (token *api.ACLToken) {
	e.WaitOK("a token", func() error {
		policy, _, err := e.admin.ACL().PolicyCreate(&api.ACLPolicy{Name: uuid.NewString(), Rules: rules}, nil)
		if err == nil {
			token, _, err = e.admin.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{ID: policy.ID}}}, nil)
		}
		return err
	})
	e.WriteFile(file, "\uFEFF"+token.SecretID+"\r")
	return token
}

// policy is the manual's, for the cluster under a prefix.
func (e *existing) policy(prefix string) string {
	nodes := strings.ReplaceAll(prefix, "/", "-")
	names := strings.NewReplacer(`"holdfast/"`, `"`+prefix+`/"`, `"holdfast-"`, `"`+nodes+`-"`)
	return names.Replace(manual.Read(e.t, "cluster-membership.md").Block("hcl"))
}

func (e *existing) initWith(addresses, prefix, tokenFile string) []string {
	return []string{
		"cluster", "init", "--consul", addresses, "--prefix", prefix, "--consul-token-file", e.file(tokenFile),
		"--consul-ca-file", e.file("consul-agent-ca.pem"),
		"--consul-cert-file", e.file("dc1-cli-consul-0.pem"), "--consul-key-file", e.file("dc1-cli-consul-0-key.pem"),
	}
}

// Each machine is a cluster of its own, whose token may only read what one rule lets it write.
func TestEveryRuleOfTheDocumentedPolicyIsNeeded(t *testing.T) {
	t.Parallel()
	count := strings.Count(manual.Read(t, "cluster-membership.md").Block("hcl"), "\n")
	l := bareMachines(t, count+2)
	server, client := l.Nodes()[count], l.Nodes()[count+1]
	e := startExisting(t, l, server, client)
	for i, n := range l.Nodes()[:count] {
		rules := strings.Split(e.policy(n.Name), "\n")
		t.Log("without", rules[i])
		rules[i] = strings.Replace(rules[i], `"write"`, `"read"`, 1)
		e.issue(n.Name+".token", strings.Join(rules, "\n"))
		create := e.initWith(server.IP+":8501", n.Name, n.Name+".token")
		if strings.HasPrefix(rules[i], "key_prefix") {
			refused(t, n, "Permission denied", create...)
			continue
		}
		n.Holdfast(create...)
		n.Start("holdfast", "agent")
		if strings.HasPrefix(rules[i], "service_prefix") {
			l.WaitMembers(n)
			n.Holdfast("apply",
				l.WriteFile("idle.conf", "[DEFAULT]\norchestrate = ha\nnodes = "+n.Name+"\n[app#1]\ntype = simple\nstart = /bin/sleep 600\n"))
			l.WaitUp("idle", n)
		}
		n.WaitLog("Permission denied")
	}
}

func TestAnExistingConsulWithTheDocumentedPolicy(t *testing.T) {
	t.Parallel()
	l := bareMachines(t, 5)
	members, server, client := l.Nodes()[:3], l.Node("n4"), l.Node("n5")
	n1, n2, n3 := members[0], members[1], members[2]
	l.Observe(lab.Address(webAddress), lab.Running("labserver"))
	e := startExisting(t, l, server, client)
	rules := e.policy("shop/ha")
	first := e.issue("token", rules)
	initWith := func(prefix string) []string { return e.initWith(client.IP+":8501,"+server.IP+":8501", prefix, "token") }

	refused(t, n1, "Permission denied", initWith("other")...)
	n1.Holdfast(initWith("shop/ha")...)
	n1.Start("holdfast", "agent")
	l.WaitMembers(n1)
	refused(t, n2, "has a cluster under shop/ha already", initWith("shop/ha")...)
	require.Contains(t, n2.Run("sh", "-c", joinLine(t, n1, n2)+" --prefix shop/ha/wrong").Stderr, "does not have the member's cluster")
	for _, n := range members[1:] {
		n.Sh(joinLine(t, n1, n))
		n.Start("holdfast", "agent")
	}
	l.WaitMembers(members...)
	n1.Holdfast("apply", webFile(t, l))
	program := l.WaitUp("web", n1).Process("labserver")
	waitListed(l, e.admin, n1)
	require.Empty(t, n1.Processes("consul"))

	t.Log("the first address goes silent")
	client.PowerOff()
	n2.Holdfast("node", "label", "rack=a")
	require.True(t, program.Alive())

	t.Log("a node that is revoked through the allow list hands its service over")
	list := regexp.MustCompile(`(?m)^n1 .*\n`).ReplaceAllString(n2.Holdfast("node", "export"), "")
	edited := l.WriteFile("allowed", strings.ReplaceAll(list, "\n", "\r\n"))
	refused(t, n2, "give --revoke", "node", "load", edited)
	agent := n1.Agent()
	require.Contains(t, n2.Holdfast("node", "load", "--revoke", edited), "delete the node's token")
	owner := l.WaitUp("web", n2, n3)
	l.Wait("the revoked agent to end", func() bool { return !agent.Alive() })
	l.Wait("n2 to show that", func() bool { return regexp.MustCompile(`n1 +left, revoked`).MatchString(n2.Holdfast("node", "list")) })
	waitListed(l, e.admin, owner)
	n1.Start("holdfast", "agent")
	n1.WaitLog("this node is not on the allow list")
	n2.Holdfast("node", "allow", "n1", n1.Holdfast("node", "key"))
	l.WaitMembers(members...)

	t.Log("a failover")
	owner.PowerOff()
	survivors := l.Except(owner, server, client)
	waitListed(l, e.admin, l.WaitUp("web", survivors...))
	for _, n := range members {
		require.NotContains(t, n.Log(), "Permission denied")
		require.NotContains(t, n.Log(), first.SecretID)
	}

	t.Log("the token is replaced under the running agents")
	e.issue("token", rules)
	_, err := e.admin.ACL().TokenDelete(first.AccessorID, nil)
	require.NoError(t, err)
	n1.Holdfast("stop", "web")
	l.Wait("web to leave the catalog", func() bool {
		entries, _, err := e.admin.Catalog().Service("web", "", nil)
		return err == nil && len(entries) == 0
	})
}

func TestANodeThatHasJoinedFoundsNoCluster(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 2, NodeConfig: lab.NodeConfig{NoAgent: true}})
	n1, n2 := l.Node("n1"), l.Node("n2")
	n1.StartAgent()
	l.WaitMembers(n1)
	n2.Sh(joinLine(t, n1, n2))
	n1.StopAgent()
	l.WipeConsul()
	n2.Start("holdfast", "agent")
	n2.WaitLog("Consul lacks the cluster that this node has joined")
	n1.StartAgent()
	l.WaitOK("a recovery", func() error { return n1.CLI("cluster", "recover").Err() })
	l.WaitMembers(n1, n2)
}
