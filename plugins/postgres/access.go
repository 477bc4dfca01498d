package postgres

import (
	"fmt"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	rulesFile = "pg_hba.conf"
	mapsFile  = "pg_ident.conf"
	// givenRulesFile has the `hba` of the last start or reload. Any other call may still carry an older one.
	givenRulesFile = "hba.conf"
	// replicationRole is for the other nodes. It has no password, and is a superuser, as a rewind reads any file.
	replicationRole = "holdfast"
)

// rules puts holdfast's before the user's, which may then neither lock it out nor let others in as it.
func (s *server) rules(r run, chosen settings) file {
	text := "# holdfast writes this file. Set `hba` in the service's file.\n"
	text += fmt.Sprintf("local all \"%s\" peer map=holdfast-local\n", s.superuser())
	sources := []string{"all"}
	if chosen["ssl_ca_file"] != "" { // that authority could issue a certificate in a node's name
		sources = nil
		for _, p := range r.Peers {
			if address, err := netip.ParseAddr(p.Address); err == nil {
				sources = append(sources, netip.PrefixFrom(address, address.BitLen()).String())
			} else if p.Address != "" {
				sources = append(sources, p.Address)
			}
		}
	}
	for _, source := range sources {
		if r.Primary { // a replica passes no log on
			text += fmt.Sprintf("hostssl replication,postgres %s %s cert map=holdfast-nodes\n", replicationRole, source)
		}
	}
	text += fmt.Sprintf("host replication,all %s all reject\nlocal replication,all %[1]s reject\n", replicationRole)
	users, err := readWithin(s.home, givenRulesFile)
	if len(users) == 0 && err == nil {
		users, _ = readWithin(s.data, rulesFile) // there may be none
	}
	return file{name: rulesFile, content: fmt.Appendf(nil, "%s%s\n", text, users)}
}

func (s *server) maps(r run) file {
	text := "# holdfast writes this file.\n"
	names := []string{s.userName}
	if self, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		names = append(names, self.Username)
	}
	for _, name := range names {
		text += fmt.Sprintf("holdfast-local \"%s\" \"%s\"\n", name, s.superuser())
	}
	for _, p := range r.Peers {
		text += fmt.Sprintf("holdfast-nodes %s %s\n", p.Name, replicationRole)
	}
	users, _ := readWithin(s.data, mapsFile) // there may be none
	return file{name: mapsFile, content: append([]byte(text), users...)}
}

// readWithin follows no link out of a directory that the server's user can write to.
func readWithin(path, name string) ([]byte, error) {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadFile(name)
}

var (
	ruleField = lazyregexp.New(`(?:"[^"]*"|,\s*|[^\s",#])+|#.*`)
	hostName  = lazyregexp.New(`^[\w.-]*[A-Za-z][\w.-]*$`)

	connectionTypes = []string{"local", "host", "hostssl", "hostnossl", "hostgssenc", "hostnogssenc"}
	methods         = []string{
		"trust", "reject", "scram-sha-256", "md5", "password", "gss", "ident", "peer", "ldap", "radius", "cert", "pam", "oauth",
	}
)

// validateRules is strict, as a server does not start with a bad rule.
func validateRules(v *sdk.Validation, rules string) {
	for i, line := range strings.Split(rules, "\n") {
		fields := slices.DeleteFunc(ruleField.Compiled().FindAllString(line, -1), func(field string) bool { return field[0] == '#' })
		if len(fields) == 0 {
			continue
		}
		if fault := ruleFault(fields); fault != "" {
			v.Errorf("hba", "rule %d %s", i+1, fault)
		}
	}
}

func ruleFault(fields []string) string {
	local := fields[0] == "local"
	switch {
	case !slices.Contains(connectionTypes, fields[0]):
		return "begins with none of " + strings.Join(connectionTypes, ", ")
	case len(fields) < 4, !local && len(fields) < 5:
		return "is too short: write `host DATABASE USER ADDRESS METHOD` or `local DATABASE USER METHOD`"
	}
	rest := fields[3:]
	if !local {
		_, notPrefix := netip.ParsePrefix(rest[0])
		_, notAddress := netip.ParseAddr(rest[0])
		_, notMask := netip.ParseAddr(rest[1])
		switch {
		case notAddress == nil && notMask == nil && len(rest) > 2:
			rest = rest[2:]
		case notPrefix == nil || hostName.MatchString(rest[0]):
			rest = rest[1:]
		default:
			return fmt.Sprintf("has the address %q; write one such as 10.0.0.0/24 or 10.0.0.7/32", rest[0])
		}
	}
	switch method := rest[0]; {
	case !slices.Contains(methods, method):
		return "has none of the methods " + strings.Join(methods, ", ")
	case method == "peer" && !local, method == "gss" && local, method == "cert" && fields[0] != "hostssl":
		return fmt.Sprintf("cannot have the method %s for %s", method, fields[0])
	case slices.ContainsFunc(rest[1:], func(option string) bool { return !strings.Contains(option, "=") }):
		return "has more than NAME=value options after its method; put each rule on a line of its own"
	}
	return ""
}
