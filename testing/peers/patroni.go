package peers

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/database"
	"github.com/holdfast-ha/holdfast/testing/lab"
)

// PatroniLoop is the loop_wait of patroni.yml.
const PatroniLoop = 2 * time.Second

// Patroni runs PostgreSQL in synchronous mode on all nodes of a lab, with their Consul.
type Patroni struct {
	t   lab.T
	lab *lab.Lab
}

// StartPatroni returns without waiting.
func StartPatroni(t lab.T, l *lab.Lab) *Patroni {
	p := &Patroni{t: t, lab: l}
	logOnFailure(t, l, "Patroni", func(n *lab.Node) string { return n.LogOf("setpriv") })
	p.Start(l.Nodes()...)
	return p
}

// Start starts Patroni on nodes that have booted.
func (p *Patroni) Start(nodes ...*lab.Node) {
	type member struct{ Node, IP, DataDir, BinDir string }
	for _, n := range nodes {
		config := p.lab.WriteFile("patroni/"+n.Name+".yml", render(p.t, "patroni.yml", member{n.Name, n.IP, database.DataDir, database.BinDir()}))
		// Patroni renames the data directory at times. In the lab, the number in an old lock file is soon in use again.
		n.Sh("chown postgres " + lab.Local + "; rm -f " + database.DataDir + "/postmaster.pid")
		startDaemon(n, "--reuid", "postgres", "--regid", "postgres", "--init-groups", "env", "-C", "/", "patroni", config)
	}
}

// WaitWhole waits for a primary that all others stream from, and returns it with its synchronous standby.
func (p *Patroni) WaitWhole() (primary, standby *lab.Node) {
	p.lab.WaitOK("Patroni to have a primary and its standbys", func() error {
		text, err := p.lab.Client().Get(patroniURL(p.lab.Nodes()[0], "cluster"))
		if err != nil {
			return err
		}
		var cluster struct{ Members []struct{ Name, Role string } }
		if err := json.Unmarshal([]byte(text), &cluster); err != nil {
			return err
		}
		primary, standby = nil, nil
		for _, m := range cluster.Members {
			switch m.Role {
			case "leader":
				primary = p.lab.Node(m.Name)
			case "sync_standby":
				standby = p.lab.Node(m.Name)
			}
		}
		if primary == nil || standby == nil {
			return fmt.Errorf("it has %s", text)
		}
		streaming, err := database.Try(p.lab, primary.IP, "select pid from pg_stat_replication where state = 'streaming'")
		if err == nil && len(streaming) < len(p.lab.Nodes())-1 {
			return fmt.Errorf("%d standbys stream: %s", len(streaming), text)
		}
		return err
	})
	return primary, standby
}

// Switch asks for a switchover to the synchronous standby, and returns once that has happened.
func (p *Patroni) Switch() {
	primary, standby := p.WaitWhole()
	// Its answer comes later than the client's patience ends.
	_, err := p.lab.Client().Post(patroniURL(primary, "switchover"), fmt.Sprintf(`{"leader": %q, "candidate": %q}`, primary, standby))
	if !os.IsTimeout(err) {
		require.NoError(p.t, err)
	}
	p.lab.Wait("Patroni to promote "+standby.Name, func() bool { return database.Primary.HeldBy(standby) })
}

func patroniURL(n *lab.Node, path string) string { return "http://" + n.IP + ":8008/" + path }
