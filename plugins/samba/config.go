package samba

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
)

// section is a part of smb.conf.
type section struct{ strings.Builder }

func (s *section) set(name, value string) { fmt.Fprintf(s, "\t%s = %s\n", name, value) }

func (s *section) setWords(words []string) {
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		s.set(name, value)
	}
}

func (s share) serverName() string {
	name := strings.ReplaceAll(filepath.Base(s.r.Service), ".", "-")
	return strings.ToUpper(cmp.Or(s.r.String("server_name"), name[:min(len(name), 15)]))
}

func (s share) globalSection(addresses []netip.Addr, stateDir string) string {
	var interfaces []string
	for _, addr := range addresses {
		// With a mask, smbd takes the address as it is and binds nothing else.
		interfaces = append(interfaces, netip.PrefixFrom(addr, addr.BitLen()).String())
	}
	var global section
	global.WriteString("[global]\n")
	global.set("server role", "standalone server")
	global.set("netbios name", s.serverName())
	global.set("workgroup", cmp.Or(s.r.String("workgroup"), "WORKGROUP"))
	global.set("interfaces", strings.Join(interfaces, " "))
	global.set("bind interfaces only", "yes")
	global.set("smb ports", fmt.Sprint(smbPort))
	global.set("disable netbios", "yes")
	global.set("multicast dns register", "no")
	global.set("server multi channel support", "no")
	global.set("load printers", "no")
	global.set("disable spoolss", "yes")
	global.set("usershare max shares", "0")
	global.set("map to guest", "bad user")
	global.set("private dir", filepath.Join(stateDir, "private"))
	global.set("state directory", filepath.Join(stateDir, "state"))
	global.set("lock directory", s.server.Path("lock"))
	global.set("cache directory", s.server.Path("cache"))
	global.set("pid directory", s.server.Path())
	global.set("ncalrpc dir", s.server.Path("rpc"))
	global.set("log file", s.server.Path("helpers.log"))
	global.setWords(s.r.Words("global_options"))
	return global.String()
}

func (s share) shareSection(stateDir string) string {
	var share section
	fmt.Fprintf(&share, "[%s]\n", s.name)
	share.set("path", s.path)
	share.set("comment", s.r.String("comment"))
	for _, flag := range [][2]string{
		{"read only", "read_only"}, {"guest ok", "guest_ok"}, {"browseable", "browseable"}, {"sync always", "sync_writes"},
	} {
		share.set(flag[0], fmt.Sprint(s.r.Bool(flag[1])))
	}
	if users := s.r.Words("valid_users"); len(users) > 0 {
		share.set("valid users", `"`+strings.Join(users, `" "`)+`"`)
	}
	if s.r.Has("hosts_allow") {
		share.set("hosts allow", s.r.String("hosts_allow"))
	}
	share.setWords(s.r.Words("options"))
	share.set("veto files", s.vetoed(stateDir))
	return share.String()
}

// vetoed adds the server's state to what the user hides.
func (s share) vetoed(stateDir string) string {
	names := "/" + sharing.StateName + "/"
	if sharing.Within(stateDir, s.path) && !strings.Contains(stateDir, names) {
		names += filepath.Base(stateDir) + "/"
	}
	for _, word := range slices.Concat(s.r.Words("global_options"), s.r.Words("options")) {
		if name, value, _ := strings.Cut(word, "="); squeeze(name) == "vetofiles" {
			names += strings.Trim(value, " /") + "/"
		}
	}
	return names
}

// config is smb.conf with these shares.
func (s share) config(global string, shares map[string]sdk.Resource) string {
	stateDir, _ := s.server.StateDir()
	for _, id := range slices.Sorted(maps.Keys(shares)) {
		global += shareOf(shares[id]).shareSection(stateDir)
	}
	return global
}
