package nfs

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
)

func validated(t *testing.T, serverType string, given values, others ...sdk.Resource) sdk.Validation {
	keywords := values{"path": "/srv/data", "opts": "*(ro)"}
	maps.Copy(keywords, given)
	all := service("files", append(others, share(serverType, keywords))...)
	return driver{}.Validate(t.Context(), all[len(all)-1], false)
}

func TestSpellingsOfAClientAreEqual(t *testing.T) {
	for want, spellings := range map[target]string{
		{everyone, "*"}:                 "* <world>",
		{oneHost, "joe.example.com"}:    "joe.example.com Joe.Example.COM.",
		{oneHost, "10.0.0.1"}:           "10.0.0.1 ::ffff:10.0.0.1",
		{oneHost, "fd00::1"}:            "fd00::1 [FD00:0:0::1]",
		{network, "10.0.0.0/24"}:        "10.0.0.0/24 10.0.0.7/255.255.255.0",
		{network, "fd00::/64"}:          "fd00::/64 [fd00::]/64 [fd00::5/64]",
		{wildcard, "web?.*.example"}:    "WEB?.*.example",
		{wildcard, "web[0-9].internal"}: "web[0-9].internal",
		{netgroup, "@Staff"}:            "@Staff",
	} {
		for spelling := range strings.FieldsSeq(spellings) {
			got, err := parseTarget(spelling)
			require.NoError(t, err)
			assert.Equal(t, want, got, spelling)
		}
	}
}

func TestBadKeywordsAreRefused(t *testing.T) {
	for _, c := range []struct{ serverType, keyword, value, want string }{
		{typeKernel, "opts", "joe (rw)", "leave no space before the bracket"},
		{typeKernel, "opts", "joe(rw, sync)", "without spaces"},
		{typeKernel, "opts", "joe(rw)bob(ro)", "not an export option"},
		{typeKernel, "opts", "joe(rww)", `"rww" is not an export option`},
		{typeKernel, "opts", "joe(anonuid=nobody)", "needs a number"},
		{typeKernel, "opts", "-a(rw)", "is not a host"},
		{typeKernel, "opts", "joe:/etc(rw)", "is not an address"},
		{typeKernel, "opts", "10.0.0.*(rw)", "write a network"},
		{typeKernel, "opts", "10.1(rw)", "is not an address"},
		{typeKernel, "opts", "10.0.0.0/255.0.255.0", "is not a network"},
		{typeKernel, "opts", "joe(ro) JOE(rw)", "listed twice"},
		{typeKernel, "opts", "joe(fsid=1) bob(fsid=2)", "given 1 and 2"},
		{typeKernel, "opts", strings.Repeat("a ", maxClients+1), "from 1 to 1000"},
		{typeKernel, "fsid", "one", "neither a number"},
		{typeKernel, "path", "srv", "not an absolute path"},
		{typeKernel, "path", "/srv\n/etc *(rw)", "would not read as text"},
		{typeGanesha, "path", `/srv"; Path = "/etc`, "would not read as text"},
		{typeGanesha, "opts", "joe;}(rw)", "is not a host"},
		{typeGanesha, "opts", "joe(sec=krb5)", "needs the kernel's server"},
		{typeGanesha, "opts", "fd00::/112", "prefixes from 100 to 127"},
		{typeGanesha, "opts", "?a.example", "starts with ?"},
		{typeGanesha, "opts", "::(rw)", "write * for everyone"},
		{typeGanesha, "state_dir", `/srv/a"b`, "would not read as text"},
		{typeGanesha, "fsid", "65536", "from 1 to 65535"},
		{typeGanesha, "listen", "10.0.0.0/8", "neither an address nor *"},
		{typeGanesha, "lease_time", "1s", "from 10s to 90s"},
	} {
		found := problems(validated(t, c.serverType, values{c.keyword: c.value}), false)
		assert.Contains(t, found, c.want, c.value)
		assert.True(t, strings.HasPrefix(found, c.keyword+": "), found)
	}
}

func TestTheTwoServersDoNotMix(t *testing.T) {
	assert.Contains(t, problems(validated(t, typeGanesha, nil, share(typeKernel, nil)), false), "the same port")
}

func TestFsidsAreFixedAndClashesRefused(t *testing.T) {
	// Clients hold these in their file handles, so no release may change them.
	assert.Equal(t, fsid("3f5f6bd4-b68a-3095-5209-7b59cedd44db"),
		exportOf(service("files", share(typeKernel, values{"path": "/srv/data/"}))[0]).fsid)
	assert.Equal(t, fsid("38582"), exportOf(service("files", share(typeGanesha, values{"path": "/srv/data/"}))[0]).fsid)

	assert.Equal(t, []sdk.Claim{"fsid:7"}, validated(t, typeKernel, values{"fsid": "007"}).Claims)
	assert.Equal(t, []sdk.Claim{"fsid:7"}, validated(t, typeKernel, values{"opts": "joe(rw,fsid=7) bob"}).Claims)
	assert.Equal(t, validated(t, typeKernel, values{"fsid": "0123456789ABCDEF0123456789abcdef"}).Claims,
		validated(t, typeKernel, values{"fsid": "01234567:89abcdef:01234567:89abcdef"}).Claims)
	for _, serverType := range []string{typeKernel, typeGanesha} {
		first := share(serverType, values{"path": "/srv/other", "opts": "*", "fsid": "7"})
		assert.Contains(t, problems(validated(t, serverType, values{"fsid": "7"}, first), false), "also the fsid of [share#1]")
		assert.Contains(t, problems(validated(t, serverType, values{"path": "/srv/other/"}, first), false), "exported by [share#1] too")
		assert.Contains(t, problems(validated(t, serverType, values{"state_dir": "/srv/s"}, first), false), "differs from that of [share#1]")
	}
}

func TestValidationSaysWhatWillNotSurvive(t *testing.T) {
	readOnly := disk("/srv/data")
	readOnly.Keywords["mnt_opt"] = "noatime, ro"
	for _, c := range []struct {
		serverType string
		keywords   values
		siblings   []sdk.Resource
		want       string
	}{
		{typeGanesha, nil, []sdk.Resource{disk("/srv/data")}, ""},
		{typeKernel, values{"state_dir": "/srv/data/state"}, []sdk.Resource{disk("/srv/data")}, ""},
		{typeKernel, nil, []sdk.Resource{disk("/srv/data")}, "locks will be lost"},
		{typeKernel, values{"lease_time": "10s"}, []sdk.Resource{disk("/srv/data")}, "lease_time: has no effect"},
		{typeKernel, values{"state_dir": "/srv/database"}, []sdk.Resource{disk("/srv/data")}, "locks will be lost"},
		{typeKernel, values{"opts": "*(rw,async)"}, nil, "acknowledged writes are lost"},
		{typeGanesha, nil, []sdk.Resource{readOnly}, "locks will be lost"},
		{typeGanesha, nil, nil, "file handles survive a failover only if"},
		{typeGanesha, values{"protocols": "3 4"}, []sdk.Resource{disk("/srv/data")}, "NFSv3 locks do not survive"},
		{typeGanesha, values{"opts": "*(crossmnt)"}, nil, "crossmnt has no effect"},
		{typeGanesha, nil, []sdk.Resource{address("10.0.0.1"), address("10.0.0.2")}, "only 10.0.0.1 is served"},
	} {
		v := validated(t, c.serverType, c.keywords, c.siblings...)
		assert.Empty(t, problems(v, false))
		assert.Contains(t, problems(v, true), c.want)
		assert.Equal(t, c.want == "", len(v.Problems) == 0, "%v", v.Problems)
		assert.Equal(t, c.serverType == typeGanesha, v.Contained)
	}
}

func FuzzAClientStaysText(f *testing.F) {
	for _, seed := range []string{"*(rw)", "[fd00::]/64(ro,anonuid=5)", "@g(fsid=1)", "a[0-9].b", "10.0.0.0/255.0.0.0()"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		parseTable(word)
		c, err := parseClient(word)
		if err != nil {
			return
		}
		require.NotRegexp(t, `^-|[\s;{}"'\\#(),=]`, c.name)
		require.NotRegexp(t, `[\s;{}"'\\#(),]`, strings.Join(c.options, ""))
		again, err := parseTarget(c.name)
		require.NoError(t, err)
		require.Equal(t, c.target, again)
	})
}

func FuzzExportTable(f *testing.F) {
	f.Add("/srv/a\\040b\t*(rw,fsid=7)\n/srv/c\t192.0.2.0/24(ro,fsid=7c0e41d2-9a1b-4c3d-8e5f-0a1b2c3d4e5f)\n")
	f.Fuzz(func(t *testing.T, text string) {
		entries := parseTable(text)
		require.LessOrEqual(t, len(entries), strings.Count(text, "\n")+1)
		for _, e := range entries {
			require.NotEmpty(t, e.path)
			require.NotRegexp(t, `[\s(]`, e.listedAs)
		}
	})
}

func FuzzAnFsidHasOneSpelling(f *testing.F) {
	for _, seed := range []string{"root", "007", "6BA7B810:9dad11d1:80b400c0:4fd430c8"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := parseFsid(text); err == nil {
			again, err := parseFsid(string(id))
			require.NoError(t, err)
			require.Equal(t, id, again)
		}
	})
}
