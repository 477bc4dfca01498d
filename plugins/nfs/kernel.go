package nfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

// kernelExport is a set of lines in exportfs's table: those with its path and its fsid.
type kernelExport struct {
	export
	server sharing.Server
}

func kernelExportOf(e export) kernelExport { return kernelExport{e, sharing.ServerOf(e.r, "nfsd")} }

// ownsServer says that the service runs the kernel's server, and not the node.
func (k kernelExport) ownsServer() bool { return k.r.Has("state_dir") }

// marker says that an export is the resource's. Like the table, it outlives a reboot.
type marker struct {
	// Path has its links resolved, as in the table.
	Path string `json:"path"`
	Fsid fsid   `json:"fsid"`
	// Listed are the table's clients once the start is complete.
	Listed []string `json:"listed,omitempty"`
	Note   string   `json:"note,omitempty"`
}

func (k kernelExport) markerFile() string { return filepath.Join(k.r.Places.StateDir, "export.json") }

// loadMarker goes by the table for a started export whose marker has been lost.
func (k kernelExport) loadMarker() (m marker, marked bool, err error) {
	if marked, err = sharing.Load(k.markerFile(), &m); marked || err != nil || !k.r.Started {
		return m, marked, err
	}
	table, err := readTable()
	for _, e := range table {
		if e.fsid == k.fsid {
			m.Path, m.Fsid, m.Listed = e.path, e.fsid, append(m.Listed, e.listedAs)
		}
	}
	return m, m.Path != "", err
}

func (m marker) owns(e entry) bool { return e.path == m.Path && e.fsid == m.Fsid }

func (m marker) entries() ([]entry, error) {
	table, err := readTable()
	return slices.DeleteFunc(table, func(e entry) bool { return !m.owns(e) }), err
}

func (k kernelExport) validate(v *sdk.Validation, onNode bool) {
	if k.fsidGiven {
		v.Claims = append(v.Claims, sdk.Claim("fsid:"+k.fsid))
	}
	if onNode {
		sharing.NeedPrograms(v, "exportfs")
	}
	if !k.ownsServer() {
		v.Warnf("", "NFS locks will be lost at a failover, as the node's server keeps their records: "+
			"set state_dir to a directory on the service's disk, or use type = ganesha")
		for _, name := range []string{"protocols", "lease_time"} {
			if k.r.Has(name) {
				v.Warnf(name, "has no effect without state_dir: /etc/nfs.conf sets up the node's server")
			}
		}
		return
	}
	// A node has one such server, and any two services may meet on a node.
	v.Claims = append(v.Claims, "nfs-server:kernel")
	k.validateRecovery(v, k.server)
	if onNode {
		sharing.NeedPrograms(v, "rpc.nfsd", "rpc.mountd", "nfsdcld")
		v.Cuts = []sdk.Cut{k.server.Cut()}
	}
}

func (k kernelExport) start(ctx context.Context, adopt bool) error {
	if err := sharing.CheckDirectory(k.r, k.path); err != nil {
		return err
	}
	path, err := filepath.EvalSymlinks(k.path)
	if err != nil {
		return err
	}
	outcomes := resolve(ctx, k.clients)
	return sharing.InTurn(ctx, etabFile, func() error {
		if err := k.checkServer(); err != nil {
			return err
		}
		m := marker{Path: path, Fsid: k.fsid}
		if err := k.claim(ctx, m, outcomes, adopt); err != nil {
			return err
		}
		if err := k.offer(ctx, &m, outcomes); err != nil {
			return err
		}
		if k.ownsServer() {
			if err := k.startServer(ctx); err != nil {
				return err
			}
		}
		return sharing.Save(k.markerFile(), m)
	})
}

// claim writes the marker, unless that would take over lines that are another's.
func (k kernelExport) claim(ctx context.Context, m marker, outcomes []outcome, adopt bool) error {
	var earlier marker
	marked, err := sharing.Load(k.markerFile(), &earlier)
	if err != nil {
		return err
	}
	same := marked && earlier.Path == m.Path && earlier.Fsid == m.Fsid
	if marked && !same {
		if err := earlier.withdraw(ctx); err != nil {
			return err
		}
	}
	table, err := readTable()
	if err != nil {
		return err
	}
	for _, e := range table {
		switch {
		case e.path != m.Path && e.fsid == m.Fsid:
			return fmt.Errorf("this node exports %s with the same fsid, %s", e.path, m.Fsid)
		case e.path != m.Path || adopt || same && m.owns(e):
		case m.owns(e) || slices.ContainsFunc(outcomes, func(o outcome) bool { return e.isFor(ctx, o) }):
			return fmt.Errorf("%s is already exported to %s, and not by this resource: unexport it or adopt it", e.path, e.listedAs)
		}
	}
	if same {
		return nil
	}
	return sharing.Save(k.markerFile(), m)
}

// isFor allows for exportfs listing a host under another of its names.
func (e entry) isFor(ctx context.Context, o outcome) bool {
	if e.target == o.target {
		return true
	}
	if len(o.addresses) == 0 {
		return false
	}
	addresses, _ := e.target.addresses(ctx)
	return slices.ContainsFunc(addresses, func(a netip.Addr) bool { return slices.Contains(o.addresses, a) })
}

// offer makes the table say what opts does. It removes last, so that a client
// which stays, by whatever line, sees no gap.
func (k kernelExport) offer(ctx context.Context, m *marker, outcomes []outcome) error {
	complaints := make([]error, len(outcomes))
	for i, o := range outcomes {
		if o.failure == nil {
			_, complaints[i] = tool.CombinedOutput(ctx, "exportfs", "-i", "-o", k.optionsFor(o.client), exportArgument(o.name, m.Path))
		}
	}
	entries, err := m.entries()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	for i, o := range outcomes {
		listed := slices.IndexFunc(entries, func(e entry) bool { return e.target == o.target })
		if listed < 0 {
			listed = slices.IndexFunc(entries, func(e entry) bool { return e.isFor(ctx, o) })
		}
		switch complaint := complaints[i]; {
		case o.failure != nil:
		// exportfs also fails over the faults of other lines, and lists a path that it cannot serve.
		case listed < 0 || complaint != nil && strings.Contains(complaint.Error(), tool.OneLine(m.Path)):
			outcomes[i].failure = cmp.Or(complaint, errors.New("exportfs did not list it"))
		default:
			m.Listed = append(m.Listed, entries[listed].listedAs)
		}
	}
	if err := m.unexport(ctx, func(e entry) bool { return !slices.Contains(m.Listed, e.listedAs) }); err != nil {
		return err
	}
	if m.Note, err = verdict(outcomes); err == nil && m.Note != "" {
		sdk.Logger(ctx).Warn(m.Note)
	}
	return err
}

func (k kernelExport) optionsFor(c client) string {
	options := []string{"no_subtree_check", "fsid=" + string(k.fsid)}
	// A line that outlives a crash must not offer the directory beneath the mount.
	if point := sharing.MountOf(k.r, k.path).Point; optionForm.MatchString("mountpoint="+point) && beginsFileSystem(point) {
		options = append(options, "mountpoint="+point)
	}
	return strings.Join(append(options, c.options...), ",")
}

// beginsFileSystem is the test of a mount point that rpc.mountd makes.
func beginsFileSystem(dir string) bool {
	var own, parent unix.Stat_t
	return unix.Lstat(dir, &own) == nil && own.Mode&unix.S_IFMT == unix.S_IFDIR &&
		unix.Stat(dir+"/..", &parent) == nil && own.Dev != parent.Dev
}

// unexport removes the marker's lines that are chosen, and believes only the table.
func (m marker) unexport(ctx context.Context, chosen func(entry) bool) error {
	entries, err := m.entries()
	if err != nil {
		return err
	}
	var complaints error
	for _, e := range entries {
		if chosen(e) {
			_, err := tool.CombinedOutput(ctx, "exportfs", "-u", exportArgument(e.listedAs, e.path))
			complaints = errors.Join(complaints, err)
		}
	}
	if entries, err = m.entries(); err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, chosen); i >= 0 {
		return errors.Join(fmt.Errorf("%s is still exported to %s", m.Path, entries[i].listedAs), complaints)
	}
	return nil
}

func (m marker) withdraw(ctx context.Context) error {
	return m.unexport(ctx, func(entry) bool { return true })
}

func (k kernelExport) stop(ctx context.Context) error {
	return sharing.InTurn(ctx, etabFile, func() error {
		// The server goes first: clients wait for a silent one, but fail on a missing export.
		if err := k.leaveServer(ctx); err != nil {
			return err
		}
		m, marked, err := k.loadMarker()
		if !marked {
			return err
		}
		if err := m.withdraw(ctx); err != nil {
			return err
		}
		if err := k.releaseFileSystem(ctx, m.Path); err != nil {
			return err
		}
		return os.RemoveAll(k.markerFile())
	})
}

func (k kernelExport) status(context.Context) (sdk.Status, error) {
	m, marked, err := k.loadMarker()
	if err != nil {
		return sdk.Status{}, err
	}
	if !marked {
		return k.statusUnmarked()
	}
	entries, err := m.entries()
	if err != nil {
		return sdk.Status{}, err
	}
	running, err := serverRuns()
	switch {
	case err != nil:
		return sdk.Status{}, err
	case len(entries) == 0:
		return sdk.Status{State: sdk.Down, Detail: m.Path + " is not exported"}, nil
	case !running:
		return sdk.Status{State: sdk.Down, Detail: "the kernel's NFS server is not running"}, nil
	case len(m.Listed) == 0:
		return sdk.Status{State: sdk.Warn, Detail: "its start was not completed"}, nil
	}
	if k.ownsServer() {
		record, err := k.server.Record()
		if err != nil {
			return sdk.Status{}, err
		}
		if status, err := record.Status(k.r); err != nil || status.State != sdk.Up {
			return sdk.Status{State: sdk.Warn, Detail: cmp.Or(status.Detail, "the running NFS server is not the service's")}, err
		}
	}
	if len(entries) < len(m.Listed) {
		missing := slices.DeleteFunc(m.Listed, func(name string) bool {
			return slices.ContainsFunc(entries, func(e entry) bool { return e.listedAs == name })
		})
		m.Note = strings.TrimSuffix("no longer exported to "+strings.Join(missing, ", ")+"; "+m.Note, "; ")
	}
	return sdk.Status{State: sdk.Up, Detail: m.Note}, nil
}

// statusUnmarked looks for an export that others made. It touches no file system but the table's.
func (k kernelExport) statusUnmarked() (sdk.Status, error) {
	table, err := readTable()
	if err != nil {
		return sdk.Status{}, err
	}
	running, err := serverRuns()
	for _, e := range table {
		if running && e.path == k.path && slices.ContainsFunc(k.clients, func(c client) bool { return c.target == e.target }) {
			return sdk.Status{
				State: sdk.Up, Foreign: true, Detail: fmt.Sprintf("%s is exported to %s, but holdfast did not export it", e.path, e.listedAs),
			}, nil
		}
	}
	return sdk.Status{State: sdk.Down}, err
}

func (k kernelExport) watch(ctx context.Context, changed func()) error {
	events, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer events.Close()
	if err := events.Add(filepath.Dir(etabFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	if k.ownsServer() {
		tasks.Go(func() error { return k.server.Watch(ctx, changed) })
	}
	changed()
	for {
		select {
		case event := <-events.Events:
			if event.Name == etabFile {
				changed()
			}
		case <-events.Errors: // events were lost
			changed()
		case <-ctx.Done():
			return tasks.Wait()
		}
	}
}
