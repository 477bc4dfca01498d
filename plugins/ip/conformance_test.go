package ip

import (
	"testing"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/workloads/stage"
)

func TestConformance(t *testing.T) {
	binary := conformance.Build(t, "../../cmd/holdfast-driver-ip")
	bothFamilies(t, func(l lan) {
		conformance.Test(l, binary, conformance.Sample{Keywords: map[string]string{"name": l.vip}})
	})
}

func TestAnAddressIsStoppedWithoutTheRunDirectory(t *testing.T) {
	binary := conformance.Build(t, "../../cmd/holdfast-driver-ip")
	bothFamilies(t, func(l lan) {
		s := conformance.Open(l, binary, conformance.Sample{Keywords: map[string]string{"name": l.vip}})
		s.Grant.Handover = true
		stage.StopWithoutRunDir(l.T, s, sdk.Up)
	})
}
