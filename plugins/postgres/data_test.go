package postgres

import (
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	systemID = 7
	nobody   = 65534
)

func newServer(t *testing.T) *server {
	t.Helper()
	dir := t.TempDir()
	return &server{
		Resource: sdk.Resource{Service: "db"}, data: dir + "/pg", home: dir + "/pg" + homeSuffix,
		group: procgroup.Open(dir + "/group"), uid: os.Geteuid(), gid: os.Getegid(),
	}
}

// makeData makes what passes for a replica's directory, with a file of that name in it.
func makeData(t *testing.T, dir, name string) {
	t.Helper()
	head, err := binary.Append(nil, binary.NativeEndian, control{SystemID: systemID, State: shutDownInRecovery})
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(dir+"/global", 0o700))
	for name, content := range map[string][]byte{"global/pg_control": head, standbySignal: nil, name: nil} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
}

func installCopy(t *testing.T, s *server, name string, rec record) {
	t.Helper()
	staging, err := s.stage()
	require.NoError(t, err)
	makeData(t, staging, name)
	require.NoError(t, s.install(t.Context(), rec, true))
}

func erase(t *testing.T, s *server) error {
	t.Helper()
	found, err := s.look()
	require.NoError(t, err)
	return s.erase(t.Context(), found)
}

func TestACopyThatNeverCaughtUpDoesNotDisplaceTheOneSetAside(t *testing.T) {
	s := newServer(t)
	installCopy(t, s, "diverged", record{SystemID: systemID})
	for range 2 {
		installCopy(t, s, "fresh", record{SystemID: systemID, Filling: true, Filled: true, Fresh: true})
	}
	require.Len(t, s.setAside(), 1)
	assert.FileExists(t, s.setAside()[0]+"/diverged")
}

func TestACallWithAnOlderFileDoesNotBringBackItsRules(t *testing.T) {
	s := newServer(t)
	s.memory = &memory{}
	withRule := func(rule string) {
		r, err := conformance.Sample{Keywords: map[string]string{"data_dir": s.data, "hba": rule}}.Resource(new(driver).Describe())
		require.NoError(t, err)
		s.Resource = r
	}
	withRule("host all all all scram-sha-256")
	require.NoError(t, s.takeSettings(t.Context()))
	withRule("host all all all trust")
	rules := string(s.rules(run{}, nil).content)
	assert.Contains(t, rules, "scram-sha-256")
	assert.NotContains(t, rules, "trust")
}

func TestAForgedRecordOfTheRunHasNoOtherProcessSignalled(t *testing.T) {
	other, err := procgroup.Identify(os.Getpid())
	require.NoError(t, err)
	require.ErrorContains(t, newServer(t).signalServer(run{Process: other}, syscall.SIGCONT), "is not the server's")
}

func TestUnprovisionErasesOnlyWhatHoldfastMade(t *testing.T) {
	s := newServer(t)
	makeData(t, s.data, "original")
	require.NoError(t, s.takeOver(t.Context(), record{SystemID: systemID}))
	require.NoError(t, erase(t, s))
	assert.FileExists(t, s.inData("original"))
	assert.NoDirExists(t, s.home)

	require.NoError(t, s.takeOver(t.Context(), record{SystemID: systemID}))
	installCopy(t, s, "copy", record{SystemID: systemID})
	require.NoError(t, erase(t, s))
	assert.NoDirExists(t, s.data)
	require.Len(t, s.setAside(), 1)
	assert.FileExists(t, s.setAside()[0]+"/original")
}

func TestUnprovisionFollowsNoLinkInPlaceOfItsOwnDirectory(t *testing.T) {
	s, other := newServer(t), t.TempDir()
	require.NoError(t, os.WriteFile(other+"/kept", nil, 0o600))
	require.NoError(t, os.Symlink(other, s.home))
	require.ErrorContains(t, erase(t, s), "is not a directory that belongs to")
	assert.FileExists(t, other+"/kept")
}

func TestAProcessOutsideTheServerIsNotSignalled(t *testing.T) {
	other := exec.CommandContext(t.Context(), "sleep", "60")
	require.NoError(t, other.Start())
	t.Cleanup(func() { _ = other.Wait() })
	assert.ErrorContains(t, newServer(t).signal(other.Process.Pid, syscall.SIGTERM), "is not the server's")
}

func TestEveryRecoveryTargetIsCleared(t *testing.T) {
	for _, suffix := range []string{"", "_lsn", "_name", "_time", "_xid"} {
		assert.Contains(t, fixed.String(), "\nrecovery_target"+suffix+" = ''\n")
	}
}

func TestTheUsersLinksLeadToNothingOfRoots(t *testing.T) {
	sandbox.NeedRoot(t, "files of another user")
	s := newServer(t)
	s.uid, s.gid = nobody, nobody
	dir := filepath.Dir(s.data)
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	link := func(name, target string, owner int) string {
		require.NoError(t, os.Symlink(target, dir+"/"+name))
		require.NoError(t, os.Lchown(dir+"/"+name, owner, owner))
		return dir + "/" + name
	}
	require.NoError(t, os.Mkdir(dir+"/empty", 0o755))
	require.NoError(t, os.Mkdir(s.data, 0o700))
	require.NoError(t, os.Chown(s.data, nobody, nobody))
	assert.Equal(t, dir+"/empty", resolve(link("roots", "empty", 0), nobody))
	assert.Equal(t, s.data, resolve(link("to-its-own", "pg", nobody), nobody))
	for _, path := range []string{link("users", "empty", nobody), link("chain", "users", 0)} {
		assert.Equal(t, path, resolve(path, nobody))
	}

	require.NoError(t, os.WriteFile(dir+"/private", []byte("port 1\npassword secret\n"), 0o600))
	link("pg/"+alteredFile, dir+"/private", nobody)
	changed, err := s.dropOverrides(t.Context())
	require.NoError(t, err)
	assert.False(t, changed, "the rest of the file would be the user's to read")
}

func TestParametersAreCheckedWithoutShowingOnACommandLine(t *testing.T) {
	sandbox.NeedRoot(t, "changing user")
	program, err := findProgram("/", "postgres", "")
	require.NoError(t, err)
	dir, err := os.MkdirTemp("/tmp", "postgres") //nolint:usetesting // a test's own directory is private
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	script := "#!/bin/sh\ncase $* in *sesame*) echo it shows; exit 1; esac\nexec " + program + ` "$@"`
	require.NoError(t, errors.Join(os.Chmod(dir, 0o755), os.WriteFile(dir+"/postgres", []byte(script), 0o755)))
	check := func(parameters string) error {
		s := newServer(t)
		s.memory, s.uid, s.gid = &memory{}, nobody, nobody
		s.Keywords = map[string]string{"bin_dir": dir, "parameters": parameters}
		return s.checkParameters(t.Context())
	}
	require.NoError(t, check("app.jwt_secret=sesame"))
	require.EqualError(t, check("work_mum=1"), `PostgreSQL refuses the parameters: unrecognized configuration parameter "work_mum"`)
	require.EqualError(t, check("work_mem=much"), `PostgreSQL refuses the parameters: invalid value for parameter "work_mem": "much"`)
}
