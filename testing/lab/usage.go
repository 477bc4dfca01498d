package lab

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
)

// clockTick is the unit of the times in /proc/PID/stat.
const clockTick = 10 * time.Millisecond

// Usage is what processes cost.
type Usage struct {
	// RSS and PSS are in bytes. PSS divides shared pages among their users, on all nodes.
	RSS, PSS uint64
	// CPU is the time used so far, with that of the children that have ended.
	CPU time.Duration
}

// Usage adds up the cost of some of the node's processes, which must all be alive.
func (n *Node) Usage(processes ...Process) (total Usage) {
	n.lab.t.Helper()
	for _, p := range processes {
		n.lab.must(total.add(p))
	}
	return total
}

func (u *Usage) add(p Process) error {
	fs, err := procfs.NewFS(filepath.Dir(p.dir))
	if err != nil {
		return err
	}
	proc, err := fs.Proc(p.PID)
	if err != nil {
		return err
	}
	memory, memoryErr := proc.ProcSMapsRollup()
	stat, statErr := proc.Stat()
	threads, threadsErr := fs.AllThreads(p.PID)
	u.RSS += memory.Rss
	u.PSS += memory.Pss
	u.CPU += time.Duration(stat.CUTime+stat.CSTime) * clockTick
	// Ticks are too coarse for an idle daemon; the scheduler counts nanoseconds.
	for _, thread := range threads {
		times, err := thread.Schedstat()
		threadsErr = errors.Join(threadsErr, err)
		u.CPU += time.Duration(times.RunningNanoseconds)
	}
	return errors.Join(memoryErr, statErr, threadsErr)
}
