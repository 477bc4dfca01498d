package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/duplex"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// A stream begins with one of these bytes. The receiver answers with a line that
// holds the path to ask for, and then rsync's daemon protocol follows.
const (
	sendingTree = 'T'
	sendingFile = 'F'
)

// attempt is how the copy to one target went.
type attempt struct {
	target string
	// skipped says why no copy is owed, and down that none could be tried.
	skipped string
	down    bool
	err     error
}

func (d *driver) Run(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	began := time.Now()
	if err := terminate(ctx, groupOf(r)); err != nil {
		return fmt.Errorf("an earlier run is stuck: %w", err)
	}
	refusal := checkSources(r)
	log := openLog(ctx, r)
	defer log.Close()
	logging, stopLogging := context.WithCancel(ctx)
	defer stopLogging()
	go program.KeepLogBounded(logging, withLogSize(r))

	targets := targetsOf(ctx, r)
	attempts := make([]attempt, len(targets))
	var copying sync.WaitGroup
	for i, to := range targets {
		a := &attempts[i]
		*a = attempt{target: to.Node, skipped: to.Barred, down: to.Down}
		if to.Barred != "" || to.Down {
			continue
		}
		if a.err = refusal; refusal == nil {
			copying.Go(func() {
				if a.err = copyTo(ctx, r, to, log); errors.Is(a.err, sdk.ErrDeclined) {
					a.skipped, a.err = "the resource is disabled there", nil
				}
			})
		}
	}
	copying.Wait()
	d.ledger.noteSent(ctx, r, began, attempts)
	var failures []string
	for _, a := range attempts {
		if a.err != nil {
			failures = append(failures, fmt.Sprintf("to %s: %v", a.target, a.err))
		}
	}
	if err := cmp.Or(refusal, sweep(ctx, r), ctx.Err()); err != nil || len(failures) == 0 {
		return err
	}
	return errors.New(strings.Join(failures, "; "))
}

// targetsOf lists the owner itself, if it is a target, as a peer with no Open.
func targetsOf(ctx context.Context, r sdk.Resource) (targets []sdk.Peer) {
	wanted := r.List("target")
	for _, peer := range sdk.Peers(ctx) {
		if peer.DRP && slices.Contains(wanted, targetDRP) || !peer.DRP && slices.Contains(wanted, targetNodes) {
			targets = append(targets, peer)
		}
	}
	if slices.Contains(wanted, targetLocal) {
		targets = append(targets, sdk.Peer{Node: r.Node})
	}
	return targets
}

func withLogSize(r sdk.Resource) sdk.Resource {
	r.Keywords = map[string]string{"log_size": "1048576"}
	return r
}

// journal is the resource's log. A full disk does not fail a sync.
type journal struct{ *os.File }

func (j journal) Write(p []byte) (int, error) {
	_, _ = j.File.Write(p)
	return len(p), nil
}

func openLog(ctx context.Context, r sdk.Resource) io.WriteCloser {
	_ = os.MkdirAll(filepath.Dir(r.Places.LogFile), 0o700) // the open tells
	file, err := os.OpenFile(r.Places.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		sdk.Logger(ctx).Warn("rsync's output is lost", "error", err)
	}
	return struct{ io.WriteCloser }{journal{file}}
}

func copyTo(ctx context.Context, r sdk.Resource, to sdk.Peer, log io.Writer) error {
	if limit := r.Duration("timeout"); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, program.TimeoutError(limit))
		defer cancel()
	}
	rsync := func(channel *os.File, destination string, more ...string) error {
		cmd := command(ctx, "rsync", slices.Concat(optionsOf(r), more, []string{"--"}, r.Words("src"), []string{destination})...)
		if cmd.Stdout, cmd.Stderr = log, log; channel != nil {
			cmd.ExtraFiles = []*os.File{channel}
		}
		return execute(ctx, r, cmd)
	}
	if to.Open != nil {
		return push(ctx, r, to, func(channel *os.File, path string) error {
			return rsync(channel, to.Node+"::"+moduleName+"/"+path, fmt.Sprintf("--rsh=/proc/%d/exe %s", os.Getpid(), bridgeArgument))
		})
	}
	root, name, err := prepare(r, isOneFile(r))
	if err != nil {
		return err
	}
	return rsync(nil, root+"/"+name)
}

func isOneFile(r sdk.Resource) bool {
	sources := r.Words("src")
	info, err := os.Lstat(sources[0])
	return len(sources) == 1 && err == nil && !info.IsDir()
}

// push runs rsync over a stream, and succeeds only if the receiver does too.
func push(ctx context.Context, r sdk.Resource, to sdk.Peer, rsync func(channel *os.File, path string) error) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	stream, err := to.Open(ctx)
	if err != nil {
		return err
	}
	path, err := greet(stream, isOneFile(r))
	if err != nil {
		return err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	received := make(chan error, 1)
	go func() {
		received <- duplex.Relay(lenient{ours}, stream, abort)
		_ = ours.Close()
	}()
	sendErr := rsync(theirs, path)
	_ = theirs.Close()
	_ = ours.CloseRead() // should the bridge have outlived a killed rsync
	receiveErr := <-received
	// The sending rsync hears the other's complaints, but not why a stream was cut.
	if sendErr != nil && receiveErr != nil && ctx.Err() == nil {
		return fmt.Errorf("%w; %w", receiveErr, sendErr)
	}
	return cmp.Or(sendErr, receiveErr)
}

// lenient leaves it to the exit status to say how rsync ended: its socket only ends.
type lenient struct{ socket io.ReadWriter }

func (l lenient) Read(p []byte) (int, error) {
	n, err := l.socket.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (l lenient) Write(p []byte) (int, error) {
	_, _ = l.socket.Write(p)
	return len(p), nil
}

func greet(stream sdk.Stream, oneFile bool) (path string, _ error) {
	greeting := []byte{sendingTree}
	if oneFile {
		greeting[0] = sendingFile
	}
	_, _ = stream.Write(greeting) // a refusal is read
	const longestName = 255
	var line []byte
	for next := make([]byte, 1); len(line) <= longestName; line = append(line, next[0]) {
		if _, err := io.ReadFull(stream, next); err != nil {
			return "", err
		}
		if next[0] == '\n' {
			return string(line), nil
		}
	}
	return "", errors.New("the receiver's answer is not a file name")
}
