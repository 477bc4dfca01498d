package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

func (d *driver) Provision(ctx context.Context, r sdk.Resource, leader bool) (created bool, err error) {
	s, err := d.open(r)
	if err != nil {
		return false, err
	}
	if err := s.makeIdentity(); err != nil || !leader {
		return false, err
	}
	found, err := s.look()
	if found.kind == foreign {
		return false, fmt.Errorf("%s; move it away, or take it over with `holdfast start %s --adopt`", s.describe(found), r.Service)
	}
	if err != nil || found.kind != blank {
		return false, err
	}
	staging, err := s.stage()
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(staging)
	args := append([]string{
		"--data-checksums", "--encoding=UTF8", "--locale=C.UTF-8", "--auth-local=peer", "--auth-host=scram-sha-256",
	}, r.Words("initdb_options")...)
	if _, err := s.fillWith(ctx, "initdb", "", append(args, "--username", s.superuser(), "--pgdata", staging)...); err != nil {
		return false, err
	}
	made, err := readControl(staging)
	if err != nil {
		return false, err
	}
	return true, s.install(ctx, record{SystemID: made.SystemID, Primary: true}, true)
}

// Unprovision leaves what holdfast did not make.
func (d *driver) Unprovision(ctx context.Context, r sdk.Resource, _ bool) error {
	return d.inTurn(r, func(s *server) error {
		found, err := s.look()
		if err != nil || found.kind == foreign {
			return err
		}
		if err := errors.Join(s.stop(ctx), s.stopStray(ctx)); err != nil {
			return err
		}
		return s.erase(ctx, found)
	})
}

func (s *server) erase(ctx context.Context, found dataDir) error {
	home, err := openDir(s.home, os.Geteuid())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer home.Close()
	if s.adopted(found) {
		sdk.Logger(ctx).Warn("keeping data that the service did not make", "data_dir", s.data)
	} else if found.kind != blank {
		err = s.retire(ctx, found, false)
	}
	if err == nil {
		// This goes first, as it leaves adopted data foreign.
		err = home.RemoveAll(recordFile)
	}
	if err != nil {
		return err
	}
	entries, err := fs.ReadDir(home.FS(), ".")
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), inheritedPrefix) {
			err = errors.Join(err, home.RemoveAll(entry.Name()))
		}
	}
	_ = os.Remove(s.home) // unless something has been left
	return err
}
