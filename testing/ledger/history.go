package ledger

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Event is a line of the file in which every run, on whichever node, tells what it does.
type Event struct {
	Start *Run    `json:",omitempty"`
	Wrote *Record `json:",omitempty"`
}

// Run is one run of the writing program.
type Run struct {
	ID   int64
	Node string
	// Found is the ledger at the start, unless Damage says why it was not whole.
	Found  Summary
	Damage string
	// Last is the latest record that it has written, and zero before the first.
	Last Record
}

// History has the runs in the order in which they started.
type History []Run

// ReadHistory reads a file of events.
func ReadHistory(path string) (h History, _ error) {
	text, err := os.ReadFile(path)
	for line := range strings.Lines(string(text[:strings.LastIndexByte(string(text), '\n')+1])) {
		var event Event
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			return nil, fmt.Errorf("%s: %q: %w", path, line, err)
		}
		if event.Start != nil {
			h = append(h, *event.Start)
		} else {
			h[h.index(event.Wrote.Run)].Last = *event.Wrote
		}
	}
	return h, err
}

func (h History) index(run int64) int {
	return slices.IndexFunc(h, func(r Run) bool { return r.ID == run })
}

// Latest is zero before the first run.
func (h History) Latest() Run {
	if len(h) == 0 {
		return Run{}
	}
	return h[len(h)-1]
}

// Check fails if a run found a copy that was not whole, that mixed two lines of descent,
// or that lacked what the run before had left on the same node.
func (h History) Check() error {
	for i, run := range h {
		if run.Damage != "" {
			return fmt.Errorf("%s started on a partial copy: %s", run.Node, run.Damage)
		}
		if last := len(run.Found) - 1; last >= 0 {
			if writer := h.index(run.Found[last].Run); writer < 0 || !slices.Equal(h[writer].Found, run.Found[:last]) {
				return fmt.Errorf("%s started on a mix of copies: %v", run.Node, run.Found)
			}
		}
		if i > 0 && h[i-1].Node == run.Node && h[i-1].Last.Number > 0 && !run.Found.Has(h[i-1].Last) {
			return fmt.Errorf("%s started again without its own record %v, on %v", run.Node, h[i-1].Last, run.Found.Last())
		}
	}
	return nil
}

// CheckKept fails if a run that came after a record's own started without it.
func (h History) CheckKept(r Record) error {
	writer := h.index(r.Run)
	for _, run := range h[writer+1:] {
		if !run.Found.Has(r) {
			return fmt.Errorf("%s started on an older copy, which ends in %v and lacks %v of %s", run.Node, run.Found.Last(), r, h[writer].Node)
		}
	}
	return nil
}

// Diverged lists the records that were written, and that the latest run did not find.
func (h History) Diverged() (records []Record) {
	for _, run := range h[:max(0, len(h)-1)] {
		for r := run.Last; r.Number > run.Found.Last().Number && !h.Latest().Found.Has(r); r.Number-- {
			records = append(records, r)
		}
	}
	return records
}
