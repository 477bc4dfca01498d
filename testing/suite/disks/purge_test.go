package disks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestPurgeDestroysNothingThatAnotherServiceNames(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "disks")
	l := lab.New(t, lab.Config{})
	nodes := l.Except(l.ConsulLeader())
	n1, n2, n3 := l.ConsulLeader(), nodes[0], nodes[1]
	const shop = lab.Local + "/shop"
	both, common := n1.Name+" "+n2.Name, l.Dir+"/common"
	l.Apply("shop", file(both, directory(shop), "[fs#2]\ntype = directory\nshared = true\npath = "+common))
	n1.Holdfast("provision", "shop", "--to", n1.Name)
	for _, n := range []*lab.Node{n1, n2} {
		n.Sh("mkdir " + shop + "/blog; echo post > " + shop + "/blog/posts")
	}
	spared := func(t *testing.T, text, why string) {
		t.Helper()
		l.Apply("blog", text)
		requireRefused(t, n1, why, "purge", "--yes", "shop")
		for _, n := range []*lab.Node{n1, n2} {
			n.Must("test", "-s", shop+"/blog/posts", "-a", "-d", common)
		}
	}

	t.Run("running beneath it", func(t *testing.T) {
		l.Apply("blog", file(both, directory(shop+"/blog")))
		n1.Holdfast("start", "blog")
		spared(t, file(both, directory(shop+"/blog")), "but blog names "+shop+"/blog")
		n1.Holdfast("stop", "blog")
	})
	t.Run("stopped, and on one node only", func(t *testing.T) {
		spared(t, file(both, directory(lab.Local+"/blog"), "path@"+n2.Name+" = "+shop+"/blog"), shop+"/blog on "+n2.Name)
	})
	t.Run("through a link", func(t *testing.T) {
		n2.Must("ln", "-s", "shop/blog", lab.Local+"/link")
		spared(t, file(both, directory(lab.Local+"/link")), "blog names "+lab.Local+"/link")
	})
	t.Run("through the node's bind mount", func(t *testing.T) {
		n1.Sh("mkdir " + lab.Local + "/view; mount --bind " + shop + "/blog " + lab.Local + "/view")
		spared(t, file(both, directory(lab.Local+"/view/new")), "blog names "+lab.Local+"/view/new")
		n1.Must("umount", lab.Local+"/view")
	})
	t.Run("through its own bind mount", func(t *testing.T) {
		spared(t, file(both, directory(l.Dir+"/all/shop/blog"), "[fs#2]\ntype = bind\ndev = "+lab.Local+"\nmnt = "+l.Dir+"/all"),
			"blog names "+shop+"/blog")
	})
	t.Run("as a sync's source", func(t *testing.T) {
		spared(t, file(both, "[sync#1]\ntype = rsync\ntarget = nodes\nsrc = "+shop+"/blog/\ndst = "+lab.Local+"/copy"),
			"blog names "+shop+"/blog")
	})
	t.Run("on a node that is not shop's, by another path", func(t *testing.T) {
		n3.Must("ln", "-s", common, lab.Local+"/elsewhere")
		spared(t, file(n3.Name, directory(lab.Local+"/elsewhere/blog")), "/elsewhere/blog on "+n3.Name)
	})
	t.Run("beneath the mount point of a disk", func(t *testing.T) {
		disk := l.AddBlankDisk("data")
		l.Apply("store", file(both, ext4(disk.Path, lab.Local+"/store")))
		n1.Holdfast("provision", "store", "--to", n1.Name)
		l.Apply("blog", file(n2.Name, directory(lab.Local+"/store/blog")))
		requireRefused(t, n1, "blog names "+lab.Local+"/store/blog on "+n2.Name, "unprovision", "--yes", "store")
		n1.Holdfast("start", "store")
		n1.Holdfast("delete", "blog")
		n1.Holdfast("purge", "--yes", "store")
		require.Error(t, n1.Run("blkid", "-p", disk.Image).Err())
	})
	t.Run("a service may purge its own directory within another's", func(*testing.T) {
		l.Apply("inner", file(both, directory(shop+"/inner")))
		n1.Holdfast("provision", "inner")
		n1.Holdfast("purge", "--yes", "inner")
		n1.Must("test", "!", "-e", shop+"/inner")
	})
	t.Run("on a node that is down", func(t *testing.T) {
		l.Apply("blog", file(n3.Name, directory(common+"/blog")))
		n3.PowerOff()
		n1.WaitStatus("the loss to be noticed", func(s lab.Status) bool { return s.Node(n3.Name).State != "up" })
		requireRefused(t, n1, "blog names "+common+"/blog on "+n3.Name, "purge", "--yes", "shop")
	})
	t.Run("what only looks alike is no obstacle", func(*testing.T) {
		l.Apply("blog", file(both, directory(shop+"-blog")))
		n1.Holdfast("purge", "--yes", "shop")
		n2.Must("test", "!", "-e", shop, "-a", "!", "-e", common)
	})
}
