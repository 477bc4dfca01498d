package program

import (
	"os"
	"os/user"
	"strconv"
	"syscall"

	"github.com/holdfast-ha/holdfast/sdk"
)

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
	lookup := user.Lookup
	uid, numeric := parseID(name)
	if numeric {
		lookup = user.LookupId
	}
	entry, err := lookup(name)
	result := account{name: name, home: "/"}
	switch {
	case err == nil && r.Has("user"):
		wanted.Uid, _ = parseID(entry.Uid)
		wanted.Gid, _ = parseID(entry.Gid)
		groups, err := entry.GroupIds()
		if err != nil {
			found.addf("user", "listing the groups of %s: %w", name, err)
		}
		for _, group := range groups {
			gid, _ := parseID(group)
			wanted.Groups = append(wanted.Groups, gid)
		}
		fallthrough
	case err == nil:
		result.name, result.home = entry.Username, entry.HomeDir
	case !numeric:
		found.addf("user", "%w", err)
	case r.Has("user") && !r.Has("group"):
		found.addf("user", "%s is not in /etc/passwd, so set group too", name)
	default:
		wanted.Uid = uid
	}
	if r.Has("group") {
		wanted.Gid = findGroup(r.String("group"), found)
	}
	if wanted.Uid != self.Uid || wanted.Gid != self.Gid {
		result.credential = &wanted
	}
	return result
}

func findGroup(name string, found *faults) uint32 {
	if gid, numeric := parseID(name); numeric {
		return gid
	}
	entry, err := user.LookupGroup(name)
	if err != nil {
		found.addf("group", "%w", err)
		return 0
	}
	gid, _ := parseID(entry.Gid)
	return gid
}
