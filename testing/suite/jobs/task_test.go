package jobs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestTasksRunOnScheduleAndOnRequest(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.WithLongLease(lab.Config{}))
	n1, n2 := l.Node("n1"), l.Node("n2")

	t.Run("by command", func(t *testing.T) {
		apply(l, "report", "", idleApp, "[task#1]\ncheck = last_run\ncwd = "+lab.Local+"\ncommand = echo ran on $HOLDFAST_NODE; test -e input")
		l.WaitUp("report", n1)
		requireFails(t, n2, "exited with status 1", "run", "report")
		waitSays(l, n2, "exited with status 1", "status", "report", "-o", "json")
		require.Equal(t, "up", n2.Status().Service("report").Status)
		n1.Sh("touch " + lab.Local + "/input")
		n2.Holdfast("run", "report")
		waitSays(l, n2, "exited with status 0", "status", "report", "-o", "json")
		require.Contains(t, n2.Holdfast("logs", "report"), "ran on n1")
	})

	t.Run("by schedule, with no overlap across a killed driver", func(t *testing.T) {
		apply(l, "tick", "", idleApp,
			"[task#tick]\nschedule = @1s\ncwd = "+lab.Local+"\ncommand = printf '(' >> ticks; sleep 1.3; printf ')' >> ticks")
		l.Wait("a second run", func() bool { return strings.Count(read(n1, "ticks"), "(") >= 2 })
		n1.Driver("task").Kill()
		l.Wait("more runs", func() bool { return strings.Count(read(n1, "ticks"), ")") >= 4 })
		require.Regexp(t, `^(\(\))+\(?$`, read(n1, "ticks"))
		require.Regexp(t, `task#tick.*@1s`, n2.Holdfast("schedule", "tick"))
		require.Empty(t, read(n2, "ticks"))
		n1.Holdfast("stop", "tick")
	})

	t.Run("compliance modules", func(t *testing.T) { testCompliance(t, l) })

	t.Run("ended by an abort and by a stop", func(*testing.T) {
		apply(l, "long", "", idleApp, "[task#1]\ncommand = sleep 777")
		l.WaitUp("long", n1)
		for _, command := range []string{"abort", "stop"} {
			n1.Holdfast("run", "long", "--no-wait")
			running := n1.Process("sleep", "777")
			n1.Holdfast(command, "long")
			l.Wait("the task to end at "+command, func() bool { return !running.Alive() })
			l.Wait("its result", func() bool { return !strings.Contains(n1.Holdfast("status", "long", "-o", "json"), `"running": true`) })
		}
		l.Wait("the keeper to end", func() bool { return len(n1.Processes("", "long", "task#1")) == 0 })
	})
}
