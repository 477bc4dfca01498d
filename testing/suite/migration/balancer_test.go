package migration

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The owner is a guest, whose kernel has IPVS.
func TestAnImportedVirtualServerBalancesOnTheOwner(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "keepalived")
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	n1, holdfast := l.Node("n1"), guest.Install(t, l, "ip", "app")
	vm := guest.Boot(t, guest.Config{Name: "vm", Lab: l, Env: []string{"HOLDFAST_STATE_DIR=" + guest.Persistent + "/holdfast"}})
	n1.Holdfast("node", "allow", "vm", vm.Must(holdfast, "node", "key"))
	vm.Start(holdfast, "agent", "--node", "vm", "--listen", vm.IP+":"+lab.AgentPort, "--consul", n1.IP+":8500", "--lease", "20s")
	vm.Start(l.Binary("labserver"))

	imported := importFiles(t, l, "keepalived", l.WriteFile("keepalived.conf", `
		$VIP=`+serviceIP+`
		vrrp_instance web {
			virtual_ipaddress { $VIP/24 }
		}
		virtual_server $VIP 80 {
			lb_algo rr
			lb_kind NAT
			protocol TCP
			delay_loop 1
			alpha
			real_server `+vm.IP+` 8080 { TCP_CHECK { connect_timeout 20 } }
			real_server `+vm.IP+` 8081 { TCP_CHECK { } }
		}`))
	read := func(name string) string {
		text, err := os.ReadFile(imported + "/" + name)
		require.NoError(t, err)
		return string(text)
	}
	vm.WaitLog("holdfast", "joined in epoch")
	require.NoError(t, n1.RunInput(read("cluster/configs/web/ipvs.conf"), "holdfast", "configmap", "set", "web/ipvs.conf").Err())
	l.Apply("web", strings.Replace(read("web.conf"), "nodes = *", "nodes = vm", 1))
	l.WaitOK("an answer through the virtual server", func() error {
		_, err := l.Client().Get("http://" + serviceIP + "/")
		return err
	})
	require.Equal(t, "1", vm.Sh("grep -c Masq /proc/net/ip_vs"), "the real server that does not answer is left out")

	n1.Holdfast("stop", "web")
	require.NotContains(t, vm.Sh("cat /proc/net/ip_vs"), "TCP")
}
