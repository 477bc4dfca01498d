package workloads

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The keepalives end a session whose server has lost power.
const database = "host=" + floatingIP + " user=postgres connect_timeout=2 keepalives_idle=1 keepalives_interval=1 tcp_user_timeout=2000"

// writer inserts numbered rows, one a transaction, and keeps those that the server acknowledged.
type writer struct {
	acknowledged []string
	count        atomic.Int64
}

func (w *writer) run(ctx context.Context, client lab.Client, psql string) {
	const batch = 100
	for first := 0; ctx.Err() == nil; first += batch {
		args := []string{"-XqAt", "--set=ON_ERROR_STOP=1", database}
		for row := range batch {
			args = append(args, "-c", fmt.Sprintf("insert into written values (%d) returning id", first+row))
		}
		rows := strings.Fields(client.Run(psql, args...).Stdout)
		w.acknowledged = append(w.acknowledged, rows...)
		w.count.Add(int64(len(rows)))
	}
}

func TestPostgreSQLLosesNoCommittedRowInAPowerLoss(t *testing.T) {
	sandbox.NeedProgram(t, "/usr/lib/ocf/resource.d/heartbeat/pgsql")
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) == 0 {
		sandbox.Lack(t, "PostgreSQL")
	}
	bin := filepath.Dir(installed[0])
	sandbox.NeedRoot(t, "a shared disk")
	l, owner := fencedLab(t)
	disk, mount := l.AddDisk("db"), lab.Local+"/db"
	owner.Sh(fmt.Sprintf(`set -e; mkdir %[1]s; mount %[2]s %[1]s; install -d -o postgres %[1]s/data
		runuser -u postgres -- %[3]s/initdb --no-sync --no-locale --wal-segsize=1 --auth=trust %[1]s/data
		echo "host all all 10.77.0.0/24 trust" >>%[1]s/data/pg_hba.conf
		umount %[1]s`, mount, disk.Path, bin))
	l.Observe(lab.Address(floatingIP), lab.Mounted(disk), lab.Running("postgres"))
	l.Apply("db", highlyAvailable(l, owner)+fmt.Sprintf(`
[ip#1]
name = %[1]s
[fs#1]
type = ext4
dev = %[2]s
mnt = %[3]s
[app#1]
type = ocf
agent = heartbeat:pgsql
params = pgdata=%[3]s/data pgctl=%[4]s/pg_ctl psql=%[4]s/psql pghost=%[1]s start_opt="-k /run/local/db/data"
`, floatingIP, disk.Path, mount, bin))
	l.WaitUp("db", owner)
	query := func(sql string) []string {
		result := l.Client().Run(bin+"/psql", "-XqAt", database+" connect_timeout=60 tcp_user_timeout=0", "-c", sql)
		require.NoError(t, result.Err())
		return strings.Fields(result.Stdout)
	}
	query("create table written (id integer primary key)")

	var w writer
	var writing sync.WaitGroup
	ctx, stopWriting := context.WithCancel(t.Context())
	defer writing.Wait()
	defer stopWriting()
	writing.Go(func() { w.run(ctx, l.Client(), bin+"/psql") })
	l.Wait("rows to be written", func() bool { return w.count.Load() >= 500 })
	owner.PowerOff()
	heir := l.WaitUp("db", l.Except(owner)...)
	before := w.count.Load()
	l.Wait("rows to be written on "+heir.Name, func() bool { return w.count.Load() >= before+200 })
	stopWriting()
	writing.Wait()

	stored := map[string]bool{}
	for _, id := range query("select id from written") {
		stored[id] = true
	}
	for _, id := range w.acknowledged {
		require.True(t, stored[id], "row %s of %d was committed, and is lost", id, len(w.acknowledged))
	}
	t.Logf("%d rows were acknowledged", len(w.acknowledged))
	require.Contains(t, heir.Holdfast("events"), "fenced")
	heir.Holdfast("stop", "db")
	require.Empty(t, l.Holders(lab.Running("postgres")))
	require.Empty(t, l.Holders(lab.Mounted(disk)))
}
