package agent

import (
	"fmt"
	"time"

	"github.com/holdfast-ha/holdfast/core/agent/savedview"
	"github.com/holdfast-ha/holdfast/core/engine/view"
)

const (
	// savePause keeps the disk out of a failover's way, and a busy cluster off it.
	savePause      = 300 * time.Millisecond
	retrySavePause = 3 * time.Second
)

func (a *Agent) recall() (savedview.Saved, error) {
	stateDir, name := a.config.StateDir, a.config.Node
	a.saver = savedview.Writer{StateDir: stateDir, Node: name}
	saved, err := savedview.Read(stateDir)
	if saved.Node != "" && saved.Node != name {
		return saved, fmt.Errorf("%s is the state directory of %s, not of %s: each node needs its own", stateDir, saved.Node, name)
	}
	return saved, err
}

func (a *Agent) remember() {
	for a.ctx.Err() == nil {
		changed, began, pause := a.Changed(), time.Now(), retrySavePause
		if a.saveView(a.saver.Save) {
			pause = max(savePause, 5*time.Since(began))
			select {
			case <-a.ctx.Done():
			case <-changed:
			}
		}
		time.Sleep(pause)
	}
}

// saveView reports whether there is nothing more to save. A full disk stops no service.
func (a *Agent) saveView(save func(*view.View, time.Time) error) bool {
	a.saving.Lock()
	defer a.saving.Unlock()
	state, err := a.State(a.ctx)
	if err != nil || state.Condition.FreshAt == 0 || state.View.Live.Identity == nil || state.View.Index() == 0 {
		return true
	}
	err = save(state.View, time.Now().Add(state.Condition.FreshAt.Sub(clock{}.Now())))
	if err != nil && !a.saveFailed {
		a.log.Error("cannot save the view; services are not affected", "error", err)
	}
	a.saveFailed = err != nil
	return err == nil
}
