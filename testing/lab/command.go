package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

const commandTimeout = 2 * WaitLimit

// OpenConsulEnv lets agents use the lab's Consul, which has no ACLs.
const OpenConsulEnv = "HOLDFAST_ALLOW_OPEN_CONSUL=true"

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or -1 if the command was killed or could not start.
	Status int
}

// Err is nil for status 0, and otherwise holds the status and all output.
func (r Result) Err() error {
	if r.Status == 0 {
		return nil
	}
	return fmt.Errorf("exit status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
}

// Command prepares a command for [Node.Spawn], with the node's environment.
func (n *Node) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + Local, "HOLDFAST_STATE_DIR=" + n.StateDir, OpenConsulEnv},
		n.Config.Env...)
	return cmd
}

// Spawn is cmd.Start on the node. The caller must call cmd.Wait at once, because
// the node cannot finish powering off until then. The command gets a session of
// its own unless cmd.SysProcAttr is set, as it must be for a shell on the terminal.
func (n *Node) Spawn(cmd *exec.Cmd) error {
	b := n.current.Load()
	if b == nil {
		return fmt.Errorf("%s is off", n)
	}
	return b.start(cmd)
}

// Run runs a program on the node. It never fails the test, even if the node is off.
func (n *Node) Run(program string, args ...string) Result { return n.RunInput("", program, args...) }

// RunInput is [Node.Run] with standard input.
func (n *Node) RunInput(input, program string, args ...string) Result {
	ctx, cancel := context.WithTimeout(n.lab.t.Context(), commandTimeout)
	defer cancel()
	cmd := n.Command(ctx, program, args...)
	cmd.Stdin = strings.NewReader(input)
	return capture(cmd, n.Spawn)
}

// Must runs a program that has to succeed, and returns its output without surrounding space.
func (n *Node) Must(program string, args ...string) string {
	n.lab.t.Helper()
	result := n.Run(program, args...)
	if err := result.Err(); err != nil {
		n.lab.t.Fatalf("%s: %s %s: %v", n, program, strings.Join(args, " "), err)
	}
	return strings.TrimSpace(result.Stdout)
}

// Sh is [Node.Must] for a shell script.
func (n *Node) Sh(script string) string {
	n.lab.t.Helper()
	return n.Must("sh", "-ec", script)
}

// Start leaves a program running on the node. [Node.LogOf] has its output.
func (n *Node) Start(program string, args ...string) {
	n.lab.t.Helper()
	n.lab.must(n.start(program, args...))
}

func (n *Node) start(program string, args ...string) error {
	return startLogged(n.Command(context.Background(), program, args...), n.Spawn, n.logPath(program), func() {})
}

func startLogged(cmd *exec.Cmd, spawn func(*exec.Cmd) error, logPath string, ended func()) error {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err = spawn(cmd); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait()
		ended()
	}()
	return nil
}

func capture(cmd *exec.Cmd, spawn func(*exec.Cmd) error) Result {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = time.Second // for children that keep the output open
	err := spawn(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	status := cmd.ProcessState.ExitCode()
	if status < 0 {
		fmt.Fprintln(&stderr, err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Status: status}
}
