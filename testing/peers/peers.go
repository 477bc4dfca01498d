// Package peers runs other cluster managers on the nodes of a lab: Debian's
// Pacemaker with corosync, keepalived and Patroni.
//
// All are kept away from the machine. The lab already withholds CAP_SYS_BOOT and
// CAP_SYS_TIME and masks sysrq and the watchdogs; here the daemons also lose
// CAP_SYS_NICE, stay in the node's cgroups, and write only to the node's own files.
package peers

import (
	"embed"
	"slices"
	"strings"
	"text/template"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

//go:embed files
var files embed.FS

var templates = template.Must(template.ParseFS(files, "files/*"))

func render[Data any](t lab.T, name string, data Data) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, templates.ExecuteTemplate(&text, name, data))
	return text.String()
}

// startDaemon leaves its output in n.LogOf("setpriv").
func startDaemon(n *lab.Node, command ...string) {
	n.Start("setpriv", append([]string{"--bounding-set", "-sys_nice"}, command...)...)
}

func waitGone(l *lab.Lab, n *lab.Node, daemons []lab.Process) {
	l.Wait("the daemons to end on "+n.Name, func() bool { return !slices.ContainsFunc(daemons, lab.Process.Alive) })
}

// logOnFailure prints the end of each node's log if the test fails.
func logOnFailure(t lab.T, l *lab.Lab, manager string, logOf func(*lab.Node) string) {
	const tail = 25
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		for _, n := range l.Nodes() {
			lines := slices.Collect(strings.Lines(logOf(n)))
			t.Logf("--- %s on %s ---\n%s", manager, n, strings.Join(lines[max(0, len(lines)-tail):], ""))
		}
	})
}
