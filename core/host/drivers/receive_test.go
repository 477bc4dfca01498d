package drivers

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/core/port"
	"github.com/holdfast-ha/holdfast/sdk"
)

func (r *rig) take(resource *spec.Resource, sent string, answer io.Writer) <-chan error {
	stream := struct {
		io.Reader
		io.Writer
	}{strings.NewReader(sent), answer}
	var admit Admission = func(context.Context) (*spec.Instance, *spec.Resource, error) {
		return &spec.Instance{}, resource, nil
	}
	ended := make(chan error, 1)
	go func() { ended <- r.Receive(r.t.Context(), "web", sdk.Sender{Node: "n2"}, stream, admit) }()
	return ended
}

func TestReceiveCarriesBytesBothWays(t *testing.T) {
	r := newRig(t)
	sent := strings.Repeat("0123456", 100_000)
	var answer bytes.Buffer
	require.NoError(t, receive(t, r.take(r.puppet(nil), sent, &answer)))
	require.Equal(t, sent, answer.String())
	require.EqualError(t, receive(t, r.take(r.puppet(values{"receive": "fail"}), "", io.Discard)), "failed to order")
}

func TestStartWaitsForTheEndOfAReceive(t *testing.T) {
	r := newRig(t)
	ended := r.take(r.puppet(values{"receive": "wait linger sign"}), "", io.Discard)
	r.awaitCall()
	require.NoError(t, r.do(port.CallStart, puppetIn(r.dir, "x#2", nil)))
	require.Equal(t, []string{"receive", "receive ends", "start"}, r.journal())
	require.ErrorContains(t, receive(t, ended), "cut short by a start of x#2")
}

func TestLaterReceiveEndsAnEarlierOne(t *testing.T) {
	r := newRig(t)
	earlier := r.take(r.puppet(values{"receive": "wait"}), "", io.Discard)
	r.awaitCall()
	require.NoError(t, receive(t, r.take(r.puppet(nil), "data", io.Discard)))
	require.ErrorIs(t, receive(t, earlier), errSuperseded)
}

func TestReceiveIsNotRepeatedAfterACrash(t *testing.T) {
	r := newRig(t)
	require.ErrorIs(t, receive(t, r.take(r.puppet(values{"receive": "command crash"}), "", io.Discard)), sdk.ErrDriverGone)
	require.Equal(t, []string{"receive"}, r.journal())
	require.False(t, alive(r.processIn("journal.pid")))
}
