package sync

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == bridgeArgument {
		Serve()
		return
	}
	stage.Main(m, Serve)
}

// pair is two drivers, joined as the agents would join them. $DIR in keywords is a scratch directory.
type pair struct {
	t                *testing.T
	dir              string
	sender, receiver *conformance.Subject
}

func newPair(t *testing.T, keywords ...string) pair {
	sandbox.NeedProgram(t, "rsync")
	sandbox.NeedRoot(t, "rsync's daemon")
	p := pair{t: t, dir: scratch(t)}
	keywords = append([]string{"src=$DIR/src/", "dst=$DIR/dst"}, keywords...)
	for i := range keywords {
		keywords[i] = strings.ReplaceAll(keywords[i], "$DIR", p.dir)
	}
	p.sender = conformance.Open(t, stage.Self, stage.Sample("rsync", keywords...))
	p.receiver = conformance.Open(t, stage.Self, stage.Sample("rsync", keywords...))
	p.receiver.Resource.Node = "n2"
	p.sender.Resource.Node, p.sender.Grant = "n1", sdk.Grant{Cluster: "test", FencingToken: 1}
	p.sh("mkdir src; echo one > src/file")
	return p
}

// scratch is in memory, so that a receiver's flush does not wait for the machine's disk.
func scratch(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, unix.Mount("scratch", dir, "tmpfs", 0, ""))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func (p pair) sh(script string) string { return stage.Sh(p.t, `cd "$1"; `+script, p.dir) }

// newMirrors is a pair on which each node receives where it sends from: n1 in src, and n2 in dst.
func newMirrors(t *testing.T, keywords ...string) pair {
	p := newPair(t, keywords...)
	p.sender.Resource.Keywords["dst"], p.receiver.Resource.Keywords["src"] = p.dir+"/src", p.dir+"/dst/"
	return p
}

// takenOver is the pair once the receiver has become the owner.
func (p pair) takenOver() pair {
	p.sender, p.receiver = p.receiver, p.sender
	p.sender.Grant = sdk.Grant{Cluster: "test", FencingToken: p.receiver.Grant.FencingToken + 1}
	_, err := p.sender.Promote()
	require.NoError(p.t, err)
	return p
}

func (p pair) run(others ...sdk.Peer) error { return p.runUntil(p.t.Context(), "", others...) }

func (p pair) runUntil(ctx context.Context, last sdk.LastRun, others ...sdk.Peer) error {
	to := sdk.Peer{Node: p.receiver.Resource.Node, Open: func(ctx context.Context) (sdk.Stream, error) {
		return p.receiver.Driver.Receive(ctx, p.receiver.Resource, sdk.Sender{Node: p.sender.Resource.Node})
	}}
	ctx, cancel := context.WithTimeout(sdk.WithPeers(ctx, append(others, to)), time.Minute)
	defer cancel()
	grant := p.sender.Grant
	grant.LeaseDeadline, grant.Last = boottime.Now().Add(time.Minute), last
	return p.sender.Driver.Run(ctx, p.sender.Resource, grant)
}

func (p pair) copyOn(s *conformance.Subject) sdk.Copy {
	p.t.Helper()
	found, err := s.ReadCopy()
	require.NoError(p.t, err)
	return found
}

// listing describes a tree: its names, attributes and contents.
func (p pair) listing(dir string) string {
	return p.sh("cd " + dir +
		`; find . -name '.holdfast-sync.*' -prune -o -printf '%p %y %m %U:%G %l\n' -type f -printf '%p %T@\n' -exec cksum {} + | sort`)
}

func (p pair) requireStatus(s *conformance.Subject, state sdk.State, details ...string) {
	p.t.Helper()
	status, err := s.Status()
	require.NoError(p.t, err)
	require.Equal(p.t, state, status.State, status.Detail)
	for _, detail := range details {
		require.Contains(p.t, status.Detail, detail)
	}
}

func fsAt(point string) []sdk.Resource {
	return []sdk.Resource{{ID: "fs#1", Type: "tmpfs", Keywords: map[string]string{"mnt": point}}}
}

func TestConformance(t *testing.T) {
	sandbox.NeedProgram(t, "rsync")
	conformance.Test(t, stage.Self, stage.Sample("rsync", "src="+t.TempDir()+"/", "dst="+t.TempDir(), "target=local nodes"))
}

func TestMirror(t *testing.T) {
	p := newPair(t, "options=--exclude *.tmp")
	p.sh(`cd src; mkdir -m 750 'a dir'; head -c 5000000 /dev/urandom > 'a dir/big'
		ln file twin; ln -s /etc/passwd link; touch x.tmp gone; chmod 4711 file`)
	p.sh("chown 1234:5678 src/gone")
	p.requireStatus(p.receiver, sdk.NotApplicable)
	listing := func(dir string) string {
		return p.sh("cd " + dir + `; find . ! -name x.tmp -printf '%p %m %U:%G %n %l\n' | sort; cat file 'a dir/big' | cksum`)
	}
	require.NoError(t, p.run())
	assert.Equal(t, listing("src"), listing("dst"))
	assert.NoFileExists(t, p.dir+"/dst/x.tmp")

	p.sh("touch -d @1700000000.1 src/file dst/file; echo two > src/file; touch -d @1700000000.2 src/file; rm src/gone")
	require.NoError(t, p.run())
	assert.Equal(t, listing("src"), listing("dst"), "after a change of the same size within the same second")
	p.requireStatus(p.sender, sdk.Up, "the copy on n2 is")
	p.requireStatus(p.receiver, sdk.Up, "the copy from n1 is")
	assert.Contains(t, p.sender.Log(), "Number of files")
}

func TestWhereACopyLands(t *testing.T) {
	for _, c := range [][3]string{
		{"$DIR/src", "$DIR/dst", "dst/src/file"},
		{"$DIR/src/", "$DIR/new/50% #[x]; %PATH%", "new/50% #[x]; %PATH%/file"},
		{"$DIR/src/file", "$DIR/dst/", "dst/file"},
		{"$DIR/src/file", "$DIR/dst/other name", "dst/other name"},
	} {
		for _, target := range []string{"nodes", "local"} {
			t.Run(c[2]+" "+target, func(t *testing.T) {
				p := newPair(t, "src="+c[0], "dst="+c[1], "target="+target)
				require.NoError(t, p.run())
				text, err := os.ReadFile(filepath.Join(p.dir, c[2]))
				require.NoError(t, err)
				assert.Equal(t, "one\n", string(text))
			})
		}
	}
}

func TestChecksumFindsAChangeOfTheSameSizeAndTime(t *testing.T) {
	p := newPair(t, "options=--checksum")
	p.sh("mkdir dst; echo two > dst/file; touch -r src/file dst/file")
	require.NoError(t, p.run())
	assert.Equal(t, "one", p.sh("cat dst/file"))
}

func TestOnlyTheReceiversDestinationIsWritten(t *testing.T) {
	p := newPair(t)
	p.sh("mkdir dst elsewhere; echo outdated > dst/file")
	p.sender.Resource.Keywords["dst"] = p.dir + "/elsewhere"
	p.sender.Resource.Keywords["options"] = "--backup --backup-dir=../elsewhere"
	require.NoError(t, p.run())
	assert.Equal(t, "one", p.sh("cat dst/file"))
	assert.Empty(t, p.sh("ls -A elsewhere"))

	p = newPair(t, "src=$DIR/src/file", "dst=$DIR/dst/file")
	p.sh("mkdir dst; echo outdated > dst/file; echo mine > dst/file.keep")
	p.sender.Resource.Keywords["options"] = "--backup --suffix=.keep"
	require.ErrorContains(t, p.run(), "refuse")
	assert.Equal(t, "mine", p.sh("cat dst/file.keep"))
}

func TestUnmountedSourceLeavesTheTargetAlone(t *testing.T) {
	for name, c := range map[string][2]string{
		"at the source": {"src/", "src"}, "within it": {"src/", "src/part"}, "above it": {"src/part/", "src"}, "behind a link": {"link/", "src"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, "src=$DIR/"+c[0])
			p.sender.Resource.Siblings = fsAt(p.dir + "/" + c[1])
			p.sh("mkdir src/part; ln -s src link; mount -t tmpfs data " + c[1] + "; mkdir -p src/part")
			require.NoError(t, p.run())
			p.sh("umount " + c[1] + "; touch dst/precious")
			require.ErrorContains(t, p.run(), "is not mounted on n1 (fs#1)")
			assert.FileExists(t, p.dir+"/dst/precious")
			p.requireStatus(p.sender, sdk.Warn, "last good sync")
		})
	}
}

func TestReceiverNeedsItsFileSystems(t *testing.T) {
	p := newPair(t, "dstfs=$DIR/dst")
	require.ErrorContains(t, p.run(), "dstfs: "+p.dir+"/dst is not mounted on n2")
	delete(p.receiver.Resource.Keywords, "dstfs")
	p.receiver.Resource.Siblings = fsAt(p.dir + "/dst")
	require.ErrorContains(t, p.run(), "standby = true")
	assert.NoDirExists(t, p.dir+"/dst")
	p.sh("mkdir dst; mount -t tmpfs -o size=64k data dst")
	require.NoError(t, p.run())
	p.sh("echo two > src/file; head -c 1000000 /dev/zero > src/later")
	require.ErrorContains(t, p.run(), "No space left")
	assert.Equal(t, "file\none", p.sh("ls -A dst; cat dst/file"))
	p.requireStatus(p.receiver, sdk.Warn, "is stale, as the last sync failed (last good sync")
}

func TestPeersThatGetNoCopy(t *testing.T) {
	p := newPair(t, "target=nodes")
	failing := func(err error) func(context.Context) (sdk.Stream, error) {
		return func(context.Context) (sdk.Stream, error) { return nil, err }
	}
	require.NoError(t, p.run(
		sdk.Peer{Node: "down", Down: true}, sdk.Peer{Node: "prd", Barred: "of its env"},
		sdk.Peer{Node: "off", Open: failing(sdk.ErrDeclined)}, sdk.Peer{Node: "drp", DRP: true, Open: failing(errors.New("no target"))},
	))
	p.requireStatus(p.sender, sdk.Warn, "the copy on down is stale", "prd gets no copy: of its env", "off gets no copy")
	p.sh("echo two > src/file")
	require.EqualError(t, p.run(sdk.Peer{Node: "n3", Open: failing(errors.New("no route"))}), "to n3: no route")
	assert.Equal(t, "two", p.sh("cat dst/file"))
}

func TestARunThatReachesNobodyFails(t *testing.T) {
	p := newPair(t)
	run := func(peers ...sdk.Peer) error {
		return p.sender.Driver.Run(sdk.WithPeers(t.Context(), peers), p.sender.Resource,
			sdk.Grant{LeaseDeadline: boottime.Now().Add(time.Minute)})
	}
	require.ErrorContains(t, run(), "nothing was copied")
	require.EqualError(t, run(sdk.Peer{Node: "n2", Down: true}, sdk.Peer{Node: "n3", Barred: "of its env"}),
		"nothing was copied: n2 is down; n3 gets no copy: of its env")
}

func TestTimeoutCutsASlowCopy(t *testing.T) {
	p := newPair(t, "bwlimit=10", "timeout=1s")
	p.sh("head -c 2000000 /dev/urandom > src/big")
	require.EqualError(t, p.run(), "to n2: timed out after 1s")
	require.NoError(t, p.receiver.Driver.Settle(t.Context(), p.receiver.Resource))
	for _, s := range []*conformance.Subject{p.sender, p.receiver} {
		pids, err := s.Group().Pids()
		require.NoError(t, err)
		assert.Empty(t, pids)
	}
	assert.NotContains(t, p.sh("ls -A dst"), "big")
}

func TestACopyOlderThanMaxDelayWarns(t *testing.T) {
	now := time.Now()
	h := history{Sent: []copyState{{Node: "n2", Good: now.Add(-time.Hour)}}}
	assert.Equal(t, sdk.Status{State: sdk.Up, Detail: "the copy on n2 is 1h0m0s old"}, h.status(now, 2*time.Hour))
	assert.Equal(t, sdk.Status{State: sdk.Warn, Detail: "the copy on n2 is 1h0m0s old, past max_delay"}, h.status(now, time.Minute))
	assert.Equal(t, sdk.Up, h.status(now, 0).State)
}

func TestFaultyKeywordsAreRefused(t *testing.T) {
	for given, fault := range map[string]string{
		"src=data": "absolute", "dst=data": "absolute", "dst=/": "delete all", "dstfs=srv": "absolute", "bwlimit=fast": "KiB",
		"options=-zn": "-n cannot", "options=--rsh=ssh": "--rsh cannot", "options=-z /etc": "not an option", "options=--exclude": "needs a value",
		"options=-- -z": "not an option", "target=local": "overlaps",
		"options=-z -f '- *.new' -f-_n --exclude -e": "", "bwlimit=1.5m": "",
	} {
		r, err := stage.Sample("rsync", "src=/srv/", "dst=/srv/copy", given).Resource(new(driver).Describe())
		require.NoError(t, err)
		problems := new(driver).Validate(t.Context(), r, false).Problems
		if fault == "" {
			assert.Empty(t, problems, given)
		} else if assert.Len(t, problems, 1, given) {
			assert.Contains(t, problems[0].Message, fault, given)
		}
	}
}

func FuzzNoAcceptedOptionIsReserved(f *testing.F) {
	for _, seed := range []string{"-avz --exclude *.tmp", "-f-e", "--bwlimit=5 -ae ssh"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if words := strings.Fields(text); checkOptions(words) == nil {
			require.Error(t, checkOptions(append(words, "--rsh=ssh")), "what follows them must count as an option")
		}
	})
}
