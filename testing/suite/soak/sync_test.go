package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/ledger"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	ledgerName = "ledger"
	// longestSyncInterval keeps a sync under way for much of the time.
	longestSyncInterval = 3 * time.Second
)

// copies holds a service with a sync to what docs/copies.md promises.
type copies struct {
	*run
	historyFile string

	mu sync.Mutex
	// kept has the records that no start may lack, each with the command that promised so.
	kept         map[ledger.Record]string
	syncs, moves int
	setAside     map[ledger.Record]bool
}

// soakSync has no fence device: the lease is the only proof.
func soakSync(r *run) string {
	sandbox.NeedProgram(r.t, "rsync")
	r.start(lab.Config{}, longerLease)
	c := &copies{run: r, historyFile: filepath.Join(r.Dir, "history"), kept: map[ledger.Record]string{}, setAside: map[ledger.Record]bool{}}
	r.faults = append(r.faults,
		fault{"sync driver killed", signal(unix.SIGKILL, 0, "holdfast-driver-sync")},
		fault{"program killed", signal(unix.SIGKILL, 0, "labledger")},
		fault{"rsync killed", amidSync(signal(unix.SIGKILL, 0, "rsync"))},
		fault{"power loss amid a sync", amidSync(powerLoss.strike)},
		fault{"power loss amid a sync", amidSync(powerLoss.strike)})
	r.opening = []fault{
		{"power loss after a sync that another node missed", plain(c.loseOwnerAsOldCopyReturns)},
		{"planned move", plain(func(_ *run, n *lab.Node) { c.planned(n, "switch") })},
		{"planned stop", plain(c.stopAndStartElsewhere)},
	}
	observer := r.Observe(lab.Address(dbAddress), lab.Running("labledger"))
	r.Apply("db", general+fmt.Sprintf(`[ip#1]
		name = %s
		[fs#1]
		type = directory
		path = %s
		[app#1]
		type = simple
		start = %s %[2]s %[4]s
		[sync#1]
		src = %[2]s/
		dst = %[2]s/
		schedule = @0`, dbAddress, filepath.Join(lab.Local, ledgerName), r.Binary("labledger"), c.historyFile))
	r.WaitOK("the first run", func() error { _, err := ledger.ReadHistory(c.historyFile); return err })
	stopSyncs := c.keepSyncing()
	r.rounds(func() {
		before := c.history().Latest().Last
		r.awaitRecovery(func() error {
			if last := c.history().Latest().Last; last == before || last.Number == 0 {
				return fmt.Errorf("nothing has been written: %s", r.Nodes()[0].CLI("explain", "db").Stdout)
			}
			return nil
		})
		require.Empty(r.t, observer.Overlaps())
		c.check()
	})

	stopSyncs()
	r.WaitOK("the stop", func() error { return r.Nodes()[0].CLI("stop", "db").Err() })
	c.check()
	history := c.history()
	final, err := ledger.Summarize(r.Node(history.Latest().Node).LocalPath(ledgerName))
	require.NoError(r.t, err)
	for _, n := range r.Nodes() {
		found, err := ledger.Summarize(n.LocalPath(ledgerName))
		require.NoError(r.t, err)
		require.Equal(r.t, final, found, "the copy on %s", n)
	}
	return fmt.Sprintf("%d starts, none on a partial or older copy; %d syncs and %d planned moves or stops lost nothing; "+
		"%d records in the end, and all %d that had diverged were set aside",
		len(history), c.syncs, c.moves, final.Last().Number, len(history.Diverged()))
}

func (c *copies) history() ledger.History {
	history, err := ledger.ReadHistory(c.historyFile)
	if err != nil {
		c.t.Error(err)
	}
	return history
}

func (c *copies) check() {
	c.t.Helper()
	c.WaitOK("what has diverged to be set aside", func() error {
		history := c.history()
		require.NoError(c.t, history.Check())
		c.checkKept(history)
		// A node keeps only the last few of these directories.
		for _, n := range c.Nodes() {
			dirs, _ := filepath.Glob(n.LocalPath(".holdfast-sync.*/set-aside-*"))
			for _, dir := range dirs {
				records, _ := ledger.Read(dir)
				for _, record := range records {
					c.setAside[record] = true
				}
			}
		}
		if missing := slices.DeleteFunc(history.Diverged(), func(r ledger.Record) bool { return c.setAside[r] }); len(missing) > 0 {
			return fmt.Errorf("these records are not: %v", missing)
		}
		return nil
	})
}

func (c *copies) checkKept(history ledger.History) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for record, command := range c.kept {
		require.NoError(c.t, history.CheckKept(record), "after holdfast %s", command)
	}
}

func (c *copies) promise(record ledger.Record, command string, count *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept[record] = command
	*count++
}

func (c *copies) keepSyncing() (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			_ = c.sync(c.history().Latest())
			select {
			case <-ctx.Done():
			case <-time.After(rand.N(longestSyncInterval)):
			}
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}

// sync counts only if one program ran throughout, as the sync may otherwise have been a successor's.
func (c *copies) sync(before ledger.Run) error {
	if before.Last.Number == 0 {
		return errors.New("nothing has been written")
	}
	owner := c.Node(before.Node)
	if err := owner.CLI("sync", "db").Err(); err != nil {
		return err
	}
	if len(owner.Processes("labledger")) == 0 || c.history().Latest().ID != before.ID {
		return errors.New("the program has ended")
	}
	c.promise(before.Last, "sync", &c.syncs)
	return nil
}

// planned gives a command that stops the service. If it succeeds, all that was written has to be kept.
func (c *copies) planned(owner *lab.Node, command string) {
	var before ledger.History
	var result lab.Result
	c.Wait("the sync under way to end", func() bool {
		before, result = c.history(), owner.CLI(command, "db")
		return !strings.Contains(result.Stderr, "is under way; wait")
	})
	if err := result.Err(); err != nil {
		c.logf("holdfast %s: %v", command, err)
	} else if last := c.history()[len(before)-1].Last; last.Number > 0 {
		c.promise(last, command, &c.moves)
	}
}

func (c *copies) stopAndStartElsewhere(r *run, owner *lab.Node) {
	c.planned(owner, "stop")
	if owner.CLI("start", "db", "--to", r.other(owner).Name).Err() != nil {
		r.WaitOK("the start", func() error { return owner.CLI("start", "db").Err() })
	}
}

// loseOwnerAsOldCopyReturns also sends a file that nobody has flushed. Were the owner to
// lose it, and be back first, it would start on what is left and send that to the others.
func (c *copies) loseOwnerAsOldCopyReturns(r *run, owner *lab.Node) {
	behind := r.other(owner)
	behind.PowerOff()
	note := filepath.Join(ledgerName, fmt.Sprint(r.struck, ledger.NoteSuffix))
	r.WaitOK("a sync without "+behind.Name, func() error {
		run := c.history().Latest()
		owner = r.Node(run.Node)
		return errors.Join(os.WriteFile(owner.LocalPath(note), []byte(note), 0o644), c.sync(run))
	})
	owner.PowerOff()
	behind.PowerOn()
	text, _ := os.ReadFile(owner.LocalPath(note))
	require.Equal(r.t, note, string(text), "what %s has sent is on its own disk", owner)
}

// amidSync holds a fault back until the node sends or receives, if it does so soon.
func amidSync(strike func(*run, *lab.Node) func()) func(*run, *lab.Node) func() {
	return func(r *run, n *lab.Node) func() {
		for deadline := time.Now().Add(longestSyncInterval); len(n.Processes("rsync")) == 0 && time.Now().Before(deadline); {
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(r.upTo(200 * time.Millisecond))
		return strike(r, n)
	}
}
