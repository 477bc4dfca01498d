package importer_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// meaning is an input, with patterns for what must and must not come of it. They are matched against
// "PATH: LINE" for each line of a file that is no comment, and "KIND: MESSAGE" for each note.
type meaning struct {
	name, input string
	want, not   []string
}

func checkMeanings(t *testing.T, format, preamble string, cases []meaning) {
	validate := validator(t, realDrivers(t))
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			result, err := translate(format, validate, input(fmt.Sprintf(preamble, c.input)))
			require.NoError(t, err)
			var text strings.Builder
			for _, file := range configuration(result.Files) {
				section := ""
				for line := range strings.Lines(file.Text()) {
					if strings.HasPrefix(line, "[") {
						section = strings.TrimSpace(line)
					} else if !strings.HasPrefix(line, "#") && line != "\n" {
						fmt.Fprintf(&text, "%s%s %s", strings.TrimSuffix(strings.TrimPrefix(file.Path, "cluster/"), ".conf"), section, line)
					}
				}
			}
			for _, note := range result.Notes {
				fmt.Fprintf(&text, "%s: %s: %s\n", note.Kind, note.Service, note.Message)
			}
			literal := strings.NewReplacer("[", `\[`, "]", `\]`)
			for _, pattern := range c.want {
				assert.Regexp(t, "(?m)^"+literal.Replace(pattern)+"$", text.String())
			}
			if !strings.Contains(strings.Join(c.want, "\n"), string(importer.Disabled)+":") {
				c.not = append(c.not, "disabled:.*")
			}
			for _, pattern := range c.not {
				assert.NotRegexp(t, "(?m)^"+literal.Replace(pattern)+"$", text.String())
			}
		})
	}
}

func lines(patterns ...string) []string { return patterns }

const threeNodes = "node 1: n1 attributes site=east\nnode 2: n2 attributes site=east\nnode 3: n3 attributes site=west\n%s"

func TestPacemakersPlacementKeepsItsMeaning(t *testing.T) {
	const two = "primitive a Dummy\nprimitive b Dummy\ncolocation c inf: b a\n"
	checkMeanings(t, "pacemaker", threeNodes, []meaning{
		{"exclusive discovery confines", "primitive a Dummy\nlocation l a resource-discovery=exclusive 0: n2\nlocation m a 50: n1",
			lines("a[DEFAULT] nodes = n2"), lines("not-translated.*")},
		{"a member of a group too", "primitive a Dummy\nprimitive b Dummy\ngroup g a b\nlocation l b resource-discovery=exclusive 0: n2",
			lines("g[DEFAULT] nodes = n2", "differs: g: .*now confines a member.*"), nil},
		{"a clone's own preferences rank the nodes that its follower is banned from", "primitive a Dummy\nclone as a meta clone-max=2\n" +
			"primitive b Stateful\nms bs b\ncolocation c inf: bs:Promoted as\n" +
			"location l as 5: n3\nlocation m bs -inf: n1\nlocation n bs role=Promoted -inf: n3",
			lines("as[DEFAULT] preferred_owners = n2 n3 n1"), nil},
		{"a follower's ban is reported as lost failover", two + "location l b -inf: n3",
			lines("a[DEFAULT] nodes = n1 n2", "differs: a: a no longer fails over to n3,.*"), lines("differs: a: b no longer.*")},
		{"a leader's ban loses nothing", two + "location l a -inf: n3", lines("a[DEFAULT] nodes = n1 n2"), lines(".*no longer fails.*")},
		{"a follower without a node leaves its leader running", two + "location l b rule -inf: defined site",
			lines("a[DEFAULT] nodes = n1 n2 n3", "a[app#2] disable = true", ".*b was kept stopped for want of a node.*"), nil},
		{"opting in is for each resource", two +
			"property symmetric-cluster=false\nlocation l a rule 0: site eq east\nlocation m b rule 0: #uname ne n1",
			lines("a[DEFAULT] nodes = n2"), nil},
		{"a preference does not outweigh another resource's ban", two + "location l a 900: n1\nlocation m b -5: n1",
			lines("a[DEFAULT] nodes = n2 n3"), nil},
		{"what ran in a guest stays off the host",
			"primitive vm Xen xmfile=/vm meta remote-node=g1\nprimitive a Dummy\nprimitive b Dummy\nlocation l a 10: g1\nlocation m b -inf: g1",
			lines(`disabled: a: a ran on "g1".*`), lines("disabled: (b|vm):.*")},
		{"and so does what a rule put on a remote node", "node far:remote\nprimitive a Dummy\nlocation l a rule -inf: #kind eq cluster",
			lines(`disabled: a: a ran on "far".*`), nil},
		{"a rule may compare with a parameter", "primitive a Dummy fake=west\nlocation l a rule -inf: site ne param{fake}",
			lines("a[DEFAULT] nodes = n3"), nil},
		{"any node may be the coordinator", "primitive a Dummy\nlocation l a rule -inf: #is_dc eq false",
			lines("a[DEFAULT] nodes = n1 n2 n3", "differs: a: .*#is_dc.*"), nil},
		{"a ban by an attribute that is set at run time disables", "primitive a Dummy\nlocation l a rule -inf: shipping ne 1",
			lines(`disabled: a: .*the attribute "shipping".*`), nil},
		{"so does one that names nodes beside a test of connectivity",
			"primitive a Dummy\nlocation l a rule -inf: #uname eq n3 or not_defined pingd", lines(`disabled: a: .*keeps it off nodes.*`), nil},
		{"but not that test alone", "primitive a Dummy\nlocation l a rule -inf: not_defined pingd or pingd lt 1",
			lines(`not-translated: a: .*"pingd".*`), nil},
		{"a set's own score counts", "primitive a Dummy\nprimitive b Dummy\n" +
			`xml <rsc_colocation id="c"><resource_set score="INFINITY"><resource_ref id="a"/><resource_ref id="b"/></resource_set></rsc_colocation>`,
			lines("a[app#2] instance = b"), lines("not-translated.*")},
		{"the bootstrap options win over other sets",
			"primitive a Dummy\nlocation l a 0: n2\nproperty other: symmetric-cluster=true\nproperty symmetric-cluster=false",
			lines("a[DEFAULT] nodes = n2"), nil},
		{"an order after a clone waits for the node's own instance", "primitive a Dummy\nprimitive b Dummy\nclone bs b\norder o bs a",
			lines("a[DEFAULT] parents = bs", "a[DEFAULT] hard_affinity = bs", "differs: a: .*only where bs is up"), nil},
		{"or says that it does not", "primitive a Dummy\nprimitive b Dummy\nclone bs b\norder o bs a\nlocation l bs -inf: n3",
			lines("differs: a: .*up on any node.*"), lines("a[DEFAULT] hard_affinity.*")},
		{"a clone that starts first does not wait for what it runs with",
			"primitive a Dummy\nprimitive b Dummy\nclone bs b\norder o bs a\ncolocation c inf: bs a",
			lines("a[DEFAULT] hard_affinity = bs", "bs[DEFAULT] flex_target = 1", "differs: bs: .*a follows"), lines("bs[DEFAULT] hard_affinity.*")},
		{"nor does an address for its clone, even through another",
			"primitive a Dummy\nprimitive m Dummy\nprimitive b Dummy\nclone bs b\norder o a m bs\ncolocation c inf: a bs",
			lines("a[DEFAULT] soft_affinity = bs", "differs: a: .*bs waits for it.*"), lines(".*hard_affinity = .*")},
		{"what ran without quorum no longer does", "primitive a Dummy meta requires=nothing", lines("differs: : .*without quorum.*"), nil},
		{"parameters under rules get scopes",
			"primitive a IPaddr2 params 2: rule site eq west nic=eth9 params 1: ip=192.0.2.1 nic=eth0",
			lines("a[ip#1] name = 192.0.2.1", "a[ip#1] dev@n1 = eth0", "a[ip#1] dev@n3 = eth9"), lines("not-translated.*")},
		{"but not under a date", "primitive a Dummy params rule date gt 2030-01-01 fake=1",
			lines("disabled: a: parameters of a depend on a rule.*"), nil},
	})
}

func TestPacemakersResourcesKeepTheirMeaning(t *testing.T) {
	mounts := func(first, second string) string {
		return fmt.Sprintf("primitive a Filesystem device=/dev/sdb directory=%s fstype=xfs\n"+
			"primitive b Filesystem device=/dev/sdc directory=%s fstype=xfs\ngroup g a b", first, second)
	}
	checkMeanings(t, "pacemaker", threeNodes, []meaning{
		{"each check keeps its interval",
			"primitive a Dummy op monitor interval=P15S\nprimitive b Dummy op monitor interval=2hours timeout=PT5M OCF_CHECK_LEVEL=10\ngroup g a b",
			lines("g[app#1] check_interval = 15s", "g[app#2] check_interval = 2h", "g[app#2] check_level = 10", "g[DEFAULT] status_timeout = 5m"),
			lines(".*monitor_schedule.*", "not-translated.*")},
		{"a slow check is not hurried by status_schedule", "primitive a Dummy op monitor interval=P1D",
			lines("a[app#1] check_interval = 24h"), nil},
		{"mounts keep their order", mounts("/srv/second", "/srv/first"), lines("g[fs#1] mnt = /srv/second", "g[fs#1] subset = step1"), nil},
		{"with no subsets where it is the usual one", mounts("/srv", "/srv/first"), nil, lines(".*subset.*")},
		{"a forced check runs no repair that fsck did not",
			strings.ReplaceAll(strings.Replace(mounts("/a", "/b"), "xfs", "ext4", 1), "fstype", "run_fsck=force fstype"),
			lines("g[fs#1] force_fsck = true"), lines("g[fs#2] force_fsck.*", "not-translated.*")},
		{"a default on-fail is reported for starts too", "primitive a Dummy\nop_defaults on-fail=block",
			lines("differs: a: on-fail for the start of a.*"), nil},
		{"what was unmanaged says that it is still restarted", "primitive a Dummy meta is-managed=false",
			lines("a[DEFAULT] orchestrate = no", "todo: a: .*`holdfast freeze a`"), nil},
		{"a stop that was to block says that it fences",
			"primitive a Dummy op stop on-fail=fence\nprimitive b Dummy op stop on-fail=block\ngroup g a b",
			lines("g[DEFAULT] on_stop_failure = fence", "differs: g: a failed stop of b was to block.*"), nil},
		{"and the other way round", "primitive a Dummy\nprimitive b Dummy op stop on-fail=block\ngroup g a b",
			lines("g[DEFAULT] on_stop_failure = block", "differs: g: a failed stop of a was to fence.*"), nil},
		{"agents that need Pacemaker are known under any provider",
			"primitive a ocf:vendor:SAPHanaController\nprimitive b ocf:vendor:cmirrord\nprimitive c ocf:pacemaker:HealthCPU",
			lines("disabled: a: .*only with Pacemaker.*", "disabled: b: .*only with Pacemaker.*", "disabled: c: .*only with Pacemaker.*"), nil},
		{"the shell's warnings are no statements", "\x1b[33mWARNING\x1b[0m: it's odd\nprimitive a Dummy", lines("a[app#1] instance = a"), nil},
		{"a hidden password is not taken for the real one", "primitive a mysql test_passwd=******",
			lines("disabled: a: .*crm has hidden.*"), nil},
		{"defaults, empty elements and tuning are no losses", `primitive a IPaddr2 ip=192.0.2.1 arp_count=9 lvs_support=no \
			meta priority=0 multiple-active=stop_start op monitor interval=5 start-delay=2 op meta-data timeout=5 utilization cpu=1
			group g a meta ordered=yes
			primitive f stonith:fence_apc ip=192.0.2.9 pcmk_delay_max=5 meta migration-threshold=2
			property migration-limit=3 enable-acl=off node-health-strategy=none
			xml <alerts/>`, nil, lines("not-translated.*")},
		{"other values are", "primitive a Dummy meta multiple-active=block\nproperty enable-acl=true",
			lines(`not-translated: : the attribute "multiple-active"`, `not-translated: : the attribute "enable-acl"`), nil},
	})
}

func TestRulesOnConnectivityBecomeProbes(t *testing.T) {
	const ping = "primitive a Dummy\nprimitive gw ocf:pacemaker:ping host_list='192.0.2.1 192.0.2.2' multiplier=100 dampen=10s\nclone gws gw\n"
	each := lines("a[DEFAULT] probes = gw-192.0.2.1 gw-192.0.2.2", "cluster[probe#gw-192.0.2.2] target = 192.0.2.2")
	checkMeanings(t, "pacemaker", threeNodes, []meaning{
		{"one target must answer", ping + "location l a rule -inf: not_defined pingd or pingd lte 0\norder o gws a",
			lines("a[DEFAULT] probes = gw", "a[DEFAULT] nodes = n1 n2 n3", "cluster[probe#gw] type = ping",
				"cluster[probe#gw] target = 192.0.2.1 192.0.2.2", "cluster[probe#gw] fall = 10", "differs: a: .*where no node passes.*"),
			lines("gws.*", "not-translated.*", ".*parents.*")},
		{"all must answer", ping + "location l a rule -inf: pingd lt 200", each, nil},
		{"the more the better", ping + "location l a rule pingd: defined pingd", each, nil},
		{"a node without the agent has no attribute", ping + "location m gws -inf: n3\nlocation l a rule -inf: not_defined pingd or pingd eq 0",
			lines("a[DEFAULT] nodes = n1 n2", "cluster[probe#gw] nodes = n1 n2"), nil},
		{"a rule that wants a failure", ping + "location l a rule -inf: pingd gt 0",
			lines("disabled: a: .*favours the nodes where gw fails"), nil},
		{"ethmonitor", "primitive a Dummy\nprimitive up ethmonitor interface=eth1\nclone ups up\nlocation l a rule -inf: ethmonitor-eth1 ne 1",
			lines("a[DEFAULT] probes = up", "cluster[probe#up] type = link", "cluster[probe#up] interface = eth1"), lines("ups.*")},
		{"another agent goes on setting its attribute",
			"primitive a Dummy\nprimitive s ocf:site:san name=san op monitor interval=10\nclone ss s\n" +
				"location l a rule -inf: not_defined san or san lt 1",
			lines("a[DEFAULT] probes = s", "cluster[probe#s] type = attribute", "cluster[probe#s] fall = 15", "ss[app#1] agent = site:san"), nil},
	})
}

func TestPromotableClonesBecomeReplicas(t *testing.T) {
	const db = `primitive db Stateful op monitor interval=9 role=Master op monitor interval=11 role=Slave op promote timeout=40
		ms dbs db meta notify=true
		primitive ip IPaddr2 ip=192.0.2.1
		`
	const withPrimary = db + "colocation c inf: ip dbs:Master\n"
	checkMeanings(t, "pacemaker", threeNodes, []meaning{
		{"with what follows the primary", withPrimary +
			"order o dbs:promote ip:start symmetrical=false\norder p dbs:demote ip:stop symmetrical=false",
			lines("dbs[app#1] promotable = true", "dbs[app#1] promote_timeout = 40s", "dbs[app#1] check_interval = 9s",
				"dbs[ip#1] name = 192.0.2.1"),
			lines("not-translated: dbs.*", "not-translated: : (op|order).*", ".*topology.*", "ip[.*")},
		{"a node that may not be promoted keeps its replica", withPrimary + "location l dbs role=Master -inf: n1\nlocation m ip -inf: n2",
			lines("dbs[DEFAULT] nodes = n1 n2 n3", "dbs[app#1] possible_owners = n3"), nil},
		{"a ban on replicas is one on all instances", withPrimary + "location l dbs role=Slave -inf: n1",
			lines("dbs[DEFAULT] nodes = n2 n3"), nil},
		{"an address for readers", db + "colocation c inf: ip dbs:Slave\norder o dbs ip", lines("ip[DEFAULT] replica_of = dbs"),
			lines(".*parents.*")},
		{"a program between the start and the promotion",
			withPrimary + "primitive gate Dummy\ncolocation d inf: gate ip\norder o dbs:start gate:start\norder p gate:start dbs:promote",
			lines("dbs[app#1] instance = gate", "dbs[app#2] instance = db"), nil},
		{"the slower check of a role keeps its timeout, and its on-fail is reported",
			"primitive db Stateful op monitor interval=5 timeout=9 op monitor interval=7 role=Promoted timeout=50 on-fail=fence\nms dbs db",
			lines("dbs[app#1] check_timeout = 50s", "differs: : .*the on-fail of the more frequent check"), nil},
		{"a finite preference does not move a primary", db + "location l dbs 50: n2", lines("dbs[DEFAULT] preferred_owners = n2"),
			lines(".*failback = true")},
		{"an infinite one does", db + "location l dbs role=Promoted inf: n2", lines("dbs[DEFAULT] failback = true"), nil},
		{"a stopped clone has no replicas", "primitive db Stateful\nms dbs db meta target-role=Stopped", lines("dbs[app#1] disable = true"), nil},
		{"nor has a stopped cluster", db + "property stop-all-resources=true",
			lines("dbs[app#1] disable = true", "ip[DEFAULT] orchestrate = no"), nil},
		{"two primaries", "primitive db Stateful\nms dbs db meta master-max=2", lines("disabled: dbs: .*promoted on 2 nodes at once.*"), nil},
		{"fewer replicas than nodes", "primitive db Stateful\nms dbs db meta clone-max=2", lines("disabled: dbs: .*which of its 3 nodes.*"), nil},
		{"unless scores say where", "primitive db Stateful\nms dbs db meta clone-max=2\nlocation l dbs rule 10: site eq east",
			lines("dbs[DEFAULT] nodes = n1 n2"), nil},
	})
}

func TestDRBDIsPromotedBeforeWhatLiesOnIt(t *testing.T) {
	const stack = `primitive mirror ocf:linbit:drbd drbd_resource=r0 %s
		ms mirrors mirror meta notify=true
		primitive vg LVM-activate vgname=data vg_access_mode=system_id
		primitive fs Filesystem device=/dev/data/a directory=/a fstype=xfs
		group g vg fs
		colocation c inf: g mirrors:Master
		order o mirrors:promote g:start
		`
	const pair = "location l mirrors -inf: n3"
	checkMeanings(t, "pacemaker", threeNodes, []meaning{
		{"a volume group and its mount", fmt.Sprintf(stack, "") + pair,
			lines("g[DEFAULT] nodes = n1 n2", "g[disk#1] type = drbd", "g[disk#1] res = r0", "g[disk#2] type = vg", "g[fs#1] mnt = /a"),
			lines("not-translated.*", ".*no driver.*")},
		{"three copies", fmt.Sprintf(stack, ""), lines("disabled: g: .*two copies.*"), nil},
		{"a file that holdfast would not read", fmt.Sprintf(stack, "drbdconf=/opt/drbd.conf") + pair, lines("disabled: g: .*drbdconf.*"), nil},
	})
}

func TestFenceDevicesProveWhatTheySay(t *testing.T) {
	const same = "not-translated: : the fence device .*: it would switch the same machine for n1 and for n2.*"
	none := lines("cluster[fence#.*")
	checkMeanings(t, "pacemaker", "node n1\nnode n2\n%s", []meaning{
		{"one BMC with no argument", "primitive f stonith:fence_idrac ip=bmc pcmk_host_list=n1,n2 pcmk_host_argument=none", lines(same), none},
		{"one BMC with a map", "primitive f stonith:fence_ilo4 ipaddr=bmc pcmk_host_map='n1:1;n2:2'", lines(same), none},
		{"one BMC in two devices", "primitive f stonith:fence_ipmilan ip=bmc username=a pcmk_host_list=n1\n" +
			"primitive g stonith:fence_ipmilan ipaddr=BMC username=b pcmk_host_list=n2", lines(same), none},
		{"one outlet", "primitive f stonith:fence_apc ip=pdu pcmk_host_map='n1:4;n2:4'", lines(same, "todo: : two nodes form a pair.*"), none},
		{"one outlet in two devices", "primitive f stonith:fence_apc ip=pdu plug=4 delay=9 login=a pcmk_host_list=n1\n" +
			"primitive g stonith:fence_apc ip=pdu port=4 power_wait=5 pcmk_host_list=n2", lines(same), none},
		{"a DRAC 5 ignores the plug", "primitive f stonith:fence_drac5 ip=bmc", lines("not-translated: : .*it switches one machine.*"), none},
		{"a chassis does not", "primitive f stonith:fence_drac5 ip=cmc pcmk_host_map='n1:server-1;n2:server-2'",
			lines("cluster[fence#f] option.plug@n2 = server-2"), nil},
		{"a pair with a device each", "primitive f stonith:fence_apc ip=pdu delay=9 pcmk_host_map='n1:4;n2:5'\nproperty no-quorum-policy=ignore",
			lines("cluster[fence#f] option.plug@n2 = 5"), lines("todo:.*", "differs:.*", ".*option.delay.*")},
	})
	checkMeanings(t, "pacemaker", "node Web1\nnode Web2\nprimitive f stonith:fence_virsh ip=host %s", []meaning{
		{"a plug is spelt as the node was", "", lines("cluster[fence#f] option.plug@web1 = Web1"), nil},
		{"however a list spells it", "pcmk_host_list=web1,WEB2", lines("cluster[fence#f] option.plug@web2 = Web2"), nil},
	})
	checkMeanings(t, "pacemaker", threeNodes, []meaning{
		{"fence_scsi reserves the disks", `primitive f stonith:fence_scsi devices=/dev/sdb meta provides=unfencing
			primitive vg LVM-activate vgname=data vg_access_mode=system_id
			primitive on-vg Filesystem device=/dev/data/a directory=/a fstype=xfs
			group g vg on-vg
			primitive bare Filesystem device=/dev/sdc directory=/b fstype=xfs
			primitive far Filesystem device=filer:/c directory=/c fstype=nfs`,
			lines("g[disk#1] scsireserv = true", "bare[fs#1] scsireserv = true", "todo: far: it leaves a lost node only with proof.*"),
			lines("(g|far)[fs#1] scsireserv.*", "todo: (g|bare): it leaves.*", "not-translated.*")},
	})
}

func TestRgmanagersServicesKeepTheirMeaning(t *testing.T) {
	checkMeanings(t, "rgmanager", `<cluster><clusternodes><clusternode name="n1"><unfence><device name="d" action="on"/></unfence>
		</clusternode></clusternodes><fencedevices><fencedevice name="d" agent="%s"/></fencedevices></cluster>`, []meaning{
		{"reservations need no unfencing", "fence_scsi", lines("not-needed: : <unfence>.*"), lines("not-translated.*")},
		{"a switch's ports do", "fence_brocade", lines("not-translated: : <unfence>.*"), nil},
	})
	const fenced = `<fence><method name="1"><device name="d"/></method></fence>`
	const nodes = `<cluster><clusternodes><clusternode name="n1">` + fenced + `</clusternode><clusternode name="n2">` + fenced +
		`</clusternode></clusternodes>%s</cluster>`
	checkMeanings(t, "rgmanager", `<cluster><clusternodes><clusternode name="n1">`+fenced+`%s/></fencedevices></cluster>`, []meaning{
		{"an old switch leaves the node running", `</clusternode></clusternodes><fencedevices><fencedevice name="d" agent="fence_mcdata"`,
			lines("cluster[fence#d] fabric = true", "todo: : .*leaves a node running.*"), nil},
		{"and so does whatever a node reopens",
			`<unfence><device name="d"/></unfence></clusternode></clusternodes><fencedevices><fencedevice name="d" agent="fence_site"`,
			lines("cluster[fence#d] fabric = true", "cluster[fence#d] power_on = false"), nil},
	})
	device := func(attributes string) string {
		return `<fencedevices><fencedevice name="d" ` + attributes + `/></fencedevices>`
	}
	service := func(resources string) string { return `<rm><service name="s">` + resources + `</service></rm>` }
	const mounts = `<fs name="b" device="/dev/sdb" mountpoint="/b"/><fs name="a" device="/dev/sdc" mountpoint="/a"/>`
	checkMeanings(t, "rgmanager", nodes, []meaning{
		{"one BMC for two nodes", device(`agent="fence_ipmilan" ipaddr="bmc"`), lines(".*the same machine for n1 and for n2.*"),
			lines("cluster[fence.*")},
		{"an agent that goes by the node's name", device(`agent="fence_xvm"`), lines("cluster[fence#d] nodes = n1 n2"), nil},
		{"fence_scsi reserves the disks", device(`agent="fence_scsi"`) + service(mounts), lines("s[fs#2] scsireserv = true"), nil},
		{"mounts keep their order", service(mounts), lines("s[fs#1] mnt = /b", "s[fs#1] subset = step1"), nil},
		{"two_node needs devices that switch power", `<cman two_node="1"/>` + device(`agent="fence_scsi"`),
			lines("todo: : two nodes form a pair.*"), nil},
		{"and nothing else", `<cman two_node="1"/>` + device(`agent="fence_xvm"`), nil, lines("todo:.*", "not-translated.*")},
		{"each check keeps its interval",
			service(`<ip address="192.0.2.1"/><script file="/x"><action name="status" depth="*" interval="1h"/></script>`),
			lines("s[ip#1] check_interval = 20s", "s[app#1] check_interval = 1h"), lines(".*monitor_schedule.*")},
	})
}

func TestKeepalivedsInstancesKeepTheirMeaning(t *testing.T) {
	instance := func(node, name string, id int, body string) string {
		text := fmt.Sprintf("vrrp_instance %s {\nvirtual_router_id %d\n%s\n}\n", name, id, body)
		return regexp.MustCompile(`(?m)^.`).ReplaceAllString(text, "@"+node+" $0")
	}
	const up, one, two = "notify_master /up", "virtual_ipaddress { 192.0.2.1 }", "virtual_ipaddress { 192.0.2.2 }"
	both := lines("a[DEFAULT] nodes = n1 n2")
	checkMeanings(t, "keepalived", "%s", []meaning{
		{"one virtual router has one master, whatever its names", instance("n1", "a", 7, up) + instance("n2", "b", 7, up), both, lines("b[.*")},
		{"or its addresses", instance("n1", "a", 7, one) + instance("n2", "b", 7, two), both, lines("b[.*")},
		{"a third node may call it otherwise", instance("n1", "a", 7, up) + instance("n2", "a", 7, up) + instance("n3", "b", 7, up),
			lines("a[DEFAULT] nodes = n1 n2 n3"), nil},
		{"another id is another router", instance("n1", "a", 7, up) + instance("n2", "b", 8, up), lines("b[DEFAULT] nodes = n2"), nil},
		{"so is the same id on another interface",
			instance("n1", "a", 7, "interface e0\n"+up) + instance("n1", "b", 7, "interface e1\nnotify_master /b1") +
				instance("n2", "c", 7, "interface e1\nnotify_master /b2") + instance("n2", "d", 7, "interface e0\n"+up),
			lines("a[DEFAULT] nodes = n1 n2", "b[fs#1] post_start@n2 = /b2"), nil},
		{"or in another pair",
			instance("n1", "a", 7, one) + instance("n2", "a", 7, one) + instance("n3", "b", 7, two) + instance("n4", "b", 7, two),
			lines("a[DEFAULT] nodes = n1 n2", "b[DEFAULT] nodes = n3 n4"), nil},
		{"a master without a priority has the highest", instance("n1", "a", 7, "priority 200") + instance("n2", "a", 7, "state MASTER"),
			lines("a[DEFAULT] preferred_owners = n2 n1"), nil},
		{"the first of two hooks counts", instance("n1", "a", 7, up+"\nnotify_master /other"), lines("a[fs#1] post_start.* = /up"),
			lines(".*/other.*")},
		{"a tracker may be defined in a file that is missing", "include none.d/*\n" + instance("n1", "a", 7, "track_script { web }"),
			lines("disabled: a: .*an include that finds no file.*"), lines(".*ignored it too")},
	})
}
