package migration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/peers"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	mountPoint = lab.Local + "/data"
	recordsURL = "http://" + endpoint + "/records"
	// privateEtc keeps what a node writes to /etc from the machine.
	privateEtc = `mkdir -p /run/etc/upper /run/etc/work
		cp /etc/machine-id /run/etc/upper/
		mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work etc /etc`
)

func TestAGroupMovesFromPacemakerWithoutAGapAndBack(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "a disk and Pacemaker's user")
	sandbox.NeedProgram(t, "pacemakerd")
	l := lab.New(t, lab.Config{BMC: true})
	disk := l.AddDisk("data")
	for _, n := range l.Nodes() {
		n.Sh(privateEtc)
	}
	pacemaker := peers.StartPacemaker(t, l, peers.PacemakerConfig{Hasty: true, Groups: []peers.Group{{ID: "web", Members: []peers.Primitive{
		peers.Address("web-address", serviceIP),
		peers.Stock("web-data", "Filesystem", map[string]string{"device": disk.Path, "directory": mountPoint, "fstype": "ext4"}),
		peers.Stock("web-server", "anything", map[string]string{
			"binfile": l.Binary("labserver"), "cmdline_options": "-records " + mountPoint + "/records",
		}),
	}}}})
	owners := l.Holders(lab.Mounted(disk))
	require.Len(t, owners, 1)
	owner := owners[0]
	l.Observe(lab.Address(serviceIP), lab.Mounted(disk), lab.Running("labserver"))
	requireAllAnswered := witnessClient(t, l, owner)
	removed, unmounted, program := witnessAddress(t, owner), witnessMount(t, owner, mountPoint), owner.Process("labserver")
	write(l, "under-pacemaker")

	imported := importFiles(t, l, "pacemaker", l.WriteFile("cib.xml", owner.Must("cibadmin", "--query")))
	prepare(l, imported, owner)
	owner.Must("crm_attribute", "--name", "maintenance-mode", "--update", "true")
	owner.Must("crm_resource", "--wait")
	adopt(t, l, imported, "web", owner)
	pacemaker.Stop()

	requireAllAnswered()
	require.False(t, removed(), "the address was removed")
	require.False(t, unmounted(), "the disk was unmounted")
	require.True(t, program.Alive(), "the program was restarted")

	write(l, "under-holdfast")
	heir := failOver(l, "web", owner)
	requireRecords(t, l, "under-pacemaker", "under-holdfast")

	unmounted = witnessMount(t, heir, mountPoint)
	pacemaker.Start(l.Except(owner)...)
	pacemaker.WaitIdle()
	heir.Holdfast("delete", "web")
	require.True(t, unmounted(), "the witness is blind")
	heir.Must("crm_resource", "--refresh")
	heir.Must("crm_attribute", "--name", "maintenance-mode", "--update", "false")
	requireRecords(t, l, "under-pacemaker", "under-holdfast")
}

// prepare loads the imported secrets and cluster.conf, and tests the owner's fence device.
func prepare(l *lab.Lab, imported string, owner *lab.Node) {
	owner.Sh("set -e; cd " + imported + "; commands=$(grep -o 'holdfast secret set .*' report.txt); sh -ec \"$commands\"")
	l.Holdfast("apply", imported+"/cluster/cluster.conf")
	l.WaitOK("the fence device to pass its test", func() error { return l.Except(owner)[0].CLI("node", "fence", owner.Name, "--test").Err() })
}

func write(l *lab.Lab, record string) {
	l.WaitOK("a write to be acknowledged", func() error {
		_, err := l.Client().Post(recordsURL, record)
		return err
	})
}

func requireRecords(t *testing.T, l *lab.Lab, records ...string) {
	t.Helper()
	var text string
	l.WaitOK("the records", func() (err error) {
		text, err = l.Client().Get(recordsURL)
		return err
	})
	for _, record := range records {
		require.Contains(t, text, record+" ")
	}
}
