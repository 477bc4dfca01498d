package operations

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// waitCatalog waits until Consul lists just these "NODE ADDRESS HEALTH" for a service.
func waitCatalog(l *lab.Lab, asked *lab.Node, service string, want ...string) {
	l.WaitOK("the catalog's "+service, func() error {
		entries, _, err := asked.Consul().Health().Service(service, "", false, nil)
		var found []string
		for _, entry := range entries {
			found = append(found, fmt.Sprint(entry.Node.Node, " ", entry.Service.Address, " ", entry.Checks.AggregatedStatus()))
		}
		if slices.Sort(found); err == nil && !slices.Equal(found, want) {
			return fmt.Errorf("it has %q, not %q", found, want)
		}
		return err
	})
}

func lookup(l *lab.Lab, server *lab.Node, name string) []string {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return l.Client().Dial(ctx, network, server.IP+":8600")
	}}
	addresses, _ := resolver.LookupHost(context.Background(), name+".service.consul.") // none for an unknown name
	slices.Sort(addresses)
	return addresses
}

func waitDNS(l *lab.Lab, server *lab.Node, name string, want ...string) {
	l.WaitOK("DNS for "+name, func() error {
		if found := lookup(l, server, name); !slices.Equal(found, want) {
			return fmt.Errorf("it gives %q, not %q", found, want)
		}
		return nil
	})
}

func waitMetrics(l *lab.Lab, n *lab.Node, lines ...string) (text string) {
	for _, line := range lines {
		l.WaitOK("the metrics of "+n.Name, func() (err error) {
			if text, err = l.Client().Get("http://" + n.IP + ":7421/metrics"); err != nil {
				return err
			}
			return contains(text, "\n"+line+"\n")
		})
	}
	return text
}

func TestCatalogMetricsAndHookFollowAFailover(t *testing.T) {
	t.Parallel()
	// The hook hangs for good once its node has started the service "plain".
	const hook = `cat >>/run/local/events
		echo "$HOLDFAST_EVENT_KIND $HOLDFAST_EVENT_SERVICE $HOLDFAST_EVENT_MESSAGE $SECRET" >>/run/local/words;
		[ "$HOLDFAST_EVENT_SERVICE $HOLDFAST_EVENT_MESSAGE" != "plain started" ] || sleep 1000`
	l := lab.New(t, lab.Config{NodeConfig: lab.NodeConfig{
		AgentFlags: []string{"--metrics", ":7421", "--hook", hook, "--hook-timeout", "1h"}, Env: []string{"SECRET=token"},
	}})
	nodes := leaderLast(l)
	first, second, third := nodes[0], nodes[1], nodes[2]
	l.Observe(lab.Address(webIP))
	l.Apply("cluster", "[probe#ok]\ntype = exec\ncommand = /bin/true\n")
	l.Apply("web", web(l.Binary("labserver"), nodes...))
	l.WaitUp("web", first)

	t.Log("A service is listed with its address, or else with its node's.")
	waitCatalog(l, third, "web", "holdfast-"+first.Name+" "+webIP+" passing")
	waitDNS(l, third, "web", webIP)
	waitDNS(l, third, first.Name+".web", webIP)
	l.Apply("plain", fmt.Sprintf("[DEFAULT]\nnodes = %s %s\norchestrate = ha\nrecovery = none\n"+lab.LeaseSuffices()+
		"[app#1]\ntype = simple\nstart = sleep 2000\n", first, second))
	waitDNS(l, third, "plain", first.IP)
	waitMetrics(l, third, `holdfast_service_running{node="`+first.Name+`",service="web"} 1`, `holdfast_agent_healthy 1`)

	t.Log("The hook gets each event, and none of the agent's environment.")
	first.Process("sleep", "1000")
	words, err := os.ReadFile(first.LocalPath("words"))
	require.NoError(t, err)
	assert.Contains(t, string(words), "start web started \n")
	events, err := os.ReadFile(first.LocalPath("events"))
	require.NoError(t, err)
	for line := range strings.Lines(string(events)) {
		var event struct{ Node string }
		require.NoError(t, json.Unmarshal([]byte(line), &event))
		assert.Equal(t, first.Name, event.Node)
	}

	t.Log("A hanging hook delays no restart, and the new agent drops what is not its own.")
	_, err = third.Consul().Catalog().Register(&api.CatalogRegistration{
		Node: "holdfast-" + first.Name, SkipNodeUpdate: true, Service: &api.AgentService{Service: "stale"},
	}, nil)
	require.NoError(t, err)
	first.Holdfast("node", "restart-agent")
	waitCatalog(l, third, "stale")

	t.Log("The survivors remove a dead owner.")
	first.PowerOff()
	l.WaitUp("web", second)
	waitCatalog(l, third, "web", "holdfast-"+second.Name+" "+webIP+" passing")
	waitDNS(l, third, "plain", second.IP)
	waitDNS(l, third, second.Name+".web", webIP)
	assert.Empty(t, lookup(l, third, first.Name+".web"))
	scrape := waitMetrics(l, second,
		`holdfast_node_up{node="`+first.Name+`"} 0`, `holdfast_service_running{node="`+second.Name+`",service="web"} 1`,
		`holdfast_service_status{service="web",status="up"} 1`, `holdfast_action_duration_seconds_count{kind="start"} 2`,
		`holdfast_probe_passing{node="`+second.Name+`",probe="ok"} 1`)

	t.Log("With its hook hanging, a node still sees a failure and stops a service.")
	second.Process("sleep", "1000")
	second.Process("sleep", "2000").Kill()
	waitCatalog(l, third, "plain", "holdfast-"+second.Name+"  critical")
	waitDNS(l, third, "plain")
	second.Holdfast("stop", "web")
	waitCatalog(l, third, "web")
	waitMetrics(l, third, `holdfast_service_wanted{service="web"} 0`)

	t.Run("Prometheus takes the metrics and the rules", func(t *testing.T) {
		sandbox.NeedProgram(t, "promtool")
		sh(t, `promtool check metrics <"$1"; promtool test rules testdata/alerts_test.yml`, l.WriteFile("scrape", scrape))
		rules, err := os.ReadFile("../../../packaging/alerts.yml")
		require.NoError(t, err)
		for _, used := range regexp.MustCompile(`[^:](holdfast_\w+)`).FindAllStringSubmatch(string(rules), -1) {
			if used[1] != "holdfast_pair_state" { // only a pair has it
				assert.Contains(t, scrape, "# TYPE "+used[1]+" ")
			}
		}
	})
}

func TestTheLastNodeToLeaveEmptiesTheCatalog(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Config{Nodes: 1})
	n := l.Node("n1")
	const services = 40 // more than one transaction holds
	files := []string{"apply"}
	for i := range services {
		files = append(files, l.WriteFile(fmt.Sprintf("namespaces/test/svc/s%d.conf", i),
			fmt.Sprintf("[DEFAULT]\norchestrate = ha\n[ip#1]\nname = 10.77.0.%d\n", 100+i)))
	}
	n.Holdfast(files...)
	passing := func() (count int) {
		checks, _, err := n.Consul().Health().Node("holdfast-n1", nil)
		require.NoError(t, err)
		return len(slices.DeleteFunc(checks, func(check *api.HealthCheck) bool { return check.Status != api.HealthPassing }))
	}
	l.Wait("all to be listed", func() bool { return passing() == services })
	waitDNS(l, n, "test-s7", "10.77.0.107")

	t.Log("Heartbeats go by, and the catalog is not written.")
	index := func() uint64 {
		_, meta, err := n.Consul().Health().Node("holdfast-n1", nil)
		require.NoError(t, err)
		return meta.LastIndex
	}
	before, cursor := index(), uint64(0)
	for range 4 {
		_, meta, err := n.Consul().KV().Get("holdfast/live/members/n1/heartbeat", &api.QueryOptions{WaitIndex: cursor})
		require.NoError(t, err)
		cursor = meta.LastIndex
	}
	assert.Equal(t, before, index())

	n.StopAgent()
	node, _, err := n.Consul().Catalog().Node("holdfast-n1", nil)
	require.NoError(t, err)
	assert.Nil(t, node)
}
