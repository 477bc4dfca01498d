package stage

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// Self is the test program, which [Main] lets play the driver's binary.
const Self = "/proc/self/exe"

// Main is the body of a driver's TestMain.
func Main(m *testing.M, serve func()) {
	if os.Getenv("HOLDFAST_DRIVER") != "" {
		serve()
		return
	}
	sandbox.Main(m)
}

// Sample takes keywords as NAME=value.
func Sample(kind string, pairs ...string) conformance.Sample {
	sample := conformance.Sample{Type: kind, Keywords: map[string]string{}}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		sample.Keywords[name] = value
	}
	return sample
}

// Subject is a resource under the driver that is being tested.
type Subject struct {
	*conformance.Subject
	t *testing.T
}

// Open launches the driver for a [Sample].
func Open(t *testing.T, kind string, pairs ...string) Subject {
	t.Helper()
	return Subject{conformance.Open(t, Self, Sample(kind, pairs...)), t}
}

// Is returns a status that must be known.
func (s Subject) Is() sdk.Status {
	s.t.Helper()
	status, err := s.Status()
	require.NoError(s.t, err)
	return status
}

// Pushed does harm to a watched resource, and returns the status that the driver reports unasked.
func (s Subject) Pushed(state sdk.State, harm func()) sdk.Status {
	s.t.Helper()
	await, err := s.Watch()
	require.NoError(s.t, err)
	harm()
	status, err := await(state)
	require.NoError(s.t, err)
	return status
}

// Problems lists what a validation finds as "KEYWORD: MESSAGE" lines, with "warning: " before a warning.
func (s Subject) Problems(onNode bool) string {
	s.t.Helper()
	v, err := s.Validate(onNode)
	require.NoError(s.t, err)
	var lines []string
	for _, p := range v.Problems {
		line := p.Keyword + ": " + p.Message
		if p.Warning {
			line = "warning: " + line
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// Reread is `holdfast reload`.
func (s Subject) Reread() error {
	return s.Driver.Reread(s.t.Context(), s.Resource, sdk.Grant{LeaseDeadline: boottime.Now().Add(time.Minute)})
}
