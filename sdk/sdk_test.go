package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// TestMain makes the test binary a driver when it is launched as one.
func TestMain(m *testing.M) {
	switch {
	case os.Getenv(handshake.MagicCookieKey) == "":
		os.Exit(m.Run())
	case filepath.Base(os.Args[0]) == "plain":
		Serve(plain{})
	default:
		Serve(full{})
	}
}

var (
	description = Description{Name: "echo", Version: "1.2", Help: "Echoes.", Types: []Type{{
		Group: "fs", Name: "echo", Aliases: []string{"old"}, Default: true, Stage: StageFS, Help: "A type.",
		Keywords: []keyword.Keyword{{
			Name: "mode", Aliases: []string{"perm"}, Kind: keyword.List, Default: "a", Required: true,
			Candidates: []string{"a", "b"}, Live: true, Help: "A keyword.", Example: "b",
		}},
	}}}
	verdict = Validation{
		Problems:  []Problem{{Keyword: "mode", Message: "odd", Warning: true}},
		Claims:    []Claim{"device:sda"},
		Cuts:      []Cut{{Address: netip.MustParseAddr("2001:db8::1")}, {ProcessGroup: "/group"}},
		Contained: true, OrderKey: "/srv",
	}
	sample = Resource{
		Service: "test/svc/web", ServiceID: "id", ID: "fs#1", Type: "echo", Node: "n1", Keywords: map[string]string{"mode": "a"},
		Siblings: []Resource{{ID: "ip#1"}},
		Places:   Places{RunDir: "/1", SharedRunDir: "/2", StateDir: "/3", LogFile: "/4", ProcessGroup: "/5"},
	}
)

// echo is an error that carries a call's arguments back.
func echo(r Resource, more ...any) error {
	text, _ := json.Marshal([]any{r, r.Places, more})
	return errors.New(string(text))
}

type plain struct{}

func (plain) Describe() Description { return description }

func (plain) Validate(_ context.Context, _ Resource, onNode bool) Validation {
	if onNode {
		return verdict
	}
	return Validation{Problems: []Problem{{Message: "caf\xe9"}}}
}

func (plain) Start(_ context.Context, r Resource, grant Grant) error { return echo(r, grant) }
func (plain) Stop(_ context.Context, r Resource) error               { return echo(r) }

func (plain) Status(ctx context.Context, r Resource) (Status, error) {
	if r.Has("hang") {
		<-ctx.Done()
		return Status{}, ctx.Err()
	}
	return Status{State: State(r.String("state")), Detail: "caf\xe9", Foreign: true}, nil
}

type full struct{ plain }

func (full) Watch(_ context.Context, r Resource, changed func()) error {
	if r.Has("fail") {
		return errors.New("blind")
	}
	changed()
	return nil
}

func (full) Reload(_ context.Context, previous, r Resource, grant Grant) error {
	return echo(r, previous, grant)
}

func (full) Provision(_ context.Context, _ Resource, leader bool) (bool, error) { return leader, nil }
func (full) Unprovision(_ context.Context, r Resource, leader bool) error       { return echo(r, leader) }
func (full) Run(_ context.Context, r Resource, grant Grant) error               { return echo(r, grant) }

func (full) Info(context.Context, Resource) (map[string]string, error) {
	return map[string]string{"token": os.Getenv("CONSUL_HTTP_TOKEN"), "path": os.Getenv("PATH"), "caf\xe9": "caf\xe9"}, nil
}

func binary(t *testing.T, name string) string {
	self, err := os.Executable()
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.Symlink(self, link))
	return link
}

func launch(t *testing.T, name, socketRoot string) *Process {
	p, err := Launch(binary(t, name), socketRoot, hclog.NewNullLogger())
	require.NoError(t, err)
	t.Cleanup(p.Kill)
	return p
}

func with(name, value string) Resource { return Resource{Keywords: map[string]string{name: value}} }

func validGrant() Grant {
	return Grant{FencingToken: 9, LeaseDeadline: boottime.Now().Add(time.Hour), Handover: true, Adopt: true}
}

func TestEveryFieldCrossesTheWire(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "secret")
	p, ctx, grant := launch(t, "full", t.TempDir()), t.Context(), validGrant()

	manifest, err := p.Describe(ctx)
	require.NoError(t, err)
	assert.Equal(t, Manifest{description, Protocol, []Call{CallWatch, CallReload, CallProvision, CallRun, CallInfo}}, manifest)
	found, err := p.Validate(ctx, sample, true)
	require.NoError(t, err)
	assert.Equal(t, verdict, found)
	assert.Equal(t, echo(sample, grant), p.Start(ctx, sample, grant))
	assert.Equal(t, echo(sample), p.Stop(ctx, sample))
	assert.Equal(t, echo(sample, with("mode", "b"), grant), p.Reload(ctx, with("mode", "b"), sample, grant))
	assert.Equal(t, echo(sample, grant), p.Run(ctx, sample, grant))
	assert.Equal(t, echo(sample, true), p.Unprovision(ctx, sample, true))
	created, err := p.Provision(ctx, sample, true)
	require.NoError(t, err)
	assert.True(t, created)
	facts, err := p.Info(ctx, sample)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"token": "", "path": SystemPath, "caf\uFFFD": "caf\uFFFD"}, facts)

	changes := 0
	assert.NoError(t, p.Watch(ctx, sample, func() { changes++ }))
	assert.EqualError(t, p.Watch(ctx, with("fail", "1"), func() { changes++ }), "blind")
	assert.Equal(t, 1, changes)
}

func TestTextThatIsNotUTF8FailsNoCall(t *testing.T) {
	p := launch(t, "plain", t.TempDir())
	status, err := p.Status(t.Context(), with("state", "warn"))
	require.NoError(t, err)
	assert.Equal(t, Status{State: Warn, Detail: "caf\uFFFD", Foreign: true}, status)
	found, err := p.Validate(t.Context(), sample, false)
	require.NoError(t, err)
	assert.Equal(t, []Problem{{Message: "caf\uFFFD"}}, found.Problems)
}

func TestErrorsThatCallersTellApart(t *testing.T) {
	p, ctx := launch(t, "plain", t.TempDir()), t.Context()
	manifest, err := p.Describe(ctx)
	require.NoError(t, err)
	assert.False(t, manifest.Offers(CallWatch))
	_, infoErr := p.Info(ctx, sample)
	_, provisionErr := p.Provision(ctx, sample, true)
	for _, err := range []error{
		infoErr, provisionErr, p.Unprovision(ctx, sample, true), p.Watch(ctx, sample, nil),
		p.Run(ctx, sample, validGrant()), p.Reload(ctx, sample, sample, validGrant()),
	} {
		assert.ErrorIs(t, err, ErrUnsupported)
	}

	_, err = p.Status(ctx, with("state", ""))
	assert.ErrorContains(t, err, `unknown state ""`)
	brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	_, err = p.Status(brief, with("hang", "1"))
	assert.ErrorIs(t, err, context.DeadlineExceeded)

	require.NoError(t, syscall.Kill(p.Pid(), syscall.SIGKILL))
	require.Eventually(t, p.Exited, time.Minute, time.Millisecond)
	assert.ErrorIs(t, p.Stop(ctx, sample), ErrDriverGone)
}

func TestLapsedGrantIsRefused(t *testing.T) {
	p, ctx := launch(t, "full", t.TempDir()), t.Context()
	for _, grant := range []Grant{{}, {LeaseDeadline: boottime.Now()}} {
		assert.ErrorIs(t, p.Start(ctx, sample, grant), ErrLeaseEnded)
		assert.ErrorIs(t, p.Reload(ctx, sample, sample, grant), ErrLeaseEnded)
		assert.ErrorIs(t, p.Run(ctx, sample, grant), ErrLeaseEnded)
	}
}

func TestKillEndsAFrozenDriverAndRemovesItsSocketHoweverDeep(t *testing.T) {
	root := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	require.NoError(t, os.Mkdir(root, 0o700))
	p := launch(t, "plain", root)
	assert.Equal(t, echo(sample), p.Stop(t.Context(), sample))
	sockets, _ := filepath.Glob(root + "/*/*")
	assert.Len(t, sockets, 1)

	require.NoError(t, syscall.Kill(p.Pid(), syscall.SIGSTOP))
	p.Kill()
	require.Eventually(t, p.Exited, time.Minute, time.Millisecond)
	left, _ := filepath.Glob(root + "/*")
	assert.Empty(t, left)
}

func TestDriverOutlivesTheThreadThatAskedForIt(t *testing.T) {
	link, root := binary(t, "plain"), t.TempDir()
	var p *Process
	launched := make(chan error)
	go func() {
		runtime.LockOSThread() // and so the thread ends with the goroutine
		var err error
		p, err = Launch(link, root, hclog.NewNullLogger())
		launched <- err
	}()
	require.NoError(t, <-launched)
	defer p.Kill()
	for range 100 {
		require.Equal(t, echo(sample), p.Stop(t.Context(), sample))
	}
}

func TestAResourcesKeywordsAreReadByKind(t *testing.T) {
	r := Resource{ID: "fs#1", Keywords: map[string]string{"b": "true", "n": "-4", "d": "1m30s", "w": `a "b c"`, "c": "a; b"}}
	assert.Equal(t, "fs", r.Group())
	assert.True(t, r.Bool("b"))
	assert.Equal(t, int64(-4), r.Int("n"))
	assert.Equal(t, 90*time.Second, r.Duration("d"))
	assert.Equal(t, []string{"a", `"b`, `c"`}, r.List("w"))
	assert.Equal(t, []string{"a", "b c"}, r.Words("w"))
	assert.Equal(t, []string{"/bin/sh", "-c", "a; b"}, r.Command("c"))
	for _, unset := range []any{r.Has("x"), r.Bool("x"), r.Int("x"), r.Duration("x"), r.List("x"), r.Words("x"), r.Command("x")} {
		assert.Empty(t, unset)
	}
}

func TestOnlyErrorsFailAValidation(t *testing.T) {
	var v Validation
	v.Warnf("a", "%d", 1)
	assert.False(t, v.Failed())
	v.Errorf("b", "%d", 2)
	assert.True(t, v.Failed())
	assert.Equal(t, []Problem{{"a", "1", true}, {"b", "2", false}}, v.Problems)
}

func TestOneAddressHasOneClaim(t *testing.T) {
	assert.Equal(t, Claim("address:192.0.2.1"), AddressClaim(netip.MustParseAddr("::ffff:192.0.2.1")))
	assert.Equal(t, Claim("address:fe80::1"), AddressClaim(netip.MustParseAddr("FE80:0::1%eth0")))
}
