package database

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const (
	pace = 5 * time.Millisecond
	// commitLimit is how long the writer waits for a commit before it looks for another server.
	commitLimit  = 500 * time.Millisecond
	sessionLimit = 2 * time.Second
	// dialLimit is short, as a lost node answers nothing, and a live one's kernel at once.
	dialLimit = 50 * time.Millisecond
)

// Writer inserts numbered rows, one a transaction, and keeps those that a server acknowledged.
type Writer struct {
	lab   *lab.Lab
	hosts []string
	stop  func()

	mu           sync.Mutex
	acknowledged []int
	server       string
	last         time.Time
	gap          time.Duration
}

// StartWriter writes to whichever of the hosts takes its rows, and returns once one has.
func StartWriter(t lab.T, l *lab.Lab, hosts ...string) *Writer {
	w := &Writer{lab: l, hosts: hosts}
	w.ask("create table if not exists written (id integer primary key)")
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.run(ctx) })
	w.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(w.stop)
	w.Await()
	return w
}

func (w *Writer) run(ctx context.Context) {
	ticks, row := time.Tick(pace), 0
	for turn := 0; ctx.Err() == nil; turn++ {
		<-ticks
		opening, cancel := context.WithTimeout(ctx, sessionLimit)
		conn, err := connect(opening, w.lab, w.hosts[turn%len(w.hosts)], dialLimit)
		if cancel(); err != nil {
			continue
		}
		for ; err == nil; <-ticks {
			row++
			committing, cancel := context.WithTimeout(ctx, commitLimit)
			insert := fmt.Sprintf("insert into written values (%d) returning pg_read_file('/proc/sys/kernel/hostname', 0, 64)", row)
			results, failure := conn.Exec(committing, insert).ReadAll()
			if cancel(); failure == nil {
				w.note(row, strings.TrimSpace(string(results[0].Rows[0][0])))
			}
			err = failure
		}
		_ = conn.Conn().Close()
	}
}

func (w *Writer) note(row int, server string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.last.IsZero() {
		w.gap = max(w.gap, time.Since(w.last))
	}
	w.acknowledged, w.server, w.last = append(w.acknowledged, row), server, time.Now()
}

// Count is the number of acknowledged rows.
func (w *Writer) Count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

// Await waits until one of these nodes, or by default any, has acknowledged a row that was sent from now on, and returns that node.
func (w *Writer) Await(nodes ...*lab.Node) *lab.Node {
	var server string
	before := w.Count()
	w.lab.Wait(fmt.Sprintf("a row to be acknowledged by %v", nodes), func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		server = w.server
		return len(w.acknowledged) > before+1 && (nodes == nil || slices.ContainsFunc(nodes, func(n *lab.Node) bool { return n.Name == server }))
	})
	return w.lab.Node(server)
}

// TakeGap returns the longest time between two acknowledgements since it was last called.
func (w *Writer) TakeGap() (gap time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	gap, w.gap = w.gap, 0
	return gap
}

// Stop ends the writing.
func (w *Writer) Stop() { w.stop() }

// Lost lists the acknowledged rows that the primary lacks.
func (w *Writer) Lost() []int {
	w.mu.Lock()
	lost := slices.Clone(w.acknowledged)
	w.mu.Unlock()
	stored := map[int]bool{}
	for _, value := range w.ask("set transaction read write; select id from written") {
		row, _ := strconv.Atoi(value)
		stored[row] = true
	}
	return slices.DeleteFunc(lost, func(row int) bool { return stored[row] })
}

func (w *Writer) ask(sql string) (values []string) {
	turn := 0
	w.lab.WaitOK("an answer from the primary", func() (err error) {
		turn++
		values, err = Try(w.lab, w.hosts[turn%len(w.hosts)], sql)
		return err
	})
	return values
}
