// Package e2e tests the real binaries as a user runs them, on real Consul.
package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// service is a labserver behind a floating address of its own.
type service struct {
	lab  *lab.Lab
	name string
	ip   string
	port int
	// general and more are added to [DEFAULT] and to the end of the file.
	general, more string
	// disk holds the labserver's records, if there is one.
	disk *lab.Disk
}

// newService numbers services from 0, so that each has its own address and port.
func newService(l *lab.Lab, name string, number int) *service {
	return &service{lab: l, name: name, ip: fmt.Sprint("10.77.0.", 100+number), port: 8080 + number}
}

func (s *service) endpoint() string { return fmt.Sprint(s.ip, ":", s.port) }
func (s *service) records() string  { return "http://" + s.endpoint() + "/records" }
func (s *service) mount() string    { return lab.Local + "/" + s.name }

func (s *service) claims() []lab.Claim {
	claims := []lab.Claim{lab.Address(s.ip), lab.Running("labserver", fmt.Sprint(":", s.port))}
	if s.disk != nil {
		claims = append(claims, lab.Mounted(s.disk))
	}
	return claims
}

// text prefers the nodes in the order given.
func (s *service) text(nodes ...*lab.Node) string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	start, disk, general := fmt.Sprint(s.lab.Binary("labserver"), " -listen :", s.port), "", lab.LeaseSuffices()+s.general
	if s.disk != nil || strings.Contains(s.general, "stonith") {
		general = s.general
	}
	if s.disk != nil {
		start += " -records " + s.mount() + "/records"
		disk = fmt.Sprintf("[fs#1]\ntype = ext4\ndev = %s\nmnt = %s\n", s.disk.Path, s.mount())
	}
	return fmt.Sprintf("[DEFAULT]\nnodes = %s\norchestrate = ha\nrecovery = restart\n%s\n[ip#1]\nname = %s\n"+
		"%s[app#1]\ntype = simple\nstart = %s\n%s\n",
		strings.Join(names, " "), general, s.ip, disk, start, s.more)
}

// run applies the service, has the kernel watched for two holders, and returns
// once the first of the nodes answers the client, and the others know of it.
func (s *service) run(nodes ...*lab.Node) *lab.Probe {
	s.lab.Observe(s.claims()...)
	s.lab.Apply(s.name, s.text(nodes...))
	s.lab.WaitUp(s.name, nodes[0])
	for _, n := range nodes[1:] {
		n.WaitStatus(s.name+" to be up", func(status lab.Status) bool { return status.Service(s.name).Status == "up" })
	}
	probe := s.lab.Probe(s.endpoint())
	probe.WaitFor(nodes[0])
	probe.Reset()
	return probe
}

func (s *service) process(n *lab.Node) lab.Process {
	return n.Process("labserver", fmt.Sprint(":", s.port))
}

// write has a record acknowledged, which means that it is on the disk.
func (s *service) write(record string) {
	s.lab.WaitOK("a write to be acknowledged", func() error {
		_, err := s.lab.Client().Post(s.records(), record)
		return err
	})
}

func (s *service) requireRecord(t *testing.T, record string) {
	t.Helper()
	var text string
	s.lab.WaitOK("the records", func() (err error) {
		text, err = s.lab.Client().Get(s.records())
		return err
	})
	require.Contains(t, text, record+" ")
}

func (s *service) requireNowhere(t *testing.T, nodes ...*lab.Node) {
	t.Helper()
	for _, claim := range s.claims() {
		for _, n := range nodes {
			require.NotContains(t, s.lab.Holders(claim), n, claim.Name)
		}
	}
}

// undisturbed returns a check that the service still runs where it does now: the
// same process, and an address that was never seen missing.
func (s *service) undisturbed(t *testing.T, on *lab.Node) func() {
	t.Helper()
	process, observer := s.process(on), s.lab.Observe(lab.Address(s.ip))
	return func() {
		t.Helper()
		require.True(t, process.Alive(), "the program of %s was restarted", s.name)
		for _, sighting := range observer.History() {
			require.Equal(t, []*lab.Node{on}, sighting.Holders, "the address of %s", s.name)
		}
	}
}

// first lists all nodes with one in front.
func first(l *lab.Lab, n *lab.Node) []*lab.Node { return append([]*lab.Node{n}, l.Except(n)...) }

// follower is a node that does not lead Consul.
func follower(l *lab.Lab) *lab.Node { return l.Except(l.ConsulLeader())[0] }

// waitSays waits until a command's output has a text.
func waitSays(l *lab.Lab, n *lab.Node, text string, args ...string) {
	l.WaitOK(fmt.Sprintf("`holdfast %s` on %s to say %q", strings.Join(args, " "), n, text), func() error {
		if result := n.CLI(args...); !strings.Contains(result.Stdout+result.Stderr, text) {
			return fmt.Errorf("it says:\n%s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}

// waitOneGuard allows for a child of the guard's, which looks like it until it executes its program.
func waitOneGuard(l *lab.Lab, n *lab.Node) {
	l.Wait("just one guard on "+n.Name, func() bool { return len(n.Processes("holdfast", "guard")) == 1 })
}

// keepFor makes a fault last. It is the fault's length, not a wait for an outcome.
func keepFor(d time.Duration) { time.Sleep(d) }
