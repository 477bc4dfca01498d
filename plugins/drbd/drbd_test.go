package drbd

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
)

// These were recorded from drbd-utils 9.22 and the module 8.4.11.
const (
	primaryInSync = `exists resource name:r0 role:Primary suspended:no write-ordering:flush
exists connection name:r0 peer-node-id:0 conn-name:peer connection:Connected role:Secondary congested:no
exists device name:r0 volume:0 minor:0 disk:UpToDate size:32728 read:33398 written:34150 al-writes:10 blocked:no
exists peer-device name:r0 peer-node-id:0 conn-name:peer volume:0 replication:Established peer-disk:UpToDate sent:305 out-of-sync:0
exists -
`
	primaryFrozen = `exists resource name:r0 role:Primary suspended:fencing write-ordering:flush
exists connection name:r0 peer-node-id:0 conn-name:peer connection:Connecting role:Unknown congested:no
exists device name:r0 volume:0 minor:0 disk:UpToDate size:32728 read:33398 written:34150 al-writes:10 blocked:upper
exists peer-device name:r0 peer-node-id:0 conn-name:peer volume:0 replication:Off peer-disk:DUnknown sent:305 out-of-sync:0
exists -
`
	secondaryCutOff = `exists resource name:r0 role:Secondary suspended:no
exists connection name:r0 peer-node-id:0 connection:StandAlone role:Unknown
exists device name:r0 volume:0 minor:0 disk:UpToDate
exists peer-device name:r0 peer-node-id:0 volume:0 replication:Off peer-disk:DUnknown resync-suspended:no
exists -
`
	secondaryInSync = `exists resource name:r0 role:Secondary suspended:no
exists connection name:r0 peer-node-id:0 conn-name:peer connection:Connected role:Primary
exists device name:r0 volume:0 minor:0 disk:UpToDate
exists peer-device name:r0 peer-node-id:0 conn-name:peer volume:0 replication:Established peer-disk:UpToDate resync-suspended:no
exists -
`
	dryRun = `drbdsetup-84 new-resource r0
drbdsetup-84 new-minor r0 0 0
drbdmeta 0 v08 /dev/vdb internal apply-al
drbdsetup-84 attach 0 /dev/vdb /dev/vdb internal --fencing=resource-and-stonith
drbdsetup-84 connect r0 ipv4:10.77.0.201:7789 ipv4:10.77.0.202:7789 --shared-secret=s3\ cr --cram-hmac-alg=sha1`
	shownOptions = `resource r0 {
    net {
        cram-hmac-alg   	"sha1";
    }
    _this_host {
        address			ipv4 10.77.0.201:7789;
        volume 0 {
            device			minor 0;
            disk			"/dev/vdb";
            meta-disk			internal;
            disk {
                fencing         	resource-and-stonith;
            }
        }
    }
}`
	// noMetadata stands for drbdmeta's exit status 1.
	noMetadata = "No valid meta data found"

	askState = "drbdsetup events2 --now --statistics r0"
	askFiles = "drbdadm --dry-run up r0"
	askShown = "drbdsetup show r0"
)

// node is a driver whose programs are recordings. The real ones would load the module.
type node struct {
	resource
	t       *testing.T
	answers map[string]string
	// leadsTo has the state that a command leaves.
	leadsTo map[string]string
	// changes are the commands that were no questions.
	changes []string
	leased  *exec.Cmd
}

var grant = sdk.Grant{Cluster: "c", FencingToken: 7}

func newNode(t *testing.T, state string) *node {
	n := &node{t: t, answers: map[string]string{askState: state, askFiles: dryRun, askShown: shownOptions}}
	d := &driver{runDir: t.TempDir(), module: t.TempDir(), output: n.answer, startSentinel: n.lease}
	require.NoError(t, os.Mkdir(filepath.Join(d.module, "parameters"), 0o755))
	require.NoError(t, os.WriteFile(d.helperParameter(), []byte("/nowhere/drbdadm\n"), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(d.module, "version"), []byte("8.4.11\n"), 0o644))
	n.resource = d.open(sdk.Resource{
		Service: "web", ID: "disk#1", Type: "drbd", Node: "a", Keywords: map[string]string{"res": "r0"},
		Places:   sdk.Places{StateDir: t.TempDir(), ProcessGroup: t.TempDir() + "/web/disk#1"},
		Topology: sdk.Topology{Cluster: "c", Members: []sdk.Member{{Node: "a"}, {Node: "b"}}},
	})
	return n
}

// newPrimary has been promoted with its peer in sync.
func newPrimary(t *testing.T) *node {
	n := newNode(t, primaryInSync)
	adopting := grant
	adopting.Adopt = true
	require.NoError(t, n.Promote(t.Context(), n.r, adopting, []string{"b"}))
	n.changes = nil
	return n
}

// newSecondary follows b.
func newSecondary(t *testing.T) *node {
	n := newNode(t, secondaryInSync)
	n.r.Topology.Primary, n.r.Topology.Token, n.r.Topology.Promoted = "b", 6, true
	require.NoError(t, n.Follow(t.Context(), n.r))
	require.Equal(t, sdk.Version{Cluster: "c", Token: 6}, n.read().Version)
	return n
}

func (n *node) answer(_ context.Context, argv ...string) (string, error) {
	command := strings.Join(argv, " ")
	answer, known := n.answers[command]
	if !known && argv[1] != "--dry-run" {
		n.changes = append(n.changes, command)
	}
	if answer == noMetadata {
		return "", exec.CommandContext(n.t.Context(), "false").Run()
	}
	if next := n.leadsTo[command]; next != "" {
		n.answers[askState] = next
	}
	return answer, nil
}

func (n *node) lease(sdk.Resource) (s sentinel, err error) {
	cmd := exec.CommandContext(n.t.Context(), "sleep", "3600")
	require.NoError(n.t, cmd.Start())
	n.t.Cleanup(func() { _ = cmd.Wait() })
	n.leased = cmd
	s.Process, err = procgroup.Identify(cmd.Process.Pid)
	return s, err
}

func (n *node) read() sdk.Replica {
	found, err := n.ReadReplica(n.t.Context(), n.r)
	require.NoError(n.t, err)
	return found
}

// askHandler runs the handler, and calls meanwhile once that has twice found it had to wait.
func (n *node) askHandler(meanwhile func()) int {
	looks := 0
	d := &driver{runDir: n.runDir, module: n.module, output: func(ctx context.Context, argv ...string) (string, error) {
		if looks++; looks == 2 {
			meanwhile()
		}
		return n.answer(ctx, argv...)
	}}
	return d.handle(n.t.Context(), "fence-peer", "r0")
}

func TestOnlyOneResourceCanBeNamed(t *testing.T) {
	n := newNode(t, "")
	for name, fails := range map[string]bool{
		"r0": false, "web.data-1": false, "all": true, "minor-0": true, "-c": true, "../x": true, "r0/1": true,
	} {
		n.r.Keywords["res"] = name
		v := n.Validate(t.Context(), n.r, false)
		assert.Equal(t, fails, v.Failed(), name)
	}
}

func TestUnsafeFilesAreRefused(t *testing.T) {
	check := func(change func(*node)) (v sdk.Validation) {
		n := newNode(t, "")
		change(n)
		n.validateConfig(t.Context(), &v)
		return v
	}
	assert.Empty(t, check(func(n *node) { n.answers[askFiles] += " --protocol=C --allow-two-primaries=no" }).Problems)
	for _, option := range []string{
		"protocol=A", "protocol=B", "allow-two-primaries=yes", "after-sb-0pri=discard-zero-changes", "after-sb-1pri=consensus",
		"after-sb-2pri=violently-as0p", "always-asbp=yes", "rr-conflict=violently", "on-congestion=pull-ahead",
	} {
		v := check(func(n *node) { n.answers[askFiles] += " --" + option })
		require.True(t, v.Failed(), option)
		assert.Contains(t, v.Problems[0].Message, strings.Replace(option, "=", " ", 1))
	}
	for _, change := range []func(*node){
		func(n *node) { n.answers["drbdadm --dry-run sh-b-pri r0"] = "drbdsetup-84 primary 0\n" },
		func(n *node) {
			require.NoError(t, os.WriteFile(filepath.Join(n.module, "version"), []byte("9.2.8\n"), 0o644))
		},
	} {
		v := check(change)
		assert.True(t, v.Failed())
	}
	v := check(func(n *node) {
		n.answers["drbdadm --dry-run fence-peer r0"] = "/bin/sh -c /usr/lib/drbd/crm-fence-peer.sh\n"
	})
	assert.False(t, v.Failed())
	assert.Len(t, v.Problems, 1)
}

func TestFilesWithoutTheFencingPolicyAreRefused(t *testing.T) {
	const remedy = "put `disk { fencing resource-and-stonith; }` into `resource r0`"
	for name, files := range map[string]string{
		"none":              strings.Replace(dryRun, " --fencing="+freezing, "", 1),
		"another":           strings.Replace(dryRun, freezing, "resource-only", 1),
		"one volume of two": dryRun + "\ndrbdmeta 1 v08 /dev/vdc internal apply-al\ndrbdsetup-84 attach 1 /dev/vdc /dev/vdc internal",
	} {
		n := newSecondary(t)
		n.answers[askFiles], n.answers[askState] = files, secondaryCutOff
		var v sdk.Validation
		n.validateConfig(t.Context(), &v)
		require.True(t, v.Failed(), name)
		assert.Contains(t, v.Problems[0].Message, remedy)
		// They may have been edited since they were validated.
		require.ErrorContains(t, n.Promote(t.Context(), n.r, grant, nil), remedy)
		require.ErrorContains(t, n.Follow(t.Context(), n.r), remedy)
		assert.Empty(t, n.changes)
	}
}

func TestVolumesWithExternalMetadata(t *testing.T) {
	c, err := parseConfig(`drbdmeta 1 v08 /dev/m flex-external apply-al
drbdsetup-84 attach 1 /dev/x /dev/m flexible
drbdmeta 2 v08 /dev/n 3 apply-al
drbdsetup-84 attach 2 /dev/y /dev/n 3`)
	require.NoError(t, err)
	assert.Equal(t, []volumeConfig{{"1", "/dev/x", "/dev/m", "flex-external"}, {"2", "/dev/y", "/dev/n", "3"}}, c.volumes)
	assert.ErrorContains(t, newNode(t, "").checkBlank(t.Context(), c.volumes[1]), "other resources' metadata")
}

func TestErrorsLeaveOutTheSecret(t *testing.T) {
	for cause, rest := range map[string]string{
		"r0: Failure: (158) Unknown resource":         " Command 'drbdsetup-84 connect r0 --shared-secret=s3 cr' terminated",
		"r0.res:3: Parse error: ';' expected":         ", but got 's3cr' (TK 282)",
		"r0.res:3: Unterminated double quoted string": ` >>>"s3cr; } ...<<<`,
	} {
		d := &driver{output: func(context.Context, ...string) (string, error) { return "", errors.New(cause + rest) }}
		assert.EqualError(t, d.run(t.Context(), "drbdadm"), cause)
	}
}

func TestWritesWaitUntilThePrimaryIsRecordedAlone(t *testing.T) {
	n := newPrimary(t)
	assert.Equal(t, []sdk.Follower{{Node: "b", InSync: true}}, n.read().Followers)
	n.answers[askState] = primaryFrozen
	assert.Empty(t, n.read().Followers)

	_, err := n.Confirm(t.Context(), n.r, sdk.Grant{Cluster: "c", FencingToken: 6}, nil)
	require.ErrorContains(t, err, "not the primary under this fencing token")
	n.leadsTo = map[string]string{"drbdsetup resume-io 0": strings.Replace(primaryFrozen, "fencing", "no", 1)}
	waited := false
	assert.Equal(t, peerOutdated, n.askHandler(func() {
		waited = true
		_, err = n.Confirm(t.Context(), n.r, grant, nil)
	}))
	require.NoError(t, err)
	assert.True(t, waited)
	assert.Equal(t, sdk.Version{Cluster: "c", Token: 7, Position: ahead}, n.read().Version, "the peer's version must not include it")
}

func TestThePeerConfirmsOnlyOnceInSync(t *testing.T) {
	n := newPrimary(t)
	confirm := func(state string, nodes ...string) (sdk.Version, error) {
		n.answers[askState] = state
		return n.Confirm(t.Context(), n.r, grant, nodes)
	}
	for _, state := range []string{primaryFrozen, strings.Replace(primaryInSync, "peer-disk:UpToDate", "peer-disk:Inconsistent", 1)} {
		_, err := confirm(primaryInSync)
		require.NoError(t, err)
		_, err = confirm(state, "b")
		require.ErrorContains(t, err, "not in sync")
		assert.EqualValues(t, ahead, n.read().Version.Position)
	}
	version, err := confirm(primaryInSync, "b")
	require.NoError(t, err)
	assert.Equal(t, sdk.Version{Cluster: "c", Token: 7}, version)
	assert.Equal(t, version, n.read().Version)
	n.answers[askState] = primaryFrozen
	assert.Equal(t, refused, n.askHandler(func() { n.answers[askState] = primaryInSync }))
}

func TestOptionsChangedByHandAreMendedOrReported(t *testing.T) {
	n := newPrimary(t)
	n.answers[askShown] = strings.Replace(shownOptions, freezing, "resource-only", 1)
	n.answers[askState] = strings.Replace(primaryFrozen, "Connecting", "StandAlone", 1)
	require.NoError(t, n.mend(t.Context()))
	assert.Equal(t, []string{"drbdsetup disk-options 0 --fencing=" + freezing, "drbdadm connect r0"}, n.changes)

	n.answers[askState], n.answers[askShown] = primaryInSync, "        protocol        \tB;\n"+shownOptions
	assert.Equal(t, []sdk.Follower{{Node: "b"}}, n.read().Followers)
	assert.Contains(t, n.read().Detail, "`protocol B`")
}

func TestTheHandlerPromotesNoSecondary(t *testing.T) {
	n := newPrimary(t)
	_, err := n.Confirm(t.Context(), n.r, grant, nil)
	require.NoError(t, err)
	n.leadsTo = map[string]string{"drbdsetup secondary 0": secondaryCutOff}
	require.NoError(t, n.Demote(t.Context(), n.r))
	assert.Equal(t, refused, n.askHandler(func() { t.Error("it waits") }))
	require.ErrorIs(t, n.Promote(t.Context(), n.r, grant, []string{"b"}), sdk.ErrNoReplica)

	require.NoError(t, n.Stop(t.Context(), n.r))
	helper, err := os.ReadFile(n.helperParameter())
	require.NoError(t, err)
	assert.Equal(t, "/nowhere/drbdadm", string(helper))
}

func TestAFreezeEndsWithTheLeaseOnlyIfNobodyCanAcknowledge(t *testing.T) {
	for sibling, ends := range map[string]bool{"simple": true, "ocf": false} {
		n := newPrimary(t)
		n.r.Siblings = []sdk.Resource{{ID: "app#1", Type: sibling}}
		require.NoError(t, n.keepSentinel())
		require.NoError(t, n.leased.Process.Kill())
		require.NoError(t, n.sentinel().Process.Wait(t.Context()))
		alone := strings.Replace(primaryFrozen, "Connecting", "StandAlone", 1)
		n.answers[askState] = primaryFrozen
		n.leadsTo = map[string]string{
			"drbdadm disconnect --force r0": alone, "drbdsetup detach 0 --force": strings.Replace(alone, "UpToDate", "Diskless", 1),
		}
		assert.Equal(t, refused, n.askHandler(func() {
			if !ends {
				n.answers[askState] = primaryInSync
			}
		}))
		if ends {
			assert.Equal(t, []string{"drbdadm disconnect --force r0", "drbdsetup detach 0 --force", "drbdsetup resume-io 0"}, n.changes)
		} else {
			assert.Empty(t, n.changes)
		}
	}
}

func TestFrozenWritesAreResumedOnlyOnceTheMetadataAreOutOfReach(t *testing.T) {
	n, looks := newPrimary(t), 0
	n.output = func(ctx context.Context, argv ...string) (string, error) {
		if looks++; argv[1] == "resume-io" {
			assert.Contains(t, n.answers[askState], "Diskless")
		}
		n.answers[askState] = strings.Replace(primaryFrozen, "UpToDate", map[bool]string{true: "Failed", false: "Diskless"}[looks < 4], 1)
		return n.answer(ctx, argv...)
	}
	require.NoError(t, n.failIO(t.Context(), state{standAlone: true, minors: []string{"0"}}))
	assert.Equal(t, []string{"drbdsetup detach 0 --force", "drbdsetup resume-io 0"}, n.changes)
}

func TestACopyThatMayHaveMissedWritesIsUnfitUntilInSync(t *testing.T) {
	for why, state := range map[string]string{
		"its disk failed":  strings.Replace(secondaryInSync, " disk:UpToDate", " disk:Diskless", 1),
		"promoted by hand": strings.Replace(secondaryCutOff, "Secondary", "Primary", 1),
	} {
		n := newSecondary(t)
		n.answers[askState] = state
		n.read()
		n.answers[askState] = secondaryCutOff
		assert.Contains(t, n.read().Unfit, why)
		require.ErrorContains(t, n.Promote(t.Context(), n.r, grant, nil), why)
		n.answers[askState] = secondaryInSync
		assert.Empty(t, n.read().Unfit)
	}
}

func TestAnOutdatedCopyNeedsAnOperatorsWord(t *testing.T) {
	n := newSecondary(t)
	accepting := grant
	accepting.AcceptDataLoss = true
	n.answers[askState] = strings.Replace(secondaryCutOff, "UpToDate", "Inconsistent", 1)
	require.Error(t, n.Promote(t.Context(), n.r, accepting, nil))
	n.answers[askState] = strings.Replace(secondaryCutOff, "UpToDate", "Outdated", 1)
	assert.Equal(t, isOutdated, n.read().Unfit)
	require.ErrorContains(t, n.Promote(t.Context(), n.r, grant, nil), isOutdated)
	assert.Empty(t, n.changes)
	require.NoError(t, n.Promote(t.Context(), n.r, accepting, nil))
	assert.Equal(t, []string{"drbdsetup primary 0 --force", "drbdadm connect r0"}, n.changes)
}

func TestASplitBrainIsReportedAndLeftAlone(t *testing.T) {
	n := newSecondary(t)
	n.answers[askState] = secondaryCutOff
	n.handle(t.Context(), "split-brain", "minor-0")
	assert.Contains(t, n.read().Unfit, "drbdadm connect --discard-my-data r0")
	require.ErrorContains(t, n.Follow(t.Context(), n.r), "split brain")
	assert.Empty(t, n.changes)
	n.answers[askState] = strings.Replace(secondaryCutOff, "StandAlone", "Connected", 1)
	assert.Contains(t, n.read().Unfit, "split brain", "during the handshake")
	n.answers[askState] = secondaryInSync
	assert.Empty(t, n.read().Unfit)
}

func TestForeignDataIsLeftAlone(t *testing.T) {
	for _, state := range []string{primaryInSync, secondaryCutOff, "exists -\n"} {
		n := newNode(t, state)
		n.answers["drbdmeta 0 v08 /dev/vdb internal get-gi"] = "0000000000000004" + strings.Repeat(":0000000000000000", 3) + ":0:0:0:0:0:0:0\n"
		created, err := n.Provision(t.Context(), n.r, true)
		require.NoError(t, err)
		assert.False(t, created)
		require.NoError(t, errors.Join(n.Start(t.Context(), n.r, grant), n.Detach(t.Context(), n.r), n.Demote(t.Context(), n.r)))
		require.Error(t, n.Follow(t.Context(), n.r))
		require.ErrorContains(t, n.Promote(t.Context(), n.r, grant, nil), "--adopt")
		require.NoError(t, errors.Join(n.Stop(t.Context(), n.r), n.Unprovision(t.Context(), n.r, true)))
		assert.True(t, n.read().Foreign)
		assert.Empty(t, n.changes)
	}
}

func TestADiskThatHasTakenTheNameOfOursIsNotErased(t *testing.T) {
	n, disk := newNode(t, "exists -\n"), filepath.Join(t.TempDir(), "disk")
	n.answers[askFiles] = strings.ReplaceAll(dryRun, "/dev/vdb", disk)
	drbdmeta := "drbdmeta 0 v08 " + disk + " internal "
	n.answers[drbdmeta+"get-gi"] = "8000000000000002" + strings.Repeat(":0000000000000000", 3) + ":1:1:0:0:0:0:0\n"
	n.answers[drbdmeta+"read-dev-uuid"] = "0BADD15C00000001\n"
	require.NoError(t, os.WriteFile(disk, []byte("data"), 0o600))
	c, err := n.config(t.Context())
	require.NoError(t, err)
	_, err = n.amend(func(next *record) { *next = record{Name: "r0", Made: c.devices(), Mark: "12345678"} })
	require.NoError(t, err)
	require.ErrorContains(t, n.Unprovision(t.Context(), n.r, true), "is not the disk that was prepared for r0")
	content, err := os.ReadFile(disk)
	require.NoError(t, err)
	assert.Equal(t, "data", string(content))
}

func TestADiskWithDataIsNotBlank(t *testing.T) {
	n, disk := newNode(t, "exists -\n"), filepath.Join(t.TempDir(), "disk")
	n.answers[askFiles] = strings.ReplaceAll(dryRun, "/dev/vdb", disk)
	n.answers["drbdmeta 0 v08 "+disk+" internal get-gi"] = noMetadata
	content := make([]byte, 1<<20)
	require.NoError(t, os.WriteFile(disk, content, 0o600))
	assert.Equal(t, sdk.Replica{State: sdk.CopyBlank, Role: sdk.RoleStopped}, n.read())

	copy(content[0x10040:], "_BHRfS_M")
	require.NoError(t, os.WriteFile(disk, content, 0o600))
	found := n.read()
	assert.True(t, found.Foreign)
	assert.Equal(t, sdk.CopyPartial, found.State)
	assert.Contains(t, found.Detail, disk+" holds data")
}

func FuzzReports(f *testing.F) {
	for _, seed := range []string{primaryInSync, primaryFrozen, secondaryCutOff, dryRun, shownOptions, "0000000000000004:0:0:0:1:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, _ := parseState(text); s.inSync() {
			assert.GreaterOrEqual(t, strings.Count(text, "disk:UpToDate"), 2)
		}
		if c, err := parseConfig(text); err == nil {
			assert.NotEmpty(t, c.volumes)
		}
		if m, _ := parseMetadata(text); m.disk == consistent {
			assert.Contains(t, text, ":1:1")
		}
		if parseShown(text).freezes(1) {
			assert.Contains(t, text, freezing)
		}
	})
}
