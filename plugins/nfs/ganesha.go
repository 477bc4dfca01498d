package nfs

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

const (
	maxExportID = math.MaxUint16
	anyAddress  = "*"
	// answerTimeout is how long a running server may take over a request.
	answerTimeout = 15 * time.Second
)

// ganeshaExport is an export of the service's own Ganesha. That is steered over
// a private D-Bus, which, unlike SIGHUP, answers and leaves other exports alone.
type ganeshaExport struct {
	export
	server sharing.Server
	listen string
}

func ganeshaExportOf(e export) ganeshaExport {
	listen := anyAddress
	if names := sharing.AddressNames(e.r); e.r.Has("listen") {
		listen = e.r.String("listen")
	} else if len(names) > 0 {
		listen = names[0]
	}
	return ganeshaExport{e, sharing.ServerOf(e.r, "ganesha", listen), listen}
}

func (e export) exportID() uint16 {
	id, _ := strconv.ParseUint(string(e.fsid), 10, 16)
	return uint16(id)
}

func (g ganeshaExport) validate(v *sdk.Validation, onNode bool) {
	v.Contained = true
	if id := g.exportID(); id == 0 || strconv.Itoa(int(id)) != string(g.fsid) {
		v.Errorf("fsid", "Ganesha takes a number from 1 to %d", maxExportID)
	}
	if t, err := parseTarget(g.listen); g.r.Has("listen") && (err != nil || t.kind != oneHost && g.listen != anyAddress) {
		v.Errorf("listen", "%q is neither an address nor *", g.listen)
	} else if !g.r.Has("listen") && len(sharing.AddressNames(g.r)) > 1 {
		v.Warnf("listen",
			"Ganesha binds one address, so only %s is served; * serves all of the node's, and leaves no room for another NFS server", g.listen)
	}
	if slices.ContainsFunc(g.r.Siblings, func(s sdk.Resource) bool { return s.Group() == "share" && s.Type == typeKernel }) {
		v.Errorf("", "Ganesha and the kernel's server need the same port: give all the service's exports one type")
	}
	g.validateRecovery(v, g.server)
	if onNode {
		sharing.NeedPrograms(v, "ganesha.nfsd", "dbus-daemon")
		if g.listen != anyAddress && ignoresBindAddress() {
			v.Warnf("listen", "this node has no IPv6 address, not even a link-local one, "+
				"so Ganesha may listen on all addresses and leave no room for a second server")
		}
		v.Cuts, v.Contained = []sdk.Cut{g.server.Cut()}, g.server.Confined()
	}
}

func (g ganeshaExport) start(ctx context.Context, _ bool) error {
	if err := sharing.CheckDirectory(g.r, g.path); err != nil {
		return err
	}
	outcomes := resolve(ctx, g.clients)
	note, err := verdict(outcomes)
	if err != nil {
		return err
	} else if note != "" {
		sdk.Logger(ctx).Warn(note)
	}
	return sharing.InTurn(ctx, g.server.Path(), func() error {
		record, err := g.server.Record()
		if err != nil {
			return err
		}
		if err := errors.Join(g.server.Join(note), os.RemoveAll(g.lapsedFile(g.r))); err != nil {
			return err
		}
		block := g.exportBlock(outcomes)
		if record.Runs() {
			if err := g.offer(ctx, block); err == nil || refused(err) {
				return err
			}
			sdk.Logger(ctx).Warn("replacing a server that does not answer")
		}
		if err := g.launch(ctx, block); err != nil {
			return err
		}
		if g.checkServed(ctx) == nil {
			return nil
		}
		return g.offer(ctx, block) // which gives the reason
	})
}

// offer adds the export to a running server, or updates it in place.
func (g ganeshaExport) offer(ctx context.Context, block string) error {
	file := g.server.Path("export.conf")
	if err := sharing.Write(file, block); err != nil {
		return err
	}
	method := "UpdateExport"
	if err := g.checkServed(ctx); refused(err) {
		method = "AddExport"
	} else if err != nil {
		return err
	}
	return g.call(ctx, method, file, fmt.Sprintf("EXPORT(Export_Id=%d)", g.exportID()))
}

// launch starts the server with this export's block, if any, and the other exports that should be in it.
func (g ganeshaExport) launch(ctx context.Context, block string) error {
	return g.server.Launch(ctx, func() error {
		addr := netip.IPv6Unspecified()
		if g.listen != anyAddress {
			addresses, err := sharing.Lookup(ctx, g.listen)
			if err != nil {
				return err
			}
			addr = addresses[0]
		}
		state, err := g.server.MakeStateDir()
		if err != nil {
			return err
		}
		others, err := g.otherBlocks(ctx)
		if err != nil {
			return err
		}
		if err := sharing.Write(g.server.Path("ganesha.conf"), g.serverBlock(addr, state)+block+others); err != nil {
			return err
		}
		if err := g.startBus(ctx); err != nil {
			return err
		}
		if isLocal(addr) {
			return g.startDaemon(ctx, addr)
		}
		return withNonlocalBind(ctx, g.r, addr, func() error { return g.startDaemon(ctx, addr) })
	})
}

// lapsedFile marks an export that was stopped only because its server had died.
func (g ganeshaExport) lapsedFile(r sdk.Resource) string {
	return filepath.Join(filepath.Dir(g.r.Places.RunDir), r.ID+".lapsed")
}

// otherBlocks has the other members, and the lapsed exports ahead of their own
// starts: the address is still up, so their file handles would be stale meanwhile.
func (g ganeshaExport) otherBlocks(ctx context.Context) (string, error) {
	record, err := g.server.Record()
	if err != nil {
		return "", err
	}
	var others []sdk.Resource
	for id, member := range record.Members {
		if id != g.r.ID {
			others = append(others, member.Resource)
		}
	}
	for _, fellow := range sharing.Fellows(g.r) {
		if _, err := os.Stat(g.lapsedFile(fellow)); err == nil && !record.Has(fellow) {
			others = append(others, fellow)
		}
	}
	var blocks string
	for _, r := range others {
		if other, err := soundExport(r); err == nil && sharing.CheckDirectory(g.r, other.path) == nil {
			blocks += other.exportBlock(resolve(ctx, other.clients))
		}
	}
	return blocks, nil
}

func (g ganeshaExport) startDaemon(ctx context.Context, addr netip.Addr) error {
	if err := g.checkPorts(ctx, addr); err != nil {
		return err
	}
	// The epoch is the write verifier. By default it is the time, which two starts can
	// share, and then clients would not resend what the first server had yet to commit.
	epoch := strconv.Itoa(1 + rand.IntN(math.MaxInt32-1))
	err := g.server.Spawn(ctx, []string{"DBUS_SYSTEM_BUS_ADDRESS=" + g.busAddress()},
		"ganesha.nfsd", "-F", "-f", g.server.Path("ganesha.conf"), "-p", g.server.Path("pid"), "-L", "STDOUT", "-N", "NIV_EVENT", "-E", epoch)
	if err != nil {
		return err
	}
	return g.server.Await(ctx, func(ctx context.Context) error {
		return g.call(ctx, "ShowExports")
	})
}

func (g ganeshaExport) stop(ctx context.Context) error {
	return sharing.InTurn(ctx, g.server.Path(), func() error {
		if err := restoreNonlocalBind(ctx, g.r); err != nil {
			return err
		}
		record, err := g.server.Record()
		if err != nil {
			return err
		}
		if record.Runs() {
			err = os.RemoveAll(g.lapsedFile(g.r))
		} else if record.Ready && record.Has(g.r) {
			err = sharing.Write(g.lapsedFile(g.r), "")
		}
		if err != nil {
			return err
		}
		if !record.HasOthers(g.r) {
			// Ganesha buffers no data, and an orderly exit would take from rpcbind what other servers need.
			return g.server.End(ctx, 0)
		}
		if record.Runs() {
			if err := g.withdraw(ctx); err != nil {
				sdk.Logger(ctx).Warn("restarting the server without the export", "error", err)
				if err := g.launch(ctx, ""); err != nil {
					return err
				}
			}
		}
		return g.server.Leave()
	})
}

func (g ganeshaExport) withdraw(ctx context.Context) error {
	if err := g.checkServed(ctx); refused(err) {
		return nil
	} else if err != nil {
		return err
	}
	return g.call(ctx, "RemoveExport", g.exportID())
}

func (g ganeshaExport) status(ctx context.Context) (sdk.Status, error) {
	record, err := g.server.Record()
	if err != nil {
		return sdk.Status{}, err
	}
	status, err := record.Status(g.r)
	if err != nil || status.State != sdk.Up {
		return status, err
	}
	switch err := g.checkServed(ctx); {
	case err == nil:
		return status, nil
	case ctx.Err() != nil:
		return sdk.Status{}, err
	case refused(err):
		return sdk.Status{State: sdk.Down, Detail: "Ganesha does not export " + g.path}, nil
	default:
		return sdk.Status{State: sdk.Warn, Detail: "Ganesha does not answer: " + err.Error()}, nil
	}
}

func (g ganeshaExport) watch(ctx context.Context, changed func()) error {
	return g.server.Watch(ctx, changed)
}

func (g ganeshaExport) checkServed(ctx context.Context) error {
	return g.call(ctx, "DisplayExport", g.exportID())
}

func (g ganeshaExport) busAddress() string {
	return "unix:path=" + dbus.EscapeBusAddressValue(g.server.Path("bus"))
}

func (g ganeshaExport) startBus(ctx context.Context) error {
	file := g.server.Path("bus.conf")
	if err := sharing.Write(file, fmt.Sprintf(busConfig, g.busAddress())); err != nil {
		return err
	}
	if err := g.server.Spawn(ctx, nil, "dbus-daemon", "--nofork", "--nosyslog", "--config-file="+file); err != nil {
		return err
	}
	return g.server.Await(ctx, func(ctx context.Context) error {
		bus, err := dbus.Connect(g.busAddress(), dbus.WithContext(ctx))
		if err != nil {
			return err
		}
		return bus.Close()
	})
}

// refusal is Ganesha's own answer to a call, as opposed to its silence.
type refusal string

func (r refusal) Error() string { return "Ganesha refused: " + string(r) }

func refused(err error) bool { return errors.As(err, new(refusal)) }

func (g ganeshaExport) call(ctx context.Context, method string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	bus, err := dbus.Connect(g.busAddress(), dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer bus.Close()
	manager := bus.Object("org.ganesha.nfsd", "/org/ganesha/nfsd/ExportMgr")
	call := manager.CallWithContext(ctx, "org.ganesha.nfsd.exportmgr."+method, 0, args...)
	var answer dbus.Error
	if errors.As(call.Err, &answer) && answer.Name != "org.freedesktop.DBus.Error.ServiceUnknown" &&
		answer.Name != "org.freedesktop.DBus.Error.NoReply" {
		return refusal(tool.OneLine(answer.Error()))
	}
	return call.Err
}
