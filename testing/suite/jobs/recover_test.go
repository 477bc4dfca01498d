package jobs

import "testing"

func TestARecoveryRemembersThatTheNewestCopyIsOnANodeThatIsDown(t *testing.T) {
	l, n1, n2, n3 := syncLab(t)
	snapshot := l.SaveSnapshot()
	write(n1, "shop/file", "only")
	applyMirrored(l, "shop", "env = PRD", "") // which these nodes may not sync
	l.WaitUp("shop", n1)
	const waits = "lacks the data of sync#1, which is on n1 (down)"
	n1.PowerOff()
	waitSays(l, n2, waits, "explain", "shop")

	l.RestoreSnapshot(snapshot)
	waitSays(l, n2, "holdfast cluster recover", "status")
	l.WaitOK("a recovery", func() error { return n2.CLI("cluster", "recover", "--confirm-down", "n1").Err() })
	l.WaitMembers(n2, n3)
	waitSays(l, n2, waits, "explain", "shop")
	requireFails(t, n2, waits, "start", "shop", "--to", "n2")

	n1.PowerOn()
	l.WaitMembers()
	n1.Holdfast("start", "shop")
	l.WaitUp("shop", n1)
}
