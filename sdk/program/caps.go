package program

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

// Caps holds, by process group, what a program writes to come under its caps.
// The agent cannot do that beforehand, since drivers make and remove the groups.
type Caps map[string][]prelude.Write

// CapsFile is where the agent leaves a service's [Caps], as JSON.
func CapsFile(sharedRunDir, service string) string {
	return filepath.Join(sharedRunDir, "caps", url.PathEscape(service)+".json")
}

func readCaps(ctx context.Context, r sdk.Resource) []prelude.Write {
	if r.Places.SharedRunDir == "" {
		return nil
	}
	var caps Caps
	text, err := os.ReadFile(CapsFile(r.Places.SharedRunDir, r.Service))
	if err == nil {
		err = json.Unmarshal(text, &caps)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		sdk.Logger(ctx).Warn("the program is capped only once it has started", "error", err)
	}
	return caps[r.Places.ProcessGroup]
}
