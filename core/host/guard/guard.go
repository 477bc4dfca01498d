package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/host/machine"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/address"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/logfile"
)

const (
	// Cuts are repeated, quickly at first, against whatever was still starting.
	firstRecut = 5 * time.Millisecond
	// longestNap bounds how late a deadline is noticed after a suspend, which Go's timers skip.
	longestNap = 500 * time.Millisecond
)

// Dirs are the agent's directories.
type Dirs struct {
	Run, SharedRun, State string
}

// guard is the state of the guard process. It belongs to one goroutine.
type guard struct {
	targets
	dirs  Dirs
	files files
	log   hclog.Logger

	listener *net.UnixListener
	messages chan message
	// mended is set from a loss of the files until the next agent's greeting.
	mended bool

	deadline     boottime.Time
	deadlineFile deadlineFile
	// cutSince is 0 unless the guard is cutting.
	cutSince  boottime.Time
	cutFailed bool
	recutAt   boottime.Time
	// prolongedTo is the deadline for which the addresses' lifetimes were last set, and prolongAt when they are due anyway.
	prolongedTo, prolongAt boottime.Time
	// sweepAt is when ended drivers are next forgotten.
	sweepAt boottime.Time

	wanted Watchdog
	// bound is set once wanted has been armed in this boot. It then has to be fed,
	// whatever a later agent's flags say.
	bound    bool
	watchdog *armedWatchdog
	notes    chan *port.Reset

	agent reviver
}

// Run is the guard process. It returns once an agent has left with nothing running,
// or another guard has taken its place.
func Run(dirs Dirs, log hclog.Logger) error {
	// Only the agent's goodbye, or SIGKILL, ends the guard. The signals are caught
	// rather than ignored, which children would inherit.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR2)
	runtime.LockOSThread()
	g := &guard{dirs: dirs, files: filesIn(dirs.Run), log: log, notes: make(chan *port.Reset, 1), messages: make(chan message)}
	if err := g.recall(); err != nil {
		return err
	}
	protect(log)
	if err := g.listen(); err != nil {
		return err
	}
	go g.keepNotes()
	go keepLogs(dirs.SharedRun, log)
	return g.serve()
}

func (g *guard) recall() error {
	if err := g.lock(); err != nil {
		return err
	}
	records, err := g.files.readRecords()
	if err != nil {
		return err
	}
	g.deadline, g.targets = g.deadlineFile.read(), targets{sharedRunDir: g.dirs.SharedRun, items: armedItems(records)}
	if text, err := os.ReadFile(g.files.path("watchdog")); err == nil {
		g.bound = true
		return json.Unmarshal(text, &g.wanted)
	}
	return nil
}

// protect keeps the guard running on time in a machine that is short of memory or CPU.
func protect(log hclog.Logger) {
	err := errors.Join(
		os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0),
		unix.Setpriority(unix.PRIO_PROCESS, 0, -20),
	)
	// Under a limit on locked memory, locking future pages would make allocations fail.
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	flags := unix.MCL_CURRENT | unix.MCL_ONFAULT
	if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unlimited) == nil {
		flags |= unix.MCL_FUTURE
	}
	if err = errors.Join(err, unix.Mlockall(flags)); err != nil {
		log.Warn("the guard is not fully shielded from memory and CPU pressure", "error", oneLine(err))
	}
}

func (g *guard) serve() error {
	var current *connection
	nap := time.NewTimer(0)
	for {
		select {
		case <-nap.C:
		case m := <-g.messages:
			g.enforce() // a request that comes late must not undo the deadline that it missed
			switch {
			case m.request != nil && m.request.Hello != nil:
				current.close()
				current = m.from
				current.answer(g.obey(m.request))
			case m.from != current:
			case m.request != nil:
				current.answer(g.obey(m.request))
			default:
				current = nil
				g.killDrivers()
				g.agent.lost()
			}
		}
		wait := g.enforce()
		switch superseded := g.mend(); {
		case current != nil:
		case superseded:
			// No agent will find this guard again, and it must not cut what the next one starts.
			if len(g.items) == 0 || g.cutSince != 0 && !g.cutFailed {
				return g.makeWay()
			}
		case g.agent.goodbye == Leaving && len(g.items) == 0:
			// A watchdog that cannot be stopped would reset the machine without its guard.
			if g.watchdog == nil || !g.watchdog.unstoppable {
				return g.retire()
			}
		default:
			wait = min(wait, g.agent.revive(g.log))
		}
		nap.Reset(wait)
	}
}

func (g *guard) obey(r *request) reply {
	var err error
	var answer reply
	if hello := r.Hello; hello != nil {
		g.agent.greet(hello)
		g.cutForgotten(hello.Items)
		g.items, answer.Build = hello.Items, build()
		if !g.bound {
			g.wanted = hello.Watchdog
		}
	}
	if r.Item != nil {
		g.set(*r.Item)
	}
	if r.Drivers != nil {
		g.drivers = r.Drivers
	}
	if r.Deadline != nil {
		if err = g.deadlineFile.write(*r.Deadline); err == nil {
			g.deadline = *r.Deadline
		}
	}
	g.agent.goodbye = r.Goodbye
	if err = errors.Join(err, g.reconcileWatchdog()); err != nil {
		answer.Error = oneLine(err)
	}
	if g.watchdog != nil {
		answer.Watchdog = g.watchdog.timeout
	}
	return answer
}

// safe reports whether the node may go on: it holds the lease, or runs nothing.
func (g *guard) safe() bool { return boottime.Now() < g.deadline || len(g.items) == 0 }

// enforce does what the deadline asks for now, and returns how long it may be left.
func (g *guard) enforce() time.Duration {
	if !g.safe() {
		// A cut for each request would keep an agent that stops many services waiting.
		if now := boottime.Now(); now >= g.recutAt {
			g.cutAll(now)
			g.recutAt = boottime.Now().Add(min(max(now.Sub(g.cutSince)/2, firstRecut), longestNap))
		}
		return g.recutAt.Sub(boottime.Now())
	}
	if g.cutSince != 0 {
		g.cutSince, g.recutAt, g.cutFailed = 0, 0, false
		g.note(nil)
	}
	if err := g.reconcileWatchdog(); err != nil && g.watchdog != nil {
		g.log.Error("cannot feed the watchdog", "error", err)
	}
	if now := boottime.Now(); now >= g.sweepAt {
		g.sweepAt = now.Add(longestNap)
		g.forgetEndedDrivers()
	}
	if len(g.items) == 0 {
		return longestNap
	}
	if g.deadline != g.prolongedTo || boottime.Now() >= g.prolongAt {
		g.prolong()
	}
	return min(min(g.deadline, g.prolongAt).Sub(boottime.Now()), longestNap)
}

func (g *guard) cutAll(now boottime.Time) {
	first := g.cutSince == 0
	if first {
		g.cutSince = now
		g.killDrivers()
	}
	err := g.cut()
	if first {
		services := slices.Sorted(maps.Keys(g.items))
		g.log.Warn("the lease has ended: cut the services' addresses and programs", "services", services)
		g.note(&port.Reset{Reason: fmt.Sprintf("its watchdog fired, as its lease had ended and it had not stopped %s in time", services)})
	}
	if err != nil && !g.cutFailed {
		g.log.Error("a cut has failed", "error", oneLine(err))
	}
	g.cutFailed = err != nil
}

// prolong renews the addresses' lifetimes, by which the kernel removes them if the guard cannot.
func (g *guard) prolong() {
	g.prolongedTo, g.prolongAt = g.deadline, boottime.Now().Add(address.ProlongPeriod)
	var addrs []netip.Addr
	for _, cuts := range g.items {
		for _, cut := range cuts {
			if cut.Address.IsValid() {
				addrs = append(addrs, cut.Address)
			}
		}
	}
	if err := address.ProlongAll(g.sharedRunDir, addrs, g.deadline); err != nil {
		g.log.Error("cannot prolong an address", "error", oneLine(err))
	}
}

// reconcileWatchdog feeds the watchdog, or opens it, which feeds it too, only while that is safe.
func (g *guard) reconcileWatchdog() (err error) {
	switch {
	case g.wanted.Device == "" || !g.safe():
		return nil
	case g.watchdog != nil:
		return g.watchdog.feed()
	}
	if g.watchdog, err = g.wanted.arm(); err != nil {
		return err
	}
	g.bound = true
	g.log.Info("the watchdog is armed", "device", g.wanted.Device, "resets_within", g.watchdog.timeout)
	if g.watchdog.refusal != nil {
		g.log.Warn("the watchdog keeps its own timeout", "error", g.watchdog.refusal)
	}
	return g.noteWatchdog()
}

// note leaves word of a coming reset, or withdraws it, without waiting for the disk.
func (g *guard) note(reset *port.Reset) {
	if g.wanted.Device == "" {
		return
	}
	select {
	case <-g.notes:
	default:
	}
	g.notes <- reset
}

func (g *guard) keepNotes() {
	for reset := range g.notes {
		var err error
		if reset == nil {
			err = machine.WithdrawReset(g.dirs.State)
		} else {
			err = machine.NoteReset(g.dirs.State, *reset)
		}
		if err != nil {
			g.log.Error("cannot keep the note on the watchdog", "error", err)
		}
	}
}

// keepLogs is the guard's job, since it stays for as long as programs may run.
func keepLogs(sharedRunDir string, log hclog.Logger) {
	keeper, failed := logfile.Keeper{SharedRunDir: sharedRunDir}, false
	for range time.Tick(logfile.Period) {
		err := keeper.Tend()
		if err != nil && !failed {
			log.Warn("cannot keep a program's log", "error", oneLine(err))
		}
		failed = err != nil
	}
}

// makeWay leaves the files to the successor. A watchdog fires unless all was verified stopped.
func (g *guard) makeWay() error {
	g.log.Warn("the run directory was removed, and another guard has taken over")
	if g.watchdog != nil && len(g.items) == 0 {
		return g.watchdog.disarm()
	}
	return nil
}

func (g *guard) retire() error {
	err := g.deadlineFile.write(0)
	if g.watchdog != nil {
		err = errors.Join(err, g.watchdog.disarm(), os.Remove(g.files.path("watchdog")), machine.WithdrawReset(g.dirs.State))
	}
	return err
}
