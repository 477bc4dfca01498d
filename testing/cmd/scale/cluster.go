package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	// candidates is how many nodes each service may run on.
	candidates     = 3
	metricsAddress = "127.0.0.1:7421"
	// timeout allows for a thousand starts on two cores.
	timeout = 10 * time.Minute
	// filesPerApply keeps each command within the lab's time limit.
	filesPerApply = 100
)

// cluster has one Consul server on a machine of its own, which the agents reach
// through relays that count.
type cluster struct {
	*lab.Lab
	t      lab.T
	consul *lab.Node
	agents []*lab.Node

	requests, bytes atomic.Int64
}

func startCluster(t lab.T, nodes int, lease time.Duration) *cluster {
	server := fmt.Sprint("n", nodes+1)
	c := &cluster{t: t, Lab: lab.New(t, lab.Config{
		Nodes: nodes + 1, NodeConfig: lab.NodeConfig{Consul: lab.NoConsul, NoAgent: true},
		PerNode: map[string]lab.NodeConfig{server: {NoAgent: true}},
	})}
	c.consul = c.Node(server)
	c.agents = c.Except(c.consul)
	for i, n := range c.agents {
		if i > 0 {
			c.Admit(n)
		}
		n.Start("holdfast", "agent", "--node", n.Name, "--listen", net.JoinHostPort(n.IP, lab.AgentPort),
			"--consul", c.relay(n), "--lease", lease.String(), "--metrics", metricsAddress)
		c.WaitMembers(n)
	}
	c.WaitMembers(c.agents...)
	return c
}

func (c *cluster) must(err error) {
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

// relay returns an address for one agent's requests. They go on from that node, as
// Consul limits the connections from one address.
func (c *cluster) relay(n *lab.Node) string {
	var listener net.Listener
	c.must(c.Client().InNetwork(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(c.t.Context(), "tcp", c.Client().IP+":0")
		return err
	}))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: c.consul.IP + ":8500"})
	proxy.Transport = &http.Transport{DialContext: n.Dial, MaxIdleConnsPerHost: 16, DisableCompression: true}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.requests.Add(1)
		c.bytes.Add(max(r.ContentLength, 0))
		proxy.ServeHTTP(countingWriter{w, &c.bytes}, r)
	})}
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

type countingWriter struct {
	http.ResponseWriter
	bytes *atomic.Int64
}

func (w countingWriter) Write(p []byte) (int, error) {
	w.bytes.Add(int64(len(p)))
	return w.ResponseWriter.Write(p)
}

func serviceName(i int) string { return fmt.Sprintf("s%05d", i) }

// writeService returns the path of a file with an address and a program.
func (c *cluster) writeService(i int) string {
	nodes := ""
	for step := range candidates {
		nodes += " " + c.agents[(i+step)%len(c.agents)].Name
	}
	return c.WriteFile(serviceName(i)+".conf", fmt.Sprintf(`
		[DEFAULT]
		nodes =%s
		orchestrate = ha
		recovery = restart
		%s
		[ip#1]
		name = 10.78.%d.%d
		netmask = 32
		dev = eth0
		[app#1]
		type = simple
		start = %s infinity
		`, nodes, lab.LeaseSuffices(), i/250, i%250+1, c.Binary("sleep")))
}

func (c *cluster) applyServices(count int) {
	files := make([]string, count)
	for i := range files {
		files[i] = c.writeService(i)
	}
	for some := range slices.Chunk(files, filesPerApply) {
		c.agents[0].Holdfast(append([]string{"apply"}, some...)...)
	}
	c.awaitPrograms(count)
}

// awaitPrograms asks the kernel, which costs the agents nothing.
func (c *cluster) awaitPrograms(count int) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		began, running := time.Now(), 0
		for _, n := range c.agents {
			running += len(n.Processes("sleep"))
		}
		if running == count {
			return
		}
		if c.must(c.t.Context().Err()); time.Now().After(deadline) {
			c.must(fmt.Errorf("%d of %d programs run", running, count))
		}
		time.Sleep(2 * time.Since(began))
	}
}

// metrics are those of an agent, by name.
func (c *cluster) metrics(n *lab.Node) map[string]float64 {
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, "http://"+metricsAddress+"/metrics", nil)
	c.must(err)
	response, err := (&http.Transport{DialContext: n.Dial, DisableKeepAlives: true}).RoundTrip(request)
	c.must(err)
	text, err := io.ReadAll(response.Body)
	c.must(errors.Join(err, response.Body.Close()))
	values := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		var name string
		var value float64
		if _, err := fmt.Sscan(line, &name, &value); err == nil {
			values[name] = value
		}
	}
	return values
}
