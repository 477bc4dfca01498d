// Package imports tests that what `holdfast import` writes runs, and fails over, on a real cluster.
package imports

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	rgmanagerAddress  = "10.77.0.100"
	pacemakerAddress  = "10.77.0.101"
	keepalivedAddress = "10.77.0.102"
)

// clusterConf takes the best node, the next and the last, the init script, and the nodes' elements.
const clusterConf = `<cluster name="lab" config_version="1">
  <clusternodes>%[5]s</clusternodes>
  <fencedevices><fencedevice name="bmc" agent="fence_ipmilan"/></fencedevices>
  <rm>
    <failoverdomains>
      <failoverdomain name="front" ordered="1" restricted="1">
        <failoverdomainnode name="%[3]s" priority="3"/>
        <failoverdomainnode name="%[2]s" priority="2"/>
        <failoverdomainnode name="%[1]s" priority="1"/>
      </failoverdomain>
    </failoverdomains>
    <resources><ip address="` + rgmanagerAddress + `"/></resources>
    <service name="Old Web" domain="front" recovery="relocate">
      <ip ref="` + rgmanagerAddress + `"><script name="web" file="%[4]s"/></ip>
    </service>
  </rm>
</cluster>`

const initScript = `#!/bin/sh
case $1 in
start) touch /run/web.started ;;
stop) rm -f /run/web.started ;;
status) test -e /run/web.started || exit 3 ;;
esac`

const cib = `<cib><configuration>
  <nodes><node id="1" uname="n1"/><node id="2" uname="n2"/><node id="3" uname="n3"/></nodes>
  <resources>
    <primitive id="vip" class="ocf" provider="heartbeat" type="IPaddr2">
      <instance_attributes id="vip-a"><nvpair id="vip-ip" name="ip" value="` + pacemakerAddress + `"/></instance_attributes>
    </primitive>
    <primitive id="mark" class="ocf" provider="heartbeat" type="Dummy">
      <instance_attributes id="mark-a"><nvpair id="mark-state" name="state" value="/run/{name}#1"/></instance_attributes>
    </primitive>
  </resources>
  <constraints>
    <rsc_colocation id="together" rsc="mark" with-rsc="vip" score="INFINITY"/>
    <rsc_location id="best" rsc="vip" node="%s" score="200"/>
    <rsc_location id="next" rsc="mark" node="%s" score="100"/>
  </constraints>
</configuration></cib>`

const keepalivedConf = `vrrp_script healthy {
    script "/usr/bin/test ! -e /run/ill"
    fall 2
}
vrrp_instance VI_1 {
    interface eth0
    virtual_router_id 51
    priority %d
    virtual_ipaddress {
        ` + keepalivedAddress + `/24
    }
    track_script {
        healthy
    }
    notify %s
}`

// fencedNodes are the <clusternode> elements of a lab with BMCs.
func fencedNodes(l *lab.Lab) string {
	var text strings.Builder
	for _, n := range l.Nodes() {
		fmt.Fprintf(&text, `<clusternode name="%s"><fence><method name="1"><device name="bmc" action="off" passwd="%s"`, n.Name, n.BMC.Password)
		for name, value := range n.BMC.Params() {
			fmt.Fprintf(&text, ` %s="%s"`, name, value)
		}
		text.WriteString("/></method></fence></clusternode>\n")
	}
	return text.String()
}

// importFiles returns the services' files, and adds to the text of cluster.conf.
// The passwords stay where they were written, as the nodes share the machine's /etc.
func importFiles(t *testing.T, l *lab.Lab, cluster *strings.Builder, format string, inputs ...string) []string {
	dir := filepath.Join(l.Dir, "from-"+format)
	require.NotContains(t, l.Holdfast(append([]string{"import", format, "--out", dir}, inputs...)...), "disabled")
	files, err := filepath.Glob(filepath.Join(dir, "*.conf"))
	require.NoError(t, err)
	if text, err := os.ReadFile(filepath.Join(dir, "cluster", "cluster.conf")); err == nil {
		cluster.WriteString(strings.ReplaceAll(string(text), "/etc/holdfast/secrets", filepath.Join(dir, "cluster", "secrets")))
	}
	return files
}

func TestImportedServicesFailOver(t *testing.T) {
	sandbox.NeedProgram(t, "/usr/lib/ocf/resource.d/heartbeat/Dummy")
	l := lab.New(t, lab.Config{BMC: true})
	l.Observe(lab.Address(rgmanagerAddress), lab.Address(pacemakerAddress), lab.Address(keepalivedAddress))
	// The loss of a follower spares the test an election.
	last := l.ConsulLeader()
	best, next := l.Except(last)[1], l.Except(last)[0]

	notify := l.WriteFile("notify", "#!/bin/sh\necho \"$*\" >> /run/told\n")
	var perNode []string
	for i, n := range []*lab.Node{last, next, best} {
		perNode = append(perNode, n.Name+"="+l.WriteFile(n.Name+"-keepalived.conf", fmt.Sprintf(keepalivedConf, 100+i, notify)))
	}
	var cluster strings.Builder
	apply := []string{"apply"}
	apply = append(apply, importFiles(t, l, &cluster, "rgmanager",
		l.WriteFile("old-cluster.conf", fmt.Sprintf(clusterConf, best, next, last, l.WriteFile("web", initScript), fencedNodes(l))))...)
	apply = append(apply, importFiles(t, l, &cluster, "pacemaker", l.WriteFile("cib.xml", fmt.Sprintf(cib, best, next)))...)
	apply = append(apply, importFiles(t, l, &cluster, "keepalived", perNode...)...)
	l.Holdfast(append(apply, l.WriteFile("cluster.conf", cluster.String()))...)

	allOn := func(n *lab.Node) {
		for service, address := range map[string]string{"old-web": rgmanagerAddress, "vip": pacemakerAddress, "vi_1": keepalivedAddress} {
			l.WaitUp(service, n)
			require.True(t, n.HasAddress(address), service)
		}
		require.FileExists(t, n.Path("/run/web.started"))
		require.FileExists(t, n.Path("/run/{name}#1"))
	}
	allOn(best)
	require.Equal(t, "INSTANCE VI_1 MASTER 102", strings.TrimSpace(best.Sh("cat /run/told")))

	// The script and the OCF agent move only once the imported fence device has answered.
	best.Isolate()
	allOn(next)
	require.False(t, best.IsOn())

	next.Sh("touch /run/ill")
	l.WaitUp("vi_1", last)
	require.Equal(t, "INSTANCE VI_1 MASTER 101\nINSTANCE VI_1 FAULT 101", strings.TrimSpace(next.Sh("cat /run/told")))
}
