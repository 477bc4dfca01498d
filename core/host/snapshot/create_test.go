package snapshot

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/sleep"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

// shop is a service of two directories, with a store of its own.
type shop struct {
	Repository
	t      *testing.T
	a, b   string
	source Source
	// running is held for each step of the writer, and by a pause.
	running sync.Mutex
	pauses  int
}

func newShop(t *testing.T) *shop {
	sandbox.NeedProgram(t, "restic")
	dir := t.TempDir()
	s := &shop{t: t, a: dir + "/a", b: dir + "/b"}
	s.Store = spec.Store{Name: "vault", Repository: dir + "/vault", PasswordFile: dir + "/password", Timeout: 5 * time.Minute}
	s.Group, s.CacheDir = dir+"/group", dir+"/cache"
	for _, file := range []string{s.PasswordFile, s.a + "/first", s.b + "/first"} {
		s.write(file, "text")
	}
	s.source = Source{
		Service: "shop", Node: "n1", File: "[DEFAULT]",
		Resources: []spec.Resource{storage("fs#1", sdk.StageFS, s.a), storage("fs#2", sdk.StageFS, s.b)},
		Verify:    func(context.Context, *spec.Resource) error { return nil },
		Paused: func(ctx context.Context, work func(context.Context) error) error {
			s.running.Lock()
			defer s.running.Unlock()
			s.pauses++
			return work(ctx)
		},
	}
	require.NoError(t, s.Init(t.Context()))
	return s
}

func storage(id string, stage sdk.Stage, dir string) spec.Resource {
	return spec.Resource{Resource: sdk.Resource{ID: id}, Stage: stage, DataDir: dir}
}

func (s *shop) write(file, text string) {
	require.NoError(s.t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(s.t, os.WriteFile(file, []byte(text), 0o600))
}

func (s *shop) keepDoing(step func(n uint64)) (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for n := uint64(0); sleep.For(ctx, time.Millisecond) == nil; n++ {
			s.running.Lock()
			step(n)
			s.running.Unlock()
		}
	})
	stop = func() { cancel(); writer.Wait() }
	s.t.Cleanup(stop)
	return stop
}

func (s *shop) save() error {
	s.source.ID = uuid.NewString()
	return s.Create(s.t.Context(), s.source)
}

func (s *shop) restored(resource string) string {
	dir := s.t.TempDir()
	held, err := s.Restore(s.t.Context(), &spec.Restore{Service: "shop", Snapshot: s.source.ID}, resource, dir)
	require.NoError(s.t, err)
	require.True(s.t, held)
	return dir
}

func TestWritesToMappedPagesAreSavedAsOfOneInstant(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var pages [][]byte
	for _, dir := range []string{s.a, s.b} {
		s.write(dir+"/counter", "00000000")
		file, err := os.OpenFile(dir+"/counter", os.O_RDWR, 0)
		require.NoError(t, err)
		page, err := unix.Mmap(int(file.Fd()), 0, 8, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = unix.Munmap(page), file.Close() })
		pages = append(pages, page)
	}
	stop := s.keepDoing(func(n uint64) {
		for _, page := range pages {
			binary.BigEndian.PutUint64(page, n)
		}
	})
	counter := func(resource string) []byte {
		text, err := os.ReadFile(s.restored(resource) + "/counter")
		require.NoError(t, err)
		return text
	}
	var atPause []byte
	paused := s.source.Paused
	s.source.Paused = func(ctx context.Context, work func(context.Context) error) error {
		return paused(ctx, func(ctx context.Context) error {
			atPause = append([]byte(nil), pages[0]...)
			return work(ctx)
		})
	}
	require.NoError(t, s.save())
	assert.Equal(t, atPause, counter("fs#1"))
	assert.Equal(t, atPause, counter("fs#2"))

	stop()
	require.NoError(t, s.save())
	assert.Equal(t, pages[0], counter("fs#1"), "the next snapshot rests on this one")
}

func TestAWriterThatCannotBePausedFailsTheSnapshotUnlessItsPathIsExcluded(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.write(s.b+"/logs/0", "")
	s.source.Paused = func(ctx context.Context, work func(context.Context) error) error { return work(ctx) }
	s.keepDoing(func(n uint64) { _ = os.Rename(fmt.Sprint(s.b, "/logs/", n), fmt.Sprint(s.b, "/logs/", n+1)) })
	require.ErrorContains(t, s.save(), "fs#2: "+s.b+"/logs")
	listed, err := s.List(t.Context(), "shop")
	require.NoError(t, err)
	require.Empty(t, listed)

	s.source.Exclude = []string{s.b + "/logs"}
	require.NoError(t, s.save())
	dir := s.restored("fs#2")
	assert.FileExists(t, dir+"/first")
	assert.NoError(t, os.Remove(dir+"/logs"), "it is there, and empty")
}

func TestFilesThatVanishUnderResticDoNotFailTheSnapshot(t *testing.T) {
	s := newShop(t)
	const queued = 500
	// The names count down, so that the file that goes next is the one that restic comes to last.
	name := func(n uint64) string { return fmt.Sprint(s.b, "/queue/", 999_999_999-n) }
	for n := range uint64(queued) {
		s.write(name(n), "")
	}
	bin, complains := t.TempDir(), needRestic.Found(t.Context()) < "0.18"
	wrapper := fmt.Sprintf("#!/bin/sh\n%s \"$@\"\nstatus=$?\ntouch %s/status-$status\nexit $status", sandbox.NeedProgram(t, "restic"), bin)
	require.NoError(t, os.WriteFile(bin+"/restic", []byte(wrapper), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	s.keepDoing(func(n uint64) { _ = os.Rename(name(n), name(n+queued)) })

	for tries, met := 0, false; !met; tries++ {
		require.Less(t, tries, 10, "restic never met a file that had vanished")
		require.NoError(t, s.save())
		files, err := os.ReadDir(s.restored("fs#2") + "/queue")
		require.NoError(t, err)
		require.Len(t, files, queued)
		_, err = os.Stat(fmt.Sprint(bin, "/status-", exitIncomplete))
		met = err == nil || !complains
	}
}

func TestDataThatWouldBeLeftOutFailsTheSnapshot(t *testing.T) {
	s := newShop(t)
	s.source.Resources = append(s.source.Resources, storage("fs#nfs", sdk.StageFS, ""), storage("disk#raw", sdk.StageDisk, ""))
	require.ErrorContains(t, s.save(), "'snapshot_exclude=fs#nfs disk#raw'")
	s.source.Exclude = []string{"fs#nfs", "disk#raw", "fs#1", "fs#2"}
	require.ErrorContains(t, s.save(), "no file system or directory to save")
	s.source.Exclude = s.source.Exclude[:3]
	require.NoError(t, s.save())
	assert.Zero(t, s.pauses, "what stands still needs no pause")

	bin, restic := t.TempDir(), sandbox.NeedProgram(t, "restic")
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	if os.Geteuid() == 0 { // as on NFS, root is refused
		require.NoError(t, os.WriteFile(bin+"/restic",
			[]byte("#!/bin/sh\nexec setpriv --bounding-set=-dac_override,-dac_read_search "+restic+` "$@"`), 0o700))
	}
	require.NoError(t, os.Chmod(s.b+"/first", 0))
	require.ErrorContains(t, s.save(), "first")

	require.NoError(t, os.WriteFile(bin+"/restic", []byte("#!/bin/sh\necho restic 0.9.6 compiled with go1.12.12"), 0o700))
	require.ErrorContains(t, s.save(), "install 0.10 or later")
}

func TestASnapshotWithoutPartTagsIsRestored(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.source.ID = anID
	tags := "--tag=holdfast,service=shop,node=n1,id=" + anID
	for _, call := range []invocation{
		{args: []string{"backup", tags + ",resource=fs#1", "."}, dir: s.a},
		{args: []string{"backup", "--stdin", "--stdin-filename=service.conf",
			fmt.Sprintf("%s,service-file,holds=fs#1:%d:%d:700:data", tags, os.Getuid(), os.Getgid())}, input: "[DEFAULT]"},
	} {
		_, err := s.run(t.Context(), call)
		require.NoError(t, err)
	}
	assert.FileExists(t, s.restored("fs#1")+"/first")
}
