package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/holdfast-ha/holdfast/sdk"
)

// maxSetAside is how many diverged copies of a resource a node keeps.
const maxSetAside = 5

// receiving is a receive that has begun. Whoever finds it with the lock free finishes it, or takes it back.
type receiving struct {
	Root string `json:"root"`
	Work string `json:"work"`
	// Commit is set once all has arrived and the plan is on disk. From then on there is no way back.
	Commit *outcome `json:"commit,omitempty"`
	// Done is set once only the work directory is left to clear.
	Done bool `json:"done,omitempty"`
}

// outcome is what a history says once a commit is over.
type outcome struct {
	From    string   `json:"from"`
	Mirror  bool     `json:"mirror,omitempty"`
	Lineage lineage  `json:"lineage"`
	Paths   []string `json:"paths"`
	Aside   string   `json:"aside,omitempty"`
}

// Receive takes a copy from the owner.
func (d *driver) Receive(ctx context.Context, r sdk.Resource, from sdk.Sender, stream io.ReadWriter) error {
	first := make([]byte, 1)
	if _, err := io.ReadFull(stream, first); err != nil {
		return err
	}
	w := newWire(stream)
	var o offer
	if first[0] != greeting || w.Decode(&o) != nil || len(o.Line) == 0 || slices.ContainsFunc(o.Tops, isOutside) {
		return errors.New("the sender's driver speaks another protocol; install the same version on both nodes")
	}
	if os.Geteuid() != 0 {
		return fmt.Errorf("the agent of %s is not root, and so cannot confine rsync to dst", r.Node)
	}
	err := d.take(ctx, r, from.Node, o, func(tree directory, name string) error {
		if err := w.Encode(answer{Name: name, Mirror: isMirror(r)}); err != nil {
			return err
		}
		return cmp.Or(serve(ctx, r, tree, name, w), sweep(ctx, r))
	})
	if errors.Is(err, errChanged) {
		return nil // the sender begins again
	} else if err != nil {
		d.ledger.noteFailedReceive(ctx, r, from.Node)
	}
	return err
}

func isOutside(top string) bool { return !filepath.IsLocal(top) }

// take makes the destination what the offer describes, or leaves it as it is. transfer has rsync fill the stage.
func (d *driver) take(ctx context.Context, r sdk.Resource, from string, o offer, transfer func(tree directory, name string) error) error {
	unlock, err := lock(ctx, r, true)
	if err != nil {
		return err
	}
	defer unlock()
	root, name, err := prepare(r, &o, from)
	if err != nil {
		return err
	}
	if left := arrivalsOf(r); left != arrivalsFrom(o, root) {
		err = forgetArrivals(r)
	}
	h, trouble := d.recover(ctx, r)
	if err := cmp.Or(err, trouble, forgetArrivals(r)); err != nil {
		return err
	}
	state := &receiving{Root: root, Work: workPathFor(r, root, slices.Contains(o.Tops, "."))}
	if _, err := d.ledger.change(r, func(h *history) { h.Receive = state }); err != nil {
		return err
	}
	commit, err := stageOffer(ctx, r, h, *state, o, from, func(tree directory) error { return transfer(tree, name) })
	if err == nil {
		_, err = d.ledger.change(r, func(h *history) { h.Receive = &receiving{Root: state.Root, Work: state.Work, Commit: commit} })
	}
	if err != nil && (ctx.Err() != nil || errors.Is(err, errBroken) || errors.Is(err, errChanged)) {
		err = errors.Join(err, keepArrivals(r, arrivalsFrom(o, root)))
	}
	if err != nil || ctx.Err() != nil {
		// What this leaves undone, the next look at the copy does.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
	}
	_, trouble = d.recover(ctx, r)
	return cmp.Or(err, trouble)
}

// prepare makes the directory that a copy goes into. name is set if the copy is one file in it.
func prepare(r sdk.Resource, o *offer, from string) (root, name string, err error) {
	if err := checkDestination(r); err != nil {
		return "", "", err
	}
	root = r.String("dst")
	if o.OneFile && !isContents(root) && !isDirectory(root) {
		root, name = filepath.Split(root)
		o.Tops = []string{name}
	}
	root = resolve(root)
	if err := makeParents(root, o.Parents); err != nil {
		return "", "", err
	}
	return root, name, closeParents(landingsOf(root, o.Tops), o.Parents, from)
}

func landingsOf(root string, tops []string) (landings []string) {
	for _, top := range tops {
		landings = append(landings, filepath.Join(root, top))
	}
	return landings
}

// stageOffer has everything for a commit written to disk, and changes nothing of the destination.
func stageOffer(ctx context.Context, r sdk.Resource, h history, state receiving, o offer, from string, transfer func(directory) error,
) (*outcome, error) {
	if err := unlessExists(os.Mkdir(state.Work, 0o700)); err != nil {
		return nil, err
	}
	s, err := openStage(state.Root, state.Work)
	if err != nil {
		return nil, err
	}
	defer s.close()
	closed, err := closedMounts(r, state.Root, o, from)
	if err != nil {
		return nil, err
	}
	manifest, err := s.fill(ctx, scope{tops: o.Tops, closed: closed})
	if err != nil {
		return nil, err
	}
	if err := s.work.inside(treeName, transfer); err != nil {
		return nil, err
	}

	next := &outcome{From: from, Mirror: isMirror(r), Paths: landingsOf(state.Root, o.Tops)}
	ours := h.Backup.of(next.Paths...)
	if next.Mirror {
		ours = h.own(r)
	}
	// A source that has lost all its files may only have lost its disk.
	diverged := !ours.leadsTo(o) || o.Empty
	brought := readInventory(r, next.Mirror)
	c := comparison{staging: s, closed: closed, diverged: func(e *entry, size int64) bool {
		return diverged || e.Was.Modified > ours.Newest || brought.lacks(hashOf(e.Name, size, e.Was.Modified))
	}}
	plan, err := c.compare(ctx, s.root, ".", manifest, true)
	if err != nil {
		return nil, err
	}
	if plan = cmp.Or(plan, &change{Name: "."}); !slices.Contains(o.Tops, ".") {
		plan.Attributes = nil // the destination is not itself a copy of anything
	}
	next.Lineage = lineage{Paths: ours.Paths, Line: o.Line, Version: o.version(), Used: o.Used, Newest: c.newest, Shared: o.Shared}
	if next.Lineage.Arrival, err = ours.arrivalAt(ctx, r, next.Paths); err != nil {
		return nil, err
	}
	if c.setAside {
		next.Aside = filepath.Join(state.Work, "set-aside-"+time.Now().UTC().Format("20060102-150405.000"))
	}
	return next, cmp.Or(save(s.work.at(planName), plan), s.work.flush())
}

// recover brings a receive that has begun to its end, one way or the other. The caller has the lock.
func (d *driver) recover(ctx context.Context, r sdk.Resource) (history, error) {
	h, err := readHistory(r)
	if err != nil || h.Receive == nil {
		return h, err
	}
	// Beneath a bare mount point, the work directory would seem to have gone.
	state := *h.Receive
	if err := checkAllMounted(r, mountsOf(r, state.Root, within)); err != nil {
		return h, err
	}
	s, err := openStage(state.Root, state.Work)
	if errors.Is(err, fs.ErrNotExist) {
		return d.ledger.change(r, func(h *history) { h.abandon(state) })
	} else if err != nil {
		return h, err
	}
	defer s.close()
	if state.Commit != nil {
		if h, err = d.finish(ctx, r, s, h); err != nil {
			return h, err
		}
	}
	keep := arrivalsOf(r) != ""
	if h.Receive.Done {
		keep, err = false, s.clear(false)
	} else {
		err = s.undo(ctx, keep)
	}
	if err != nil || keep {
		return h, err
	}
	return d.ledger.change(r, func(h *history) { h.Receive = nil })
}

// abandon forgets a receive whose work directory has gone. A commit may have been half made.
func (h *history) abandon(state receiving) {
	if h.Receive = nil; state.Commit == nil {
		return
	}
	if h.Received = (&copyState{Node: state.Commit.From, Trouble: incomplete}); state.Commit.Mirror {
		h.Own = lineage{}
	} else {
		h.Backup = lineage{}
	}
}

func (d *driver) finish(ctx context.Context, r sdk.Resource, s *staging, h history) (history, error) {
	state := *h.Receive
	next := state.Commit
	err := s.commit(ctx, next.Aside)
	var files inventory
	if err == nil {
		files, _, err = survey(ctx, next.Paths, state.Work)
	}
	if err == nil {
		err = files.save(r, next.Mirror)
	}
	if err != nil {
		return h, err
	}
	next.Lineage.Filled = len(files) > 0
	kept := h.setAside()
	if next.Aside != "" {
		kept = append(kept, next.Aside)
	}
	for ; len(kept) > maxSetAside; kept = kept[1:] {
		sdk.Logger(ctx).Warn("removing the oldest data that was set aside", "path", kept[0])
		if err := os.RemoveAll(kept[0]); err != nil {
			return h, err
		}
	}
	changed, err := d.ledger.change(r, func(h *history) {
		if next.Mirror {
			h.Own = next.Lineage
		} else {
			h.Backup = next.Lineage
		}
		h.Receive, h.SetAside = &receiving{Root: state.Root, Work: state.Work, Done: true}, kept
		if next.From != r.Node {
			h.Sent, h.Received = nil, &copyState{Node: next.From, Good: next.Lineage.Version.Time}
		}
	})
	if err != nil {
		return h, err
	}
	return changed, nil
}

// The arrivals file says whose interrupted transfer is in the stage, so that a large copy
// gets done over several runs. It lasts one boot, as what has arrived is not flushed.
func arrivalsFile(r sdk.Resource) string { return filepath.Join(r.Places.RunDir, "arrivals") }

func arrivalsFrom(o offer, root string) string {
	return fmt.Sprintf("%s %d %q %q", o.version().Cluster, o.version().Token, root, o.Tops)
}

func arrivalsOf(r sdk.Resource) string {
	text, _ := os.ReadFile(arrivalsFile(r))
	return string(text)
}

func keepArrivals(r sdk.Resource, from string) error {
	return cmp.Or(os.MkdirAll(r.Places.RunDir, 0o700), os.WriteFile(arrivalsFile(r), []byte(from), 0o600))
}

func forgetArrivals(r sdk.Resource) error { return unlessGone(os.Remove(arrivalsFile(r))) }
