package postgres

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/conformance"
)

func TestACopyNamesTheLastPrimaryWhoseBeginningItHolds(t *testing.T) {
	var first history
	first = first.promoted(sdk.Grant{Cluster: "c", FencingToken: 1}, 100)
	second := first.promoted(sdk.Grant{Cluster: "c", FencingToken: 2}, 200)
	assert.Zero(t, second.version(99))
	assert.Equal(t, sdk.Version{Cluster: "c", Token: 1, Position: 199}, second.version(199))
	assert.Equal(t, sdk.Version{Cluster: "c", Token: 2, Position: 200}, second.version(200))
	assert.Equal(t, second, second.promoted(sdk.Grant{Cluster: "c", FencingToken: 2}, 300), "a restart of the primary")

	shared, related := first.sharedUntil(second)
	assert.True(t, related)
	assert.EqualValues(t, 200, shared)
}

func TestAPrimaryThatNobodyFollowedIsUnrelatedToTheNextAtTheSamePosition(t *testing.T) {
	first := history(nil).promoted(sdk.Grant{FencingToken: 1}, 100)
	lost := first.promoted(sdk.Grant{FencingToken: 2}, 200)
	// The heir may have heard of the lost one, but has received nothing from it.
	for _, heir := range []history{first, lost} {
		_, related := lost.sharedUntil(heir.promoted(sdk.Grant{FencingToken: 3}, 200))
		assert.False(t, related)
	}
}

func TestFilesThatCouldNotWorkOrCouldLoseCommitsAreRefused(t *testing.T) {
	problems := func(name, value string) string {
		r, err := conformance.Sample{Keywords: map[string]string{"data_dir": "/srv/pg", name: value}}.Resource(new(driver).Describe())
		require.NoError(t, err)
		var all string
		for _, problem := range new(driver).Validate(t.Context(), r, false).Problems {
			all += problem.Keyword + ": " + problem.Message
		}
		return all
	}
	for _, bad := range [][3]string{
		{"data_dir", "pg", "not the absolute path"}, {"user", "root", "does not run as root"}, {"port", "0", "between"},
		{"parameters", "work_mem = 4MB", "not NAME=value"}, {"parameters", "FSYNC=off", "holdfast sets fsync"},
		{"parameters", "synchronous_commit=local", "could lose commits"}, {"parameters", "include=/etc/shadow", "holdfast sets"},
		{"hba", "host all all md5", "too short"}, {"hba", "host all all 10.0.0.1 md5", "has the address"},
		{"hba", "local all all peer\nhost all all ::1/128 scram", "rule 2 has none of the methods"},
		{"hba", "host all all all trust host all all all md5", "a line of its own"}, {"hba", "host all all all cert", "cannot have"},
	} {
		assert.Contains(t, problems(bad[0], bad[1]), bad[2])
	}
	assert.Empty(t, problems("hba", `host "my db", other +staff 10.0.0.0 255.0.0.0 ldap ldapprefix="cn= a" # comment`+
		"\nhostssl all all .corp cert"))
}

func TestSettingsAreReadAsTheServerReadsThem(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/conf.d", 0o755))
	odd := `it's \ #1`
	for name, content := range map[string]string{
		"main.conf":     "#port = 1\nMax_Connections 50 # few\nwork_mem='1MB'\ninclude_dir 'conf.d'\ninclude_if_exists = 'none'\n",
		"conf.d/a.conf": settings{"work_mem": "2MB", "cluster_name": odd}.String(),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	found := settings{}
	found.read(dir+"/main.conf", 0)
	assert.Equal(t, settings{"max_connections": "50", "work_mem": "2MB", "cluster_name": odd}, found)
}

func TestAdoptionKeepsTheSettingsThatTheServerUsed(t *testing.T) {
	data, etc := t.TempDir(), t.TempDir()
	for path, content := range map[string]string{
		data + "/postmaster.opts": `/bin/postgres "-D" "` + data + `" "--config-file=` + etc +
			`/main.conf" "-c" "max_connections=300" "-cport=1"`,
		data + "/postgresql.conf": "work_mem = 1MB", data + "/pg_hba.conf": "stale", data + "/pg_ident.conf": "in use",
		etc + "/main.conf": "work_mem = 2MB\nhba_file = '" + etc + "/hba'", etc + "/hba": "rules", etc + "/pg_ident.conf": "never read",
	} {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
	s := &server{data: data, home: data + homeSuffix, uid: os.Geteuid(), gid: os.Getegid()}
	for range 2 {
		require.NoError(t, s.gatherConfig())
		for name, wanted := range map[string]string{
			"postgresql.conf": "max_connections = '300'\nwork_mem = '2MB'\n", "postgresql.conf.unused": "work_mem = 1MB",
			"pg_hba.conf": "rules", "pg_hba.conf.unused": "stale", "pg_ident.conf": "in use",
		} {
			content, err := os.ReadFile(filepath.Join(data, name))
			require.NoError(t, err)
			assert.Equal(t, wanted, string(content), name)
		}
	}
}

func TestProgramsAreThoseOfTheDatasVersionOrTheNewest(t *testing.T) {
	root := t.TempDir()
	const debian, redHat, clientOnly = "/usr/lib/postgresql/15/bin/postgres", "/usr/pgsql-17/bin/postgres", "/usr/pgsql-18/bin/psql"
	for _, path := range []string{debian, redHat, clientOnly} {
		require.NoError(t, os.MkdirAll(root+filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(root+path, nil, 0o755))
	}
	for version, wanted := range map[string]string{"15": debian, "17": redHat, "": redHat} {
		found, err := findProgram(root, "postgres", version)
		require.NoError(t, err)
		assert.Equal(t, root+wanted, found)
	}
	_, err := findProgram(root, "postgres", "18")
	assert.ErrorContains(t, err, "PostgreSQL 18 is not installed")
}

func TestARewindThatNamesNoForkIsNotTakenForOne(t *testing.T) {
	assert.EqualValues(t, 0x1A_00C23208, fork("pg_rewind: servers diverged at WAL location 1A/C23208 on timeline 2\nrewinding from 0/1"))
	assert.Equal(t, ^lsn(0), fork("pg_rewind: source and target cluster are on the same timeline\npg_rewind: no rewind required"))
}
