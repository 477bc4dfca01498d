// Package access decides what a caller of the API may do.
package access

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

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
	OnCall
	Root
)

func (r Role) String() string {
	return [...]string{"none", "read-only", "operator", "prioritizer", "on-call", "root"}[r]
}

// ParseRole undoes [Role.String], for the roles that can be given.
func ParseRole(name string) (Role, error) {
	for role := Reader; role <= Root; role++ {
		if strings.EqualFold(role.String(), name) {
			return role, nil
		}
	}
	return None, errors.New("the role must be read-only, operator, prioritizer, on-call or root")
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

// Caller is a process at the other end of the socket, or the holder of a token.
type Caller struct {
	Name string
	Role Role

	groups Groups
	token  string
}

// TokenHolder is the caller with a valid token.
func TokenHolder(name string, role Role) Caller {
	return Caller{Name: "token:" + name, Role: role, token: name}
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
	case c.token != "":
		return fmt.Errorf("permission denied: %s needs the %s role, and the token %s has %s; use a token with that role",
			need.For, need.Role, c.token, c.Role)
	case c.groups[need.Role] == "" || need.Role == Root:
		return fmt.Errorf("permission denied: %s needs root; run it with sudo", need.For)
	}
	return fmt.Errorf("permission denied: %s needs the %s role, which %s lacks; the group %s gives it, so join that or use sudo",
		need.For, need.Role, c.Name, c.groups[need.Role])
}
