// Package access decides what a caller of the local API may do.
package access

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/holdfast-ha/holdfast/sdk/nss"
)

// Role is what a caller may do. Each includes those below it.
type Role int

// The roles.
const (
	None Role = iota
	Reader
	Operator
	Prioritizer
	Root
)

func (r Role) String() string {
	return [...]string{"none", "read-only", "operator", "prioritizer", "root"}[r]
}

// Groups names the Unix group of each role but root, by name or by number.
type Groups map[Role]string

// accounts remembers nothing, so that a group that is deleted gives no role.
var accounts nss.Finder

func groupID(name string) (uint32, bool) {
	id, err := accounts.GroupID(name)
	return id, err == nil
}

// Exist reports whether anyone but root could have a role.
func (g Groups) Exist() bool {
	for _, name := range g {
		if _, exists := groupID(name); exists {
			return true
		}
	}
	return false
}

// Caller is a process at the other end of the socket.
type Caller struct {
	Name string
	Role Role

	groups Groups
}

// Identify gives a process its role. The agent's own user counts as root.
func (g Groups) Identify(uid uint32, gids []uint32) Caller {
	number := strconv.FormatUint(uint64(uid), 10)
	caller := Caller{Name: "uid " + number, groups: g}
	if account, err := accounts.User(number); err == nil {
		caller.Name = account.Username
	}
	if uid == 0 || int(uid) == os.Geteuid() {
		caller.Role = Root
		return caller
	}
	for role, name := range g {
		if id, exists := groupID(name); exists && slices.Contains(gids, id) {
			caller.Role = max(caller.Role, role)
		}
	}
	return caller
}

// Need is the least role for something.
type Need struct {
	Role Role
	// For is the subject of the refusal, such as "this command".
	For string
}

// Check says why the caller falls short, and what to do.
func (c Caller) Check(need Need) error {
	switch {
	case c.Role >= need.Role:
		return nil
	case c.groups[need.Role] == "" || need.Role == Root:
		return fmt.Errorf("permission denied: %s needs root; run it with sudo", need.For)
	}
	return fmt.Errorf("permission denied: %s needs the %s role, which %s lacks; the group %s gives it, so join that or use sudo",
		need.For, need.Role, c.Name, c.groups[need.Role])
}
