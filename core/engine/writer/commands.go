package writer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// CommandTimeout outlasts a Consul election at its default pace.
const CommandTimeout = 25 * time.Second

type submission struct {
	number   uint64
	command  command.Command
	done     func(command.Change, error)
	deadline boottime.Time
	sent     bool
	finished bool
}

// Submit carries out an operator's command. It is worked out again from the view
// until its change lands, or it fails.
func (w *Writer) Submit(c command.Command, done func(command.Change, error)) {
	s := &submission{number: w.Ports.Clock.Random(), command: c, done: done, deadline: w.Now().Add(CommandTimeout)}
	w.commands, w.stale = append(w.commands, s), true
}

func (s *submission) finish(change command.Change, err error) {
	if !s.finished {
		s.finished = true
		s.done(change, err)
	}
}

// ProposeCommands works out the submitted commands from the present view.
func (w *Writer) ProposeCommands(b *Batch) {
	for _, s := range w.commands {
		if s.finished {
			continue
		}
		change, err := s.command(w.view())
		if len(change.Ops) > MaxOps {
			err = fmt.Errorf("the change needs %d operations, and Consul takes %d at once", len(change.Ops), MaxOps)
		}
		if err != nil || len(change.Ops) == 0 {
			s.finish(change, err)
			continue
		}
		p := &Proposal{Subject: fmt.Sprint("command ", s.number), Ops: change.Ops, Events: change.Events}
		p.Landed = func() { s.finish(change, nil) }
		s.sent = b.Propose(p) || s.sent
	}
}

// ProposeUpgrade adds what [command.Upgrade] leaves to any member.
func (w *Writer) ProposeUpgrade(b *Batch) {
	const subject = "upgrade"
	if change := command.Upgrade(w.view()); change.Writes() && b.MyTurn(subject) {
		b.Propose(&Proposal{Subject: subject, Ops: change.Ops, Events: change.Events})
	}
}

func (w *Writer) expireCommands(member Member) {
	w.commands = slices.DeleteFunc(w.commands, func(s *submission) bool {
		hopeless := w.follower.InSafeMode() || member.Excluded()
		if !s.finished && (hopeless || w.Due(s.deadline)) {
			s.finish(command.Change{}, s.failure(errors.New(cmp.Or(member.Trouble(), "Consul keeps refusing the change"))))
		}
		return s.finished
	})
}

func (s *submission) failure(cause error) error {
	if s.sent {
		return fmt.Errorf("%w; the change may still take effect", cause)
	}
	return fmt.Errorf("%w; nothing was changed", cause)
}

// FailCommands ends every command that waits.
func (w *Writer) FailCommands(cause error) {
	for _, s := range w.commands {
		s.finish(command.Change{}, s.failure(cause))
	}
}
