// Package snapshot saves services' data and files in restic repositories, and restores the data.
package snapshot

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/procgroup"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

const (
	// unlockGrace is how long an interrupted restic gets to remove its lock.
	unlockGrace   = time.Second
	maxOutput     = 256 << 20
	maxComplaints = 64 << 10
	maxSecret     = 64 << 10
)

var errNoRepository = errors.New("no repository can be opened")

// Repository is a store as this node reaches it.
type Repository struct {
	spec.Store
	// Group is the process group beneath which restic runs.
	Group    string
	CacheDir string
}

// invocation is one run of restic. Secrets reach it by files and variables alone.
type invocation struct {
	args       []string
	dir, input string
}

// head keeps the start of what is written to it.
type head struct {
	text  bytes.Buffer
	limit int
}

func (h *head) Write(p []byte) (int, error) {
	h.text.Write(p[:min(len(p), h.limit-h.text.Len())])
	return len(p), nil
}

func (r Repository) run(ctx context.Context, call invocation) ([]byte, error) {
	variables, secrets, err := r.environment()
	if err != nil {
		return nil, err
	}
	path, err := exec.LookPath("restic")
	if err != nil {
		return nil, errors.New("restic is not installed on this node")
	}
	output, complaints := &head{limit: maxOutput}, &head{limit: maxComplaints}
	cmd := exec.CommandContext(ctx, path, call.args...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = call.dir, variables, strings.NewReader(call.input), output, complaints
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, unlockGrace
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	group := procgroup.Open(filepath.Join(r.Group, rand.Text()))
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err = group.Start(cmd); err == nil {
		err = cmd.Wait()
	}
	runtime.UnlockOSThread()
	sweep, cancel := context.WithTimeout(context.WithoutCancel(ctx), unlockGrace)
	defer cancel()
	_ = program.Clear(sweep, group) // what is left, such as an ssh, has been killed

	said := complaints.text.String()
	for _, secret := range secrets {
		said = strings.ReplaceAll(said, secret, "***")
	}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx) // an interrupted restic may exit with status 0
	case err != nil && strings.Contains(said, "Is there a repository at"):
		return nil, fmt.Errorf("%w at %s: %s", errNoRepository, r.Repository, complaint(said))
	case err != nil:
		return output.text.Bytes(), fmt.Errorf("restic %s: %w: %s", call.args[0], err, complaint(said))
	case output.text.Len() == maxOutput:
		return nil, fmt.Errorf("restic %s printed more than %d MiB", call.args[0], maxOutput>>20)
	}
	return output.text.Bytes(), nil
}

// complaint is the first cause that restic gives, and its conclusion.
func complaint(said string) string {
	lines := strings.Split(strings.TrimSpace(said), "\n")
	for i, line := range lines { // as a backup gives them with --json
		var failure struct {
			Item  string
			Error struct{ Message string }
		}
		if json.Unmarshal([]byte(line), &failure) == nil && failure.Item != "" {
			lines[i] = strings.TrimSuffix("cannot save "+failure.Item+": "+failure.Error.Message, ": ")
		}
	}
	last := max(0, slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Fatal: ") }))
	return strings.ReplaceAll(strings.Join(slices.Compact([]string{lines[0], lines[last]}), "; "), "Fatal: ", "")
}

// environment has nothing of the agent's, which may hold a Consul token.
func (r Repository) environment() (variables, secrets []string, _ error) {
	home, _ := os.UserHomeDir()
	variables = []string{
		"PATH=" + sdk.SystemPath, "HOME=" + home, "RESTIC_CACHE_DIR=" + r.CacheDir,
		"RESTIC_REPOSITORY=" + r.Repository, "RESTIC_PASSWORD_FILE=" + r.PasswordFile,
	}
	// With an empty one, restic would take its password from the input.
	if _, err := readSecret(r.PasswordFile); err != nil {
		return nil, nil, fmt.Errorf("[store#%s] password_file: %w", r.Name, err)
	}
	for name, file := range r.SecretFiles {
		secret, err := readSecret(file)
		if err != nil {
			return nil, nil, fmt.Errorf("[store#%s] secret_file.%s: %w", r.Name, strings.ToLower(name), err)
		}
		variables, secrets = append(variables, name+"="+secret), append(secrets, secret)
	}
	return variables, secrets, nil
}

func readSecret(file string) (string, error) {
	if info, err := os.Stat(file); err != nil {
		return "", valuefile.Explain(file, err)
	} else if !info.Mode().IsRegular() || info.Size() > maxSecret {
		return "", fmt.Errorf("%s is not a regular file of at most %d KiB", file, maxSecret>>10)
	}
	text, err := os.ReadFile(file)
	secret := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", file)
	}
	return secret, err
}

// abandonable returns soon after ctx ends, even if work is stuck on a dead file system.
func abandonable[T any](ctx context.Context, work func() (T, error)) (value T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	ended := make(chan outcome, 1)
	go func() {
		value, err := work()
		ended <- outcome{value, err}
	}()
	select {
	case o := <-ended:
		return o.value, o.err
	case <-ctx.Done():
	}
	select {
	case o := <-ended:
		return o.value, o.err
	case <-time.After(2 * unlockGrace):
		return value, context.Cause(ctx)
	}
}
