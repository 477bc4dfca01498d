package ip

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/address"
)

// raisedLink outlasts the run directory, since DNS may give another answer by then.
func raisedLink(r sdk.Resource) string { return filepath.Join(r.Places.StateDir, "raised") }

// noteRaised may fail: a full disk must not keep an address down.
func noteRaised(r sdk.Resource, addr netip.Addr) {
	note := r.String("name") + " " + addr.String()
	if literal, _ := parseName(r.String("name")); literal.IsValid() || r.Places.StateDir == "" {
		return
	}
	if old, _ := os.Readlink(raisedLink(r)); old != note && os.MkdirAll(r.Places.StateDir, 0o700) == nil {
		_ = renameio.Symlink(note, raisedLink(r))
	}
}

func raisedAddress(ctx context.Context, r sdk.Resource) (netip.Addr, error) {
	if addr, err := heldAddress(r); err != nil || addr.IsValid() {
		return addr, err
	}
	note, _ := os.Readlink(raisedLink(r))
	if text, found := strings.CutPrefix(note, r.String("name")+" "); found {
		return netip.ParseAddr(text)
	}
	return currentAddress(ctx, r)
}

// remark writes the marker of a started resource anew, if it has been lost with the run directory.
func remark(ctx context.Context, r sdk.Resource) error {
	if !r.Started {
		return nil
	}
	addr, err := raisedAddress(ctx, r)
	if err != nil {
		return err
	}
	return address.Remark(ctx, r.Places.SharedRunDir, addr, ownerOf(r), r.String("name"))
}
