package fs

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestAMountIsStoppedWithoutTheRunDirectory(t *testing.T) {
	n := newNode(t)
	for kind, pairs := range map[string][]string{
		"ext4":   {"dev=" + n.disk("ext4"), "mnt=" + n.path("mnt")},
		"tmpfs":  {"mnt=" + n.path("mnt")},
		"bind":   {"dev=" + n.mkdir("source"), "mnt=" + n.path("mnt")},
		typeFlag: nil,
	} {
		stage.StopWithoutRunDir(t, stage.Open(t, kind, pairs...).Subject, sdk.Up)
		assert.False(t, n.mounted("mnt"), kind)
	}
}

func (n node) loseMarkers(r sdk.Resource) sdk.Resource {
	require.NoError(n, os.RemoveAll(r.Places.SharedRunDir))
	r.Started = true
	return r
}

func TestADiskThatIsStillInUseFailsItsStopWithoutTheRunDirectory(t *testing.T) {
	n := newNode(t)
	r := n.loseMarkers(n.start(n.resource("ext4", "dev="+n.disk("ext4"))))
	user := n.shell(n.path("mnt"), ":")
	n.run("umount", "--lazy", n.path("mnt"))
	require.ErrorIs(t, n.tryStop(r), errHeld)
	assert.Equal(t, "let go", user.fate())
	n.stop(r)
}

func TestAnotherMountInThePlaceOfALostOneIsLeftAlone(t *testing.T) {
	n := newNode(t)
	r := n.loseMarkers(n.start(n.resource("bind", "dev="+n.mkdir("source"))))
	n.run("umount", n.path("mnt"))
	n.run("mount", "-t", "tmpfs", "theirs", n.path("mnt"))
	require.ErrorContains(t, n.tryStop(r), "unmount it by hand")
	assert.True(t, n.mounted("mnt"))
}

func TestAUserOfAMountGetsTimeToFlushUnlessTheLeaseHasEnded(t *testing.T) {
	for urgent, fate := range map[bool]string{false: "let go", true: "signal: killed"} {
		n := newNode(t)
		r := n.start(n.resource("tmpfs"))
		// Once told to stop, it needs more than the short grace, or for ever.
		flush := map[bool]string{false: "(cd /; exec sleep 3); exit", true: "read line"}[urgent]
		user := n.shell(n.path("mnt"), "trap '"+flush+"' TERM")
		ctx, kills := sdk.WithStop(n.within(timeout), urgent)
		require.NoError(t, driver{}.Stop(ctx, r))
		assert.Equal(t, fate, user.fate())
		assert.Equal(t, urgent, len(kills()) == 1, kills())
	}
}
