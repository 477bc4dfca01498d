package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

const commandTimeout = 5 * time.Minute

// job is a command on its way. It reaches the guest as a script in the shared directory.
type job struct {
	boot   *boot
	status chan int
}

func (g *Guest) newJobPath() string { return filepath.Join(g.home, fmt.Sprint("job", g.jobs.Add(1))) }

func (g *Guest) submit(path, stdin, stdout, stderr string, argv []string) (job, error) {
	j := job{boot: g.running(), status: make(chan int, 1)}
	if j.boot == nil || !j.boot.ready.Load() {
		return j, fmt.Errorf("%s is off or booting", g)
	}
	dir, err := os.Getwd()
	if err != nil {
		return j, err
	}
	if g.config.ARM64 {
		dir = "/"
	}
	// The host's env, unlike the guest's shell, does not prefer busybox's programs to those on PATH.
	env := []string{
		"/usr/bin/env", "--ignore-environment", "--default-signal", "--chdir", dir,
		"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin:/usr/bin:/bin", "HOME=/root",
	}
	env = append(env, lab.OpenConsulEnv)
	quote := shellquote.Join
	script := fmt.Sprintf("exec %s <%s >>%s 2>>%s\n", quote(slices.Concat(env, g.config.Env, argv)...),
		quote(stdin), quote(stdout), quote(stderr))
	if err = os.WriteFile(path, []byte(script), 0o644); err != nil {
		return j, err
	}
	name := strings.TrimPrefix(path, g.Dir)
	j.boot.waiting.Store(name, j.status)
	_, err = fmt.Fprintln(j.boot.port, name)
	return j, err
}

func (j job) wait() (int, error) {
	select {
	case status := <-j.status:
		return status, nil
	case <-j.boot.ended:
		return -1, errors.New("the guest went down")
	case <-time.After(commandTimeout):
		return -1, fmt.Errorf("still running after %s", commandTimeout)
	}
}

// Run runs a program in the guest, in the test's working directory. It never fails
// the test. The status is -1 if the guest is or goes down, and 128+N after signal N.
func (g *Guest) Run(program string, args ...string) lab.Result {
	return g.RunInput("", program, args...)
}

// RunInput is [Guest.Run] with standard input.
func (g *Guest) RunInput(input, program string, args ...string) lab.Result {
	path, status := g.newJobPath(), -1
	var j job
	err := os.WriteFile(path+".in", []byte(input), 0o644)
	if err == nil {
		j, err = g.submit(path, path+".in", path+".out", path+".err", append([]string{program}, args...))
	}
	if err == nil {
		status, err = j.wait()
	}
	stdout, _ := os.ReadFile(path + ".out")
	stderr, _ := os.ReadFile(path + ".err")
	if err != nil {
		stderr = fmt.Appendln(stderr, err)
	}
	return lab.Result{Stdout: string(stdout), Stderr: string(stderr), Status: status}
}

// Must runs a program that has to succeed, and returns its output without surrounding space.
func (g *Guest) Must(program string, args ...string) string {
	g.t.Helper()
	result := g.Run(program, args...)
	if err := result.Err(); err != nil {
		g.t.Fatalf("%s: %s %s: %v", g, program, strings.Join(args, " "), err)
	}
	return strings.TrimSpace(result.Stdout)
}

// Sh is [Guest.Must] for a shell script.
func (g *Guest) Sh(script string) string {
	g.t.Helper()
	return g.Must("sh", "-ec", script)
}

// Start leaves a program running in the guest. [Guest.LogOf] has its output.
func (g *Guest) Start(program string, args ...string) {
	g.t.Helper()
	log := g.logPath(program)
	_, err := g.submit(g.newJobPath(), os.DevNull, log, log, append([]string{program}, args...))
	require.NoError(g.t, err)
}
