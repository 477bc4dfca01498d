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

	t.Log("A replica whose data is removed under a freeze is filled again.")
	fourth.Holdfast("freeze", "db")
	third.WaitStatus("the freeze", func(status lab.Status) bool { return count(status, `"frozen":true`) > 0 })
	asPostgres(third, "pg_ctl -s -D "+database.DataDir+" -m immediate stop")
	third.Must("rm", "-r", database.DataDir)
	s.awaitSays(fourth, "no data", "status", "db")
	fourth.Holdfast("thaw", "db")
	s.settle(2)

	t.Log("The kernel ends the primary when all of holdfast is killed, and when it is frozen.")
	strikeHoldfast(s, fourth, lab.Process.Freeze, lab.Process.Kill)
	fourth.StartAgent()
	for _, p := range strikeHoldfast(s, s.settle(2), lab.Process.Freeze) {
		p.Thaw()
	}
	s.settle(2)
	s.requireNoLoss()
}

// strikeHoldfast waits for the primary to end, with a session that began after its promotion, and for the failover.
func strikeHoldfast(s *story, primary *lab.Node, strikes ...func(lab.Process)) (struck []lab.Process) {
	var session *pgconn.PgConn
	s.WaitOK("a session", func() (err error) {
		session, err = database.Connect(s.t.Context(), s.Lab, primary.IP)
		return err
	})
	go session.Exec(s.t.Context(), "do $$ begin loop end loop; end $$").ReadAll() //nolint:errcheck // it is killed
	s.Wait("the busy session", func() bool { return len(database.Children(primary, " DO")) > 0 })
	for _, p := range primary.Processes("") {
		// All but the replica's own tether, which the node's has to end.
		if strings.Contains(p.Args[0], "holdfast") && !strings.HasPrefix(p.Args[0], "postgres") && p.Args[len(p.Args)-1] != "" {
			struck = append(struck, p)
		}
	}
	for _, strike := range strikes {
		for _, p := range struck {
			strike(p)
		}
	}
	s.Wait("the server to end", func() bool { return len(primary.Processes("postgres"))+len(database.Children(primary, "")) == 0 })
	s.writer.Await(s.Except(primary)...)
	return struck
}
