package disk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/tool"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// The test program also plays the driver's binary.
func TestMain(m *testing.M) {
	if os.Getenv("HOLDFAST_DRIVER") != "" {
		Serve()
		return
	}
	sandbox.Main(m)
}

type values = map[string]string

// subject is a resource under the driver's code, in the test's own process.
type subject struct {
	t *testing.T
	r sdk.Resource
}

func newSubject(t *testing.T, typeName string, keywords values, siblings ...subject) subject {
	r, err := conformance.Sample{Type: typeName, Keywords: keywords}.Resource(driver{}.Describe())
	require.NoError(t, err)
	dir := t.TempDir()
	r.Service, r.ID = "files", "disk#"+typeName
	r.Places = sdk.Places{RunDir: filepath.Join(dir, "run"), StateDir: filepath.Join(dir, "state")}
	for _, s := range siblings {
		r.Siblings = append(r.Siblings, s.r)
	}
	return subject{t, r}
}

// on is the same resource on another node, or on this one after a reboot.
func (s subject) on(node string) subject {
	s.r.Node, s.r.Places.RunDir = node, s.t.TempDir()
	return s
}

func (s subject) tryStart(grant sdk.Grant) error { return driver{}.Start(s.t.Context(), s.r, grant) }
func (s subject) tryStop() error                 { return driver{}.Stop(s.t.Context(), s.r) }
func (s subject) tryProvision() (bool, error)    { return driver{}.Provision(s.t.Context(), s.r, true) }
func (s subject) tryUnprovision() error          { return driver{}.Unprovision(s.t.Context(), s.r, true) }

func (s subject) status() sdk.Status {
	s.t.Helper()
	status, err := driver{}.Status(s.t.Context(), s.r)
	require.NoError(s.t, err)
	return status
}

func (s subject) start(grant sdk.Grant) {
	s.t.Helper()
	require.NoError(s.t, s.tryStart(grant))
	status := s.status()
	require.Equal(s.t, sdk.Status{State: sdk.Up, Note: status.Note}, status)
}

func (s subject) stop() {
	s.t.Helper()
	require.NoError(s.t, s.tryStop())
	require.Equal(s.t, sdk.Down, s.status().State)
}

func (s subject) provision(creates bool) {
	s.t.Helper()
	created, err := s.tryProvision()
	require.NoError(s.t, err)
	require.Equal(s.t, creates, created)
}

func must(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := tool.Output(t.Context(), argv...)
	require.NoError(t, err)
	return output
}
