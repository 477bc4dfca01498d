package lab_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

type dialer interface {
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

func connect(t *testing.T, from dialer, ip, port string) error {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	conn, err := from.Dial(ctx, "tcp", net.JoinHostPort(ip, port))
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func TestCutsDropWhatTheySay(t *testing.T) {
	l, n1, n2, n3 := bareLab(t)
	for _, n := range l.Nodes() {
		n.Start("labserver")
	}
	n1.Start("labserver", "-listen", ":8300")
	passes := func(from dialer, ip, port string) {
		t.Helper()
		l.WaitOK("a connection", func() error { return connect(t, from, ip, port) })
	}
	hangs := func(from dialer, ip, port string) {
		t.Helper()
		var timeout net.Error
		require.ErrorAs(t, connect(t, from, ip, port), &timeout)
		require.True(t, timeout.Timeout(), "%v", timeout)
	}
	passes(n2, n1.IP6, "8080")
	passes(n2, n1.IP, "8300")

	n1.BlockConsul()
	hangs(n2, n1.IP, "8300")
	passes(n2, n1.IP, "8080")
	n1.UnblockConsul()
	passes(n2, n1.IP, "8300")

	l.Partition(n1, n2)
	hangs(n3, n1.IP, "8080")
	passes(n2, n1.IP, "8080")
	passes(l.Client(), n3.IP, "8080")
	l.Heal()

	n1.Isolate()
	hangs(l.Client(), n1.IP, "8080")
	hangs(n2, n1.IP6, "8080")
	passes(n2, n3.IP, "8080")
	require.Equal(t, "1", n1.Sh("cat /sys/class/net/eth0/carrier"))
	l.Heal()

	l.Drop(n1, n2)
	hangs(n1, n2.IP, "8080")
	passes(n1, n3.IP, "8080")
	n1.Unplug()
	require.Equal(t, "0", n1.Sh("cat /sys/class/net/eth0/carrier"))
	l.Heal()
	passes(n1, n2.IP, "8080")
}

func TestProbeReportsTurnsAndGaps(t *testing.T) {
	l, n1, _, _ := bareLab(t)
	serve := func(token string) {
		n1.Config.Env = []string{"HOLDFAST_FENCING_TOKEN=" + token}
		n1.Start("labserver")
	}
	probes := []*lab.Probe{l.Probe(n1.IP + ":8080"), l.Probe("[" + n1.IP6 + "]:8080"), l.ProbeHTTP("http://" + n1.IP + ":8080")}
	serve("7")
	for _, probe := range probes {
		require.EqualValues(t, 7, probe.WaitFor(n1).Token)
		probe.Reset()
		probe.WaitFor(n1)
	}
	n1.PowerOff()
	const outage = 300 * time.Millisecond
	for _, probe := range probes {
		l.Wait("a silence", func() bool { return probe.LongestGap() > outage })
	}
	n1.PowerOn()
	serve("8")
	for _, probe := range probes {
		require.EqualValues(t, 8, probe.WaitFor(n1).Token)
		require.Len(t, probe.Turns(), 2)
		require.Greater(t, probe.LongestGap(), outage)
	}
}
