package sync

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
)

// interrupt begins a slow sync of changed files, and cuts it once one of them has arrived.
func (p pair) interrupt(cut func(cancel func())) {
	p.sh(`cd src; for i in $(seq 10 49); do head -c 20000 /dev/urandom > new$i; done; rm old1*; chmod 600 file`)
	p.sender.Resource.Keywords["bwlimit"] = "40"
	ctx, cancel := context.WithCancel(p.t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- p.runUntil(ctx, "") }()
	require.Eventually(p.t, func() bool {
		arrived, _ := filepath.Glob(p.dir + "/" + workPrefix + "*/stage/new*")
		return len(arrived) > 0
	}, time.Minute, 5*time.Millisecond)
	assert.NotContains(p.t, p.sh("ls dst"), "new", "while the sync goes on")
	cut(cancel)
	require.Error(p.t, <-ended)
	require.NoError(p.t, p.receiver.Driver.Settle(p.t.Context(), p.receiver.Resource))
	delete(p.sender.Resource.Keywords, "bwlimit")
}

func TestFilesThatChangeUnderASyncArriveAsOfOneInstant(t *testing.T) {
	p := newMirrors(t, "bwlimit=60")
	p.sh(`cd src; for i in $(seq 10 29); do head -c 20000 /dev/urandom > log$i; done`)
	ended := make(chan error, 1)
	go func() { ended <- p.run() }()
	require.Eventually(t, func() bool {
		arrived, _ := filepath.Glob(p.dir + "/" + workPrefix + "*/stage/file")
		return len(arrived) > 0
	}, time.Minute, 5*time.Millisecond)
	p.sh("echo two > src/file; mv src/log29 src/renamed")
	require.NoError(t, <-ended)
	assert.Equal(t, p.listing("src"), p.listing("dst"))
	assert.Equal(t, "dst\nsrc", p.sh("ls -A"))
	p.requireStatus(p.receiver, sdk.Up)
}

func TestFilesThatNeverRestAreKeptOnlyAsABackupOrByChoice(t *testing.T) {
	// rsync's own log changes the source during every pass.
	const restless = "options=--log-file=$DIR/src/log"
	p := newMirrors(t, restless)
	err := p.run()
	require.True(t, sdk.NeedsPause(err), err)
	assert.NoFileExists(t, p.dir+"/dst/file")
	for _, p := range []pair{newMirrors(t, restless, "consistent=false"), newPair(t, restless)} {
		require.NoError(t, p.run())
		assert.FileExists(t, p.dir+"/dst/file")
	}
}

func TestAnInterruptedReceiveLeavesTheCopyAsItWas(t *testing.T) {
	for _, victim := range []string{"sender", "receiver"} {
		t.Run(victim, func(t *testing.T) {
			p := newMirrors(t)
			p.sh("for i in $(seq 10 49); do echo $i > src/old$i; done")
			require.NoError(t, p.run())
			listing, version := p.listing("dst"), p.copyOn(p.receiver).Version
			p.interrupt(func(cancel func()) {
				if victim == "sender" {
					cancel()
				} else {
					require.NoError(t, p.receiver.ReplaceDriver())
				}
			})
			found := p.copyOn(p.receiver)
			assert.Equal(t, sdk.CopyWhole, found.State, found.Detail)
			assert.Equal(t, version, found.Version)
			assert.Equal(t, listing, p.listing("dst"))
			assert.Empty(t, p.sh("find dst -type f -links +1"))

			require.NoError(t, p.run())
			assert.Equal(t, p.listing("src"), p.listing("dst"))
			assert.Equal(t, "dst\nsrc", p.sh("ls -A"))
		})
	}
}

func TestWhatHasArrivedAndWhatIsUnchangedIsNotCopiedAgain(t *testing.T) {
	p := newMirrors(t)
	p.sh("touch src/old1; head -c 3000000 /dev/urandom > src/big; cp src/big src/kept")
	require.NoError(t, p.run())
	kept := p.sh("stat -c %i dst/kept")
	p.interrupt(func(cancel func()) { cancel() })
	p.copyOn(p.receiver)
	arrived := p.sh("stat -c %i " + workPrefix + "*/stage/new10")
	p.sh("echo more >> src/big")
	require.NoError(t, p.run())
	assert.Equal(t, kept+"\n"+arrived, p.sh("stat -c %i dst/kept dst/new10"))
	log := p.sender.Log()
	assert.Regexp(t, `Matched data: 2,99\d,\d{3} bytes|Matched data: 3,000,000`, log[strings.LastIndex(log, "Number of files"):])
}

// A file system that turns read-only stops a commit halfway, as a power loss would.
func TestACommitThatWasInterruptedIsFinished(t *testing.T) {
	p := newMirrors(t)
	p.sh("cd src; echo 1 > a; mkdir m; echo 1 > m/file; echo 1 > z; mkdir gone")
	p.sh("mkdir -p dst/m; mount -t tmpfs m dst/m; mount -t tmpfs m src/m; echo 1 > src/m/file")
	require.NoError(t, p.run())
	p.sh("cd src; for f in a m/file z; do echo 22 > $f; done; rmdir gone; echo 22 > gone; mount -o remount,ro ../dst/m")
	require.ErrorContains(t, p.run(), "read-only file system")
	assert.Equal(t, sdk.CopyPartial, p.copyOn(p.receiver).State)
	_, err := p.receiver.Promote()
	require.ErrorContains(t, err, p.dir+"/dst/m/file")

	p.sh("mount -o remount,rw dst/m")
	require.NoError(t, p.receiver.ReplaceDriver())
	found := p.copyOn(p.receiver)
	assert.Equal(t, sdk.CopyWhole, found.State, found.Detail)
	assert.Equal(t, uint64(2), found.Version.Position)
	assert.Equal(t, p.listing("src"), p.listing("dst"))
}

func TestRandomChangesAreMirrored(t *testing.T) {
	p := newMirrors(t)
	p.sh("mkdir dst; mount -t tmpfs data dst")
	random := rand.New(rand.NewPCG(1, 2))
	name := func() string {
		parts := []string{p.dir, "src"}
		for range 1 + random.IntN(3) {
			parts = append(parts, []string{"a", "b", "c\xff"}[random.IntN(3)])
		}
		return filepath.Join(parts...)
	}
	for round := range 12 {
		for step := range 12 { // many steps fail, for want of a parent or because the name is taken
			path := name()
			if parent := filepath.Dir(path); resolve(parent) != parent {
				continue
			}
			switch random.IntN(8) {
			case 0:
				_ = os.RemoveAll(path)
			case 1, 2:
				_, _ = os.Remove(path), os.MkdirAll(path, 0o750)
			case 3:
				_, _ = os.RemoveAll(path), os.Symlink("../a", path)
			case 4:
				_, _ = os.RemoveAll(path), os.Link(p.dir+"/src/file", path)
			case 5:
				_, _ = os.Lchown(path, round, step), unix.Lsetxattr(path, "trusted.round", []byte{byte(round)}, 0)
			default:
				_, _ = os.RemoveAll(path), os.WriteFile(path, fmt.Appendf(nil, "%*d", round*12+step, 0), 0o640)
			}
		}
		require.NoError(t, p.run())
		require.Equal(t, p.listing("src"), p.listing("dst"), "round %d", round)
		require.Empty(t, p.sh("rsync -naHAXi --delete --omit-dir-times src/ dst"), "round %d", round)
	}
}

func TestWhatOptionsSpareStaysOnTheReceiver(t *testing.T) {
	p := newMirrors(t, "options=--exclude=*.log --inplace")
	require.NoError(t, p.run())
	p.sh("echo mine > dst/own.log; ln dst/file before; echo changed > src/file")
	require.NoError(t, p.run())
	assert.Equal(t, "mine\nchanged\none", p.sh("cat dst/own.log dst/file before"))

	p = newPair(t, "src=$DIR/src/file $DIR/./src/dir", "options=-R")
	p.sh("mkdir -p src/dir dst/src/dir; touch dst/other dst/src/dir/gone")
	require.NoError(t, p.run())
	assert.Equal(t, "one", p.sh("cat dst"+p.dir+"/src/file"))
	assert.FileExists(t, p.dir+"/dst/other")
	assert.NoFileExists(t, p.dir+"/dst/src/dir/gone")
}

func TestMountsBeneathASourceAreCopied(t *testing.T) {
	p := newMirrors(t)
	p.sh("mkdir src/part src/proc; mount -t tmpfs part src/part; mount -t proc proc src/proc; echo deep > src/part/file")
	require.NoError(t, p.run())
	assert.Equal(t, "deep", p.sh("cat dst/part/file; ls -A dst/proc"))
	files, _, err := survey(t.Context(), []string{p.dir + "/src/"}, "")
	require.NoError(t, err)
	assert.Len(t, files, 2, "what the kernel shows is no data, and never rests")

	p.sh("mount -t tmpfs part dst/part; echo deeper > src/part/file; echo stays > src/part/other")
	require.NoError(t, p.run())
	p.sh("chmod 600 src/part/other; rm src/part/file")
	require.NoError(t, p.run())
	assert.Equal(t, p.listing("src/part"), p.listing("dst/part"))

	p.sh("umount src/part")
	require.NoError(t, p.run())
	assert.Equal(t, "stays", p.sh("cat dst/part/other"), "a mount that the sender lacks is left alone")
	p.sh("echo beneath > src/part/file")
	require.ErrorContains(t, p.run(), p.dir+"/dst/part: a file system is mounted there on n2 and not on n1")
}

func TestNothingIsReceivedBeneathABareMountPointOfTheService(t *testing.T) {
	p := newMirrors(t)
	p.sh("mkdir src/part; mount -t tmpfs part src/part; echo deep > src/part/file")
	p.receiver.Resource.Siblings = fsAt(p.dir + "/dst/part")
	require.ErrorContains(t, p.run(), "is not mounted on n2 (fs#1), so the copy would be hidden")
	assert.Empty(t, p.sh("ls -A dst"))

	p.sender.Resource.Siblings = []sdk.Resource{{ID: "sync#2", Keywords: map[string]string{"src": p.dir + "/src/part/"}}}
	require.NoError(t, p.run(), "the mount has a sync of its own")
}

func TestACopyIsAsPrivateAsItsSource(t *testing.T) {
	p := newPair(t, "src=$DIR/a/private/data/", "dst=$DIR/b/private/data")
	p.sh("mkdir -p a/private/data; chown 1234 a/private; chmod 700 a/private; touch a/private/data/secret")
	require.NoError(t, p.run())
	assert.Equal(t, "700 1234\n755 0", p.sh("stat -c '%a %u' b/private b/private/data"))

	// The same paths on two nodes, of which the receiver has an open parent already.
	open, err := os.MkdirTemp("/dev/shm", "open") //nolint:usetesting // a test's own directory is private
	require.NoError(t, err)
	defer os.RemoveAll(open)
	p.sh("cd " + open + "; mkdir -p private/data; chmod 755 . private private/data; touch private/other")
	theirs := []parent{{open + "/private", attributes{Mode: unix.S_IFDIR | 0o750, GID: 1234}}}
	require.ErrorContains(t, closeParents([]string{open + "/private/data"}, theirs, "n1"), "chmod o-x")
	p.sh("rm " + open + "/private/other")
	require.NoError(t, closeParents([]string{open + "/private/data"}, theirs, "n1"))
	assert.Equal(t, "750 1234", p.sh("stat -c '%a %g' "+open+"/private"))
}

func TestTheStateDirectoryIsNotReceived(t *testing.T) {
	p := newMirrors(t)
	p.receiver.Resource.Places.StateDir = p.dir + "/dst/holdfast/sync#1"
	p.sh("mkdir -p src/holdfast/sync#1 dst/holdfast; echo n1 | tee src/holdfast/node.key src/holdfast/sync#1/syncs.json")
	p.sh("echo n2 > dst/holdfast/node.key")
	require.ErrorContains(t, p.run(), "holdfast's state directory")
	assert.Equal(t, "n2", p.sh("cat dst/holdfast/node.key"))
}
