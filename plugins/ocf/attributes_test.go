package ocf

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
	"github.com/holdfast-ha/holdfast/testing/stage"
)

func TestPacemakersPingAgentPublishesItsAttribute(t *testing.T) {
	sandbox.NeedProgram(t, agentDir+"/pacemaker/ping")
	sandbox.NeedProgram(t, "ping")
	s := stage.Open(t, "app.ocf", "agent=pacemaker:ping", "params=host_list=127.0.0.1 multiplier=100 attempts=1 pidfile="+t.TempDir()+"/pid")
	attribute := func() string {
		value, err := s.Resource.Places.Attribute("pingd")
		require.NoError(t, err)
		return value
	}
	require.NoError(t, s.Start())
	assert.Equal(t, "100", attribute())
	require.NoError(t, s.Stop())
	assert.Empty(t, attribute())
}
