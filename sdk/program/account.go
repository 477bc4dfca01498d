package program

import (
	"os"
	"strconv"
	"syscall"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/nss"
)

// accounts remembers, so that a program can be checked, stopped and started again while LDAP is away.
var accounts = nss.Finder{Remembers: true}

// account is who a command runs as.
type account struct {
	name, home string
	// credential is nil for the driver's own identity, since a user namespace
	// may not set groups at all.
	credential *syscall.Credential
	// variables are those of the container that the account is in.
	variables []string
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}

func findAccount(r sdk.Resource, found *faults) account {
	self := syscall.Credential{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
	wanted, name := self, r.String("user")
	if name == "" {
		name = strconv.Itoa(os.Geteuid())
	}
	uid, numeric := parseID(name)
	entry, err := accounts.User(name)
	result := account{name: name, home: "/"}
	switch {
	case err == nil && r.Has("user"):
		wanted.Uid, _ = parseID(entry.Uid)
		wanted.Gid, _ = parseID(entry.Gid)
		if wanted.Groups, err = accounts.Groups(entry); err != nil {
			found.addf("user", "listing the groups of %s: %w", name, err)
		}
		fallthrough
	case err == nil:
		result.name, result.home = entry.Username, entry.HomeDir
	case !numeric:
		found.addf("user", "%w", err)
	case r.Has("user") && !r.Has("group"):
		found.addf("user", "this node knows no user %s, so set group too", name)
	default:
		wanted.Uid = uid
	}
	if r.Has("group") {
		if wanted.Gid, err = accounts.GroupID(r.String("group")); err != nil {
			found.addf("group", "%w", err)
		}
	}
	if wanted.Uid != self.Uid || wanted.Gid != self.Gid {
		result.credential = &wanted
	}
	return result
}
