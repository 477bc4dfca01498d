package importer_test

import (
	"encoding/xml"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

func escaped(text string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(text))
	return out.String()
}

// TestTextStaysText reads what the drivers would be given, after all of a service file's syntax has had its say.
func TestTextStaysText(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	require.NoError(t, flag.Set("rapid.nofailfile", "true"))
	host := realDrivers(t)
	pieces := []string{"{", "}", "{name}", "{env.brace}", "{#nodes}", "$(", "1+2", ")", " #",
		" ;", ";", `"`, `"""`, "'", "`", `\`, "\n", "\n[ip#9]\n", " ", "\t", "a", "é", "=", "%s"}
	rapid.Check(t, func(rt *rapid.T) {
		text := strings.TrimSpace("/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 8).Draw(rt, "pieces"), ""))
		const resources = `<resources><group id="g">
			<primitive id="m" class="ocf" provider="heartbeat" type="Filesystem"><instance_attributes>
				<nvpair name="device" value="/dev/sdb"/><nvpair name="directory" value="%s"/></instance_attributes></primitive>
			<primitive id="%[1]s" class="ocf" provider="x" type="y">
				<instance_attributes><nvpair name="p" value="%[1]s"/></instance_attributes></primitive>
			</group></resources>`
		result, err := translate("pacemaker", unchecked, input(cib(fmt.Sprintf(resources, escaped(text)))))
		require.NoError(rt, err)
		file, problems := config.Parse(config.Source{Path: "g", FileName: "g.conf", Text: result.Files[0].Text()})
		require.NoError(rt, problems.Err())
		instance, _ := file.Instance(t.Context(), config.Facts{}, "n1", host, false)
		got := map[string]map[string]string{}
		for _, r := range instance.Resources {
			got[r.ID] = r.Keywords
		}
		if got["fs#1"] == nil || got["app#1"] == nil {
			require.True(rt, result.Services[0].Disabled)
			require.Regexp(rt, "[\n\t]|\\$\\(|\"\"\"", text, "only these may be more than a file can hold")
		}
		if mount := got["fs#1"]; mount != nil {
			require.Equal(rt, text, mount["mnt"])
		}
		if app := got["app#1"]; app != nil {
			words, err := keyword.ParseWords(app["params"])
			require.NoError(rt, err)
			require.Equal(rt, []string{"p=" + text}, words)
		}
		require.LessOrEqual(rt, len(got), 2)
	})
}

func TestPasswordsAreWrittenOnlyToSecrets(t *testing.T) {
	inputs := [][2]string{
		{"pacemaker", "primitive a Filesystem device=//h/s directory=/s fstype=cifs options=password2=hush,PASS=hush,User=a%hush"},
		{"patroni", "scope: a\nname: n1\npostgresql:\n  data_dir: /d\n  pg_hba:\n  - host all all all radius radiussecrets=hush"},
		{"patroni", "scope: a\nname: n1\npostgresql:\n  data_dir: /d\n  parameters:\n    ssl_passphrase_command: echo hush"},
	}
	for _, command := range []string{
		"env AWS_SECRET_ACCESS_KEY=hush wal-g", "env KEY_PASSPHRASE=hush x", "x --token hush", "x --client-secret hush",
		"mongosh -u admin -p hush", "check_mysql -p hush -u admin", "snmpget -v2c -c hush h", "smbclient -U a%hush //h/s",
		"sqlplus -s scott/hush@db", "redis-cli --pass hush", "redis-cli -ahush", "curl -H 'Authorization: Bearer hush' h",
	} {
		inputs = append(inputs,
			[2]string{"pacemaker", `primitive a anything cmdline_options="` + command + `"`},
			[2]string{"keepalived", "vrrp_script s {\nscript \"" + command + "\"\n}\n" +
				"vrrp_instance a {\ntrack_script { s }\nnotify \"" + command + "\"\n}"},
			[2]string{"patroni", "scope: a\nname: n1\npostgresql:\n  data_dir: /d\n  parameters:\n    archive_command: \"" + command + `"`})
	}
	for _, given := range inputs {
		result, err := translate(given[0], unchecked, input(given[1]))
		require.NoError(t, err)
		for _, file := range result.Files {
			assert.False(t, !file.Secret && strings.Contains(file.Text(), "hush"), "%s of %s", file.Path, given[1])
		}
	}
	for _, command := range []string{
		"psql -U a -p 5432 --no-password db", "x --password-file p --credentials /c", "mkdir -p a", "docker run -u 1 -p 80:80",
	} {
		assert.False(t, importer.IsSecret("", command), command)
	}
}

func TestAFaultInASharedDefinitionDisablesItsUsers(t *testing.T) {
	const document = `<rm><resources><netfs name="d" host="h" export="/d" mountpoint="/d"/></resources>
		<service name="a"><netfs ref="d"/></service><service name="b"><netfs ref="d"/></service><service name="c"/></rm>`
	result, err := translate("rgmanager", func([]importer.File) config.Problems {
		return config.Problems{
			{File: importer.ClusterFile, Section: "fs#d", Message: "bad"},
			{File: "c.conf", Section: "fs#1", Message: "no driver is installed for fs resources"},
		}
	}, input(document))
	require.NoError(t, err)
	var disabled []bool
	for _, s := range result.Services {
		disabled = append(disabled, s.Disabled)
	}
	assert.Equal(t, []bool{true, true, false}, disabled)
}

func TestCyclesDisableAService(t *testing.T) {
	const orders = `<resources><primitive id="a" class="lsb" type="a"/><primitive id="b" class="lsb" type="b"/></resources>
		<constraints><rsc_order id="1" first="a" then="b"/><rsc_order id="2" first="b" then="a"/>%s</constraints>`
	for extra, want := range map[string]string{
		"": "in:2: a: it would wait for b, which in turn waits for it",
		`<rsc_colocation id="3" rsc="b" with-rsc="a" score="INFINITY"/>`: "in:1: a: the order constraints form a cycle through a",
	} {
		result, err := translate("pacemaker", unchecked, input(cib(fmt.Sprintf(orders, extra))))
		require.NoError(t, err)
		assert.Contains(t, notes(result), want)
		assert.True(t, result.Services[0].Disabled)
	}
}

func modes(t *testing.T, dir string) map[string]fs.FileMode {
	found := map[string]fs.FileMode{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		if err == nil && name != "." {
			found[name] = info.Mode().Perm()
		}
		return err
	}))
	return found
}

func TestWritingIsPrivateOverwritesNothingAndStaysInItsDirectory(t *testing.T) {
	result, err := translate("rgmanager", unchecked, input(`<cluster>
		<clusternodes><clusternode name="n1"><fence><method><device name="../d"/></method></fence></clusternode></clusternodes>
		<fencedevices><fencedevice name="../d" agent="fence_apc" passwd="hush"/></fencedevices>
		<rm><service name="../web"/><service name="/WEB"/><service name="cluster"/><service name=".."/></rm></cluster>`))
	require.NoError(t, err)

	t.Run("keeps passwords private and names inside", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "new", "out")
		require.NoError(t, result.Write(dir))
		found := modes(t, dir)
		assert.Equal(t, fs.FileMode(0o600), found["cluster/secrets/fence-d/passwd"])
		for name, mode := range found {
			if name != "." {
				assert.Zero(t, mode&0o077, "others may use %s", name)
			}
		}
		for _, name := range []string{"web.conf", "web-2.conf", "cluster-2.conf", "service.conf", "report.txt", "cluster/cluster.conf"} {
			assert.Contains(t, found, name)
		}
	})
	t.Run("overwrites nothing", func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.Symlink("nowhere", filepath.Join(dir, "report.txt")))
		assert.ErrorContains(t, result.Write(dir), "report.txt exists, so nothing was written")
		assert.Len(t, modes(t, dir), 1)
	})
	t.Run("follows no link out, and takes back what it wrote", func(t *testing.T) {
		dir, outside := t.TempDir(), t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(dir, "cluster"), 0o755))
		require.NoError(t, os.Symlink(outside, filepath.Join(dir, "cluster", "secrets")))
		assert.ErrorContains(t, result.Write(dir), "nothing was written")
		assert.Len(t, modes(t, dir), 2)
		assert.Empty(t, modes(t, outside))
	})
}
