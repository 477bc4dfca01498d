package drivers

import (
	"maps"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// settleTime gathers the many events of one installation.
const settleTime = 100 * time.Millisecond

// noteChange has Changed called soon, by a goroutine that holds no lock.
func (h *Host) noteChange() {
	select {
	case h.changes <- struct{}{}:
	default:
	}
}

func (h *Host) watchDirs() {
	go func() {
		for {
			select {
			case <-h.open.Done():
				return
			case <-h.changes:
				h.config.Changed()
			}
		}
	}()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		h.config.Log.Warn("a new or replaced driver will be noticed only when it is next used", "error", err)
		return
	}
	go h.followDirs(watcher, h.scanDirs(watcher))
}

// scanDirs renews the watches and lists the drivers' files.
func (h *Host) scanDirs(watcher *fsnotify.Watcher) map[string]binary {
	for _, dir := range h.config.Dirs {
		// The nearest parent stands in for a directory that is yet to be made.
		for watcher.Add(dir) != nil && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
	}
	files := map[string]binary{}
	for _, name := range installed(h.config.Dirs) {
		files[name], _ = locate(h.config.Dirs, name) // a refused file differs from every usable one
	}
	return files
}

func (h *Host) followDirs(watcher *fsnotify.Watcher, files map[string]binary) {
	defer watcher.Close()
	var settled <-chan time.Time
	for {
		select {
		case <-h.open.Done():
			return
		case <-watcher.Events:
		case <-watcher.Errors: // events were lost
		case <-settled:
			settled = nil
			if now := h.scanDirs(watcher); !maps.Equal(now, files) {
				files = now
				h.noteChange()
			}
			continue
		}
		if settled == nil {
			settled = time.After(settleTime)
		}
	}
}
