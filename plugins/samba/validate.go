package samba

import (
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
	"github.com/holdfast-ha/holdfast/sdk/tool"
)

const (
	// barred would be expanded, unquoted or taken to continue the line.
	barred       = `%"\`
	barredInName = barred + `[]/<>*?|+=;:,`
	maxShareName = 80
	// maxStateDir leaves room for smbd's sockets in private/msg.sock.
	maxStateDir = 80
)

var (
	netbiosForm   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,14}$`)
	parameterForm = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9 :_*.-]*$`)
	hostsForm     = regexp.MustCompile(`^[A-Za-z0-9.:/@_-]+$`)
)

var needSamba = program.Need{
	Argv: []string{"smbd", "--version"}, Before: "Version", Least: "4.15", Server: true, Why: "lacks --debug-stdout",
}

func (driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) sdk.Validation {
	s := shareOf(r)
	v := s.validateText()
	v.Contained, v.DataPaths, v.OnlyReads = true, []string{s.path}, r.Bool("read_only")
	sharing.CheckAgreement(&v, r, serverKeywords...)
	for _, fellow := range sharing.Fellows(r) {
		if fellow.ID < r.ID && strings.EqualFold(shareOf(fellow).name, s.name) {
			v.Errorf("name", "%s is also the name of [%s]", s.name, fellow.ID)
		}
	}
	if len(sharing.AddressNames(r)) == 0 {
		v.Errorf("", "the service has no address for smbd to listen on: add an ip resource")
	}
	state, moves := s.server.StateDir()
	if len(state) > maxStateDir {
		v.Errorf("state_dir", "%s is longer than %d bytes, too long for smbd's sockets", state, maxStateDir)
	} else if !moves {
		v.Warnf("state_dir", "passwords and the server's identity will stay behind at a failover, "+
			"unless this is a directory that follows the service: it is on no writable disk of the service's")
	}
	if !r.Bool("sync_writes") && !r.Bool("read_only") {
		v.Warnf("sync_writes", "acknowledged writes may be lost if the node fails")
	}
	if onNode {
		sharing.NeedPrograms(&v, "smbd", "smbcontrol", "smbstatus", "testparm")
		needSamba.Validate(ctx, &v)
		if !v.Failed() {
			testParameters(ctx, &v, r, "global_options", "[global]\n")
			testParameters(ctx, &v, r, "options", "[share]\npath = /\n")
		}
		v.Cuts, v.Contained = []sdk.Cut{s.server.Cut()}, s.server.Confined()
	}
	return v
}

// validateText refuses whatever would not mean in smb.conf what it says.
func (s share) validateText() (v sdk.Validation) {
	r := s.r
	check := func(keyword string, err error) {
		if err != nil {
			v.Errorf(keyword, "%v", err)
		}
	}
	for _, name := range []string{"path", "state_dir"} {
		if path := r.String(name); name == "path" || path != "" {
			check(name, sharing.CheckPath(path, barred))
			if strings.Contains(path, "  ") || strings.HasSuffix(strings.TrimRight(path, "/."), " ") {
				v.Errorf(name, "%q has spaces that smb.conf would drop", path)
			}
		}
	}
	switch {
	case slices.Contains([]string{"global", "globals", "homes", "printers", "ipc$"}, squeeze(s.name)):
		v.Errorf("name", "%s has a meaning of its own to Samba: give the share another name", s.name)
	case len(s.name) > maxShareName || strings.Contains(s.name, "  ") || strings.HasPrefix(s.name, "-"):
		v.Errorf("name", "must have at most %d bytes, no double spaces and no dash in front", maxShareName)
	case r.Has("name") || !v.Failed():
		check("name", sharing.CheckText(s.name, barredInName))
	}
	check("comment", sharing.CheckText(r.String("comment"), `%\`))
	for _, user := range r.Words("valid_users") {
		check("valid_users", sharing.CheckText(user, `%"`))
		if strings.TrimSpace(user) == "" {
			v.Errorf("valid_users", "has an empty name, which would admit everyone")
		}
	}
	for _, host := range r.List("hosts_allow") {
		if !hostsForm.MatchString(host) {
			v.Errorf("hosts_allow", "%q is not a host or a network", host)
		}
	}
	for _, name := range []string{"server_name", "workgroup"} {
		if r.Has(name) && !netbiosForm.MatchString(r.String(name)) {
			v.Errorf(name, "must be 1 to 15 letters, digits, dashes or underscores")
		}
	}
	checkParameters(&v, r, "options")
	checkParameters(&v, r, "global_options")
	return v
}

// squeeze gives a name as Samba compares it.
func squeeze(name string) string { return strings.ToLower(strings.ReplaceAll(name, " ", "")) }

// keywordFor has the parameters, with their synonyms, that a keyword sets.
var keywordFor = map[string]string{
	"path": "path", "directory": "path", "comment": "comment", "guestok": "guest_ok", "public": "guest_ok",
	"readonly": "read_only", "writeable": "read_only", "writable": "read_only", "writeok": "read_only",
	"browseable": "browseable", "browsable": "browseable", "validusers": "valid_users",
	"hostsallow": "hosts_allow", "allowhosts": "hosts_allow", "syncalways": "sync_writes", "strictsync": "sync_writes",
	"privatedir": "state_dir", "privatedirectory": "state_dir", "statedirectory": "state_dir",
	"netbiosname": "server_name", "workgroup": "workgroup",
}

// reserved parameters keep the server private, and its shares those of the service.
var reserved = strings.Fields(`include copy configfile configbackend registryshares usersharemaxshares available
	interfaces bindinterfacesonly smbports lockdirectory lockdir cachedirectory piddirectory ncalrpcdir logfile clustering`)

func checkParameters(v *sdk.Validation, r sdk.Resource, keyword string) {
	for _, word := range r.Words(keyword) {
		name, value, assigned := strings.Cut(word, "=")
		switch err := sharing.CheckText(value, ""); {
		case !assigned || !parameterForm.MatchString(name):
			v.Errorf(keyword, "%q is not NAME=value; quote a word that has spaces", word)
		case keywordFor[squeeze(name)] != "":
			v.Errorf(keyword, "%s is set by the keyword %s", name, keywordFor[squeeze(name)])
		case slices.Contains(reserved, squeeze(name)):
			v.Errorf(keyword, "%s is holdfast's to set", name)
		case err != nil:
			v.Errorf(keyword, "%s: %v", name, err)
		case strings.HasSuffix(strings.TrimSpace(value), `\`):
			v.Errorf(keyword, "%s ends in a backslash, which would take in the next line", name)
		}
	}
}

var ignoredParameter = regexp.MustCompile(
	`(?im)^.*(unknown parameter|found in service section|ignoring invalid value|not boolean|error loading).*$`)

// testParameters refuses what the node's own smbd would pass over or choke on.
func testParameters(ctx context.Context, v *sdk.Validation, r sdk.Resource, keyword, heading string) {
	if !r.Has(keyword) {
		return
	}
	var draft section
	draft.WriteString(heading)
	draft.setWords(r.Words(keyword))
	file := filepath.Join(r.Places.RunDir, keyword+".conf")
	if err := sharing.Write(file, draft.String()); err != nil {
		v.Errorf(keyword, "%v", err)
		return
	}
	// Its exit status also judges directories that this draft leaves at their defaults.
	output, _ := tool.CombinedOutput(ctx, "testparm", "--suppress-prompt", "--parameter-name=workgroup", file)
	if complaint := ignoredParameter.FindString(output); complaint != "" {
		v.Errorf(keyword, "testparm: %s", complaint)
	}
}
