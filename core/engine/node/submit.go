package node

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/core/engine/command"
	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// commandPatience outlasts a Consul election at its default pace.
const commandPatience = 25 * time.Second

var (
	errEnded      = errors.New("the agent is ending")
	errEpochEnded = errors.New("this node's epoch has ended")
)

type submission struct {
	number   uint64
	command  command.Command
	done     func(command.Change, error)
	deadline boottime.Time
	sent     bool
	finished bool
}

// Submit carries out an operator's command. It is worked out again from the view
// until its change lands, or it fails. done may be called before Submit returns.
func (n *Node) Submit(c command.Command, done func(command.Change, error)) {
	if n.ended {
		done(command.Change{}, errEnded)
		return
	}
	n.handle(func() { n.submit(c, done) })
}

func (n *Node) submit(c command.Command, done func(command.Change, error)) {
	s := &submission{number: n.ports.Clock.Random(), command: c, done: done, deadline: n.now.Add(commandPatience)}
	n.writer.commands, n.writer.stale = append(n.writer.commands, s), true
}

func (s *submission) finish(change command.Change, err error) {
	if !s.finished {
		s.finished = true
		s.done(change, err)
	}
}

func (n *Node) proposeCommands(b *batch) {
	for _, s := range n.writer.commands {
		if s.finished {
			continue
		}
		change, err := s.command(n.view)
		if len(change.Ops) > MaxOps {
			err = fmt.Errorf("the change needs %d operations, and Consul takes %d at once", len(change.Ops), MaxOps)
		}
		if err != nil || len(change.Ops) == 0 {
			s.finish(change, err)
			continue
		}
		p := &proposal{subject: fmt.Sprint("command ", s.number), ops: change.Ops, events: change.Events, landed: func() { s.finish(change, nil) }}
		s.sent = n.propose(b, p) || s.sent
	}
}

func (n *Node) expireCommands() {
	n.writer.commands = slices.DeleteFunc(n.writer.commands, func(s *submission) bool {
		hopeless := n.halted() || n.current() && n.member.epoch == 0 && !n.allowed() && n.view.Live.Identity != nil
		if !s.finished && (hopeless || n.due(s.deadline)) {
			s.finish(command.Change{}, s.failure(errors.New(n.troubleOr("Consul keeps refusing the change"))))
		}
		return s.finished
	})
}

func (n *Node) troubleOr(otherwise string) string {
	if trouble := n.trouble(); trouble != "" {
		return trouble
	}
	return otherwise
}

func (s *submission) failure(cause error) error {
	if s.sent {
		return fmt.Errorf("%w; the change may still take effect", cause)
	}
	return fmt.Errorf("%w; nothing was changed", cause)
}

func (n *Node) failCommands(cause error) {
	for _, s := range n.writer.commands {
		s.finish(command.Change{}, s.failure(cause))
	}
	n.fencing.forget(cause)
}
