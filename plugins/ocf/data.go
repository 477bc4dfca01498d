package ocf

import (
	"path/filepath"
	"strings"
)

// dataDir is where the Filesystem agent mounts a disk or binds a directory. Of other agents, it is not known.
func dataDir(a agent, given parameters) string {
	_, named := deviceName(given["device"])
	local := named || filepath.IsAbs(given["device"]) && !strings.HasPrefix(given["device"], "//") // which is an SMB share
	if a.name != "Filesystem" || !filepath.IsAbs(given["directory"]) || !local {
		return ""
	}
	return filepath.Clean(given["directory"])
}
