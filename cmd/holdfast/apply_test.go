package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
)

var errCutOff = errors.New("the node is cut off")

// cutOffAgent cannot catch up, and finds nothing to change in its old view.
type cutOffAgent struct{ agentv1.AgentServiceClient }

func (cutOffAgent) AwaitApplied(
	context.Context, *agentv1.AwaitAppliedRequest, ...grpc.CallOption,
) (grpc.ServerStreamingClient[agentv1.AwaitAppliedResponse], error) {
	return nil, errCutOff
}

func (cutOffAgent) Apply(context.Context, *agentv1.ApplyRequest, ...grpc.CallOption) (*agentv1.ApplyResponse, error) {
	return &agentv1.ApplyResponse{Document: []byte(`{"valid": true}`)}, nil
}

func TestAnOldViewDecidesNeitherAPruneNorAnExitCode(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "web.conf"), []byte("[DEFAULT]\n"), 0o600))
	plan := func(args ...string) error {
		return callWith(t, planCommand().Flags, args, func(c *call) error {
			c.agent = cutOffAgent{}
			return planFiles(c)
		})
	}
	assert.NoError(t, plan(dir))
	assert.ErrorIs(t, plan("--exit-code", dir), errCutOff)
	assert.ErrorIs(t, plan("--prune", dir), errCutOff)
}
