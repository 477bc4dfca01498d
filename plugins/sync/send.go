package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

// attempt is how the copy to one target went.
type attempt struct {
	target string
	// skipped says why no copy is owed, and down that none could be tried.
	skipped string
	down    bool
	err     error
	// mirrored is set if the target could now run the service on what it got.
	mirrored bool
}

// sending is one run.
type sending struct {
	*driver
	r     sdk.Resource
	offer offer
	// options are rsync's.
	options []string
	log     io.Writer
	// live is set while the service's programs may be writing.
	live bool
}

// maxPasses is how often a copy is made in search of one during which no file changes.
const maxPasses = 3

var errRestless = errors.New("the files keep changing, so no copy is of one instant; " +
	"make what writes them a program of the service, or set consistent = false if each file stands alone")

func (d *driver) Run(ctx context.Context, r sdk.Resource, grant sdk.Grant) error {
	began := time.Now()
	if err := terminate(ctx, groupOf(r)); err != nil {
		return fmt.Errorf("an earlier run is stuck: %w", err)
	}
	log := openLog(ctx, r)
	defer log.Close()
	logging, stopLogging := context.WithCancel(ctx)
	defer stopLogging()
	go program.KeepLogBounded(logging, withLogSize(r))
	s := &sending{driver: d, r: r, log: log, live: grant.Last == ""}
	refusal := s.prepare(ctx, grant, began)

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
				if a.mirrored, a.err = s.copyTo(ctx, to); errors.Is(a.err, sdk.ErrDeclined) {
					a.skipped, a.err = "the resource is disabled there, or the node is drained", nil
				}
			})
		}
	}
	var newest int64
	var unread error
	if grant.Last != "" && refusal == nil {
		var files inventory
		if files, newest, unread = survey(ctx, r.Words("src"), workOf(r)); unread == nil {
			unread = files.save(r, true)
		}
	}
	copying.Wait()
	confirmed := slices.ContainsFunc(attempts, func(a attempt) bool { return a.mirrored })
	_, unrecorded := d.ledger.change(r, func(h *history) {
		if h.noteSent(began, attempts); confirmed {
			h.Own.Version = s.offer.version()
		}
		if confirmed && grant.Last != "" && unread == nil {
			h.Own.Ahead, h.Own.Newest, h.Own.Stopped = sdk.Version{}, newest, grant.Last == sdk.BeforeStop
		}
	})
	return cmp.Or(refusal, sweep(ctx, r), ctx.Err(), failureOf(attempts), unread, unrecorded)
}

// failureOf is nil if some target got the copy, and none that was owed one failed.
func failureOf(attempts []attempt) error {
	var failures, excuses []string
	for _, a := range attempts {
		switch {
		case a.err != nil:
			failures = append(failures, fmt.Sprintf("to %s: %v", a.target, a.err))
		case a.skipped != "":
			excuses = append(excuses, a.target+" gets no copy: "+a.skipped)
		case a.down:
			excuses = append(excuses, a.target+" is down")
		}
	}
	switch {
	case slices.ContainsFunc(attempts, func(a attempt) bool { return errors.Is(a.err, errRestless) }):
		failures = slices.DeleteFunc(failures, func(failure string) bool { return strings.HasSuffix(failure, errRestless.Error()) })
		return sdk.NeedPause(errors.New(strings.Join(append(failures, errRestless.Error()), "; ")))
	case len(failures) > 0:
		return errors.New(strings.Join(failures, "; "))
	case len(attempts) == 0:
		return errors.New("nothing was copied, as the service has no other node that `target` names")
	case len(excuses) == len(attempts):
		return errors.New("nothing was copied: " + strings.Join(excuses, "; "))
	}
	return nil
}

// prepare numbers the version that is about to be sent. No number is given twice, even across a power loss.
func (s *sending) prepare(ctx context.Context, grant sdk.Grant, began time.Time) error {
	r, sources := s.r, s.r.Words("src")
	if err := checkSources(r); err != nil {
		return err
	}
	unlock, err := lock(ctx, r, true)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := s.promote(ctx, r, grant); err != nil {
		return err
	}
	filled, err := hasFiles(ctx, sources)
	if err != nil {
		return err
	}
	copied, skipped, err := mountsBeneath(r)
	if err != nil {
		return err
	}
	h, err := s.ledger.change(r, func(h *history) {
		latest := &h.Own.Line[len(h.Own.Line)-1]
		latest.Position, latest.Time = latest.Position+1, began.UTC()
		h.Own.Filled, h.Own.Used = filled, h.Own.Used || filled
	})
	s.options = optionsOf(r, skipped)
	s.offer = offer{
		Line: h.Own.Line, Used: h.Own.Used, Shared: isShared(r), Empty: !filled,
		OneFile: isOneFile(r), Tops: topsOf(r), Mounts: copied,
	}
	for _, source := range sources {
		s.offer.Parents = append(s.offer.Parents, parentsOf(source)...)
	}
	return err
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
		local := sdk.Peer{Node: r.Node}
		if isMirror(r) {
			local.Barred = "dst is where the source already is"
		}
		targets = append(targets, local)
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

func (s *sending) copyTo(ctx context.Context, to sdk.Peer) (mirrored bool, err error) {
	if limit := s.r.Duration("timeout"); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, program.TimeoutError(limit))
		defer cancel()
	}
	for pass := 1; ; pass++ {
		unchanged := func() error { return nil }
		last := pass == maxPasses
		if s.live && (!last || to.Open != nil && s.r.Bool("consistent")) {
			unchanged = s.watchSources(ctx)
		}
		switch mirrored, err = s.pass(ctx, to, unchanged, last); {
		case !errors.Is(err, errChanged):
			return mirrored, err
		case last:
			return false, errRestless
		}
	}
}

// watchSources returns a function that fails with errChanged if the sources are no longer as they are now.
func (s *sending) watchSources(ctx context.Context) func() error {
	before, unread := fingerprint(ctx, s.r.Words("src"))
	return func() error {
		// What cannot be read is for rsync to report, as the options may leave it out.
		if after, err := fingerprint(ctx, s.r.Words("src")); unread == nil && err == nil && after != before {
			return errChanged
		}
		return nil
	}
}

// pass makes one copy, which the target commits only if unchanged succeeds at its end.
// The last pass of a backup is kept in any case, as no service starts on it.
func (s *sending) pass(ctx context.Context, to sdk.Peer, unchanged func() error, last bool) (mirrored bool, err error) {
	if to.Open != nil {
		return s.push(ctx, to, unchanged, last)
	}
	return false, s.take(ctx, s.r, s.r.Node, s.offer, func(tree directory, name string) error {
		cmd := s.rsync(ctx, "./"+name)
		cmd.Dir = sharedPathOf(tree)
		if err := execute(ctx, s.r, cmd); err != nil {
			return err
		}
		return unchanged()
	})
}

func (s *sending) rsync(ctx context.Context, destination string, more ...string) *exec.Cmd {
	cmd := command(ctx, "rsync", slices.Concat(s.options, more, []string{"--"}, s.r.Words("src"), []string{destination})...)
	cmd.Stdout, cmd.Stderr = s.log, s.log
	return cmd
}

func isOneFile(r sdk.Resource) bool {
	sources := r.Words("src")
	info, err := os.Lstat(sources[0])
	return len(sources) == 1 && err == nil && !info.IsDir() && !hasOption(r, "-R", "--relative")
}

// push runs rsync over a stream, and succeeds only if the receiver has committed the copy.
func (s *sending) push(ctx context.Context, to sdk.Peer, unchanged func() error, last bool) (mirrored bool, _ error) {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	stream, err := to.Open(ctx)
	if err != nil {
		return false, err
	}
	w := newWire(stream)
	var accepted answer
	_, _ = stream.Write([]byte{greeting}) // a refusal is read
	_ = w.Encode(s.offer)
	if err := w.Decode(&accepted); err != nil {
		return false, err
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return false, err
	}
	defer ours.Close()
	delivered, forwarded := make(chan error, 1), make(chan error, 1)
	go func() { delivered <- w.deliver(ours) }()
	go func() {
		err := w.forward(ours)
		_ = ours.CloseRead() // rsync must not wait to be heard
		forwarded <- err
	}()
	cmd := s.rsync(ctx, to.Node+"::"+moduleName+"/"+accepted.Name, fmt.Sprintf("--rsh=/proc/%d/exe %s", os.Getpid(), bridgeArgument))
	cmd.ExtraFiles = []*os.File{theirs}
	sendErr := execute(ctx, s.r, cmd)
	_ = theirs.Close()
	_ = ours.CloseRead() // should the bridge have outlived a killed rsync
	var changed error
	if <-forwarded == nil && sendErr == nil {
		if accepted.Mirror || !last {
			changed = unchanged()
		}
		if accepted.Mirror && changed == nil {
			changed = flushSources(ctx, s.r)
		}
		_ = w.Encode(frame{Last: true, Again: changed != nil}) // a failure is read
	}
	_ = stream.CloseWrite()
	receiveErr := <-delivered
	if receiveErr == nil {
		_, receiveErr = io.Copy(io.Discard, stream)
	}
	switch {
	case sendErr == nil:
		err := cmp.Or(receiveErr, changed)
		return accepted.Mirror && err == nil, err
	case receiveErr != nil && ctx.Err() == nil && receiveErr.Error() != errNoLastFrame.Error():
		// The sending rsync hears the other's complaints, but not why a stream was cut.
		return false, fmt.Errorf("%w; %w", receiveErr, sendErr)
	}
	return false, sendErr
}
