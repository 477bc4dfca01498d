package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"
)

// ConsulRole is what a node runs of Consul.
type ConsulRole int

// A node with NoConsul uses the first server's HTTP port. ManagedConsul is for all nodes or none: their agents run it.
const (
	ConsulServer ConsulRole = iota
	ConsulClient
	NoConsul
	ManagedConsul
)

const (
	consulFirstPort = 8300
	consulHTTPPort  = 8500
	consulTimeout   = time.Second
	// scratchKey is written by the lab, outside holdfast's prefix.
	scratchKey = "lab/scratch"
)

func (l *Lab) consulServers() []*Node {
	return l.nodesWhere(func(n *Node) bool { return n.Config.Consul == ConsulServer })
}

func (l *Lab) runningConsuls() []*Node {
	return l.nodesWhere(func(n *Node) bool { return len(n.Processes("consul", "agent")) > 0 })
}

func (n *Node) consulAddress() string {
	host := "127.0.0.1"
	if servers := n.lab.consulServers(); n.Config.Consul == NoConsul && len(servers) > 0 {
		host = servers[0].IP
	}
	return net.JoinHostPort(host, strconv.Itoa(consulHTTPPort))
}

func (n *Node) consulData() string { return filepath.Join(n.dir, "consul") }

func (n *Node) startConsul() error {
	if n.Config.Consul == NoConsul || n.Config.Consul == ManagedConsul {
		return nil
	}
	type object = map[string]any
	config := object{
		"node_name": n.label, "node_id": n.id.String(), "data_dir": n.consulData(),
		"bind_addr": n.IP, "client_addr": "0.0.0.0", "ports": object{"serf_wan": -1},
		"retry_interval": "100ms", "disable_update_check": true, "disable_coordinates": true,
		"performance": object{"raft_multiplier": 1},
		// A server that loses power is still one of the quorum.
		"autopilot": object{"cleanup_dead_servers": false, "server_stabilization_time": "1s"},
	}
	servers := n.lab.consulServers()
	var others []string
	for _, server := range servers {
		if server != n {
			others = append(others, server.IP)
		}
	}
	if len(others) > 0 {
		config["retry_join"] = others
	}
	if n.Config.Consul == ConsulServer {
		config["server"], config["bootstrap_expect"] = true, len(servers)
	}
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	path := filepath.Join(n.dir, "consul.json")
	if err = os.WriteFile(path, text, 0o644); err != nil {
		return err
	}
	return n.start("consul", "agent", "-config-file", path)
}

// StartConsul starts the node's Consul again, without waiting for it.
func (n *Node) StartConsul() {
	n.lab.t.Helper()
	n.lab.must(n.startConsul())
}

// StopConsul kills the node's Consul, if it runs. Its data stays.
func (n *Node) StopConsul() {
	for _, process := range n.Processes("consul", "agent") {
		process.Kill()
	}
}

// WipeConsul replaces Consul by an empty one on all nodes, and waits for it.
func (l *Lab) WipeConsul() {
	l.t.Helper()
	for _, n := range l.Nodes() {
		n.StopConsul()
		l.must(os.RemoveAll(n.consulData()))
	}
	for _, n := range l.nodesWhere((*Node).IsOn) {
		n.StartConsul()
	}
	l.WaitConsul()
}

// Consul returns a client of the Consul that the node's agent uses. It works
// through partitions and reboots, and gives up on a request after [WaitLimit].
func (n *Node) Consul() *api.Client { return n.consulClient(WaitLimit) }

// ConsulConfig is the configuration behind [Node.Consul].
func (n *Node) ConsulConfig() *api.Config { return n.consulConfig(WaitLimit) }

func (n *Node) consulConfig(timeout time.Duration) *api.Config {
	transport := &http.Transport{DialContext: n.Dial, DisableKeepAlives: true}
	return &api.Config{Address: n.consulAddress(), Scheme: "http", HttpClient: &http.Client{Transport: transport, Timeout: timeout}}
}

func (n *Node) consulClient(timeout time.Duration) *api.Client {
	client, err := api.NewClient(n.consulConfig(timeout))
	n.lab.must(err)
	return client
}

// WaitConsul waits until the Consul of each of these nodes is registered and in
// touch with a leader. By default that is every Consul that runs.
func (l *Lab) WaitConsul(nodes ...*Node) {
	l.t.Helper()
	if len(nodes) == 0 {
		nodes = l.runningConsuls()
	}
	for _, n := range nodes {
		l.WaitOK("Consul on "+n.label, func() error {
			entry, _, err := n.consulClient(consulTimeout).Catalog().Node(n.label, &api.QueryOptions{RequireConsistent: true})
			if err == nil && entry == nil && n.Config.Consul != NoConsul {
				return errors.New("it is not in the catalog")
			}
			return err
		})
	}
}

// regossip reunites Consul's agents, which on their own try failed members only every 30 s. A managed one gets no help.
func (l *Lab) regossip() {
	nodes := slices.DeleteFunc(l.runningConsuls(), func(n *Node) bool { return n.Config.Consul == ManagedConsul })
	for i, n := range nodes {
		agent := n.consulClient(5 * consulTimeout).Agent()
		for _, other := range nodes[:i] {
			go func() { _ = agent.Join(other.IP, false) }()
		}
	}
}

// ConsulLeader waits until a server leads a quorum, and returns its node.
func (l *Lab) ConsulLeader() *Node {
	l.t.Helper()
	return l.leaderAmong(l.consulServers())
}

func (l *Lab) leaderAmong(servers []*Node) *Node {
	l.t.Helper()
	var index int
	l.Wait("a Consul leader", func() bool {
		index = slices.IndexFunc(servers, (*Node).leadsConsul)
		return index >= 0
	})
	return servers[index]
}

func (n *Node) leadsConsul() bool {
	client := n.consulClient(consulTimeout)
	leader, err := client.Status().LeaderWithQueryOptions(&api.QueryOptions{AllowStale: true})
	if host, _, _ := net.SplitHostPort(leader); err != nil || host != n.IP {
		return false
	}
	_, _, err = client.KV().Get(scratchKey, &api.QueryOptions{RequireConsistent: true})
	return err == nil
}

// MakeConsulLeader holds elections, of a few seconds each, until one of these
// servers leads; l.Except(n) makes n a follower. A test is quicker if it asks
// [Lab.ConsulLeader] and places its service accordingly.
func (l *Lab) MakeConsulLeader(wanted ...*Node) {
	l.t.Helper()
	l.Wait(fmt.Sprintf("one of %v to lead Consul", wanted), func() bool {
		leader := l.ConsulLeader()
		if slices.Contains(wanted, leader) {
			return true
		}
		// Consul 1.7 cannot be told to hand over. But a server that has missed a write cannot win.
		voters := slices.DeleteFunc(l.consulServers(), func(n *Node) bool { return n == leader })
		rivals := slices.DeleteFunc(slices.Clone(voters), func(n *Node) bool { return slices.Contains(wanted, n) })
		rivals = rivals[:min(len(rivals), len(voters)/2)]
		for _, rival := range rivals {
			rival.BlockConsul()
		}
		ctx, cancel := context.WithTimeout(l.t.Context(), consulTimeout)
		defer cancel()
		_, _ = leader.Consul().KV().Put(&api.KVPair{Key: scratchKey, Value: []byte(time.Now().String())}, new(api.WriteOptions).WithContext(ctx))
		// Frozen, the old leader calls no election of its own when it is back.
		process := leader.ConsulProcess()
		process.Freeze()
		leader.BlockConsul()
		for _, rival := range rivals {
			rival.UnblockConsul()
		}
		l.leaderAmong(voters)
		leader.UnblockConsul()
		process.Thaw()
		l.regossip()
		l.WaitConsul()
		return false
	})
}

// SaveSnapshot returns a snapshot of all that Consul holds.
func (l *Lab) SaveSnapshot() []byte {
	l.t.Helper()
	stream, _, err := l.ConsulLeader().Consul().Snapshot().Save(nil)
	l.must(err)
	defer stream.Close()
	snapshot, err := io.ReadAll(stream)
	l.must(err)
	return snapshot
}

// RestoreSnapshot takes Consul back to a snapshot.
func (l *Lab) RestoreSnapshot(snapshot []byte) {
	l.t.Helper()
	l.must(l.ConsulLeader().Consul().Snapshot().Restore(nil, bytes.NewReader(snapshot)))
}
