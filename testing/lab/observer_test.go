package lab_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestObserverCatchesTwoHolders(t *testing.T) {
	l, n1, _, n3 := bareLab(t)
	observer := l.Observe(lab.Address("10.77.0.100"), lab.Address("fd77::100"), lab.Running("sleep", "1000"))
	for _, n := range []*lab.Node{n1, n3} {
		n.AddAddress("10.77.0.100/24")
		n.AddAddress("fd77::100/64")
		n.Start("sleep", "1000")
		n.Process("sleep")
	}
	overlaps := observer.Stop()
	require.Len(t, overlaps, 3)
	require.Equal(t, []*lab.Node{n1, n3}, overlaps[0].Holders)
}

func TestObserverAcceptsAHandoverDuringASample(t *testing.T) {
	l, n1, n2, _ := bareLab(t)
	n1.AddAddress("10.77.0.100/24")
	moved := false
	observer := l.Observe(lab.Claim{Name: "address", HeldBy: func(n *lab.Node) bool {
		held := n.HasAddress("10.77.0.100")
		if !moved {
			moved = true
			n1.RemoveAddress("10.77.0.100/24")
			n2.AddAddress("10.77.0.100/24")
		}
		return held
	}})
	require.Empty(t, observer.Stop())
	require.Equal(t, []*lab.Node{n2}, observer.History()[0].Holders)
}

func TestPowerLossKeepsOnlyWhatWasSynced(t *testing.T) {
	sandbox.NeedRoot(t, "loop devices")
	l, n1, n2, n3 := bareLab(t)
	disk := l.AddDisk("data")
	observer := l.Observe(lab.Mounted(disk))
	mount := "mkdir /run/d; mount -o commit=300 " + disk.Path + " /run/d"
	n1.Sh(mount)
	n1.Start("labserver", "-records", "/run/d/records")
	l.WaitOK("an acknowledgement", func() error {
		_, err := l.Client().Post("http://"+n1.IP+":8080/records", "1")
		return err
	})
	n1.Sh("echo lost >/run/d/unsynced")
	n1.PowerOff()

	n2.Sh(mount)
	require.Contains(t, n2.Sh("cat /run/d/records"), "1 n1 0")
	require.NoError(t, n2.Run("test", "!", "-s", "/run/d/unsynced").Err())
	require.Empty(t, observer.Overlaps())

	n3.Sh(mount)
	overlaps := observer.Stop()
	require.Len(t, overlaps, 1)
	require.Equal(t, []*lab.Node{n2, n3}, overlaps[0].Holders)
}
