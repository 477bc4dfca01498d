package fence

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/holdfast-ha/holdfast/sdk"
)

const (
	defaultTimeout = time.Minute
	// pipeLimit is how long a background child may hold the output open.
	pipeLimit  = time.Second
	maxOutput  = 256 << 10
	maxExcerpt = 300
)

// ending is how a program that ran to its end did so.
type ending struct {
	program        string
	code           int
	stdout, stderr string
	secrets        []string
}

// failure is nil after exit status 0. Otherwise it has the program's last words.
func (e ending) failure() error {
	if e.code == 0 {
		return nil
	}
	said := scrub(cmp.Or(strings.TrimSpace(e.stderr), e.stdout), e.secrets)
	words := []rune(strings.Join(strings.FieldsFunc(said, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }), " "))
	if len(words) == 0 {
		return fmt.Errorf("%s exited with status %d", e.program, e.code)
	}
	return fmt.Errorf("%s exited with status %d: %s", e.program, e.code, string(words[max(0, len(words)-maxExcerpt):]))
}

// findProgram looks on the system's path, whatever the caller's is.
func findProgram(name string) (string, error) {
	if filepath.IsAbs(name) {
		return exec.LookPath(name)
	}
	if name == "" || strings.Contains(name, "/") {
		return "", fmt.Errorf("%q is neither a program's name nor an absolute path", name)
	}
	for _, dir := range filepath.SplitList(sdk.SystemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed in %s", name, sdk.SystemPath)
}

// execute runs a program in a process group of its own, which is killed when
// time runs out. Its errors never repeat the arguments.
func execute(ctx context.Context, argv, env []string, input string, timeout time.Duration) (ending, error) {
	path, err := findProgram(argv[0])
	if err != nil {
		return ending{}, err
	}
	timeout = cmp.Or(timeout, defaultTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
	defer cancel()
	var stdout, stderr head
	cmd := exec.CommandContext(ctx, path, argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	// The caller's environment may hold a Consul token.
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + sdk.SystemPath, "LC_ALL=C.UTF-8", "HOME=" + cmp.Or(os.Getenv("HOME"), "/root")}
	cmd.Env = append(cmd.Env, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeLimit

	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	err = cmd.Run()
	switch name := filepath.Base(path); {
	case cmd.ProcessState != nil && cmd.ProcessState.Exited():
		return ending{program: name, code: cmd.ProcessState.ExitCode(), stdout: stdout.String(), stderr: stderr.String()}, nil
	case ctx.Err() != nil:
		return ending{}, fmt.Errorf("%s: %w", name, context.Cause(ctx))
	default:
		return ending{}, fmt.Errorf("%s: %w", name, err)
	}
}

// head keeps the first maxOutput bytes that are written to it.
type head struct{ kept []byte }

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), maxOutput-len(h.kept))]...)
	return len(p), nil
}

// String leaves out a line that was cut short, where half a secret would escape scrubbing.
func (h *head) String() string {
	if len(h.kept) == maxOutput {
		return string(h.kept[:bytes.LastIndexByte(h.kept, '\n')+1])
	}
	return string(h.kept)
}
