package guard

import (
	"encoding/json"
	"os"
	"sync"

	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// leaseFile holds the agent's [port.LeaseRecord]. The state directory has no copy, since an old one would do harm.
type leaseFile struct {
	mu      sync.Mutex
	path    string
	content leaseContent
}

type leaseContent struct {
	// Guard shows that no release which keeps no such record has run since: each build starts a guard of its own.
	Guard  procgroup.Process `json:"guard"`
	Record *port.LeaseRecord `json:"record"`
}

// openLease comes before the greeting, which may replace the guard.
func (f files) openLease() *leaseFile {
	l := &leaseFile{path: f.path("lease.json")}
	text, _ := os.ReadFile(l.path) // there may be none
	if json.Unmarshal(text, &l.content) != nil || l.content.Guard != f.notedGuard() ||
		l.content.Record != nil && len(l.content.Record.Terms) == 0 {
		l.content = leaseContent{}
	}
	return l
}

// change removes the file if it cannot be written, so that a full disk holds up no vote.
func (l *leaseFile) change(edit func(*leaseContent)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(&l.content)
	if l.content.Record != nil && l.content.Guard != (procgroup.Process{}) {
		if text, err := json.Marshal(l.content); err == nil && runfile.Write(l.path, text) == nil {
			return nil
		}
	}
	return os.RemoveAll(l.path)
}

// RecordLease is [port.Guard.RecordLease].
func (c *Client) RecordLease(record *port.LeaseRecord) error {
	return c.lease.change(func(content *leaseContent) { content.Record = record })
}
