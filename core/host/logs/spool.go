package logs

import (
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"
)

const (
	spoolLines   = 4096
	flushTimeout = time.Second
)

// Spool is a writer that never blocks: a full pipe or a stalled journal must not
// cost a node its lease. What does not fit is dropped and counted.
type Spool struct {
	lines   chan []byte
	flushed chan struct{}
	dropped atomic.Int64
}

// NewSpool returns a spool that drains into out.
func NewSpool(out io.Writer) *Spool {
	s := &Spool{lines: make(chan []byte, spoolLines), flushed: make(chan struct{}, 1)}
	go func() {
		for line := range s.lines {
			if line == nil {
				s.flushed <- struct{}{}
				continue
			}
			_, _ = out.Write(line)
			if len(s.lines) == 0 && s.dropped.Load() > 0 {
				fmt.Fprintf(out, "%d log lines were dropped, as they were not being read\n", s.dropped.Swap(0))
			}
		}
	}()
	return s
}

func (s *Spool) Write(line []byte) (int, error) {
	if len(line) == 0 {
		return 0, nil
	}
	select {
	case s.lines <- slices.Clone(line):
	default:
		s.dropped.Add(1)
	}
	return len(line), nil
}

// Flush gives what has been written a moment to go out, before the process ends.
func (s *Spool) Flush() {
	timeout := time.After(flushTimeout)
	select {
	case s.lines <- nil:
	case <-timeout:
		return
	}
	select {
	case <-s.flushed:
	case <-timeout:
	}
}
