// Package fileserver tests NFS and SMB services with real servers and clients.
package fileserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestMain(m *testing.M) { lab.Main(m) }

func needPrograms(t *testing.T, names ...string) {
	sandbox.NeedRoot(t, "disks and file servers")
	for _, name := range names {
		sandbox.NeedProgram(t, name)
	}
}

func readGuide(t *testing.T, replacements ...string) manual.Page {
	return manual.Read(t, "file-server.md", append(replacements, "192.0.2.", "10.77.0.")...)
}

// writer is a client that holds one file open, and appends to it. See testdata/writer.c.
type writer struct {
	t *testing.T
	// name is that of the file, at the top of the export.
	name, stopFile string
	output         func() string
}

func buildWriter(t *testing.T, l *lab.Lab) string {
	program := filepath.Join(l.Dir, "writer")
	output, err := exec.CommandContext(t.Context(), "gcc", "-o", program, "testdata/writer.c", "-lnfs").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}

func startLibnfsWriter(t *testing.T, l *lab.Lab, program, url string) writer {
	log, err := os.Create(filepath.Join(l.Dir, "libnfs.log"))
	require.NoError(t, err)
	defer log.Close()
	w := writer{t, "libnfs", filepath.Join(l.Dir, "libnfs.stop"), func() string {
		text, _ := os.ReadFile(log.Name())
		return string(text)
	}}
	cmd := exec.CommandContext(t.Context(), program, url+"/"+w.name, w.stopFile)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, l.Client().InNetwork(cmd.Start))
	t.Cleanup(func() { _ = cmd.Wait() })
	w.carriesOn()
	return w
}

// startKernelWriter holds a lock too. Linux fails a write with EIO once the lock is lost.
func startKernelWriter(t *testing.T, client *guest.Guest, program, mountCommand string) writer {
	client.Sh("mkdir -p /mnt; " + mountCommand)
	w := writer{t, "kernel", filepath.Join(client.Dir, "kernel.stop"), func() string { return client.LogOf("writer") }}
	client.Start(program, "/mnt/"+w.name, w.stopFile)
	w.carriesOn()
	return w
}

func (w writer) waitFor(what string, condition func(output string) bool) {
	w.t.Helper()
	require.Eventually(w.t, func() bool {
		output := w.output()
		return condition(output) || strings.Contains(output, "failed")
	}, guest.WaitLimit, 20*time.Millisecond, "the %s client is to %s", w.name, what)
	require.Empty(w.t, regexp.MustCompile("failed.*").FindString(w.output()), "the %s client", w.name)
}

// carriesOn waits for more acknowledged writes.
func (w writer) carriesOn() {
	w.t.Helper()
	began, before := time.Now(), strings.Count(w.output(), "\n")
	w.waitFor("write", func(output string) bool { return strings.Count(output, "\n") >= before+5 })
	w.t.Logf("the %s client wrote again within %.1f s", w.name, time.Since(began).Seconds())
}

// server is a lab's node or a guest.
type server interface {
	Must(program string, args ...string) string
	Sh(script string) string
}

// requireLockedOn asks the server's kernel.
func (w writer) requireLockedOn(s server, dir string) {
	w.t.Helper()
	inode := s.Must("stat", "-c", "%i", filepath.Join(dir, w.name))
	require.Regexp(w.t, `WRITE +\S+ +\w+:\w+:`+inode+` 0 EOF`, s.Must("cat", "/proc/locks"))
}

// finish requires that the disk has every acknowledged write.
func (w writer) finish(s server, dir string) {
	w.t.Helper()
	require.NoError(w.t, os.WriteFile(w.stopFile, nil, 0o600))
	w.waitFor("close", func(output string) bool { return strings.HasSuffix(output, "closed\n") })
	require.Equal(w.t, strings.TrimSuffix(w.output(), "\nclosed\n"), s.Must("cat", filepath.Join(dir, w.name)))
}

func smbclient(l *lab.Lab, args ...string) lab.Result {
	return l.Client().Run("smbclient", append([]string{"--configfile=/dev/null"}, args...)...)
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
