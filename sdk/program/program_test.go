package program

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

type values = map[string]string

func TestMain(m *testing.M) { sandbox.Main(m) }

func resource(t *testing.T, root string, keywords values) sdk.Resource {
	dir := t.TempDir()
	return sdk.Resource{
		Service: "test/svc/web", ServiceID: "id-1", ID: "app#1", Node: "n1", Keywords: keywords,
		Places: sdk.Places{RunDir: dir + "/run", LogFile: dir + "/logs/app.log", ProcessGroup: root + "/app#1"},
	}
}

func shell(r sdk.Resource, script string) Command {
	return Command{Resource: r, Argv: []string{"sh", "-c", script}}
}

// spawned runs a script to its end and returns the log.
func spawned(t *testing.T, r sdk.Resource, script string) string {
	t.Helper()
	child, err := shell(r, script).Spawn(t.Context())
	require.NoError(t, err)
	exit, err := child.Wait(t.Context())
	require.NoError(t, err)
	log, err := os.ReadFile(r.Places.LogFile)
	require.NoError(t, err)
	require.Zero(t, exit.Code(), "%s", log)
	return string(log)
}

func mount(t *testing.T, source, target, kind string, flags uintptr) {
	require.NoError(t, syscall.Mount(source, target, kind, flags, ""))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(target, 0)) })
}

func TestEnvironmentIsCleanAndComplete(t *testing.T) {
	t.Setenv("CONSUL_HTTP_TOKEN", "private")
	root := sandbox.GroupRoot(t, sandbox.WeakGroup)
	file := t.TempDir() + "/password"
	require.NoError(t, os.WriteFile(file, []byte("\ufeffs3 cret\r\n"), 0o600))
	mount(t, "tmpfs", "/etc", "tmpfs", 0)
	require.NoError(t, os.MkdirAll("/etc/holdfast/namespaces/test/configs/web", 0o700))
	require.NoError(t, os.WriteFile("/etc/holdfast/namespaces/test/configs/web/level", []byte("debug"), 0o600))
	r := resource(t, root, values{
		"environment":         `title="a $b" HOLDFAST_NODE=forged`,
		"configs_environment": "LEVEL=web/level", "secrets_environment": "PASSWORD=" + file,
	})
	require.NoError(t, SaveToken(r, sdk.Grant{FencingToken: 42}))
	_, output, err := Command{Resource: r, Argv: []string{"env"}}.Capture(t.Context(), "check")
	require.NoError(t, err)
	assert.Subset(t, strings.Split(output, "\n"), []string{
		"title=a $b", "LEVEL=debug", "PASSWORD=s3 cret", "PATH=" + sdk.SystemPath,
		"OPENSVC_NAME=web", "OPENSVC_NAMESPACE=test", "OPENSVC_KIND=svc", "OPENSVC_RID=app#1", "OPENSVC_ID=id-1",
		"HOLDFAST_SERVICE=test/svc/web", "HOLDFAST_RID=app#1", "HOLDFAST_NODE=n1", "HOLDFAST_FENCING_TOKEN=42",
	})
	assert.NotContains(t, output, "private")
	assert.NotContains(t, output, "forged")
}

func TestUserDirectoryMaskAndLimits(t *testing.T) {
	sandbox.NeedRoot(t, "changing user")
	groups := t.TempDir() + "/group"
	require.NoError(t, os.WriteFile(groups, []byte("staff:x:50:\nextra:x:777:nobody\n"), 0o644))
	mount(t, groups, "/etc/group", "", syscall.MS_BIND)
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		r := resource(t, root, values{
			"user": "nobody", "group": "staff", "cwd": "/run", "umask": "027",
			"limit_nofile": "100", "limit_cpu": "1h", "limit_as": "64m", "limit_vmem": "128m",
		})
		log := spawned(t, r, "id -un; id -G; pwd; umask; ulimit -Hn; ulimit -t; ulimit -v; echo $USER >>/dev/stderr")
		assert.Regexp(t, `^nobody\n50 (\d+ )?777( \d+)?\n/run\n0027\n100\n3600\n65536\nnobody\n$`, log)
		assert.Equal(t, "nobody\n", spawned(t, resource(t, root, values{"user": "nobody"}), "id -un"))
	})
}

func TestATimeoutKillsTheWholeTree(t *testing.T) {
	sandbox.EachGroupKind(t, func(t *testing.T, root string) {
		r := resource(t, root, nil)
		command := shell(r, "setsid sleep 600 & echo $!; sleep 600 & echo $!; wait")
		var pids []string
		for command.Timeout = 100 * time.Millisecond; len(pids) < 2; command.Timeout *= 2 {
			_, output, err := command.Capture(t.Context(), "check")
			require.EqualError(t, err, "timed out after "+command.Timeout.String())
			pids = strings.Fields(output)
		}
		for _, pid := range pids {
			require.Eventually(t, func() bool {
				_, err := os.Stat("/proc/" + pid)
				return err != nil
			}, 30*time.Second, 5*time.Millisecond)
		}
	})
}

func TestCaptureIsBoundedAndIgnoresBackgroundChildren(t *testing.T) {
	r := resource(t, sandbox.GroupRoot(t, sandbox.WeakGroup), nil)
	exit, output, err := shell(r, "sleep 600 & head -c 1000000 /dev/zero && exit 3").Capture(t.Context(), "check")
	require.NoError(t, err)
	assert.Equal(t, "exited with status 3", exit.String())
	assert.Len(t, output, maxCapture)
}

func TestTrimmingKeepsTheNewestOutputWhole(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, dir string){
		"hole on tmpfs": func(t *testing.T, dir string) { mount(t, "tmpfs", dir, "tmpfs", 0) },
		"collapse on ext4": func(t *testing.T, dir string) {
			sandbox.NeedRoot(t, "a loop device")
			image := t.TempDir() + "/image"
			require.NoError(t, exec.CommandContext(t.Context(), sandbox.NeedProgram(t, "mkfs.ext4"), "-q", image, "16m").Run())
			loop, err := sandbox.AttachLoop(image)
			require.NoError(t, err)
			defer loop.Close()
			mount(t, loop.Path(), dir, "ext4", 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			const lines = 100000
			r, dir := resource(t, sandbox.GroupRoot(t, sandbox.WeakGroup), values{"log_size": "65536"}), t.TempDir()
			prepare(t, dir)
			r.Places.LogFile = dir + "/log"
			child, err := shell(r, fmt.Sprintf("i=0; while [ $i -lt %d ]; do i=$((i+1)); echo $i; done", lines)).Spawn(t.Context())
			require.NoError(t, err)
			for running := true; running; {
				select {
				case <-child.Done:
					running = false
				case <-time.After(5 * time.Millisecond):
				}
				require.NoError(t, trimLog(r))
			}
			content, err := os.ReadFile(r.Places.LogFile)
			require.NoError(t, err)
			kept := bytes.TrimLeft(content, "\x00")
			assert.Equal(t, name == "collapse on ext4", len(kept) == len(content))
			assert.LessOrEqual(t, len(kept), 65536)
			assert.GreaterOrEqual(t, len(kept), 32768)
			numbers := strings.Fields(string(kept))[1:]
			for i, number := range numbers {
				require.Equal(t, strconv.Itoa(lines-len(numbers)+1+i), number)
			}
		})
	}
}

func TestFaultyKeywordsAreRefusedWithTheCause(t *testing.T) {
	huge := t.TempDir() + "/huge"
	require.NoError(t, os.WriteFile(huge, bytes.Repeat([]byte("x"), valuefile.MaxSize+1), 0o600))
	for _, c := range []struct {
		keyword, value, message string
		nodeOnly                bool
	}{
		{"umask", "089", "octal", false},
		{"umask", "1777", "octal", false},
		{"limit_nofile", "many", "not a size", false},
		{"cwd", "srv", "absolute", false},
		{"log_size", "100", "at least 64k", false},
		{"environment", "PASSWORD=top hunter2", "word 2", false},
		{"secrets_environment", "A=../../shadow", "object/key", false},
		{"secrets_environment", "A=absent/key", "/etc/holdfast/secrets/absent/key", true},
		{"configs_environment", "A=" + huge, "larger than 64 KiB", true},
		{"user", "no-such-user", "unknown user", true},
		{"user", "54321", "set group too", true},
		{"group", "no-such-group", "unknown group", true},
		{"cwd", "/no/such", "not a directory", true},
	} {
		r := sdk.Resource{Service: "web", Keywords: values{c.keyword: c.value}}
		var away, onNode sdk.Validation
		Validate(&away, r, false)
		Validate(&onNode, r, true)
		assert.Equal(t, !c.nodeOnly, away.Failed(), c)
		require.Len(t, onNode.Problems, 1, c)
		assert.Equal(t, c.keyword, onNode.Problems[0].Keyword)
		assert.Contains(t, onNode.Problems[0].Message, c.message)
		assert.NotContains(t, onNode.Problems[0].Message, "hunter2")
	}
}

func TestAMissingProgramMayComeFromASibling(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("data/current", dir+"/link"))
	r := sdk.Resource{Siblings: []sdk.Resource{{ID: "fs#1", Type: "ext4", Keywords: values{"mnt": dir + "/data"}}}}
	for name, missing := range map[string]bool{
		"sh": false, dir + "/data/bin/server": false, dir + "/link/server": false,
		dir + "/data2/server": true, "no-such-program": true, "/etc/passwd": true,
	} {
		var v sdk.Validation
		ValidateProgram(&v, r, "start", name)
		assert.Equal(t, missing, v.Failed(), name)
	}
}

func FuzzKeywords(f *testing.F) {
	for _, seed := range []string{"0:up 1:down 2:N/A", "027", "unlimited", "1.5g", `A=b C="d e"`, "A=object/key B=/path"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := sdk.Resource{Keywords: values{"retcodes": text}}
		for _, k := range Keywords() {
			r.Keywords[k.Name] = text
		}
		Validate(new(sdk.Validation), r, false)
		for _, variable := range fileVariables(r, new(faults)) {
			require.True(t, filepath.IsAbs(variable.path))
			require.NotContains(t, variable.name, "=")
		}
		states, _ := Retcodes(r)
		for code := range states {
			require.True(t, code >= 0 && code < 256)
		}
	})
}
