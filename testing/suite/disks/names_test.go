package disks

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestOneDiskUnderTwoNamesHasOneHolder(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "disks")
	l := lab.New(t, lab.Config{})
	nodes := l.Except(l.ConsulLeader())
	n1, n2, n3 := nodes[0], nodes[1], l.ConsulLeader()
	disk, spare := l.AddBlankDisk("data"), l.AddDisk("spare")
	l.Observe(lab.Mounted(disk))
	const alias, inUse = lab.Local + "/alias", "in use under another name: shop holds it on "
	n2.Must("ln", "-s", disk.Path, alias)
	l.Apply("shop", file(n1.Name, ext4(disk.Path, lab.Local+"/shop")))
	l.Apply("blog", file(n2.Name, ext4(alias, lab.Local+"/blog")))

	t.Run("of two that provision a blank disk at once, one gets it", func(t *testing.T) {
		n1.Holdfast("status", "shop")
		n2.Holdfast("status", "blog")
		var both sync.WaitGroup
		var shop, blog lab.Result
		both.Go(func() { shop = n1.CLI("provision", "shop") })
		both.Go(func() { blog = n2.CLI("provision", "blog") })
		both.Wait()
		require.NotEqual(t, shop.Err() == nil, blog.Err() == nil, "%v\n%v", shop, blog)
		require.Len(t, l.Holders(lab.Mounted(disk)), 1)
		n3.Holdfast("stop", "blog")
		n3.Holdfast("clear", "shop")
		n3.Holdfast("start", "shop")
		n1.Sh("echo order > " + lab.Local + "/shop/orders")
	})
	refused := func(t *testing.T, service string) {
		t.Helper()
		n3.Holdfast("clear", service)
		requireRefused(t, n3, inUse+n1.Name, "start", service)
		n3.Holdfast("stop", service)
		require.Equal(t, []*lab.Node{n1}, l.Holders(lab.Mounted(disk)))
	}

	t.Run("a link that changes after the file was read", func(t *testing.T) {
		n2.Must("ln", "-sfn", spare.Path, lab.Local+"/moving")
		l.Apply("moving", file(n2.Name, ext4(lab.Local+"/moving", lab.Local+"/m")))
		n3.Holdfast("start", "moving")
		n3.Holdfast("stop", "moving")
		n2.Must("ln", "-sfn", disk.Path, lab.Local+"/moving")
		refused(t, "moving")
	})

	t.Run("a device that a trigger brings", func(t *testing.T) {
		const late = lab.Local + "/late"
		triggers := "blocking_pre_start = ln -s %s " + late + "\nblocking_post_stop = rm " + late
		l.Apply("late", file(n2.Name, ext4(late, lab.Local+"/l"), fmt.Sprintf(triggers, disk.Path)))
		refused(t, "late")
		l.Apply("late", file(n2.Name, ext4(late, lab.Local+"/l"), fmt.Sprintf(triggers, spare.Path)))
		n3.Holdfast("clear", "late")
		n3.Holdfast("start", "late") // a second ln would fail
		n3.Holdfast("stop", "late")
	})

	t.Run("an OCF agent", func(t *testing.T) {
		n2.Must("ln", "-s", disk.Path, alias+"2")
		params := "params = fstype=ext4 device=" + alias + "2 directory=" + lab.Local + "/a"
		l.Apply("agent", file(n2.Name, "[fs#1]\ntype = ocf\nagent = Filesystem", params))
		refused(t, "agent")
	})

	t.Run("a container's device", func(t *testing.T) {
		sandbox.NeedProgram(t, "podman")
		n2.Sh(stage.Podman)
		stage.RootFS(t, n2.LocalPath("root"))
		container := "[container#1]\ntype = podman\nrootfs = " + lab.Local + "/root\ncommand = sleep 600\ndevices = /dev/null:/dev/void "
		l.Apply("boxed", file(n2.Name, container+disk.Device(n2)+":/dev/data"))
		refused(t, "boxed")
		n3.Holdfast("delete", "boxed")
	})

	t.Run("purge spares a disk that another service has", func(t *testing.T) {
		requireRefused(t, n3, "but shop holds it on "+n1.Name, "purge", "--yes", "blog")
		n3.Holdfast("stop", "shop")
		requireRefused(t, n3, "names", "purge", "--yes", "shop")
		requireRefused(t, n3, "but shop names "+disk.Path, "purge", "--yes", "blog")
		n3.Holdfast("start", "shop")
		require.Contains(t, n1.Sh("cat "+lab.Local+"/shop/orders"), "order")
	})

	t.Run("the claim outlasts the agent and the node, until the proof", func(t *testing.T) {
		n1.Holdfast("node", "restart-agent")
		l.WaitUp("shop", n1)
		refused(t, "agent")
		n1.PowerOff()
		n3.Holdfast("clear", "agent")
		requireRefused(t, n3, inUse+n1.Name, "start", "agent")
		n3.Holdfast("stop", "agent")
		l.WaitOK("the operator's word to be taken", func() error { return n3.CLI("node", "confirm-down", n1.Name).Err() })
		n3.Holdfast("stop", "shop")
		n3.Holdfast("clear", "agent")
		n3.Holdfast("start", "agent")
		require.Equal(t, []*lab.Node{n2}, l.Holders(lab.Mounted(disk)))
	})
}

func TestInstancesOfAFlexServiceShareNoDisk(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "disks")
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Nodes()[0], l.Nodes()[1]
	first, second := l.AddBlankDisk("first"), l.AddBlankDisk("second")
	l.Observe(lab.Mounted(first))
	link := func(n *lab.Node, disk *lab.Disk) { n.Must("ln", "-sfn", disk.Path, lab.Local+"/own-"+n.Name) }
	link(n1, first)
	link(n2, first)
	l.Apply("cache", file(n1.Name+" "+n2.Name, "topology = flex\nflex_target = 2", ext4(lab.Local+"/own-{nodename}", lab.Local+"/cache")))
	n1.CLI("provision", "cache")
	l.Wait("one instance to be refused", func() bool { return strings.Contains(n1.Log()+n2.Log(), "in use under another name") })
	n1.Holdfast("stop", "cache")

	link(n2, second)
	n1.Holdfast("clear", "cache")
	n1.Holdfast("provision", "cache")
	l.Wait("each instance to have its own disk", func() bool { return first.MountedOn(n1) && second.MountedOn(n2) })
}
