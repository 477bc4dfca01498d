package agent

import (
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/holdfast-ha/holdfast/core/host/guard"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
)

// alarming events are logged as warnings.
var alarming = []cluster.EventKind{cluster.EventFailure, cluster.EventFence, cluster.EventLease, cluster.EventWarning, cluster.EventKill}

type observer struct{ *Agent }

func (o observer) Changed() {
	if allowed := o.node.View().Allowed(); len(allowed) > 0 {
		o.allowed.Set(allowed)
	}
	o.wantValues()
	o.mu.Lock()
	defer o.mu.Unlock()
	close(o.changed)
	o.changed = make(chan struct{})
}

func (o observer) SaveView(done func()) {
	go func() {
		o.saveView(o.saver.Save)
		o.loop.post(done)
	}()
}

func (o observer) Event(event cluster.Event) {
	o.monitors.tell(event)
	log := o.log
	for _, field := range [][2]string{{"service", event.Service}, {"resource", event.Resource}, {"by", event.By}} {
		if field[1] != "" {
			log = log.With(field[0], field[1])
		}
	}
	if event.Took != 0 {
		log = log.With("took", time.Duration(event.Took).Round(time.Millisecond))
	}
	level := hclog.Info
	if slices.Contains(alarming, event.Kind) {
		level = hclog.Warn
	}
	log.Log(level, event.Message)
}

func (o observer) Ended(err error) {
	if err == nil {
		o.withdraw()
	}
	o.end(guard.Leaving, err)
}
