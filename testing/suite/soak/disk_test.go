package soak

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	diskLease = time.Second
	dbURL     = "http://" + dbAddress + ":8080/records"
	webIP     = "10.77.0.101"
)

// takeover lasts until the other node of a pair has the disk.
var takeover = fault{"power loss until the takeover", plain(func(r *run, n *lab.Node) {
	n.PowerOff()
	r.WaitUp("db", r.Except(n)...)
})}

// soakPair has the managed Consul, which its agent starts again.
func soakPair(r *run) string {
	r.start(lab.Config{Nodes: 2, BMC: true, NodeConfig: lab.NodeConfig{Consul: lab.ManagedConsul}}, longerLease)
	r.faults = append(r.faults, wholeNodeFrozen, wholeNodeFrozen, powerLoss, fault{"Consul killed", signal(unix.SIGKILL, 0, "consul")})
	r.opening = []fault{takeover}
	return r.soakRecords(false)
}

func soakDisk(r *run) string {
	r.start(lab.Config{BMC: true}, diskLease)
	return r.soakRecords(false)
}

// soakFencedDisk has every service wait for a device, so that an agent and its guard may fail together.
func soakFencedDisk(r *run) string {
	r.start(lab.Config{BMC: true}, diskLease)
	r.faults = append(r.faults, wholeNodeFrozen, wholeNodeFrozen)
	return r.soakRecords(true)
}

func (r *run) soakRecords(stonith bool) string {
	r.faults = append(r.faults,
		fault{"fs driver killed", signal(unix.SIGKILL, 0, "holdfast-driver-fs")},
		fault{"program killed", signal(unix.SIGKILL, 0, "labserver")})
	disk := r.AddDisk("db")
	observer := r.Observe(lab.Address(dbAddress), lab.Running("labserver", ":8080"),
		lab.Mounted(disk), lab.Address(webIP), lab.Running("labserver", ":8081"))
	r.apply(disk, stonith)
	writer := startWriter(r.t, r.Lab)
	r.rounds(func() {
		before := writer.count()
		r.awaitRecovery(func() error {
			if writer.count() == before {
				return fmt.Errorf("no write has been acknowledged: %s", r.Holdfast("status"))
			}
			_, err := r.Client().Get("http://" + webIP + ":8081/")
			return err
		})
		require.Empty(r.t, observer.Overlaps())
	})

	acknowledged := writer.stop()
	owners := checkRecords(r.t, r.Lab, acknowledged)
	r.WaitOK("the stop", func() error { return r.Nodes()[0].CLI("stop", "db").Err() })
	require.NoError(r.t, r.Client().Run("e2fsck", "-f", "-n", disk.Image).Err(), "the file system is sound")
	return fmt.Sprintf("%d changes of owner, %d acknowledged writes, no overlap, no lost write", owners-1, len(acknowledged))
}

func (r *run) apply(disk *lab.Disk, stonith bool) {
	server := r.Binary("labserver")
	r.Apply("cluster", r.FenceConfig("timeout = 10s"))
	r.Apply("db", general+fmt.Sprintf(`[ip#1]
		name = %s
		[fs#1]
		type = ext4
		dev = %s
		mnt = %s/db
		[app#1]
		type = simple
		start = %s -listen :8080 -records %[3]s/db/records`, dbAddress, disk.Path, lab.Local, server))
	r.Apply("web", general+fmt.Sprintf(`stonith = %t
		[ip#1]
		name = %s
		[app#1]
		type = simple
		start = %s -listen :8081`, stonith, webIP, server))
}

// writer posts numbered records, one after another.
type writer struct {
	mu           sync.Mutex
	acknowledged []int
	cancel       context.CancelFunc
	done         sync.WaitGroup
}

func startWriter(t *testing.T, l *lab.Lab) *writer {
	ctx, cancel := context.WithCancel(t.Context())
	w := &writer{cancel: cancel}
	w.done.Go(func() {
		pace := time.NewTicker(20 * time.Millisecond)
		defer pace.Stop()
		for number := 1; ctx.Err() == nil; number++ {
			if _, err := l.Client().Post(dbURL, fmt.Sprint(number)); err == nil {
				w.mu.Lock()
				w.acknowledged = append(w.acknowledged, number)
				w.mu.Unlock()
			}
			<-pace.C
		}
	})
	t.Cleanup(func() { w.stop() })
	return w
}

func (w *writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

func (w *writer) stop() []int {
	w.cancel()
	w.done.Wait()
	return w.acknowledged
}

// checkRecords returns how many tenures the file shows.
func checkRecords(t *testing.T, l *lab.Lab, acknowledged []int) (owners int) {
	var text string
	l.WaitOK("the records", func() (err error) {
		text, err = l.Client().Get(dbURL)
		return err
	})
	stored := map[int]bool{}
	lastNode, lastToken := "", uint64(0)
	// An append that a power loss cut off may have left zeros.
	for line := range strings.Lines(strings.ReplaceAll(text, "\x00", "")) {
		var number int
		var node string
		var token uint64
		_, err := fmt.Sscan(line, &number, &node, &token)
		require.NoError(t, err, "the record %q", line)
		require.True(t, token > lastToken || token == lastToken && node == lastNode, "%q follows token %d of %s", line, lastToken, lastNode)
		if token > lastToken {
			owners++
		}
		stored[number], lastNode, lastToken = true, node, token
	}
	for _, number := range acknowledged {
		require.True(t, stored[number], "the acknowledged write %d is lost", number)
	}
	return owners
}
