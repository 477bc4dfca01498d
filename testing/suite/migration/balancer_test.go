package migration

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The imported command runs in a guest, whose kernel has IPVS.
func TestAnImportedVirtualServerBalancesUntilItIsStopped(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "keepalived")
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	vm := guest.Boot(t, guest.Config{Name: "vm", Lab: l})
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
	text, err := os.ReadFile(imported + "/web.conf")
	require.NoError(t, err)
	start := regexp.MustCompile(`(?m)^start = (.*)`).FindStringSubmatch(string(text))[1]
	config, err := os.ReadFile(imported + "/cluster/configs/web/ipvs.conf")
	require.NoError(t, err)
	require.NoError(t, vm.RunInput(string(config), "install", "-D", "-m", "600", "/dev/stdin", "/etc/holdfast/configs/web/ipvs.conf").Err())
	vm.Sh("modprobe --all ip_vs ip_vs_rr; ip address add " + serviceIP + "/24 dev eth0")
	vm.Start("keepalived", strings.Fields(start)[1:]...)
	vm.WaitLog("keepalived", "Adding service")
	l.WaitOK("an answer through the virtual server", func() error {
		_, err := l.Client().Get("http://" + serviceIP + "/")
		return err
	})
	require.Equal(t, "1", vm.Sh("grep -c Masq /proc/net/ip_vs"), "the real server that does not answer is left out")

	vm.Sh("kill $(cat /run/holdfast-web-ipvs.pid)")
	vm.Wait("the table to be emptied", func() bool { return !strings.Contains(vm.Sh("cat /proc/net/ip_vs"), "TCP") })
}
