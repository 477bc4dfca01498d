// Package jobs tests tasks, syncs, snapshots and compliance modules on a real cluster.
package jobs

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// idleApp gives a service something to be up with.
const idleApp = "[app#1]\ntype = simple\nstart = sleep 600\n"

func apply(l *lab.Lab, name, general string, sections ...string) {
	l.Apply(name, "[DEFAULT]\nnodes = n1 n2 n3\norchestrate = ha\nsync_schedule = @0\n"+general+"\n"+strings.Join(sections, "\n"))
}

// read returns a node's own file, or nothing.
func read(n *lab.Node, name string) string {
	text, _ := os.ReadFile(n.Path(lab.Local + "/" + name))
	return strings.TrimSpace(string(text))
}

func waitSays(l *lab.Lab, n *lab.Node, text string, args ...string) {
	l.WaitOK(fmt.Sprintf("`holdfast %s` on %s to say %q", strings.Join(args, " "), n, text), func() error {
		if result := n.CLI(args...); !strings.Contains(result.Stdout, text) {
			return fmt.Errorf("it says:\n%s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
}

func requireFails(t *testing.T, n *lab.Node, why string, args ...string) {
	t.Helper()
	result := n.CLI(args...)
	require.Equal(t, 1, result.Status, result.Stdout+result.Stderr)
	require.Contains(t, result.Stdout+result.Stderr, why)
}

// whileHeld is for a script in which [overtake] holds a command up.
const whileHeld = "while [ -e " + lab.Local + "/hold ]; do echo yes > " + lab.Local + "/held; sleep 0.1; done"

// overtake makes a change while a command is held up, and gives the command again. It returns what the second says.
func overtake(t *testing.T, l *lab.Lab, n *lab.Node, change string, args ...string) string {
	n.Sh("touch " + lab.Local + "/hold")
	n.Holdfast(append(args, "--no-wait")...)
	l.Wait("the first command to be held up", func() bool { return read(n, "held") != "" })
	n.Sh(change)
	requireFails(t, n, "may miss the latest changes", append(args, "--no-wait")...)
	n.Start("sh", "-c", "exec >"+lab.Local+"/second 2>&1; holdfast "+strings.Join(args, " ")+"; echo exit $?")
	l.Wait("the second to wait", func() bool { return strings.Contains(read(n, "second"), "is under way as operation") })
	n.Sh("rm " + lab.Local + "/hold")
	l.Wait("the second to end", func() bool { return strings.Contains(read(n, "second"), "\nexit ") })
	require.Contains(t, read(n, "second"), "\nexit 0")
	return read(n, "second")
}
