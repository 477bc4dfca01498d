package samba

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

func TestTextThatSmbConfWouldMisreadIsRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"path", "srv", "not an absolute path"},
		{"path", "/srv/%U", "would not read as text"},
		{"path", "/srv/a\nroot preexec = id", "would not read as text"},
		{"path", `/srv/a\`, "would not read as text"},
		{"path", "/srv/a  b", "spaces"},
		{"path", "/srv/a /", "spaces"},
		{"name", "a]", "would not read as text"},
		{"name", "Glo bal", "meaning of its own"},
		{"name", "homes", "meaning of its own"},
		{"comment", "50% off", "would not read as text"},
		{"valid_users", `'a" "b'`, "would not read as text"},
		{"valid_users", `""`, "would admit everyone"},
		{"hosts_allow", `a\`, "not a host"},
		{"workgroup", "a b", "1 to 15"},
		{"state_dir", "/srv/" + strings.Repeat("x", 80), "too long"},
		{"options", "create mask=0600", "quote a word"},
		{"options", "[other]=1", "not NAME=value"},
		{"options", `'msdfs proxy=a\'`, "backslash"},
		{"options", "'Write OK=yes'", "keyword read_only"},
		{"global_options", "'Bind InterfacesOnly=no'", "holdfast's to set"},
		{"global_options", "include=/etc/samba/smb.conf", "holdfast's to set"},
	} {
		keywords := values{"path": "/srv/data"}
		keywords[c[0]] = c[1]
		v := driver{}.Validate(t.Context(), service(t, "files", "/srv", "192.0.2.1", keywords)[0], false)
		require.True(t, v.Failed(), c)
		assert.Equal(t, c[0], v.Problems[0].Keyword)
		assert.Contains(t, v.Problems[0].Message, c[2])
	}
}

func TestAShareIsJudgedWithItsService(t *testing.T) {
	problems := func(point, addresses string, shares ...values) string {
		all := service(t, "files", point, addresses, shares...)
		return fmt.Sprint(driver{}.Validate(t.Context(), all[len(all)-1], false).Problems)
	}
	data := values{"path": "/srv/data"}
	assert.Equal(t, "[]", problems("/srv", "192.0.2.1", data))
	assert.Contains(t, problems("/srv", "", data), "add an ip resource")
	assert.Contains(t, problems("", "192.0.2.1", data), "will stay behind")
	assert.Contains(t, problems("/srv", "192.0.2.1", data, values{"path": "/srv/x/DATA"}), "also the name of [share#1]")
	assert.Contains(t, problems("/srv", "192.0.2.1", data, values{"path": "/srv/b", "workgroup": "B"}), "differs from that of [share#1]")
	assert.Contains(t, problems("/srv", "192.0.2.1", values{"path": "/srv/b", "sync_writes": "no"}), "may be lost")
}

func TestANewAddressChangesTheCutAndSoRestartsTheServer(t *testing.T) {
	cuts := func(addresses string) []sdk.Cut {
		r := service(t, "files", "/srv", addresses, values{"path": "/srv"})[0]
		return driver{}.Validate(t.Context(), node{root: "/run", groups: "/run/groups"}.placed(r), true).Cuts
	}
	assert.NotEqual(t, cuts("192.0.2.1"), cuts("192.0.2.1 192.0.2.2"))
}

func FuzzTextAddsNoLine(f *testing.F) {
	f.Add("/srv/a", "name", "comment", "a @b", "a=b")
	f.Add("/srv/a\n", "a]", `x\`, `"a\"`, `'a=b\ '`)
	f.Fuzz(func(t *testing.T, path, name, comment, users, options string) {
		r := service(t, "files", "/srv", "192.0.2.1", values{"path": "/srv"})[0]
		maps.Copy(r.Keywords, values{"path": path, "name": name, "comment": comment, "valid_users": users, "options": options})
		if v := shareOf(r).validateText(); v.Failed() {
			return
		}
		text := shareOf(r).shareSection("/srv/state")
		require.Regexp(t, `\A\[[^\]\n]+\]\n(\t[A-Za-z][^=\n]* = [^\n]*\n)+\z`, text)
		require.NotRegexp(t, `\\ *\n`, text)
		require.Equal(t, 8+min(1, len(r.Words("valid_users")))+len(r.Words("options")), strings.Count(text, "\n"))
	})
}
