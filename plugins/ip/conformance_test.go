package ip

import (
	"testing"

	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

func TestConformance(t *testing.T) {
	binary := conformance.Build(t, "../../cmd/holdfast-driver-ip")
	bothFamilies(t, func(l lan) {
		conformance.Test(l, binary, conformance.Sample{Keywords: map[string]string{"name": l.vip}})
	})
}
