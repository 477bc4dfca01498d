// Package managed tests how clusters are formed, on machines that have nothing but the binaries.
package managed

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	webAddress  = "10.77.0.100"
	webEndpoint = webAddress + ":8080"
)

func bareMachines(t *testing.T, count int) *lab.Lab {
	return lab.New(t, lab.Config{Nodes: count, NodeConfig: lab.NodeConfig{Consul: lab.NoConsul, NoAgent: true}})
}

// steadyAgent is for tests in which a service has to outlast restarts of Consul.
var steadyAgent = []string{"agent", "--lease", lab.LongLease.String()}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// webFile is the guide's service, with a program that tells which node answers.
func webFile(t *testing.T, l *lab.Lab) string {
	t.Helper()
	text := strings.ReplaceAll(manual.Read(t, "getting-started.md").Block("ini"), "10.0.0.100", webAddress)
	text = strings.Replace(text, "[ip#1]", lab.LeaseSuffices()+"[ip#1]", 1)
	return l.WriteFile("web.conf", regexp.MustCompile(`(?m)^start = .*$`).ReplaceAllString(text, "start = "+l.Binary("labserver")))
}

// joinLine has a member allow a node, and returns the line that it prints for that node.
func joinLine(t *testing.T, member, n *lab.Node) string {
	t.Helper()
	output := member.Holdfast("node", "allow", n.Name, n.Holdfast("node", "key"))
	line := regexp.MustCompile(`holdfast cluster join .*`).FindString(output)
	require.NotEmpty(t, line, output)
	return line
}

func refused(t *testing.T, n *lab.Node, says string, args ...string) {
	t.Helper()
	result := n.CLI(args...)
	require.NotZero(t, result.Status, "holdfast %s: %s", strings.Join(args, " "), result.Stdout)
	require.Contains(t, result.Stderr, says)
}

// settled waits for the managed Consul, and returns its nodes' roles.
func settled(t *testing.T, n *lab.Node) (roles map[managed.Role][]string, tolerates int) {
	t.Helper()
	var consul report.Consul
	require.NoError(t, json.Unmarshal([]byte(n.Holdfast("cluster", "consul", "--wait", "--timeout", "1m", "-o", "json")), &consul))
	roles = map[managed.Role][]string{}
	for _, node := range consul.Nodes {
		role := managed.Role(node.Role)
		roles[role] = append(roles[role], node.Name)
	}
	return roles, consul.Tolerates
}

func consulFile(n *lab.Node, name string) string { return filepath.Join(n.StateDir, "consul", name) }

// localConsul is a client of the managed Consul, as any user on the node could make one.
func localConsul(t *testing.T, n *lab.Node, token string) *api.Client {
	t.Helper()
	client, err := api.NewClient(&api.Config{
		Address: "127.0.0.1:8500", Scheme: "http", Token: strings.TrimSpace(token),
		HttpClient: &http.Client{Transport: &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}, Timeout: 15 * time.Second},
	})
	require.NoError(t, err)
	return client
}

// waitListed waits until Consul's catalog has web, healthy, on just this node.
func waitListed(l *lab.Lab, client *api.Client, on *lab.Node) {
	l.WaitOK("web in the catalog on "+on.Name, func() error {
		entries, _, err := client.Health().Service("web", "", true, nil)
		if err == nil && (len(entries) != 1 || entries[0].Node.Address != on.IP) {
			return fmt.Errorf("it has %d entries, or another node", len(entries))
		}
		return err
	})
}
