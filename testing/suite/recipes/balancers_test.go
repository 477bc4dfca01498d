package recipes

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestTwoLoadBalancersAreSetUpChangedAndPatched(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "haproxy")
	sandbox.NeedRoot(t, "cgroups")
	l := guidedCluster(t)
	n1, n2, n3 := l.Node("n1"), l.Node("n2"), l.Node("n3")
	const web1, web2 = "10.77.0.21", "10.77.0.22"
	startWebServers(t, l, web1, web2)
	l.Observe(lab.Address(floatingIP))
	answers := func(server string, through *lab.Node) {
		t.Helper()
		l.WaitUp("vip", through)
		l.WaitOK("an answer from "+server, func() error {
			if text, err := l.Client().Get("http://" + floatingIP + "/"); err != nil || text != server+" "+through.IP {
				return fmt.Errorf("it is %q, %v", text, err) //nolint:errorlint // it may be nil
			}
			return nil
		})
	}

	recipe := readRecipe(t, "load-balancers.md")
	recipe.Section("Start HAProxy on both nodes").Follow(l, n3)
	recipe.Section("Add the address").Follow(l, n3)
	answers(web1, n1)
	recipe.Section("Change the configuration").Follow(l, n3)
	answers(web2, n1)

	n3.Holdfast("cluster", "consul", "--wait")
	patching := readRecipe(t, "patching.md")
	patching.Section("Empty the node").Follow(l, n3)
	require.True(t, n2.HasAddress(floatingIP))
	n1.Shutdown()
	answers(web2, n2)
	n1.PowerOn()
	patching.Section("Bring it back").Follow(l, n3)
	n3.WaitStatus("both proxies", func(s lab.Status) bool { return len(s.Service("proxy").RunningOn) == 2 })
	patching.Section("After the last node").Follow(l, n3)
	answers(web2, n1)

	n1.Sh("ip route add unreachable " + web1 + "; ip route add unreachable " + web2)
	answers(web1, n2)
}

// startWebServers has the lab's client answer on each address with that address and the caller's.
func startWebServers(t *testing.T, l *lab.Lab, addresses ...string) {
	for _, address := range addresses {
		require.NoError(t, l.Client().Run("ip", "address", "add", address+"/32", "dev", "eth0").Err())
		var listener net.Listener
		require.NoError(t, l.Client().InNetwork(func() (err error) {
			listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp4", address+":8080")
			return err
		}))
		server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			caller, _, _ := strings.Cut(r.RemoteAddr, ":")
			_, _ = fmt.Fprint(w, address, " ", caller)
		})}
		t.Cleanup(func() { _ = server.Close() })
		go func() { _ = server.Serve(listener) }()
	}
}
