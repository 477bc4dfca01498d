package writer

import (
	"time"

	"github.com/holdfast-ha/holdfast/core/model/kv"
)

// Every node reads every batch, so while many nodes write, each writes fewer and fuller ones.

// crowd is how many other nodes must have written while a batch was on its way.
const crowd = 3

// noteCrowd leaves each of those nodes as long as a batch that has just landed took.
func (w *Writer) noteCrowd(b *Batch) {
	if len(b.ops) > kv.MaxOps*3/4 {
		return // the next is likely to be full already
	}
	others := 0
	for _, member := range w.view().Live.Members {
		if member.Node != w.Config.Name && w.view().Entry(kv.ChangeLogKey(member.Node)).Index > b.viewIndex {
			others++
		}
	}
	if others >= crowd {
		w.quietUntil = w.Now().Add(min(time.Duration(others)*w.Now().Sub(b.gatheredAt), 2*w.Resend()))
	}
}

// givesWay reports whether the next batch is to wait. An operator's command does not.
func (w *Writer) givesWay() bool { return len(w.commands) == 0 && w.Later(w.quietUntil) }
