package drivers

import (
	"os"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
)

// StartedAt is when a resource's last start here began. It is zero once the resource has been stopped.
func (h *Host) StartedAt(service spec.Path, resourceID string) time.Time {
	info, err := os.Stat(subject{host: h, resource: sdk.Resource{Service: string(service), ID: resourceID}}.startFile())
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}
