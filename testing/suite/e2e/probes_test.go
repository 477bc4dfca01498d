package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestAServiceLeavesANodeThatFailsAProbeUnlessAllDo(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{NodeConfig: lab.NodeConfig{AgentFlags: []string{"--metrics", ":7421"}}}))
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	for _, n := range l.Nodes() {
		n.Sh("ip link add up0 type veth peer name cable && ip link set up0 up && ip link set cable up")
		n.Sh("mkdir /run/data && mount -t tmpfs -o size=1m data /run/data")
	}
	// One file makes the gateway's check hang on all nodes at once.
	dead := l.Dir + "/gateway-is-dead"
	const timing = "interval = 200ms\nfall = 2\nrise = 2\n"
	l.Apply("cluster", "[probe#uplink]\ntype = link\ninterface = up0\n"+timing+
		"[probe#gateway]\ntype = exec\ntimeout = 5s\nfall = 1\nrise = 1\ncommand = /bin/sh -c 'test ! -e "+dead+" || sleep 1000'\n"+
		"[probe#data]\ntype = disk\npath = /run/data\nmin_free = 50%\n"+timing+networkProbes(t, l, timing))
	web := newService(l, "web", 0)
	web.general = "probes = uplink gateway\nfailback = true\n"
	client := web.run(n1, n2)

	refused := n3.CLI("config", "set", "web", "probes=uplnk")
	require.Contains(t, refused.Stderr, "cluster.conf has no [probe#uplnk]")
	refused = n3.CLI("apply", l.WriteFile("cluster.conf", "[probe#uplink]\ntype = link\ninterface = up0\n"))
	require.Contains(t, refused.Stderr, "cluster.conf has no [probe#gateway]")
	waitSays(l, n3, "probe#uplink", "status")
	require.Contains(t, n3.Holdfast("simulate", "--fail-probe", "uplink@n1"), "web would run on n2")

	n1.Sh("ip link set cable down")
	client.WaitFor(n2)
	l.WaitUp("web", n2)
	const reason = "n1 fails the probe uplink (up0: no carrier)"
	n3.WaitStatus("web on n2", func(s lab.Status) bool { return slices.Equal(s.Service("web").RunningOn, []string{"n2"}) })
	waitSays(l, n3, reason, "explain", "web")
	require.Regexp(t, `probe#uplink +failing +passing +passing`, n3.Holdfast("status"))
	var metrics string
	l.WaitOK("the metrics", func() (err error) {
		metrics, err = l.Client().Get("http://" + n3.IP + ":7421/metrics")
		return err
	})
	require.Contains(t, metrics, `holdfast_probe_passing{node="n1",probe="uplink"} 0`)
	diagnosis := n3.CLI("doctor").Stdout
	require.Contains(t, diagnosis, "problem: "+reason)
	require.Contains(t, diagnosis, "web would run, but not as it should, if n2 failed")
	require.Contains(t, n3.CLI("switch", "web", "--to", "n1").Stderr, reason)

	n1.Sh("ip link set cable up")
	l.WaitUp("web", n1)
	client.WaitFor(n1)
	undisturbed := web.undisturbed(t, n1)

	gatewayIs := func(pattern string) {
		l.Wait("the gateway's probe to be "+pattern, func() bool {
			return regexp.MustCompile(`probe#gateway( +` + pattern + `){3}`).MatchString(n3.CLI("status").Stdout)
		})
	}
	l.WriteFile("gateway-is-dead", "")
	gatewayIs("failing")
	require.Contains(t, n3.Holdfast("status"), "(timed out after 5s), but it stays: no other node passes")
	require.NoError(t, os.Remove(dead))
	gatewayIs("passing")
	l.Wait("the checks that hung to be gone", func() bool { return len(n1.Processes("sleep")) == 0 })
	undisturbed()
	waitSays(l, n3, "the probe uplink passes again", "events")
	require.Regexp(t, `probe#data( +passing){3}`, n3.Holdfast("status"))

	t.Log("a probe that flaps is held down, and the service stays away")
	n1.Sh("ip link set cable down")
	l.WaitUp("web", n2)
	waitSays(l, n3, "the probe uplink flaps, so it has to pass for 10s", "events")
	undisturbed = web.undisturbed(t, n2)
	n1.Start("sh", "-c", "while sleep 1; do ip link set cable up; sleep 1; ip link set cable down; echo >>/run/flaps; done")

	t.Log("meanwhile each other kind of probe moves two services that name each other")
	front, back := newService(l, "front", 1), newService(l, "back", 2)
	front.general, back.general = "hard_affinity = back\nprobes = ping tcp data\n", "hard_affinity = front\nprobes = http dns\n"
	l.Observe(slices.Concat(front.claims(), back.claims())...)
	from, to := n2, n3
	n3.Holdfast("apply", l.WriteFile("front.conf", front.text(from, to)), l.WriteFile("back.conf", back.text(from, to)))
	l.WaitUp("front", from)
	moves := func(probe, fault, repair string) {
		from.Sh(fault)
		l.WaitUp("back", to)
		l.WaitUp("front", to)
		waitSays(l, n3, from.Name+" fails the probe "+probe, "events", "--service", "front")
		from.Sh(repair)
		from, to = to, from
	}
	for i, kind := range networkKinds {
		moves(kind, "ip route add unreachable "+serverFor(i), "ip route del unreachable "+serverFor(i))
	}
	moves("data", "fallocate -l 900k /run/data/ballast", "rm /run/data/ballast")
	l.WaitOK("three flaps", func() error { return n1.Run("sh", "-c", "test $(wc -l </run/flaps) -ge 3").Err() })
	undisturbed()
}

var networkKinds = []string{"ping", "tcp", "http", "dns"}

// serverFor is the client's address that the probe of one of those kinds asks.
func serverFor(kind int) string { return fmt.Sprint("10.77.0.", 230+kind) }

// networkProbes has the lab's client answer each kind, and returns their sections.
func networkProbes(t *testing.T, l *lab.Lab, timing string) (sections string) {
	keywords := []string{"target = %s", "target = %s:80\ntimeout = 20s", "url = http://%s/\ntimeout = 20s",
		"name = db.test\nserver = %s\ntimeout = 20s"}
	for i, kind := range networkKinds {
		require.NoError(t, l.Client().Run("ip", "address", "add", serverFor(i)+"/32", "dev", "eth0").Err())
		sections += fmt.Sprintf("[probe#%s]\ntype = %[1]s\n%s\n%s", kind, fmt.Sprintf(keywords[i], serverFor(i)), timing)
	}
	var listener net.Listener
	var conn net.PacketConn
	require.NoError(t, l.Client().InNetwork(func() (err error) {
		if listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp4", ":80"); err == nil {
			conn, err = new(net.ListenConfig).ListenPacket(t.Context(), "udp4", serverFor(3)+":53")
		}
		return err
	}))
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Minute}
	t.Cleanup(func() { _, _ = server.Close(), conn.Close() })
	go func() { _ = server.Serve(listener) }()
	go answerDNS(conn)
	return sections
}

// answerDNS gives every name an address.
func answerDNS(conn net.PacketConn) {
	for buffer := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(buffer[:n]) != nil || len(m.Questions) == 0 {
			continue
		}
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
			m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{10, 77, 0, 1}}}}
		}
		m.Response, m.RecursionAvailable = true, true
		packet, _ := m.Pack()
		_, _ = conn.WriteTo(packet, from)
	}
}
