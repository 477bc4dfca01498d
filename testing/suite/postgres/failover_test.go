package postgres

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestNoAcknowledgedRowIsLostAndFormerPrimariesRejoin(t *testing.T) {
	s := newStory(t, lab.WithLongLease(lab.Config{}))
	first := s.provision(head+database.Resources(vip, ""), 2)

	t.Log("A switchover needs no rewind.")
	first.Holdfast("switch", "db")
	second := s.settle(2)
	s.requireNoLoss()

	t.Log("A primary that is cut off from its peers, but not from the client, acknowledges nothing more, and is rewound.")
	database.Await(s.Lab, vip, "select timeline_id from pg_control_checkpoint()", "3")
	s.Partition(second)
	s.writer.Await(s.Except(second)...)
	s.requireNoLoss()
	s.Heal()
	third := s.settle(2)
	second.WaitLog("rewinding to the primary")
	require.NotContains(t, second.Log(), "the rewind failed")

	t.Log("After a power loss, the init system starts the old primary's server, which takes no writes.")
	third.PowerOff()
	s.writer.Await(s.Except(third)...)
	s.requireNoLoss()
	third.Config.NoAgent = true
	third.PowerOn()
	require.Equal(t, "t", asPostgres(third, "rm "+database.DataDir+"/postmaster.pid; pg_ctl -s -D "+database.DataDir+
		" -o '-k /dev/shm' -l /dev/shm/log start; psql -h /dev/shm -XAtc 'select pg_is_in_recovery()'"))
	third.StartAgent()
	fourth := s.settle(2)

	t.Log("The kernel ends the primary when all of holdfast is killed, with the sessions that began after its promotion.")
	var session *pgconn.PgConn
	s.WaitOK("a session", func() (err error) {
		session, err = database.Connect(t.Context(), s.Lab, fourth.IP)
		return err
	})
	go session.Exec(t.Context(), "do $$ begin loop end loop; end $$").ReadAll() //nolint:errcheck // it never ends by itself
	s.Wait("the busy session", func() bool { return len(database.Children(fourth, " DO")) > 0 })
	ours := fourth.Processes("")
	for _, stop := range []func(lab.Process){lab.Process.Freeze, lab.Process.Kill} {
		for _, p := range ours {
			if strings.Contains(p.Args[0], "holdfast") && !strings.HasPrefix(p.Args[0], "postgres") && p.Args[len(p.Args)-1] != "" {
				stop(p) // all but the replica's own tether, which the node's has to end
			}
		}
	}
	s.Wait("the server to end", func() bool { return len(fourth.Processes("postgres"))+len(database.Children(fourth, "")) == 0 })
	s.writer.Await(s.Except(fourth)...)
	fourth.StartAgent()
	s.settle(2)
	s.requireNoLoss()
}
