package fs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
)

// Any call that touches a file system or a disk may block for ever. So each runs
// in a goroutine that its caller can leave behind, and is not repeated meanwhile.

var questions singleflight.Group

// ask returns the answer to a question that changes nothing, or gives up with ctx.
// While the same question is unanswered, it waits for that one.
func ask[Answer any](ctx context.Context, what string, question func() (Answer, error)) (Answer, error) {
	var answer Answer
	select {
	case result := <-questions.DoChan(what, func() (any, error) { return question() }):
		if result.Shared && ctx.Err() == nil && (errors.Is(result.Err, context.Canceled) || errors.Is(result.Err, context.DeadlineExceeded)) {
			return ask(ctx, what, question) // it was another caller who gave up
		}
		answer, _ = result.Val.(Answer)
		return answer, result.Err
	case <-ctx.Done():
		return answer, fmt.Errorf("%s: no answer: %w", what, ctx.Err())
	}
}

// act changes a subject under its lock, or gives up with ctx. The lock is held
// until the action really ends, even if the driver is killed while the kernel
// holds its thread, so a later call cannot take an unfinished action for done.
func act(ctx context.Context, r sdk.Resource, subject string, action func(lock *os.File) error) error {
	lock, err := awaitLock(ctx, r, subject)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		err := action(lock)
		unlock(lock)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("still waiting for %s: %w", subject, ctx.Err())
	}
}

func fileNameFor(parts ...string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

var errUnderWay = errors.New("an earlier action has not ended")

func tryLock(r sdk.Resource, subject string) (*os.File, error) {
	if err := os.MkdirAll(markerDir(r), 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(markerDir(r), fileNameFor(subject)+".lock"), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = errUnderWay
	}
	return nil, fmt.Errorf("%s: %w", subject, err)
}

func awaitLock(ctx context.Context, r sdk.Resource, subject string) (*os.File, error) {
	for {
		lock, err := tryLock(r, subject)
		if !errors.Is(err, errUnderWay) {
			return lock, err
		}
		if ended := sleep.For(ctx, 5*time.Millisecond); ended != nil {
			return nil, fmt.Errorf("%w: %w", err, ended)
		}
	}
}

// unlock is explicit, since a mount helper's daemon may have kept a copy of the file.
func unlock(lock *os.File) {
	_ = unix.Flock(int(lock.Fd()), unix.LOCK_UN)
	_ = lock.Close()
}

// run returns a program's output when it has ended, which ctx hastens by KILL.
// The program shares the lock, if there is one, in case it outlives the driver.
func run(ctx context.Context, lock *os.File, argv ...string) (string, error) {
	// A pipe would tie the driver to any daemon that a mount helper starts.
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return "", err
	}
	output := os.NewFile(uintptr(fd), "output")
	defer output.Close()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", output, output
	if lock != nil {
		cmd.ExtraFiles = []*os.File{lock}
	}
	err = cmd.Run()
	const mostOutput, mostInError = 1 << 20, 1000
	text, _ := io.ReadAll(io.NewSectionReader(output, 0, mostOutput))
	if err != nil && ctx.Err() != nil {
		return "", fmt.Errorf("%s: %w", argv[0], ctx.Err())
	} else if err != nil {
		tail := text[max(0, len(text)-mostInError):]
		return "", fmt.Errorf("%s: %w: %s", argv[0], err, bytes.Join(bytes.Fields(tail), []byte(" ")))
	}
	return string(text), nil
}
