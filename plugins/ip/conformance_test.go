package ip

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/stage"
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

func TestANamedAddressIsStoppedWithoutTheRunDirectoryOrDNS(t *testing.T) {
	l := newLAN(t)
	r := l.resource("name=gone.invalid")
	r.Places.StateDir = t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Dir(answerPath(r)), 0o755))
	require.NoError(t, os.WriteFile(answerPath(r), []byte(l.vip), 0o644))
	l.start(r)
	require.NoError(t, errors.Join(os.RemoveAll(r.Places.RunDir), os.RemoveAll(r.Places.SharedRunDir)))
	r.Started = true
	require.NoError(t, testDriver.Stop(t.Context(), r))
	require.Empty(t, l.shown())
}
