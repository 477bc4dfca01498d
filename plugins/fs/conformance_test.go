package fs

import (
	"testing"

	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

func TestConformance(t *testing.T) {
	n := newNode(t)
	conformance.Test(t, "/proc/self/exe",
		conformance.Sample{Type: "ext4", Keywords: map[string]string{"dev": n.disk("ext4"), "mnt": n.path("disk")}},
		conformance.Sample{Type: "tmpfs", Keywords: map[string]string{"mnt": n.path("memory")}},
		conformance.Sample{Type: "bind", Keywords: map[string]string{"dev": n.mkdir("source"), "mnt": n.path("bound")}},
		conformance.Sample{Type: typeDirectory, Keywords: map[string]string{"path": n.path("directory")}},
		conformance.Sample{Type: typeFlag})
}
