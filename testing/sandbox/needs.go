package sandbox

import (
	"os"
	"os/exec"
	"testing"
)

// Lack skips a test for want of something. In CI it fails the test.
func Lack(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// NeedRoot skips a test that a user namespace is not enough for.
func NeedRoot(t testing.TB, purpose string) {
	t.Helper()
	if !Privileged() {
		Lack(t, "root for "+purpose)
	}
}

// NeedProgram skips a test unless the program is on PATH, and returns its path.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lack(t, name+", which `make test` installs")
	}
	return path
}

// Slow reports whether `make test-slow` has asked for the steps that keep emulated machines busy for minutes.
func Slow() bool { return os.Getenv("HOLDFAST_SLOW_TESTS") != "" }
