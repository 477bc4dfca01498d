package samba

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

const (
	smbPort = 445
	// answerTimeout is how long a running smbd may take over a message.
	answerTimeout = "15"
)

type share struct {
	r          sdk.Resource
	path, name string
	server     sharing.Server
}

func shareOf(r sdk.Resource) share {
	path := filepath.Clean(r.String("path"))
	name := cmp.Or(r.String("name"), strings.TrimSpace(filepath.Base(path)))
	return share{r, path, name, sharing.ServerOf(r, "samba", sharing.AddressNames(r)...)}
}

func (s share) configFile() string { return s.server.Path("smb.conf") }

func (driver) Start(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	s := shareOf(r)
	if v := s.validateText(); v.Failed() {
		return fmt.Errorf("%s: %s", v.Problems[0].Keyword, v.Problems[0].Message)
	}
	if err := sharing.CheckDirectory(r, s.path); err != nil {
		return err
	}
	return sharing.InTurn(ctx, s.server.Path(), func() error { return s.start(ctx) })
}

// Reload closes the share's connections if it narrows access, since smbd judges each only once.
func (d driver) Reload(ctx context.Context, previous, r sdk.Resource, grant sdk.Grant) error {
	if err := d.Start(ctx, r, grant); err != nil || !narrows(previous, r) {
		return err
	}
	return shareOf(r).control(ctx, "close-share", shareOf(r).name)
}

// Reread has smbd read its file again, and those that it includes.
func (driver) Reread(ctx context.Context, r sdk.Resource, _ sdk.Grant) error {
	return shareOf(r).reload(ctx)
}

func narrows(previous, r sdk.Resource) bool {
	shrinks := func(before, now []string) bool {
		return len(now) > 0 && (len(before) == 0 || slices.ContainsFunc(before, func(name string) bool { return !slices.Contains(now, name) }))
	}
	return r.Bool("read_only") && !previous.Bool("read_only") || !r.Bool("guest_ok") && previous.Bool("guest_ok") ||
		shrinks(previous.Words("valid_users"), r.Words("valid_users")) || shrinks(previous.List("hosts_allow"), r.List("hosts_allow"))
}

func (s share) start(ctx context.Context) error {
	record, err := s.server.Record()
	if err != nil {
		return err
	}
	var addresses []netip.Addr
	for _, name := range sharing.AddressNames(s.r) {
		found, err := sharing.Lookup(ctx, name)
		if err != nil {
			return err
		}
		addresses = append(addresses, found[0])
	}
	stateDir, err := s.server.MakeStateDir()
	if err != nil {
		return err
	}
	for _, dir := range []string{"private", "state"} {
		if err := os.MkdirAll(filepath.Join(stateDir, dir), 0o700); err != nil {
			return err
		}
	}
	shares := sharesOf(record)
	shares[s.r.ID] = s.r
	global := s.globalSection(addresses, stateDir)
	if err := s.server.Join(""); err != nil {
		return err
	}
	if err := errors.Join(
		sharing.Write(s.server.Path("global.conf"), global),
		sharing.Write(s.configFile(), s.config(global, shares)),
	); err != nil {
		return err
	}
	if record.Runs() {
		if err = s.reload(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		sdk.Logger(ctx).Warn("replacing a server that does not answer", "error", err)
	}
	return s.server.Launch(ctx, func() error { return s.launch(ctx, addresses) })
}

func sharesOf(record sharing.Record) map[string]sdk.Resource {
	shares := map[string]sdk.Resource{}
	for id, member := range record.Members {
		shares[id] = member.Resource
	}
	return shares
}

func (s share) makeRunDirs() error {
	return errors.Join(os.MkdirAll(s.server.Path("lock"), 0o755), os.MkdirAll(s.server.Path("cache"), 0o755))
}

func (s share) launch(ctx context.Context, addresses []netip.Addr) error {
	// smbd panics without its address, and carries on if it gets only some of them.
	for _, addr := range addresses {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(addr, smbPort).String())
		if err != nil {
			return fmt.Errorf("%w: the address must be up, and no other smbd may listen on it", err)
		}
		_ = listener.Close()
	}
	// A dead smbd's pid may be another process's by now.
	if err := errors.Join(os.RemoveAll(s.server.Path("smbd.pid")), s.makeRunDirs()); err != nil {
		return err
	}
	if err := s.server.Spawn(ctx, nil, "smbd", "--foreground", "--no-process-group",
		"--debug-stdout", "--configfile", s.configFile()); err != nil {
		return err
	}
	return s.server.Await(ctx, func(ctx context.Context) error {
		for _, addr := range addresses {
			connection, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, smbPort).String())
			if err != nil {
				return err
			}
			_ = connection.Close()
		}
		return nil
	})
}

func (s share) control(ctx context.Context, message ...string) error {
	_, err := tool.CombinedOutput(ctx,
		append([]string{"smbcontrol", "--configfile", s.configFile(), "--timeout", answerTimeout, "smbd"}, message...)...)
	return err
}

// reload returns once smbd has read its file, as it handles messages in order.
func (s share) reload(ctx context.Context) error {
	if err := s.control(ctx, "reload-config"); err != nil {
		return err
	}
	return s.control(ctx, "ping")
}

func (driver) Stop(ctx context.Context, r sdk.Resource) error {
	s := shareOf(r)
	return sharing.InTurn(ctx, s.server.Path(), func() error {
		record, err := s.server.Record()
		switch {
		case err != nil:
			return err
		case !record.HasOthers(r):
			return s.server.End(ctx, sdk.StopGrace(ctx))
		case !record.Has(r):
			return nil
		}
		if err := s.withdraw(ctx, record); err != nil {
			sdk.Logger(ctx).Warn("ending the server, as it did not give up the share", "error", err)
			if err := s.server.Halt(ctx, sdk.StopGrace(ctx)); err != nil {
				return err
			}
		}
		return s.server.Leave()
	})
}

// withdraw takes one share out of a server that goes on.
func (s share) withdraw(ctx context.Context, record sharing.Record) error {
	global, err := os.ReadFile(s.server.Path("global.conf"))
	if err != nil {
		return err
	}
	shares := sharesOf(record)
	delete(shares, s.r.ID)
	if err := sharing.Write(s.configFile(), s.config(string(global), shares)); err != nil {
		return err
	}
	if !record.Runs() {
		return errors.New("smbd has exited")
	}
	if err := s.reload(ctx); err != nil {
		return err
	}
	connected := regexp.MustCompile(`(?im)^` + regexp.QuoteMeta(s.name) + ` +\d+ `)
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return s.server.Await(ctx, func(ctx context.Context) error {
		list, err := tool.CombinedOutput(ctx, "smbstatus", "--configfile", s.configFile(), "--shares")
		if err != nil || !connected.MatchString(list) {
			return err
		}
		return cmp.Or(s.control(ctx, "close-share", s.name), errors.New("clients are still connected"))
	})
}

func (driver) Status(ctx context.Context, r sdk.Resource) (sdk.Status, error) {
	s := shareOf(r)
	record, err := s.server.Record()
	if err != nil {
		return sdk.Status{}, err
	}
	status, err := record.Status(r)
	if err != nil || status.State != sdk.Up {
		return status, err
	}
	if silence := s.control(ctx, "ping"); silence != nil {
		return sdk.Status{State: sdk.Warn, Detail: "smbd does not answer: " + silence.Error()}, ctx.Err()
	}
	return status, nil
}

func (driver) Watch(ctx context.Context, r sdk.Resource, changed func()) error {
	return shareOf(r).server.Watch(ctx, changed)
}

func (driver) Info(_ context.Context, r sdk.Resource) (map[string]string, error) {
	s := shareOf(r)
	stateDir, _ := s.server.StateDir()
	return map[string]string{"config": s.configFile(), "state_dir": stateDir}, nil
}
