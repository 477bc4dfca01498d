package sync

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/plugins/internal/receipt"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

func TestACopyTellsItsOwnerAndHowFarItGoes(t *testing.T) {
	p := newMirrors(t)
	found := p.copyOn(p.sender)
	assert.Equal(t, sdk.Copy{State: sdk.CopyWhole, Mirror: true, ToNodes: true, ToDRP: true, Digest: found.Digest}, found, "without a history")
	p.sh("mkdir -p dst/lost+found dst/made/by/a/start; touch dst/lost+found/orphan")
	assert.Equal(t, sdk.CopyBlank, p.copyOn(p.receiver).State)

	require.NoError(t, p.run())
	require.NoError(t, p.run())
	sent, received := p.copyOn(p.sender), p.copyOn(p.receiver)
	assert.Equal(t, [2]uint64{1, 2}, [2]uint64{received.Version.Token, received.Version.Position})
	assert.Equal(t, received.Version, sent.Version)
	assert.Equal(t, uint64(1), sent.Ahead.Token)
	assert.Zero(t, received.Ahead)

	require.NoError(t, p.runUntil(t.Context(), sdk.BeforeMove))
	assert.Equal(t, p.copyOn(p.receiver).Version, p.copyOn(p.sender).Version)
	assert.Zero(t, p.copyOn(p.sender).Ahead)
}

func TestACopyThatWasHandedOverIsReplacedWithNothingSetAside(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.runUntil(t.Context(), sdk.BeforeMove))
	p = p.takenOver()
	p.sh("rm dst/file; echo two > dst/other")
	require.NoError(t, p.run())
	assert.Equal(t, p.listing("dst"), p.listing("src"))
	assert.Empty(t, p.copyOn(p.receiver).SetAside)
	assert.Equal(t, "dst\nsrc", p.sh("ls -A"))
}

func (p pair) unprovision(s *conformance.Subject) error {
	return s.Driver.Unprovision(p.t.Context(), s.Resource, true)
}

func TestUnprovisionRemovesReceivedCopiesAndNothingElse(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.run())
	p.sh("echo diverged > src/file")
	p = p.takenOver()
	require.NoError(t, p.run())
	p.sh("mkdir dst/mount; mount -t tmpfs none dst/mount")
	require.ErrorContains(t, p.unprovision(p.sender), "a file system is mounted at")
	p.sh("umount dst/mount")
	for range 2 {
		require.NoError(t, p.unprovision(p.sender))
		require.NoError(t, p.unprovision(p.receiver))
	}
	assert.Equal(t, "./src/file", p.sh("find . -type f"), "the node that had the files first keeps them")
	assert.Equal(t, sdk.CopyBlank, p.copyOn(p.sender).State)

	overlaid := newMirrors(t)
	overlaid.sh("mkdir dst; echo its own > dst/file")
	require.NoError(t, overlaid.run())
	require.ErrorContains(t, overlaid.unprovision(overlaid.receiver), "n2 had files of its own before the first sync")
	assert.Equal(t, "one", overlaid.sh("cat dst/file"))

	backup := newPair(t)
	require.NoError(t, backup.run())
	require.NoError(t, backup.unprovision(backup.receiver))
	assert.Equal(t, "one", backup.sh("cat dst/file"))
}

func TestUnprovisionKeepsWhatNoSyncHasBroughtOrAnotherResourceKeeps(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.run())
	for _, path := range []string{"", "/dst", "/dst/part"} {
		kept := map[string]string{"path": p.dir + path, "unprovision": "false"}
		p.receiver.Resource.Siblings = []sdk.Resource{{ID: "fs#1", Type: "directory", Keywords: kept}}
		require.NoError(t, p.unprovision(p.receiver))
		assert.Equal(t, "one", p.sh("cat dst/file"))
	}
	p.receiver.Resource.Siblings = nil
	p.sh("mount -t tmpfs none dst; echo other > dst/file")
	require.ErrorContains(t, p.unprovision(p.receiver), "on another file system than at the last sync")
	assert.Equal(t, "other", p.sh("cat dst/file; umount dst"))

	p = newMirrors(t, "options=--exclude=*.log")
	require.NoError(t, p.run())
	p.sh("echo own > dst/n2.log")
	delete(p.receiver.Resource.Keywords, "options")
	p.receiver.Resource.Siblings = []sdk.Resource{{ID: "fs#1", Type: "directory", Keywords: map[string]string{"path": p.dir + "/dst"}}}
	require.ErrorContains(t, p.unprovision(p.receiver), "some may be n2's own", "holdfast has not made the directory")
	assert.Equal(t, "own", p.sh("cat dst/n2.log"))

	made, err := receipt.OfDirectory(p.dir + "/dst")
	require.NoError(t, err)
	state := filepath.Dir(p.receiver.Resource.Places.StateDir) + "/fs#1"
	require.NoError(t, os.MkdirAll(state, 0o700))
	require.NoError(t, os.WriteFile(state+"/"+receipt.FilePrefix+"dst", []byte(made+"\n"), 0o600))
	require.NoError(t, p.unprovision(p.receiver))
	assert.NoDirExists(t, p.dir+"/dst")
}

func TestALastSyncThatFailsLeavesTheOwnerAhead(t *testing.T) {
	p := newMirrors(t)
	p.receiver.Resource.Keywords["dstfs"] = p.dir + "/dst"
	require.Error(t, p.runUntil(t.Context(), sdk.BeforeStop))
	assert.Equal(t, uint64(1), p.copyOn(p.sender).Ahead.Token)
	assert.Zero(t, p.copyOn(p.sender).Version)
}

func TestWhatALostOwnerWroteIsSetAside(t *testing.T) {
	p := newMirrors(t)
	p.sh("echo same > src/same")
	require.NoError(t, p.run())
	p.sh("echo survived > src/file; mkdir src/new; echo only > src/new/here")
	p = p.takenOver()
	require.NoError(t, p.run())
	assert.Equal(t, p.listing("dst"), p.listing("src"))
	aside := p.copyOn(p.receiver).SetAside
	require.Len(t, aside, 1)
	assert.Equal(t, "./file:survived\n./new/here:only", p.sh("cd "+aside[0]+"; grep -r . . | sort"))
	assert.Equal(t, "700", p.sh("stat -c %a "+aside[0]))

	require.NoError(t, os.RemoveAll(aside[0]))
	assert.Empty(t, p.copyOn(p.receiver).SetAside)
}

func TestACopyThatWentFurtherThanTheNewOwnersIsSetAside(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.run())
	third := newMirrors(t)
	third.sender = p.sender
	p.sh("echo newer > src/file")
	require.NoError(t, third.run())

	third.sender = p.takenOver().sender
	require.NoError(t, third.run())
	aside := third.copyOn(third.receiver).SetAside
	require.Len(t, aside, 1)
	assert.Equal(t, "one\nnewer", third.sh("cat dst/file "+aside[0]+"/file"))
}

func TestFilesThatNoSyncBroughtAreSetAsideAndFewAreKept(t *testing.T) {
	p := newMirrors(t)
	p.sh("mkdir dst; echo seeded > dst/mine")
	require.NoError(t, p.run())
	first := p.copyOn(p.receiver).SetAside
	require.Len(t, first, 1)
	assert.Equal(t, "seeded", p.sh("cat "+first[0]+"/mine"))

	for range maxSetAside {
		p.sh("echo by hand > dst/file; touch -d tomorrow dst/file")
		require.NoError(t, p.run())
	}
	kept := p.copyOn(p.receiver).SetAside
	require.Len(t, kept, maxSetAside)
	assert.Equal(t, "by hand", p.sh("cat "+kept[0]+"/file"))
	assert.NoDirExists(t, first[0])
}

func TestAnEmptiedSourceErasesNothingForGood(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.run())
	p.sh("rm src/file")
	assert.Equal(t, sdk.CopyPartial, p.copyOn(p.sender).State)
	require.NoError(t, p.run())
	assert.Equal(t, sdk.CopyWhole, p.copyOn(p.receiver).State, "a spool may well be empty")
	assert.Equal(t, "one", p.sh("cat "+p.copyOn(p.receiver).SetAside[0]+"/file"))
}

func TestACopyWhoseFilesAreGoneIsNotWhole(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.run())
	p.sh("rm dst/file; touch dst/.unrelated")
	assert.Equal(t, sdk.CopyPartial, p.copyOn(p.receiver).State)
	require.NoError(t, p.run())
	assert.Equal(t, sdk.CopyWhole, p.copyOn(p.receiver).State)

	p.sh("touch src/second src/third")
	require.NoError(t, p.run())
	p.sh("rm dst/second; touch dst/fourth")
	assert.Equal(t, "it has lost 1 of its files since the last sync", p.copyOn(p.receiver).Detail)

	p.receiver.Resource.Siblings = fsAt(p.dir + "/dst")
	p.receiver.Resource.Siblings[0].Standby = true
	found := p.copyOn(p.receiver)
	assert.Equal(t, sdk.CopyUnreadable, found.State)
	assert.Equal(t, uint64(3), found.Version.Position)
}

func TestAFormerOwnersCopyThatLosesAFileIsNotWhole(t *testing.T) {
	p := newMirrors(t)
	p.sh("touch src/second")
	require.NoError(t, p.runUntil(t.Context(), sdk.BeforeMove))
	p.sh("rm src/second")
	assert.Equal(t, sdk.CopyPartial, p.copyOn(p.sender).State)
}

func TestACopyThatWasNotCountedToItsEndIsNotWhole(t *testing.T) {
	p := newMirrors(t)
	require.NoError(t, p.run())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := readInventory(p.receiver.Resource, true).lost(ended, p.receiver.Resource)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAChangeByHandAfterAStopPutsThatCopyAhead(t *testing.T) {
	p := newMirrors(t)
	p.sh("touch -d yesterday src/file src")
	require.NoError(t, p.runUntil(t.Context(), sdk.BeforeStop))
	assert.Zero(t, p.copyOn(p.sender).Ahead)
	p.sh("echo mended > src/file")
	assert.Equal(t, uint64(1), p.copyOn(p.sender).Ahead.Token)
}

func TestTheHistoryOfFormatOneIsRead(t *testing.T) {
	p := newMirrors(t)
	p.sh("mkdir dst; echo half > dst/file")
	write := func(text string) {
		require.NoError(t, os.MkdirAll(p.receiver.Resource.Places.StateDir, 0o700))
		require.NoError(t, os.WriteFile(historyFile(p.receiver.Resource), []byte(text), 0o600))
	}
	write(`{"received":{"node":"n1","good":"2026-01-02T03:04:05Z"}}`)
	old := p.copyOn(p.receiver)
	assert.Equal(t, sdk.Copy{State: sdk.CopyWhole, Mirror: true, ToNodes: true, ToDRP: true, Digest: old.Digest}, old)
	write(`{"received":{"node":"n1","good":"2026-01-02T03:04:05Z","trouble":"is incomplete"}}`)
	assert.Equal(t, sdk.CopyPartial, p.copyOn(p.receiver).State)

	require.NoError(t, p.run())
	found := p.copyOn(p.receiver)
	assert.Equal(t, sdk.CopyWhole, found.State)
	assert.Equal(t, "half", p.sh("cat "+found.SetAside[0]+"/file"))
}

func TestStorageThatMovesWithTheServiceIsShared(t *testing.T) {
	p := newMirrors(t, "target=drpnodes")
	p.receiver.Resource.Siblings = fsAt(p.dir + "/dst")
	assert.False(t, p.copyOn(p.receiver).Mirror, "a tmpfs is gone after every stop")
	p.receiver.Resource.Siblings[0].Type = "ext4"
	assert.Equal(t, sdk.Copy{State: sdk.CopyWhole, Mirror: true, Shared: true, ToDRP: true}, p.copyOn(p.receiver))
	p.receiver.Resource.Keywords["target"] = "nodes"
	assert.False(t, p.copyOn(p.receiver).Shared, "nodes that share a disk need no copy")
}

// tar, mv and cp -p keep a file's time, and one file from the future would hide every other change.
func TestAChangeByHandIsNoticedWhateverItsTime(t *testing.T) {
	t.Run("on a receiver", func(t *testing.T) {
		p := newMirrors(t)
		p.sh("echo plain > src/plain")
		require.NoError(t, p.run())
		p.sh("echo restored > dst/file; echo moved > dst/mine; touch -d yesterday dst/file dst/mine; echo changed > src/plain")
		require.NoError(t, p.run())
		aside := p.copyOn(p.receiver).SetAside
		require.Len(t, aside, 1)
		assert.Equal(t, "./file:restored\n./mine:moved", p.sh("cd "+aside[0]+"; grep -r . . | sort"))
	})
	t.Run("after a stop", func(t *testing.T) {
		p := newMirrors(t)
		p.sh("touch -d tomorrow src/early")
		require.NoError(t, p.runUntil(t.Context(), sdk.BeforeStop))
		assert.Zero(t, p.copyOn(p.sender).Ahead)
		p.sh("echo mended > src/file")
		assert.Equal(t, uint64(1), p.copyOn(p.sender).Ahead.Token)
	})
}

func TestFilesWithoutAHistoryAreToldApart(t *testing.T) {
	p := newMirrors(t)
	p.sh("echo same > src/file; cp -a src dst")
	assert.Equal(t, p.copyOn(p.sender).Digest, p.copyOn(p.receiver).Digest)
	p.sh("echo later > dst/file")
	assert.NotEqual(t, p.copyOn(p.sender).Digest, p.copyOn(p.receiver).Digest)
}
