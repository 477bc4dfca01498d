package program

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestTheLastOutputIsShortAndHasNoSecret(t *testing.T) {
	dir := t.TempDir()
	for name, value := range map[string]string{"word": "hun ter/2\n", "pem": "BEGIN\nMIIabc\nEND\n", "theirs": "neighbourly"} {
		require.NoError(t, os.WriteFile(dir+"/"+name, []byte(value), 0o600))
	}
	r := resource(t, sandbox.GroupRoot(t, sandbox.WeakGroup), values{
		"secrets_environment": "A=" + dir + "/word B=" + dir + "/pem", "environment": "API_KEY=k-123 PORT=8080",
	})
	r.Siblings = []sdk.Resource{{Keywords: values{"secrets_environment": "C=" + dir + "/theirs"}}}
	require.NoError(t, SaveToken(r, sdk.Grant{}))
	for script, want := range map[string]string{
		`seq 5; echo; printf 'no newline'`:                   "4 | 5 | no newline",
		`echo "login $A, $API_KEY, neighbourly at $PORT"`:    "login ***, ***, *** at 8080",
		`echo "$B"; echo x $B`:                               "*** | x *** *** ***",
		`echo hun+ter%2F2; printf %s "$A" | base64`:          "***",
		`printf '\033[31mhun \033[0mter/2\a\0\377 red\r\n'`:  "*** red",
		`echo 'pg://u:p4ss@db failed, password = "a b" too'`: "pg://u:***@db failed, password = *** too",
		`printf '%0235d%s and on\n' 0 "$A"`:                  strings.Repeat("0", 235) + "**...",
		`printf '%s%016380d\nend\n' "$A" 0`:                  "end",
	} {
		spawned(t, r, script)
		assert.Equal(t, `; last output: "`+want+`"`, LastOutput(r), script)
	}
	spawned(t, r, "true")
	assert.Empty(t, LastOutput(r), "an earlier run's lines are not this one's")

	spawned(t, r, `echo "$A"`)
	r.Keywords["hide_output"] = "true"
	assert.Equal(t, "; see `holdfast logs test/svc/web`", LastOutput(r))
	delete(r.Keywords, "hide_output")
	require.NoError(t, os.WriteFile(dir+"/word", []byte("another"), 0o600))
	assert.Equal(t, "; see `holdfast logs test/svc/web`", LastOutput(r), "the secret that it printed is no longer known")

	reload, err := Command{Resource: r, Argv: []string{"echo", "hun ter/2"}, Joins: true}.Spawn(t.Context())
	require.NoError(t, err)
	<-reload.Done
	assert.Equal(t, "; see `holdfast logs test/svc/web`", LastOutput(r), "the program still has the old secret after a reload")
}

func TestAUserAndGroupsMayComeFromTheNameService(t *testing.T) {
	sandbox.NeedRoot(t, "changing user")
	sandbox.ExtraUsers(t, "ann:x:7001:7000::/home/ann:/bin/sh\n", "staffers:x:7000:\ndba:x:7005:ann\nweb:x:7006:\n")
	r := resource(t, sandbox.GroupRoot(t, sandbox.WeakGroup), values{"user": "ann", "group": "web"})
	assert.Equal(t, "7001 7006 7000 7005 /home/ann\n", spawned(t, r, "echo $(id -u; id -G) $HOME"))
}

func TestASecretThatIsGivenByItsPathIsMasked(t *testing.T) {
	r := sdk.Resource{Places: sdk.Places{SharedRunDir: t.TempDir()}, Keywords: values{
		"start":         "serve --login=/etc/holdfast/secrets/db/login /etc/holdfast/configs/db/level /etc/holdfast/secrets/not/set",
		"volume_mounts": "/etc/holdfast/namespaces/test/secrets/db/other:/run/other:ro",
	}}
	for name, value := range map[string]string{
		"secrets/db/login": "hunter2\n", "namespaces/test/secrets/db/other": "sesame", "configs/db/level": "debug",
	} {
		file := filepath.Join(valuefile.Dir(r.Places.SharedRunDir), name)
		require.NoError(t, os.MkdirAll(filepath.Dir(file), 0o700))
		require.NoError(t, os.WriteFile(file, []byte(value), 0o600))
	}
	assert.Equal(t, "debug: neither *** nor ***", Mask(r, "debug: neither hunter2 nor sesame"))
}

func TestAPasswordInAStatementIsMasked(t *testing.T) {
	assert.Equal(t, "STATEMENT: create role a password *** logn", Mask(sdk.Resource{}, "STATEMENT: create role a password 'it''s me' logn"))
	assert.Equal(t, "CREATE USER a IDENTIFIED BY ***", Mask(sdk.Resource{}, "CREATE USER a IDENTIFIED BY 'sesame'"))
}
