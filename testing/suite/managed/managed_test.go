package managed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/peer"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
)

// refusedCertificate is how older and newer releases of Consul put it.
const refusedCertificate = "bad certificate|unknown certificate authority"

// story is one managed cluster, taken through its life. The fourth machine is a stranger.
type story struct {
	*lab.Lab
	t        *testing.T
	members  []*lab.Node
	stranger *lab.Node
	probe    *lab.Probe
}

func TestAManagedClusterFromBareMachines(t *testing.T) {
	t.Parallel()
	l := bareMachines(t, 4)
	s := &story{Lab: l, t: t, members: l.Nodes()[:3], stranger: l.Node("n4")}
	l.Observe(lab.Address(webAddress), lab.Running("labserver"))
	for _, chapter := range []struct {
		name string
		run  func()
	}{
		{"forming it as the guide says", s.form},
		{"a stranger is kept out", s.keepStrangerOut},
		{"a backup is restored in a new cluster", s.restoreElsewhere},
		{"a client without a token is kept out", s.keepTokenlessOut},
		{"agents restart from new files while Consul runs on", s.restartAgents},
		{"a failover", s.failOver},
		{"a revoked node is kept out", s.revoke},
	} {
		began := time.Now()
		chapter.run()
		t.Logf("%s: %s", chapter.name, time.Since(began).Round(time.Millisecond))
	}
}

func (s *story) bin(n *lab.Node) string { return n.LocalPath("bin") }

// install replaces a node's binaries as a package manager does, by renaming new files over them.
func (s *story) install(n *lab.Node) {
	for _, name := range []string{"holdfast", "holdfast-driver-ip", "holdfast-driver-app"} {
		n.Must("install", "-D", s.Binary(name), filepath.Join(s.bin(n), ".new"))
		require.NoError(s.t, os.Rename(filepath.Join(s.bin(n), ".new"), filepath.Join(s.bin(n), name)))
	}
}

// startAgent does what the systemd unit does.
func (s *story) startAgent(n *lab.Node) { n.Start(filepath.Join(s.bin(n), "holdfast"), steadyAgent...) }

func (s *story) form() {
	t, n1, guide := s.t, s.members[0], manual.Read(s.t, "getting-started.md").Text
	for _, command := range []string{
		"cluster init", "node key", "node allow", "cluster join", "cluster consul --wait", "apply web.conf", "status",
	} {
		require.Contains(t, guide, "holdfast "+command)
	}
	for _, n := range s.Nodes() {
		s.install(n)
	}
	refused(t, n1, "run `holdfast cluster init`", "agent")
	n1.Holdfast("cluster", "init")
	require.Equal(t, "n1: unchanged", n1.Holdfast("cluster", "init"))
	refused(t, n1, "belongs to a cluster already", "cluster", "init", "--witness")
	s.startAgent(n1)
	roles, _ := settled(t, n1)
	require.Equal(t, map[managed.Role][]string{managed.Leader: {"n1"}}, roles)
	for i, n := range s.members[1:] {
		n.Sh(joinLine(t, s.members[i], n)) // each through another member
		s.startAgent(n)
		s.WaitMembers(s.members[:i+2]...)
	}
	n1.Holdfast("apply", webFile(t, s.Lab))
	s.probe = s.Probe(webEndpoint)
	s.probe.WaitFor(s.WaitUp("web", n1))
}

// certificateOf is what a node's Consul shows to others.
func (s *story) certificateOf(n *lab.Node) tls.Certificate {
	pair, err := tls.LoadX509KeyPair(consulFile(n, "identity.pem"), consulFile(n, "identity.pem"))
	require.NoError(s.t, err)
	return pair
}

// connect begins a connection to a Consul server as another Consul does.
func (s *story) connect(from, to *lab.Node, as tls.Certificate) (*tls.Conn, error) {
	const rpcTLS = 3
	conn, err := from.Dial(s.t.Context(), "tcp", to.IP+":8300")
	if err != nil {
		return nil, err
	}
	s.t.Cleanup(func() { conn.Close() })
	if _, err := conn.Write([]byte{rpcTLS}); err != nil {
		return nil, err
	}
	// In TLS 1.2 the handshake includes the server's verdict on the client.
	secure := tls.Client(conn, &tls.Config{
		InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &as, nil },
	})
	return secure, secure.HandshakeContext(s.t.Context())
}

func (s *story) keepStrangerOut() {
	t, n1, stranger := s.t, s.members[0], s.stranger
	member, memberKey := n1.IP+":"+lab.AgentPort, n1.Holdfast("node", "key")
	refused(t, stranger, "does not accept this node's key; on a member, run `holdfast node allow n4 ed25519:",
		"cluster", "join", member, memberKey)
	refused(t, stranger, "does not have the key", "cluster", "join", member, s.members[1].Holdfast("node", "key"))
	require.NoDirExists(t, consulFile(stranger, ""))

	stranger.Holdfast("cluster", "init")
	s.startAgent(stranger)
	settled(t, stranger)
	_, err := s.connect(stranger, n1, s.certificateOf(stranger))
	require.Regexp(t, refusedCertificate, err)
	_, err = s.connect(stranger, n1, s.certificateOf(s.members[1]))
	require.NoError(t, err, "a member's certificate is taken")
	require.Error(t, localConsul(t, stranger, read(t, consulFile(stranger, "token"))).Agent().Join(n1.IP, false), "gossip is encrypted")
	_, err = stranger.Dial(t.Context(), "tcp", n1.IP+":8500")
	require.ErrorContains(t, err, "refused", "the HTTP API is on loopback alone")
}

func (s *story) restoreElsewhere() {
	t, n1, other, file := s.t, s.members[0], s.stranger, filepath.Join(s.Dir, "backup.tar.gz")
	n1.Holdfast("node", "label", "n2", "rack=b")
	n1.Holdfast("apply", s.WriteFile("cluster.conf", "[cluster]\nname = shop\n"))
	n1.Holdfast("cluster", "backup", file)
	info, err := os.Stat(file)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
	require.NotContains(t, n1.Sh("tar -xOzf "+file), strings.TrimSpace(read(t, consulFile(n1, "token"))))

	require.Contains(t, other.Holdfast("cluster", "restore", file), "The new services are frozen")
	for _, name := range []string{"web", "cluster"} {
		require.Equal(t, n1.Holdfast("config", "show", name), other.Holdfast("config", "show", name))
	}
	id := []string{"config", "get", "web", "id", "--eval", "--node", "n1"}
	require.Equal(t, n1.Holdfast(id...), other.Holdfast(id...))
	require.Contains(t, other.Holdfast("status", "web"), "frozen")
	require.Regexp(t, `n2 +never joined +`+s.members[1].Holdfast("node", "key")+` +rack=b`, other.Holdfast("node", "list"))
	other.PowerOff()
}

func (s *story) keepTokenlessOut() {
	t, n := s.t, s.members[1]
	roles, tolerates := settled(t, n)
	require.Len(t, roles[managed.Server], 2)
	require.Equal(t, 1, tolerates)

	pair, _, err := localConsul(t, n, read(t, consulFile(n, "token"))).KV().Get("holdfast/live/cluster", nil)
	require.NoError(t, err)
	require.NotNil(t, pair)
	anonymous := localConsul(t, n, "")
	for _, key := range []string{"holdfast/live/cluster", "holdfast/managed/charter"} {
		_, _, err = anonymous.KV().Get(key, nil)
		require.ErrorContains(t, err, "403")
		_, err = anonymous.KV().Put(&api.KVPair{Key: key}, nil)
		require.ErrorContains(t, err, "403")
	}
	_, _, err = anonymous.Session().CreateNoChecks(nil, nil)
	require.ErrorContains(t, err, "403")
	waitListed(s.Lab, anonymous, s.members[0])
}

// ageCertificate gives a node's Consul one that ends tomorrow.
func (s *story) ageCertificate(n *lab.Node) {
	key, err := peer.LoadKey(n.StateDir)
	require.NoError(s.t, err)
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(s.t, err)
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: key.Public()}}
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)},
		issuer, private.Public(), key.Signer())
	require.NoError(s.t, err)
	secret, err := x509.MarshalECPrivateKey(private)
	require.NoError(s.t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: secret})...)
	require.NoError(s.t, os.WriteFile(consulFile(n, "identity.pem"), text, 0o600))
}

func (s *story) restartAgents() {
	t, owner, aged := s.t, s.members[0], s.members[2]
	program, observer, serial := owner.Process("labserver"), s.Observe(lab.Address(webAddress)), s.certificateOf(aged).Leaf.SerialNumber
	s.ageCertificate(aged)
	s.probe.Reset()
	for _, n := range s.members {
		consul := n.ConsulProcess()
		s.install(n)
		n.Holdfast("node", "restart-agent")
		require.Equal(t, filepath.Join(s.bin(n), "holdfast"), n.Must("readlink", fmt.Sprintf("/proc/%d/exe", n.Agent().PID)),
			"the old file would show as deleted")
		require.True(t, consul.Alive(), "Consul was restarted")
	}
	s.probe.WaitFor(owner)
	require.True(t, program.Alive(), "the program was restarted")
	require.Len(t, s.probe.Turns(), 1)
	for _, sighting := range observer.History() {
		require.Equal(t, []*lab.Node{owner}, sighting.Holders)
	}
	t.Logf("the longest gap during the restarts: %s", s.probe.LongestGap())

	s.WaitOK("Consul to show a renewed certificate", func() error {
		conn, err := s.connect(owner, aged, s.certificateOf(owner))
		if err != nil {
			return err
		}
		if shown := conn.ConnectionState().PeerCertificates[0]; shown.SerialNumber.Cmp(serial) == 0 ||
			time.Until(shown.NotAfter) < 300*24*time.Hour {
			return errors.New("it shows an old one")
		}
		return nil
	})
}

// failOver takes the founder, which also leads Consul.
func (s *story) failOver() {
	t, n1 := s.t, s.members[0]
	s.probe.Reset()
	n1.PowerOff()
	s.probe.WaitFor(s.WaitUp("web", s.members[1:]...))
	t.Logf("the gap of the failover: %s", s.probe.LongestGap())
	refused(t, s.members[1], "no majority", "node", "revoke", "n3")
	n1.PowerOn()
	s.startAgent(n1)
	s.WaitMembers(s.members...)
}

func (s *story) charterOf(n *lab.Node) (charter managed.Membership) {
	require.NoError(s.t, json.Unmarshal([]byte(read(s.t, consulFile(n, "charter.json"))), &charter))
	return charter
}

// revoke takes the node that runs the services. Its agent is frozen, and so does not help.
func (s *story) revoke() {
	t, target := s.t, s.WaitUp("web", s.members...)
	rest := slices.DeleteFunc(slices.Clone(s.members), func(n *lab.Node) bool { return n == target })
	// A forking program may leave its cgroup, so an eviction is no proof that it has ended.
	flag := lab.Local + "/batch"
	target.Holdfast("apply", s.WriteFile("batch.conf", fmt.Sprintf(
		"[DEFAULT]\nnodes = %s %s\norchestrate = ha\n[app#1]\ntype = forking\nstart = /bin/touch %s\n"+
			"stop = /bin/rm -f %[3]s\ncheck = /usr/bin/test -e %[3]s\n",
		target.Name, rest[0].Name, flag)))
	s.WaitUp("batch", target)
	settled(t, rest[0])
	known, certificate := s.charterOf(target), s.certificateOf(target)
	open, err := s.connect(target, rest[1], certificate)
	require.NoError(t, err)
	refused(t, rest[0], "is a live member", "node", "remove", target.Name)
	refused(t, target, "cannot lock itself out", "node", "revoke", target.Name)

	consul := rest[1].ConsulProcess()
	target.Agent().Freeze()
	require.Contains(t, rest[0].Holdfast("node", "revoke", target.Name), "may still be running [batch web]")
	require.NoError(t, open.SetReadDeadline(time.Now().Add(lab.WaitLimit)))
	_, err = open.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.True(t, consul.Alive(), "the connection is to end before any restart")
	s.probe.WaitFor(s.WaitUp("web", rest...))
	program := s.WaitUp("web", rest...).Process("labserver")

	roles, _ := settled(t, rest[0])
	require.Len(t, roles[managed.Leader], 1)
	require.Len(t, roles[managed.Server], 1, "the two that are left are a pair")
	require.True(t, program.Alive(), "replacing the secrets disturbed the service")
	for _, n := range rest {
		require.NotEqual(t, known.Gossip, s.charterOf(n).Gossip)
		refused(t, target, "does not accept this node's key", "cluster", "join", n.IP, n.Holdfast("node", "key"))
	}
	server := s.Node(roles[managed.Leader][0])
	_, err = s.connect(target, server, certificate)
	require.Regexp(t, refusedCertificate, err)
	_, _, err = localConsul(t, server, known.Token).KV().Get("holdfast/live/cluster", nil)
	require.ErrorContains(t, err, "ACL not found")
	_, err = localConsul(t, target, known.Token).KV().Put(&api.KVPair{Key: "holdfast/trial"}, nil)
	require.Error(t, err)

	require.Regexp(t, target.Name+` +down, revoked`, rest[1].Holdfast("node", "list"))
	require.NoFileExists(t, rest[0].LocalPath("batch"))
	refused(t, rest[1], "may still be running batch", "node", "remove", target.Name)
	target.PowerOff()
	rest[1].Holdfast("node", "confirm-down", target.Name)
	s.WaitUp("batch", rest[0])
	rest[1].Holdfast("node", "remove", target.Name)
	require.NotContains(t, rest[1].Holdfast("node", "export"), target.Name+" ")
	require.Contains(t, rest[1].Holdfast("cluster", "restore", filepath.Join(s.Dir, "backup.tar.gz")),
		target.Name+" has been removed from this cluster, and stays out")
}
