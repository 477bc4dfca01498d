package tether

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk/boottime"
)

// tie takes a child's filter, and lets the child go on.
func (t *tether) tie(conn *net.UnixConn, r request) {
	text, control := make([]byte, 32), make([]byte, unix.CmsgSpace(4))
	n, m, _, _, _ := conn.ReadMsgUnix(text, control)
	messages, _ := unix.ParseSocketControlMessage(control[:max(m, 0)])
	if len(messages) != 1 {
		return
	}
	fds, _ := unix.ParseUnixRights(&messages[0])
	if len(fds) != 1 {
		return
	}
	started := &program{group: r.Group, filtered: true, files: []*os.File{pollable(fds[0])}}
	pid, err := strconv.Atoi(string(text[:n]))
	if err == nil && r.Attached {
		var starter int
		if starter, err = peerOf(conn); err == nil {
			if starter, err = unix.PidfdOpen(starter, 0); err == nil {
				started.files = append(started.files, pollable(starter))
			}
		}
	}
	if err == nil && pid == 0 {
		go t.admitAll(started)
		_, err = io.Copy(io.Discard, conn) // until the child has been started
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil && pid != 0 && boottime.Now() < t.deadline && t.hold(pid, started) == nil {
		go t.admitAll(started)
	}
	if !started.begun {
		go started.close()
		return
	}
	if r.Attached {
		go whenReadable(started.files[1], func(int) bool {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.kill(func(p *program) bool { return p == started })
			return false
		})
	}
	_, _ = conn.Write([]byte{0}) // a child that has ended is swept
}

func (t *tether) admitAll(of *program) {
	whenReadable(of.files[0], func(listener int) bool {
		t.admit(listener, of)
		return true
	})
}

func peerOf(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	failure := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, failure); err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}

// admit lets a process make a process group, once that is held, or a mount, once that is looked out for.
func (t *tether) admit(listener int, of *program) {
	call, err := receive(listener)
	if err != nil {
		return // it was interrupted
	}
	if call.mounts() {
		if m := mountingOf(call, of); m == nil || !t.noteMounting(m) {
			_ = respond(listener, call, true) // it may have ended
		}
		return
	}
	leaders, err := call.leaders()
	t.mu.Lock()
	defer t.mu.Unlock()
	if boottime.Now() >= t.deadline {
		leaders, err = nil, errLeaseEnded
	}
	for _, id := range leaders {
		if failure := t.hold(id, of); !errors.Is(failure, unix.ESRCH) {
			err = errors.Join(err, failure)
		}
	}
	_ = respond(listener, call, err == nil) // it may have ended
}

func (t *tether) hold(id int, of *program) error {
	if id <= 1 {
		return fmt.Errorf("%d is no process group", id)
	}
	pipes, err := newKillPipes(id)
	if errors.Is(err, unix.EMFILE) {
		t.sweep()
		pipes, err = newKillPipes(id)
	}
	if err != nil {
		return err
	}
	of.holds, of.begun = of.holds+1, true
	t.release(id)
	t.held[id] = hold{pipes, of}
	return t.setTimer()
}

func (t *tether) release(id int) {
	h, held := t.held[id]
	if !held {
		return
	}
	delete(t.held, id)
	discard(h.pipes...)
	if h.of.holds--; h.of.holds == 0 {
		go h.of.close() // which waits for the files' readers, who may be waiting for the lock
	}
}

func (p *program) close() {
	for _, file := range p.files {
		_ = file.Close()
	}
}

// kill goes round twice, as a process that has been admitted may change its group in between.
func (t *tether) kill(chosen func(*program) bool) {
	for range 2 {
		for id, h := range t.held {
			if chosen(h.of) {
				_ = unix.Kill(-id, unix.SIGKILL) // it may be empty
			}
		}
	}
}

// sweep forgets the process groups that are gone for good.
func (t *tether) sweep() {
	for id, h := range t.held {
		switch {
		case !exists(id) && !exists(-id):
			t.release(id)
		case len(h.pipes) > 1 && exists(-id):
			discard(h.pipes[0], h.pipes[2])
			t.held[id] = hold{h.pipes[1:2], h.of}
		}
	}
	if len(t.mountings) > 0 {
		_ = t.settleMounts() // the next sweep tries again
	}
	_ = t.setTimer() // at worst it stays as it was
}
