package conformance

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
)

// T is what the kit needs of a *testing.T.
type T interface {
	Helper()
	Context() context.Context
	TempDir() string
	Cleanup(func())
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Test runs [Check] and fails the test for each check that fails.
func Test(t T, binary string, samples ...Sample) {
	t.Helper()
	if len(samples) == 0 {
		t.Errorf("without a sample, nothing is started or stopped")
	}
	for result := range Check(t.Context(), binary, nil, samples...) {
		report := t.Logf
		if result.Verdict == Failed {
			report = t.Errorf
		}
		report("%s: %s %s %s", result.Verdict, result.Type, result.Check, result.Detail)
	}
}

// Build compiles the driver in a directory and returns the binary's path.
func Build(t T, dir string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "driver")
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".")
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the driver: %v\n%s", err, output)
	}
	return binary
}

// Open launches a driver for a test of its own. When the test ends, the driver
// and the resource's process group are killed; nothing else is stopped.
func Open(t T, binary string, sample Sample) *Subject {
	t.Helper()
	s, err := launch(context.WithoutCancel(t.Context()), binary, nil) // so that a cleanup can stop it
	t.Cleanup(func() {
		if err := s.close(); err != nil {
			t.Errorf("cleaning up: %v", err)
		}
	})
	if err == nil {
		err = s.adopt(sample)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return s
}
