package operations

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/host/secrets"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// secretStory has Consul on a machine of its own. n3 is no member at first.
type secretStory struct {
	*lab.Lab
	t                  *testing.T
	n1, n2, n3, consul *lab.Node
	// passwords are all that db/password has been, the present one last.
	passwords []string
}

func TestASecretIsInClearOnlyInItsProgram(t *testing.T) {
	t.Parallel()
	sandbox.NeedProgram(t, "restic")
	member := lab.NodeConfig{Consul: lab.NoConsul, AgentFlags: []string{"--lease", "30s"}} // it outlasts the outage of Consul
	later := member
	later.NoAgent = true
	l := lab.New(t, lab.Config{
		Nodes: 4, BMC: true, NodeConfig: member, PerNode: map[string]lab.NodeConfig{"n3": later, "n4": {NoAgent: true}},
	})
	s := &secretStory{Lab: l, t: t, n1: l.Node("n1"), n2: l.Node("n2"), n3: l.Node("n3"), consul: l.Node("n4")}
	for _, chapter := range []func(){
		s.start, s.serveDevices, s.admit, s.change, s.outlastConsul, s.revoke, s.search, s.override, s.rebuild,
	} {
		chapter()
	}
}

func (s *secretStory) set(n *lab.Node, command, name, value string) (output string) {
	s.WaitOK("a write to Consul", func() error {
		result := n.RunInput(value+"\n", "holdfast", command, "set", name)
		output = result.Stdout
		return result.Err()
	})
	return output
}

func (s *secretStory) password() string { return s.passwords[len(s.passwords)-1] }

func (s *secretStory) setPassword(n *lab.Node) string {
	s.passwords = append(s.passwords, rand.Text())
	return s.set(n, "secret", "db/password", s.password())
}

func (s *secretStory) waitSays(n *lab.Node, text string, args ...string) {
	s.t.Helper()
	s.WaitOK(fmt.Sprintf("%v on %s to say %q", args, n, text), func() error {
		result := n.CLI(args...)
		return contains(result.Stdout+result.Stderr, text)
	})
}

// waitGiven waits for the program to start on a node with the present password, and forgets that it has.
func (s *secretStory) waitGiven(n *lab.Node) {
	s.t.Helper()
	s.WaitOK("the program to be given the password on "+n.Name, func() error {
		given, _ := os.ReadFile(n.LocalPath("given"))
		return contains(string(given), fmt.Sprintf("%x", sha256.Sum256([]byte(s.password()+" debug "+s.password()+"\n"))))
	})
	require.NoError(s.t, os.Remove(n.LocalPath("given")))
}

func (s *secretStory) start() {
	program := s.WriteFile("program", `echo "$PASSWORD $LEVEL $(cat "$1")" | sha256sum > `+lab.Local+`/given; exec sleep 3600`)
	s.Apply("db", "[DEFAULT]\nnodes = *\norchestrate = ha\n"+lab.LeaseSuffices()+"[app#1]\ntype = simple\nrestart = 3\nmonitor = true\n"+
		"start = /bin/sh "+program+" /etc/holdfast/secrets/db/password\n"+
		"secrets_environment = PASSWORD={name}/password\nconfigs_environment = LEVEL=db/level\n")
	s.set(s.n1, "configmap", "db/level", "debug")
	s.waitSays(s.n1, "run `holdfast secret set db/password`", "explain", "db")
	require.Contains(s.t, s.n1.CLI("secret", "set", "db/password").Stderr, "the value is empty")
	require.NotContains(s.t, s.n1.CLI("secret", "set", "db/password", "hunter2").Stderr, "hunter2")
	require.Equal(s.t, "db/password: created\n", s.setPassword(s.n2))
	s.WaitUp("db")
	s.n1.Holdfast("switch", "db", "--to", "n1")
	s.waitGiven(s.n1)
	require.Equal(s.t, "db/password: unchanged\n", s.set(s.n1, "secret", "db/password", s.password()))
	require.Equal(s.t, s.password(), s.n1.Holdfast("secret", "show", "db/password"))
	require.Regexp(s.t, `db/password +1 .* db$`, s.n1.Holdfast("secret", "list"))
	require.Contains(s.t, s.n1.CLI("secret", "delete", "db/password").Stderr, "is used by db")
}

func (s *secretStory) serveDevices() {
	settings := "[store#vault]\nrepository = " + s.Dir + "/vault\npassword_file = db/password\n" +
		"[fence#ipmi]\nnodes = n2\nagent = fence_ipmilan\npassword_file = bmc/{nodename}\n"
	for name, value := range s.n2.BMC.Params() {
		settings += fmt.Sprintf("option.%s = %s\n", name, value)
	}
	s.Apply("cluster", settings)
	s.waitSays(s.n1, "this node lacks the secret bmc/n2", "node", "fence", "n2", "--test")
	s.set(s.n1, "secret", "bmc/n2", s.n2.BMC.Password)
	s.waitSays(s.n1, "passes its test", "node", "fence", "n2", "--test")
	s.n1.Holdfast("snapshot", "init")
}

func (s *secretStory) admit() {
	s.Admit(s.n3)
	s.n3.StartAgent()
	s.waitSays(s.n3, s.password(), "secret", "show", "db/password")
	s.WaitOK("a switch to the new node", func() error { return s.n3.CLI("switch", "db", "--to", "n3").Err() })
	s.waitGiven(s.n3)
}

func (s *secretStory) change() {
	require.Contains(s.t, s.setPassword(s.n1), "updated to revision 2\nStill running with the old value: db\n")
	s.waitSays(s.n1, "app#1 of db was started before the secret db/password changed", "doctor")
	s.n1.Holdfast("restart", "db")
	s.waitGiven(s.n3)
	require.NotContains(s.t, s.n1.CLI("doctor").Stdout, "was started before")
}

func (s *secretStory) outlastConsul() {
	s.waitSays(s.n2, s.password(), "secret", "show", "db/password")
	s.n2.Shutdown()
	s.consul.StopConsul()
	s.n3.Process("sleep", "3600").Kill()
	s.waitGiven(s.n3)
	s.n2.PowerOn()
	s.waitSays(s.n2, s.password(), "secret", "show", "db/password")

	s.WipeConsul()
	s.WaitOK("a recovery", func() error { return s.n1.CLI("cluster", "recover").Err() })
	s.WaitMembers(s.n1, s.n2, s.n3)
	require.Equal(s.t, "db/password: unchanged\n", s.set(s.n2, "secret", "db/password", s.password()))
}

// open decrypts what Consul holds with a node's key.
func (s *secretStory) open(n *lab.Node) error {
	key := kv.ValueKey("secrets/db/password")
	pair, _, err := s.consul.Consul().KV().Get("holdfast/"+string(key), nil)
	require.NoError(s.t, err)
	record, err := kv.Decode(key, pair.Value)
	require.NoError(s.t, err)
	private, err := peer.LoadKey(n.StateDir)
	require.NoError(s.t, err)
	keys, err := secrets.NodeKeys(private)
	require.NoError(s.t, err)
	_, err = keys.Open(record.(*cluster.Value))
	return err
}

func (s *secretStory) revoke() {
	require.NoError(s.t, s.open(s.n2))
	s.n1.Holdfast("node", "revoke", "n2")
	s.Wait("the secret to be encrypted anew", func() bool { return errors.Is(s.open(s.n2), secrets.ErrNotAReader) })
	s.setPassword(s.n3)
	require.ErrorIs(s.t, s.open(s.n2), secrets.ErrNotAReader)
	require.NoError(s.t, s.open(s.n1))
	s.n1.Holdfast("restart", "db")
	s.waitGiven(s.WaitUp("db", s.n1, s.n3))
}

// search goes through all files of the lab, which include Consul's data, the state directories and all logs.
func (s *secretStory) search() {
	places := map[string]string{}
	for _, command := range []string{"status -o json", "events", "explain db", "doctor", "secret list -o json", "operations", "logs db"} {
		result := s.n1.CLI(strings.Fields(command)...)
		places[command] = result.Stdout + result.Stderr
	}
	s.n1.Holdfast("cluster", "backup", filepath.Join(s.Dir, "backup.tgz"))
	places["the backup"] = sh(s.t, `tar xzOf "$1"`, filepath.Join(s.Dir, "backup.tgz"))
	require.Contains(s.t, places["the backup"], "age-encryption.org/v1")
	for _, n := range s.Nodes() {
		places["the command lines on "+n.Name] = n.Run("sh", "-c", "cat /proc/[0-9]*/cmdline").Stdout
	}
	require.NoError(s.t, filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path) // it may have been replaced
			places[path] = string(content)
		}
		return nil
	}))
	require.Contains(s.t, places, filepath.Join(s.n1.StateDir, "view.json"))
	searchedConsul := false
	for place, content := range places {
		searchedConsul = searchedConsul || filepath.Base(place) == "raft.db" && strings.Contains(content, "secrets/db/password")
		for _, password := range s.passwords {
			require.False(s.t, strings.Contains(content, password), "a password is in %s", place)
			require.False(s.t, strings.Contains(content, base64.StdEncoding.EncodeToString([]byte(password[:24]))), "one is in %s", place)
		}
	}
	require.True(s.t, searchedConsul)

	owner := s.WaitUp("db", s.n1, s.n3)
	for _, n := range []*lab.Node{s.n1, s.n3} {
		held := n.RunInput(s.password(), "sh", "-c", "grep -lFs -f - /proc/[0-9]*/environ | wc -l").Stdout
		require.Equal(s.t, map[bool]string{true: "1\n", false: "0\n"}[n == owner], held, "processes with the password on %s", n)
	}
	files := owner.RunInput(s.password(), "sh", "-c", "grep -rlFs -D skip -f - /run/holdfast /dev/shm | xargs stat -f -c %T").Stdout
	require.Equal(s.t, "tmpfs\n", files)
}

func (s *secretStory) override() {
	owner := s.WaitUp("db", s.n1, s.n3)
	owner.Sh(`set -e; mkdir -p /run/etc/holdfast/secrets/db; echo own > /run/etc/holdfast/secrets/db/password
		mount -t overlay -o ro,lowerdir=/run/etc:/etc etc /etc`)
	s.waitSays(owner, "/etc/holdfast/secrets/db/password differs from the secret db/password", "doctor")
	s.passwords = append(s.passwords, "own")
	owner.Holdfast("restart", "db")
	s.waitGiven(owner)
	s.setPassword(s.n1)
	s.waitSays(owner, "is used in its place", "events")
}

// rebuild restores a backup on a machine with a new key.
func (s *secretStory) rebuild() {
	key, backup := filepath.Join(s.Dir, "backup.key"), filepath.Join(s.Dir, "backup.tgz")
	s.n1.Holdfast("cluster", "backup", backup, "--recipient", s.n1.Holdfast("secret", "keygen", key))
	for _, n := range s.Nodes() {
		n.PowerOff()
	}
	fresh := lab.New(s.t, lab.WithLongLease(lab.Config{Nodes: 1})).Node("n1")
	s.waitSays(fresh, "no key at hand opens these secrets: bmc/n2, db/password", "cluster", "restore", backup)
	require.Contains(s.t, fresh.Holdfast("cluster", "restore", backup, "--identity", key), "The secret db/password is restored.")
	fresh.Holdfast("thaw", "db", "--no-wait")
	s.waitGiven(fresh)
	fresh.Holdfast("delete", "db")
	require.Equal(s.t, "db/level: deleted", fresh.Holdfast("configmap", "delete", "db/level"))
}
