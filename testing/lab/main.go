package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

const (
	// binVariable names a directory of binaries to use instead of building them.
	binVariable = "HOLDFAST_BIN"
	// runVariable holds what the names of this run's directories and cgroups start with.
	runVariable = "HOLDFAST_LAB_RUN"
)

// PreparedEnv keeps [Main] from building when it is in the environment, as in a guest.
const PreparedEnv = runVariable + "=lab-guest"

// T is what a lab needs of a test. testify's require and assert accept it too.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	FailNow()
	Failed() bool
	Cleanup(func())
	Context() context.Context
}

// Main is the body of a TestMain. It builds the binaries, unless HOLDFAST_BIN
// says where they are, runs the tests in a sandbox, and removes what labs
// leave behind when a test panics or times out.
func Main(m *testing.M) { os.Exit(run(m.Run)) }

// Program is [Main] for a plain program, and does not return. SIGINT and SIGTERM
// cancel t.Context(), which ends every wait. The exit status is 1 if t failed.
func Program(body func(t T)) {
	os.Exit(run(func() int {
		ctx, cancel := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
		defer cancel()
		if Scope(ctx, body) {
			return 0
		}
		return 1
	}))
}

// Scope is a subtest for a [Program]: the labs that body starts are taken down
// when it ends, and a failure ends only body. It reports whether body passed.
func Scope(ctx context.Context, body func(t T)) bool {
	ctx, cancel := context.WithCancel(ctx)
	p := &program{ctx: ctx}
	untilExit(func() { body(p) })
	cancel()
	for _, cleanup := range slices.Backward(p.cleanups) {
		untilExit(cleanup)
	}
	return !p.Failed()
}

func run(body func() int) int {
	if os.Getenv(runVariable) == "" {
		if err := prepare(); err != nil {
			fmt.Fprintln(os.Stderr, "lab:", err)
			return 1
		}
		defer sweep(os.Getenv(runVariable))
	}
	return sandbox.Run(body)
}

func prepare() error {
	root, err := Checkout()
	if err != nil {
		return err
	}
	bin := os.Getenv(binVariable)
	if bin == "" {
		bin = filepath.Join(root, "bin")
		if output, err := exec.CommandContext(context.Background(), "make", "-C", root, "build", "helpers").CombinedOutput(); err != nil {
			return fmt.Errorf("building: %w\n%s", err, output)
		}
	}
	if bin, err = filepath.Abs(bin); err != nil {
		return err
	}
	path := strings.Join([]string{bin, filepath.Join(root, ".tools/bin"), os.Getenv("PATH"), "/usr/sbin", "/sbin"}, ":")
	return errors.Join(os.Setenv("PATH", path), os.Setenv(runVariable, "lab-"+strings.ToLower(rand.Text()[:6])))
}

// Checkout returns the top of the source tree that holds the working directory.
func Checkout() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(err, errors.New("the lab runs only inside the source tree"))
}

func sweep(prefix string) {
	dirs, _ := filepath.Glob(filepath.Join(os.TempDir(), prefix+"-*"))
	for _, dir := range dirs {
		_ = os.RemoveAll(dir)
	}
	for _, parent := range ownCgroups() {
		dirs, _ = filepath.Glob(filepath.Join(parent.dir, prefix+"-*"))
		for _, dir := range dirs {
			thawCgroup(dir)
			_ = removeCgroup(dir)
		}
	}
}

// untilExit runs f, which may end in runtime.Goexit.
func untilExit(f func()) {
	var done sync.WaitGroup
	done.Go(f)
	done.Wait()
}

type program struct {
	ctx      context.Context
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

func (p *program) Helper()                  {}
func (p *program) Failed() bool             { return p.failed.Load() }
func (p *program) Context() context.Context { return p.ctx }

func (p *program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Errorf(format string, args ...any) {
	p.Logf(format, args...)
	p.failed.Store(true)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Logf(format, args...)
	p.FailNow()
}

func (p *program) FailNow() {
	p.failed.Store(true)
	runtime.Goexit()
}

func (p *program) Cleanup(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, f)
}
