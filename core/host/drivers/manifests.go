package drivers

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/runfile"
)

// savedManifest lets an agent read service files, and report its drivers' versions, without launching any driver.
type savedManifest struct {
	// Driver and Agent identify the two files: another build of the agent may understand more of the same manifest.
	Driver   string       `json:"driver"`
	Agent    string       `json:"agent"`
	Manifest sdk.Manifest `json:"manifest"`
}

// agentStamp identifies the file of this process, even after an upgrade has replaced it.
var agentStamp = sync.OnceValue(func() string {
	info, err := os.Stat("/proc/self/exe")
	if err != nil {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
})

func (h *Host) manifestFile(file binary) string {
	return beneath(h.config.StateDir, "cache", "drivers", file.name+".json")
}

// loadManifest returns what this very file said of itself in an earlier run.
func (h *Host) loadManifest(file binary) (_ sdk.Manifest, found bool) {
	var saved savedManifest
	text, err := os.ReadFile(h.manifestFile(file))
	if err != nil || json.Unmarshal(text, &saved) != nil {
		return sdk.Manifest{}, false
	}
	return saved.Manifest, saved.Driver == fmt.Sprint(file) && saved.Agent == agentStamp()
}

// saveManifest may fail, which only costs the next agent a launch.
func (h *Host) saveManifest(file binary, manifest sdk.Manifest) {
	path := h.manifestFile(file)
	if _, saved := h.loadManifest(file); saved || path == "" || isScript(file.path) {
		return
	}
	text, err := json.Marshal(savedManifest{Driver: fmt.Sprint(file), Agent: agentStamp(), Manifest: manifest})
	if err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = runfile.Write(path, text) // one that a crash has torn is not read
	}
}

// isScript is true of a file whose manifest can change while the file does not, as it runs others.
func isScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	start := make([]byte, 2)
	_, err = io.ReadFull(file, start)
	return err != nil || string(start) == "#!"
}
