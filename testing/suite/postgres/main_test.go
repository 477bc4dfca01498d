// Package postgres runs the postgres driver on real servers, under a client that checks each acknowledged row.
package postgres

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	vip  = "10.77.0.100"
	head = "[DEFAULT]\nnodes = n1 n2 n3\norchestrate = ha\n"
)

// story is a lab with a service named db.
type story struct {
	*lab.Lab
	t      *testing.T
	writer *database.Writer
}

func needPostgreSQL(t *testing.T) {
	sandbox.NeedRoot(t, "the user postgres")
	if database.BinDir() == "" {
		sandbox.Lack(t, "PostgreSQL")
	}
}

func newStory(t *testing.T, config lab.Config) *story {
	t.Parallel()
	needPostgreSQL(t)
	s := &story{Lab: lab.New(t, config), t: t}
	s.Observe(lab.Address(vip), database.Primary)
	t.Cleanup(func() { database.LogOnFailure(t, s.Lab, "db") })
	return s
}

// provision returns the primary, once it has so many replicas.
func (s *story) provision(file string, replicas int) *lab.Node {
	s.Apply("db", file)
	s.Holdfast("provision", "db")
	s.writer = database.StartWriter(s.t, s.Lab, vip)
	return s.settle(replicas)
}

// settle waits until the primary has so many replicas from which a failover could be made, and returns it.
func (s *story) settle(replicas int) *lab.Node {
	s.t.Helper()
	database.Await(s.Lab, vip, database.Confirming, fmt.Sprint(replicas))
	primary := s.writer.Await()
	primary.WaitStatus("the replicas to confirm commits", func(status lab.Status) bool {
		return count(status, `"confirms":true,"healthy":true`) == replicas
	})
	return primary
}

// count is how often the status has a text.
func count(status lab.Status, text string) int {
	compact, _ := json.Marshal(status.Raw) // it has been parsed
	return strings.Count(string(compact), text)
}

func (s *story) query(n *lab.Node, sql string) string { return database.Query(s.Lab, n.IP, sql) }

func (s *story) requireNoLoss() {
	s.t.Helper()
	require.Empty(s.t, s.writer.Lost(), "acknowledged rows are lost")
}

// awaitSays waits until the output of a holdfast command has a text.
func (s *story) awaitSays(n *lab.Node, text string, args ...string) {
	s.t.Helper()
	s.WaitOK(fmt.Sprintf("`holdfast %s` to say %q", strings.Join(args, " "), text), func() error {
		if result := n.CLI(args...); !strings.Contains(result.Stdout+result.Stderr, text) {
			return fmt.Errorf("it says:\n%s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}

// asPostgres runs a script with Debian's programs.
func asPostgres(n *lab.Node, script string) string {
	return n.Must("runuser", "-u", "postgres", "--", "env", "-C", "/", "PATH="+database.BinDir()+":/usr/bin:/bin", "sh", "-ec", script)
}
