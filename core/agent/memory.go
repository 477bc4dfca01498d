package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/core/engine/node"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

const (
	memoryFile = "view.json"
	// savePause keeps the disk out of a failover's way, and a busy cluster off it.
	savePause      = 300 * time.Millisecond
	retrySavePause = 3 * time.Second
)

// memory is the last view, in the state directory. It tells a wiped or restored
// Consul, answers `status` without one, and is what a recovery rebuilds from.
type memory struct {
	Format  int        `json:"format"`
	Node    string     `json:"node"`
	SavedAt time.Time  `json:"saved_at"`
	Entries []kv.Entry `json:"entries"`
}

func recall(config Config) (memory, error) {
	var saved memory
	path := filepath.Join(config.StateDir, memoryFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return saved, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	switch {
	case err != nil:
		return saved, fmt.Errorf("%s cannot be read: %w; unless Consul has lost its data, it is safe to remove", path, err)
	case saved.Format > cluster.Format:
		return saved, fmt.Errorf("%s was written by a later release of holdfast", path)
	case saved.Node != config.Node:
		return saved, fmt.Errorf("%s is the state directory of %s, not of %s: each node needs its own", config.StateDir, saved.Node, config.Node)
	}
	return saved, nil
}

func (a *Agent) remember() {
	for a.ctx.Err() == nil {
		changed, began, pause := a.Changed(), time.Now(), retrySavePause
		if a.saveView() {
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
func (a *Agent) saveView() bool {
	a.saving.Lock()
	defer a.saving.Unlock()
	saved := memory{Format: cluster.Format, Node: a.config.Node}
	if err := a.OnLoop(context.Background(), func(n *node.Node) {
		if fresh := n.Condition().FreshAt; fresh != 0 && n.View().Live.Identity != nil && n.View().Index() != 0 {
			saved.Entries, saved.SavedAt = n.View().Entries(), time.Now().Add(fresh.Sub(clock{}.Now()))
		}
	}); err != nil || saved.Entries == nil {
		return true
	}
	text, err := json.Marshal(saved)
	if err == nil {
		err = renameio.WriteFile(filepath.Join(a.config.StateDir, memoryFile), text, 0o600)
	}
	if err != nil && !a.saveFailed {
		a.log.Error("cannot save the view; services are not affected", "error", err)
	}
	a.saveFailed = err != nil
	return err == nil
}
