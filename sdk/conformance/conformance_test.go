package conformance_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// The test program also plays a driver, with the flaw that its file is named for.
func TestMain(m *testing.M) {
	if os.Getenv("HOLDFAST_DRIVER") != "" {
		sdk.Serve(&flawed{flaw: filepath.Base(os.Args[0])})
		return
	}
	os.Exit(m.Run())
}

// flawed keeps a file while its resource is up.
type flawed struct {
	flaw    string
	started atomic.Bool
}

func (d *flawed) Describe() sdk.Description {
	keywords := []keyword.Keyword{{Name: "path", Required: true, Example: "/srv/x", Help: "The file."}}
	if d.flaw == "bad-schema" {
		keywords = append(keywords, keyword.Keyword{Name: "Size", Kind: keyword.Int, Default: "big", Live: true})
	}
	return sdk.Description{Name: "flawed", Version: "1", Help: "Keeps a file.", Types: []sdk.Type{
		{Group: "app", Name: "file", Stage: sdk.StageApp, Help: "A file.", Keywords: keywords},
	}}
}

func (d *flawed) Validate(_ context.Context, r sdk.Resource, onNode bool) (v sdk.Validation) {
	switch {
	case d.flaw == "panics" && !strings.Contains(r.String("path"), "/"):
		panic("no slash")
	case d.flaw == "bad-claim":
		v.Claims = []sdk.Claim{"file"}
	case d.flaw == "not-contained" && onNode:
		v.Contained, v.Cuts = true, []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
	}
	return v
}

func (d *flawed) Start(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	flags := os.O_CREATE
	switch d.flaw {
	case "starts-once":
		flags |= os.O_EXCL
	case "overruns":
		if time.Sleep(50 * time.Millisecond); ctx.Err() != nil {
			select {}
		}
	}
	file, err := os.OpenFile(r.String("path"), flags, 0o600)
	if err != nil {
		return err
	}
	d.started.Store(true)
	return file.Close()
}

func (d *flawed) Stop(_ context.Context, r sdk.Resource) error {
	if err := os.Remove(r.String("path")); !errors.Is(err, fs.ErrNotExist) || d.flaw == "stops-once" {
		return err
	}
	return nil
}

func (d *flawed) Status(_ context.Context, r sdk.Resource) (sdk.Status, error) {
	if _, err := os.Stat(r.String("path")); errors.Is(err, fs.ErrNotExist) {
		return sdk.Status{State: sdk.Down}, nil
	}
	return sdk.Status{State: sdk.Up, Foreign: d.flaw == "forgets" && !d.started.Load()}, nil
}

func failures(t *testing.T, flaw string, keywords map[string]string) map[string]string {
	self, err := os.Executable()
	require.NoError(t, err)
	binary := filepath.Join(t.TempDir(), flaw)
	require.NoError(t, os.Symlink(self, binary))
	failed := map[string]string{}
	for result := range conformance.Check(t.Context(), binary, nil, conformance.Sample{Keywords: keywords}) {
		if result.Verdict == conformance.Failed {
			failed[result.Check] = result.Detail
		}
	}
	return failed
}

func TestEachFlawFailsItsCheck(t *testing.T) {
	for _, c := range []struct{ flaw, check, detail string }{
		{"holdfast-driver-other", "schema", `named for "other"`},
		{"bad-schema", "schema", "no sdk.Reloader"},
		{"panics", "odd values", "the driver process ended"},
		{"bad-claim", "validation", "not KIND:NAME"},
		{"starts-once", "repeated starts and stops", "starting what runs"},
		{"stops-once", "stop without a start", "no such file"},
		{"forgets", "adoption after a kill", "foreign"},
		{"overruns", "deadlines", "after its deadline"},
		{"not-contained", "stop after a cut", "still up"},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			t.Parallel()
			path := t.TempDir() + "/file"
			assert.Contains(t, failures(t, c.flaw, map[string]string{"path": path})[c.check], c.detail)
			assert.NoFileExists(t, path)
		})
	}
}

func TestASoundDriverPasses(t *testing.T) {
	assert.Empty(t, failures(t, "sound", map[string]string{"path": t.TempDir() + "/file"}))
}

func TestAResourceThatIsAlreadyThereIsLeftAlone(t *testing.T) {
	path := t.TempDir() + "/file"
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	assert.Equal(t, map[string]string{"down before a start": "the resource is up, where it should be down"},
		failures(t, "sound", map[string]string{"path": path}))
	assert.FileExists(t, path)
}

func TestABadSampleIsNamed(t *testing.T) {
	assert.Equal(t, "path is required", failures(t, "sound", nil)["sample"])
	assert.Equal(t, "app.file has no keyword pth", failures(t, "sound", map[string]string{"path": "/x", "pth": "/x"})["sample"])
}

func TestAProgramThatIsNoDriverFailsTheHandshake(t *testing.T) {
	for result := range conformance.Check(t.Context(), "/bin/true", nil) {
		assert.Equal(t, conformance.Failed, result.Verdict)
		assert.Contains(t, result.Detail, "before its handshake")
	}
}
