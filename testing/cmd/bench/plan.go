package main

import (
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// selection is what the flags ask for. An empty list is the default.
type selection struct {
	cases   []caseName
	systems []systemName
}

// session is the cases that share one lab.
type session struct {
	system system
	layout layout
	cases  []benchCase
}

func (s selection) plan() (sessions []session) {
	for _, system := range systems {
		for _, in := range layouts {
			chosen := slices.DeleteFunc(slices.Clone(cases), func(c benchCase) bool { return c.layout != in || !s.wants(c, system) })
			if len(chosen) > 0 {
				sessions = append(sessions, session{system: system, layout: in, cases: chosen})
			}
		}
	}
	return sessions
}

func (s selection) wants(c benchCase, on system) bool {
	switch {
	case len(s.cases) > 0 && !slices.Contains(s.cases, c.name), slices.Contains(on.cannot, c.name), c.trials(on.name) == 0:
		return false
	case c.layout == databaseLayout && on.startDatabase == nil, c.layout != databaseLayout && on.start == nil:
		return false
	case len(s.systems) > 0:
		return slices.Contains(s.systems, on.name)
	}
	return slices.Contains(c.usual, on.name)
}

// measure goes on after a session has failed, and reports what it has even when interrupted.
func measure(t lab.T, sessions []session) {
	current := describeRun(t, sessions)
	all := results{Runs: []*run{current}}
	require.NoError(t, all.save(*jsonPath, *svgPath))
	for _, s := range sessions {
		if t.Context().Err() != nil {
			break
		}
		if lack := s.lack(); lack != "" {
			t.Errorf("%s needs %s.", s.system.name, lack)
			continue
		}
		passed := lab.Scope(t.Context(), func(t lab.T) {
			s.run(t, func(found sample) {
				log.Print(found)
				current.Samples = append(current.Samples, found)
				current.Seconds = time.Since(current.Began).Seconds()
				require.NoError(t, all.save(*jsonPath, *svgPath))
			})
		})
		if !passed {
			t.Errorf("The trials of %s were cut short.", s.system.name)
		}
	}
	require.NoError(t, all.print(os.Stdout))
}

func (s session) lack() string {
	if s.system.name == released {
		if _, err := releasedDir(); err != nil {
			return "a build of the last release: " + err.Error()
		}
	} else if _, err := exec.LookPath(s.system.version[0]); err != nil {
		return s.system.version[0] + ": run scripts/install-test-packages.sh"
	}
	if (s.system.needsRoot || s.layout == databaseLayout) && !sandbox.Privileged() {
		return "root"
	}
	return ""
}

func (s session) start(t lab.T) (*lab.Lab, manager) {
	if s.layout == databaseLayout {
		return s.system.startDatabase(t)
	}
	return s.system.start(t, s.layout)
}

func (s session) run(t lab.T, record func(sample)) {
	var (
		l *lab.Lab
		m manager
	)
	if !s.layout.fresh {
		l, m = s.start(t)
	}
	for _, c := range s.cases {
		for number := range c.trials(s.system.name) {
			next := trial{t: t, lab: l, manager: m, workload: s.layout.workload, number: number, of: c.trials(s.system.name)}
			if !s.layout.fresh {
				record(next.run(c, s.system.name))
			} else if !lab.Scope(t.Context(), func(own lab.T) {
				next.t = own
				next.lab, next.manager = s.start(own)
				record(next.run(c, s.system.name))
			}) {
				t.FailNow()
			}
		}
	}
}
