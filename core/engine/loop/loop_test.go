package loop_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/core/engine/loop"
	"github.com/holdfast-ha/holdfast/testing/fake"
)

func start(w *fake.World, round func(*loop.Loop)) (*loop.Loop, *[]string) {
	m, steps := w.Add("n1"), &[]string{}
	var l *loop.Loop
	l = loop.New(m.Config, m.Ports(), loop.Steps{
		Enter: func() { *steps = append(*steps, "enter") },
		Round: func() { *steps = append(*steps, "round"); round(l) },
		Exit:  func() { *steps = append(*steps, "exit") },
	})
	m.Wake = func() { l.Handle(func() {}) }
	return l, steps
}

func TestRoundsFollowWhatHappenedUntilNoPartAsksForAnother(t *testing.T) {
	asked := 0
	l, steps := start(fake.NewWorld(t), func(l *loop.Loop) {
		if asked++; asked < 3 {
			l.Again()
		}
	})
	l.Handle(func() { *steps = append(*steps, "happened") })
	assert.Equal(t, []string{"enter", "happened", "round", "round", "round"}, *steps)
}

func TestTheLoopIsWokenForEachTimeThatAPartWaitsForAndNoOther(t *testing.T) {
	w := fake.NewWorld(t)
	began := w.Now()
	var woken []time.Duration
	start(w, func(l *loop.Loop) {
		woken = append(woken, l.Now().Sub(began))
		l.Due(began.Add(3 * time.Second))
		l.Due(began.Add(time.Second))
	})
	w.Run(time.Minute)
	assert.Equal(t, []time.Duration{time.Second, 3 * time.Second}, woken[1:])
}

func TestALateAnswerDoesNotReachANodeThatHasEnded(t *testing.T) {
	l, steps := start(fake.NewWorld(t), func(l *loop.Loop) {
		l.Again()
		l.End(nil)
	})
	late := loop.Then(l, func(int, error) { *steps = append(*steps, "answer") })
	l.Handle(func() {})
	late(0, nil)
	assert.Equal(t, []string{"enter", "round", "exit"}, *steps)
}
