package migration

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/peers"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestADatabaseMovesFromPatroniUnderAWriterAndOutlastsAPowerLoss(t *testing.T) {
	t.Parallel()
	sandbox.NeedRoot(t, "the user postgres")
	sandbox.NeedProgram(t, "patroni")
	const service = "bench"
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	t.Cleanup(func() { database.LogOnFailure(t, l, service) })
	primary, _ := peers.StartPatroni(t, l).WaitWhole()
	l.Observe(database.Primary)
	var hosts, paths []string
	for _, n := range l.Nodes() {
		hosts, paths = append(hosts, n.IP), append(paths, n.Name+"/patroni.yml", "patroni/"+n.Name+".yml")
		n.Must("touch", database.DataDir+"/mine")
	}
	writer := database.StartWriter(t, l, hosts...)
	steps, other := manual.Read(t, "migration.md", paths...).Section("From Patroni"), l.Except(primary)[0]

	follow(t, l, other, steps.Block("sh"))
	report, err := os.ReadFile(l.Dir + "/new/report.txt")
	require.NoError(t, err)
	require.NotRegexp(t, "Written disabled|Not translated", string(report))
	follow(t, l, other, steps.Command("patronictl -c patroni/n1.yml pause"))
	for _, n := range l.Nodes() {
		for _, p := range n.Processes("") {
			if strings.Contains(strings.Join(p.Args, " "), "bin/patroni ") {
				p.Signal(unix.SIGTERM)
				l.Wait("Patroni to end on "+n.Name, func() bool { return !p.Alive() })
			}
		}
		require.Error(t, n.Run("bash", "-c", "</dev/tcp/"+n.IP+"/8008").Err(), "Patroni still answers")
	}
	writer.Await(primary)
	writer.TakeGap()
	follow(t, l, other, steps.Command("holdfast apply --adopt"))
	writer.Await(primary)
	database.Await(l, primary.IP, database.Confirming, "2")
	l.WaitOK("a replica to be fit for promotion", func() error { return primary.CLI("switch", service, "--dry-run").Err() })
	t.Log("the longest gap of the adoption:", writer.TakeGap())
	for _, n := range l.Nodes() {
		require.FileExists(t, n.Path(database.DataDir+"/mine"), "the data was copied anew")
		database.Query(l, n.IP, steps.Block("sql"))
	}

	l.Holdfast("switch", service)
	primary = writer.Await(l.Except(primary)...)
	database.Await(l, primary.IP, database.Confirming, "2")
	t.Log("the longest gap of a switchover:", writer.TakeGap())
	l.WaitOK("a replica to be fit for promotion", func() error { return primary.CLI("switch", service, "--dry-run").Err() })

	primary.PowerOff()
	writer.Await(l.Except(primary)...)
	require.Empty(t, writer.Lost(), "acknowledged rows are lost")
	t.Log("acknowledged rows:", writer.Count())
}
