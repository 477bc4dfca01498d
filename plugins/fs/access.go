package fs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/nss"
)

// unset is a user, group or mode that is left as it is.
const unset = -1

func parsePerm(perm string) (int, error) {
	if perm == "" {
		return unset, nil
	}
	mode, err := strconv.ParseUint(perm, 8, 12)
	if err != nil {
		return unset, fmt.Errorf("%q is not an octal mode such as 750 or 1777", perm)
	}
	return int(mode), nil
}

var accounts = nss.Finder{Remembers: true}

// lookUpID reads the keyword user or group.
func lookUpID(r sdk.Resource, keyword string) (int, error) {
	name := r.String(keyword)
	if name == "" {
		return unset, nil
	}
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		return int(id), nil
	}
	if keyword == "group" {
		gid, err := accounts.GroupID(name)
		return int(gid), err
	}
	found, err := accounts.User(name)
	if err != nil {
		return unset, err
	}
	return strconv.Atoi(found.Uid)
}

func validateAccess(v *sdk.Validation, r sdk.Resource, onNode bool) {
	if _, err := parsePerm(r.String("perm")); err != nil {
		v.Errorf("perm", "%v", err)
	}
	if !onNode {
		return
	}
	for _, keyword := range []string{"user", "group"} {
		if _, err := lookUpID(r, keyword); err != nil {
			v.Errorf(keyword, "%v", err)
		}
	}
}

// applyAccess changes only what differs, so that it passes on a read-only mount that is right.
func applyAccess(ctx context.Context, r sdk.Resource, path string) error {
	uid, err := lookUpID(r, "user")
	if err != nil {
		return err
	}
	gid, err := lookUpID(r, "group")
	if err != nil {
		return err
	}
	mode, err := parsePerm(r.String("perm"))
	if err != nil || uid == unset && gid == unset && mode == unset {
		return err
	}
	return act(ctx, r, "the directory "+path, func(*os.File) error {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return &fs.PathError{Op: "stat", Path: path, Err: err}
		}
		if uid != unset && uid != int(stat.Uid) || gid != unset && gid != int(stat.Gid) {
			if err := os.Chown(path, uid, gid); err != nil {
				return err
			}
		}
		if mode != unset && mode != int(stat.Mode&0o7777) {
			if err := unix.Chmod(path, uint32(mode)); err != nil {
				return &fs.PathError{Op: "chmod", Path: path, Err: err}
			}
		}
		return nil
	})
}
