package lab_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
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

func TestImpairmentsDelayAndLoseFrames(t *testing.T) {
	if unix.Access("/dev/net/tun", unix.R_OK|unix.W_OK) != nil {
		sandbox.Lack(t, "access to /dev/net/tun")
	}
	sandbox.NeedProgram(t, "ping")
	l, n1, n2, n3 := bareLab(t)
	large := l.WriteFile("large", strings.Repeat("x", 1<<20))
	n2.Start("labserver", "-records", large)
	l.WaitOK("a connection", func() error { return connect(t, n1, n2.IP, "8080") })
	// ping returns how many of 100 answers came, and the least and the greatest time of one.
	ping := func(from *lab.Node) (answers int, least, most time.Duration) {
		output := from.Run("ping", "-n", "-c", "100", "-i", "0.005", "-W", "2", n2.IP).Stdout
		times := []time.Duration{}
		for _, match := range regexp.MustCompile(`time=(\S+) ms`).FindAllStringSubmatch(output, -1) {
			took, err := time.ParseDuration(match[1] + "ms")
			require.NoError(t, err)
			times = append(times, took)
		}
		require.NotEmpty(t, times, output)
		return len(times), slices.Min(times), slices.Max(times)
	}

	const delay, jitter = 20 * time.Millisecond, 20 * time.Millisecond
	l.Impair(lab.Impairment{Delay: delay, Jitter: jitter}, n1)
	_, least, most := ping(n1)
	require.GreaterOrEqual(t, least, 2*delay)
	require.Greater(t, most, 2*delay+jitter)
	client := http.Client{Transport: &http.Transport{DialContext: n1.Dial, DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n2.IP+":8080/records", nil)
	require.NoError(t, err)
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	size, err := io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	require.EqualValues(t, 1<<20+1, size)

	l.Impair(lab.Impairment{Loss: 0.2}, n1)
	answers, _, _ := ping(n1)
	require.Less(t, answers, 95)

	l.Impair(lab.Impairment{Loss: 1}, n1)
	n1.PowerOff()
	n1.PowerOn()
	require.Error(t, connect(t, n1, n2.IP, "8080"))
	l.WaitOK("another node's connection", func() error { return connect(t, n3, n2.IP, "8080") })
	l.WaitOK("the client's connection", func() error { return connect(t, l.Client(), n2.IP, "8080") })
	l.Heal()
	l.WaitOK("a connection", func() error { return connect(t, n1, n2.IP, "8080") })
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
